import shutil
import subprocess
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import ge_core as ge
from ge_core import tuning
from ge_core.text import cell
from tests.support import AWKWARD_NAMES

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
X = np.ones((2, 4), np.float32)


def drawn(thing):
    """The lines of each shape, and the arrows between shapes' first lines."""
    shapes, arrows = {}, []
    for group in ElementTree.fromstring(thing._repr_mimebundle_()["image/svg+xml"]).iter():
        if group.get("class") in ("node", "cluster"):
            shapes[group.findtext("{*}title")] = [x.text for x in group.findall("{*}text")]
        elif group.get("class") == "edge":
            arrows.append(group.findtext("{*}title").split("->"))
    return [*shapes.values()], {(shapes[a][0], shapes[b][0]) for a, b in arrows if b in shapes}


def small_graph():
    graph = ge.Graph()
    x = graph.input("x", np.float32, ["n", 4])
    scaled = graph.op("Mul", x, 2, name="scale")
    flat = graph.op("Flatten", graph.op("Exp", scaled, name="grow"), name="flat")
    graph.output(graph.op("Softmax", flat, name="share"), "y")
    graph.call(print, after=[flat], name="say")
    return graph


@needs_dot
def test_a_graph():
    shapes, arrows = drawn(graph := small_graph())
    path = ["x", "scale", "grow", "flat", "share", "y"]
    assert arrows == {*pairwise(path), ("flat", "say")}
    assert ["scale", "Mul", "constant float32[]"] in shapes
    assert "float32[n, 4]" in graph.to_dot()
    assert repr(graph) == "<Graph of 1 input, 5 nodes, 1 output>"


@needs_dot
def test_a_plan_has_groups_engines_and_memory():
    shapes, arrows = drawn(small_graph().compile().explain(X))
    assert arrows > {("x", "fused"), ("fused", "flat"), ("flat", "share"), ("share", "y")}
    assert ["share", "Softmax", "vector: softmax", "float32[2, 4] in output"] in shapes
    (fused,) = (lines for lines in shapes if lines[0] == "fused")
    assert fused[2:4] == [f"{x}: float32[2, 4] in arena at 0" for x in ("scale", "grow")]


def nested(x):
    def step(state, row):
        return ge.cond(row[0] > 0, np.sin, lambda y: y @ np.ones((3, 4), "f"), state), None

    return ge.scan(step, x[0], x)[0]


@needs_dot
def test_bodies_are_drawn_and_explained():
    plan = ge.jit(nested).explain(X)
    (loop,) = (task for task in plan.tasks if task.op == "loop")
    taken, unfit = loop.bodies[0].tasks[-1].bodies
    assert [task.op for task in taken.tasks] == ["sin"] and unfit is None
    assert "\n        sin#0" in str(plan) and "fails on these shapes" in str(plan)
    assert {"body", "branch 0", "branch 1", "sin#0"} < {lines[0] for lines in drawn(plan)[0]}


@needs_dot
@settings(max_examples=15)
@example(AWKWARD_NAMES)
@given(st.lists(st.text('\\"&<>;#{}|nlN\n\0é', min_size=1), min_size=1, unique=True))
def test_names_stay_text(names):
    graph = ge.Graph()
    for name in names:
        graph.output(graph.call(abs, graph.input(name), name=name), name)
    for thing in (graph, graph.compile().explain(*names)):
        shapes, _ = drawn(thing)
        assert sorted(lines[0] for lines in shapes) == sorted(map(cell, names * 3))
        command = ["dot", "-Tcanon"]
        result = subprocess.run(command, input=thing.to_dot().encode(), capture_output=True)
        assert not result.stderr


def test_a_notebook_says_why_it_has_no_picture(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "needs Graphviz" in small_graph()._repr_mimebundle_()["text/plain"]
    monkeypatch.setattr(tuning, "MOST_DRAWN_NODES", 4)
    (text,) = small_graph()._repr_mimebundle_().values()
    assert "too large" in text
