"""The cost of a call and of a node, on 16 floats."""

import random

import numpy as np
import pytest
from onnx.helper import make_node

import ge_core as ge
from tests import assets
from tests.support import assert_same, compile_function, onnx_model, sample


def one_add():
    return onnx_model([make_node("Add", ["a", "b"], ["y"])], {"a": [16], "b": [16]}, {"y": [16]})


def test_one_add(compare):
    model = one_add()
    exe, peer = ge.load_onnx(model), assets.onnxruntime_session(model.SerializeToString())
    a, b, add = sample(16), sample(16, seed=1), np.add
    feeds = {"a": a, "b": b}
    assert_same([exe(a, b), *peer.run(None, feeds)], [add(a, b)] * 2)
    peers = {"onnxruntime": ("peer.run(None, feeds)", 15), "np.add": ("add(a, b)", 1)}
    compare("One Add, whole call", "exe(a, b)", peers, locals(), calls=5_000)


CHAINS = {
    "Add, Mul": ["Add", "Mul"] * 500,
    "Add, Sub, Mul, Relu at random": random.Random(0).choices(
        ["Add", "Sub", "Mul", "Relu"], k=1000
    ),
    "Add, Mul, Relu, Tanh": ["Add", "Mul", "Relu", "Tanh"] * 250,
}


def chain(name):
    nodes, constants = [], {}
    for i, op in enumerate(CHAINS[name]):
        inputs = [f"v{i}"]
        if op not in ("Relu", "Tanh"):
            inputs.append(f"c{i}")
            constants[f"c{i}"] = (op == "Mul") + sample(16, seed=i) / 50
        nodes.append(make_node(op, inputs, [f"v{i + 1}"]))
    return onnx_model(nodes, {"v0": [16]}, {"v1000": [16]}, constants)


@pytest.mark.parametrize("name", CHAINS)
def test_chain_of_1000(compare, name):
    model = chain(name)
    exe = ge.load_onnx(model, optimize=False)
    peer = assets.onnxruntime_session(model.SerializeToString())
    x = sample(16)
    feeds = {"v0": x}
    assert len(exe.explain(x).tasks) == 1000
    assert_same([exe(x)], peer.run(None, feeds), 1e-5)
    peers = {"onnxruntime": ("peer.run(None, feeds)", 50)}
    compare(f"Chain of {name}; a node", "exe(x)", peers, locals(), calls=100, units=1000)


@pytest.mark.parametrize(
    ("front_end", "watch", "most_calls"), [("Graph", [], 4), ("ge.jit", [], 0), ("Graph", None, 0)]
)
def test_staged_run(compare, front_end, watch, most_calls):
    def steps(x):
        for i in range(25):
            x = x * np.float32(1 + i / 100) + np.float32(i)
        return x

    x = sample(16)
    exe = compile_function(steps, x) if front_end == "Graph" else ge.jit(steps)
    run = ge.SubgraphContext(exe, watch)
    run.init(), run.set_input(0, x), run.run()
    assert_same(run.get_outputs(), [exe(x)])
    compare(
        f"Staged run of 50 nodes, {front_end}, watch={watch}",
        "run.reset(); run.set_input(0, x); run.run(); run.get_outputs()",
        {"a plain call": ("exe(x)", most_calls and 1 / most_calls)},
        locals(),
        calls=2_000,
    )
