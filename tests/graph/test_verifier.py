"""The verifier runs after every pass in all the tests. These show that it can fail."""

import numpy as np
import pytest

import ge_core as ge
from ge_core.compiler import planner
from ge_core.engines.steps import Steps
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Node
from ge_core.graph.verifier import InvalidGraph
from ge_core.ops.control import LOOP
from ge_core.ops.fused import FusedGroup
from tests.support import sample


def reverse_nodes(dag):
    dag.nodes.reverse()


def repeat_a_node(dag):
    dag.nodes.append(dag.nodes[0])


def lose_an_output(dag):
    dag.nodes.pop()


def retype_a_result(dag):
    dag.nodes[-1].outputs = [Edge(np.dtype(np.int8), (4,))]


def resize_a_result(dag):
    dag.nodes[-1].outputs = [Edge(np.dtype(np.float32), (5,))]


def loop_without_a_body(dag):
    dag.nodes[-1].op = LOOP


def add_a_strangers_node(dag):
    last = dag.nodes[-1]
    dag.nodes[-1] = Node(last.op, last.inputs, last.attrs, last.name)
    dag.nodes[-1].outputs = last.outputs


def fuse_without_an_input(dag):
    dag.nodes = [FusedGroup(dag.nodes, [], dag.nodes[-1].outputs)]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (reverse_nodes, "nothing before it makes"),
        (repeat_a_node, "already exists"),
        (lose_an_output, "results uses a value"),
        (retype_a_result, "wrong dtypes"),
        (resize_a_result, "wrong shape"),
        (loop_without_a_body, "must have bodies"),
        (add_a_strangers_node, "belongs to the user's graph"),
        (fuse_without_an_input, "nothing before it makes"),
    ],
)
def test_a_faulty_pass_is_named(monkeypatch, fault, message):
    def faulty_pass(dag, fixed):
        fault(dag)

    monkeypatch.setattr(planner, "FUSING", [faulty_pass])
    with pytest.raises(InvalidGraph, match=f"(?s){message}.*after faulty_pass"):
        ge.jit(lambda x: np.exp(x) + 1)(sample(4))


@pytest.mark.parametrize("name", ["share_contiguous_copies", "box_carried_values", "cut_segments"])
def test_a_faulty_late_pass_is_named(monkeypatch, name):
    monkeypatch.setattr(f"ge_core.compiler.planner.{name}", lambda dag, *_: dag.nodes.clear())
    with pytest.raises(InvalidGraph, match=f"after {name}"):
        ge.jit(np.exp)(sample((600, 600)).T)


def test_a_task_that_overruns_its_storage_is_found(monkeypatch):
    def add_shifted(steps, task, axes):
        (out,) = task.outputs
        steps.add(task._replace(outputs=[out.restrided(out.shape, out.strides, 4)]))

    monkeypatch.setattr(Steps, "add_sliced", add_shifted)
    with pytest.raises(InvalidGraph, match="uses bytes 4 to 20 of 16"):
        ge.jit(lambda x: np.sort(np.exp(x))).explain(sample(4))
