import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.helper import make_node

import ge_core as ge
from ge_core.onnx import InferenceSession
from tests import assets
from tests.onnx.models import parsed
from tests.support import assert_same, onnx_graph, onnx_model, sample


def model_of(nodes, inputs, outputs):
    graph = onnx_graph(nodes, inputs, outputs)
    opsets = [helper.make_opsetid("", 21)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def constant(name, values):
    return make_node("Constant", [], [name], value_ints=values)


def assert_like_onnxruntime(model, all_feeds):
    ours, peer = InferenceSession(model), assets.onnxruntime_session(model)
    for feeds in all_feeds:
        assert_same(ours.run(None, feeds), peer.run(None, feeds), 1e-5)


def test_a_loop_that_grows_swaps_stacks_and_stops_early():
    then = onnx_graph([make_node("Add", ["a", "outer"], ["t"])], "", "t")
    otherwise = onnx_graph([make_node("Identity", ["b"], ["e"])], "", "e")
    body = onnx_graph(
        [
            make_node("Less", ["i", "stop"], ["more"]),
            make_node("If", ["more"], ["picked"], then_branch=then, else_branch=otherwise),
            make_node("Concat", ["seen", "picked"], ["longer"], axis=0),
            make_node("Identity", ["a"], ["old"]),
            make_node("Neg", ["picked"], ["row"]),
        ],
        "i:INT64:0 going:BOOL:0 a b seen",
        "more:BOOL picked old longer row",
    )
    nodes = [
        make_node("Exp", ["x"], ["outer"]),
        make_node("Loop", ["n", "start", "x", "outer", "x"], [*"pqrs"], body=body),
    ]
    model = model_of(nodes, "x n:INT64 start:BOOL stop:INT64", "p q r s")
    cases = [(5, True, 9), (50, True, 20), (1, True, 0)]
    feeds = [
        {"x": sample(3), "n": np.array(n), "start": np.array(start), "stop": np.array(stop)}
        for n, start, stop in cases
    ]
    assert_like_onnxruntime(model, feeds)
    for no_trips in ({"n": 0}, {"n": -1}, {"start": False}):
        results = InferenceSession(model).run(None, feeds[0] | no_trips)
        assert_same(results[2:], [sample(3), np.zeros((0, 3), "f4")])


def doubling(inputs, counter="int64 i, bool going"):
    """onnxscript's `for ... break`. It doubles x until that is above 5."""
    return f"""y, trips = Loop({inputs}, x) <body = body ({counter}, float v) => (more, w, trip) {{
        five = Constant<value_float = 5.0>()
        w = Add(v, v)
        more = LessOrEqual(w, five)
        trip = Identity(i)
    }}>"""


def test_a_loop_with_no_condition_input_stops_when_its_body_says():
    nodes = "n = Constant<value_int = 10>()" + doubling('n, ""')
    for optimize in (True, False):
        exe = ge.load_onnx(parsed(f"g (float x) => (y, trips) {{ {nodes} }}"), optimize=optimize)
        assert_same(exe(1), [np.float32(8), np.arange(3)])


@pytest.mark.parametrize("inputs", ['n, ""', '"", ""', "n, c", '"", c'])
@pytest.mark.parametrize("counter", ["int64 i, bool going", "int64[1] i, bool going"])
def test_every_form_of_loop(inputs, counter):
    text = f"g (float x, int64 n, bool c) => (y, trips) {{ {doubling(inputs, counter)} }}"
    feeds = [
        {"x": np.array(x, "f"), "n": np.array(n), "c": np.array(True)}
        for x, n in [(1, 10), (1, 2), (9, 4), (0.01, 1)]
    ]
    assert_like_onnxruntime(parsed(text).SerializeToString(), feeds)


def test_a_loop_in_a_function_stops_too():
    model = parsed(f"""g (float x, int64 n) => (y) {{ y = my.F(x, n) }}
        <domain: "my", opset_import: ["" : 21]> F (x, n) => (y) {{ {doubling('n, ""')} }}""")
    assert ge.load_onnx(model)(1, 10) == 8


def test_a_loop_whose_body_never_stops_keeps_its_trip_count():
    model = parsed("""g (float x) => (y) {
        n = Constant<value_int = 3>()
        y = Loop(n, "") <body = body (int64 i, bool c) => (d, v) { d = Identity(c) v = Neg(x) }>
    }""")
    assert ge.load_onnx(model).outputs[0].shape == (3,)


def test_a_body_may_list_its_initializers_as_inputs():
    branch = onnx_graph([make_node("Add", ["x", "w"], ["t"])], "w", "t")
    branch.initializer.append(onnx.numpy_helper.from_array(np.float32([2]), "w"))
    node = make_node("If", ["c"], ["y"], then_branch=branch, else_branch=branch)
    assert ge.load_onnx(model_of([node], "x c:BOOL", "y"))([1], True) == [3]


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize("is_constant", [True, False])
def test_the_weights_of_a_recurrent_layer_must_fit_its_attributes(op, gates, is_constant):
    def run(count=1, state=(1, 2, 5), **attrs):
        shapes = {"w": (count, 5 * gates, 3), "r": (count, 5 * gates, 5), "h": state}
        arrays = {name: sample(shape) for name, shape in shapes.items()}
        constants, feeds = (arrays, {}) if is_constant else ({}, arrays)
        node = make_node(op, ["x", "w", "r", "", "", "h"], ["y"], **attrs)
        model = onnx_model([node], dict.fromkeys(["x", *feeds]), {"y": None}, constants)
        return ge.load_onnx(model)(sample((4, 2, 3)), **feeds)

    assert_same(run(hidden_size=5), run())
    for size in (4, 6, 0, -5, 5.0):
        with pytest.raises(ge.GraphError, match="hidden_size"):
            run(hidden_size=size)
    with pytest.raises(ge.GraphError, match=r"'W' must be .* for its direction"):
        run(count=2)
    with pytest.raises(ge.GraphError, match="'initial_h' must be"):
        run(state=(2, 2, 5), hidden_size=5)


@pytest.mark.parametrize("by_shape", [True, False])
def test_branches_of_different_rank_and_one_that_does_not_fit(by_shape):
    then = onnx_graph([constant("axes", [1]), make_node("Squeeze", ["x", "axes"], ["t"])], "", "t")
    otherwise = onnx_graph([make_node("Neg", ["x"], ["e"])], "", "e")
    nodes = [
        constant("one", [1]),
        make_node("Shape", ["x"], ["width"], start=1),
        make_node("Equal", ["width" if by_shape else "given", "one"], ["flag"]),
        make_node("If", ["flag"], ["y"], then_branch=then, else_branch=otherwise),
        make_node("Softmax", ["y"], ["z"]),
    ]
    model = model_of(nodes, "x given:INT64", "z")
    cases = [(1, 1), (3, 3), (1, 0)]
    assert_like_onnxruntime(
        model, [{"x": sample((2, n)), "given": np.array([g])} for n, g in cases]
    )
    if by_shape:
        assert "control" not in str(ge.load_onnx(model).explain(sample((2, 3)), [0]))
    else:
        with pytest.raises(ge.GraphError, match="can't squeeze"):
            ge.load_onnx(model)(sample((2, 3)), [1])


def test_scan_along_any_axis_in_either_direction():
    nodes = [make_node("Add", ["s", "u"], ["next"]), make_node("Mul", ["next", "v"], ["row"])]
    options = {
        "scan_input_axes": [1, -1],
        "scan_input_directions": [0, 1],
        "scan_output_axes": [-1],
        "scan_output_directions": [1],
    }
    body = onnx_graph(nodes, "s:FLOAT:1 u:FLOAT:1 v:FLOAT:1", "next:FLOAT:1 row:FLOAT:1")
    scan = make_node(
        "Scan", ["z", "x", "x"], ["last", "y"], body=body, num_scan_inputs=2, **options
    )
    feeds = [{"z": sample(2), "x": sample((2, length))} for length in (1, 5)]
    assert_like_onnxruntime(model_of([scan], "z x", "last y"), feeds)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("inputs", ["x w r", "x w r b - h c p"])
def test_lstm(direction, inputs):
    names, n = [name.strip("-") for name in inputs.split()], 1 + (direction == "bidirectional")
    shapes = {"x": (4, 2, 3), "w": (n, 20, 3), "r": (n, 20, 5), "b": (n, 40), "p": (n, 15)}
    feeds = {name: sample(shapes.get(name, (n, 2, 5)), seed=ord(name)) for name in names if name}
    node = make_node("LSTM", names, ["y", "yh", "yc"], hidden_size=5, direction=direction)
    assert_like_onnxruntime(model_of([node], " ".join(feeds), "y yh yc"), [feeds])


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (make_node("If", ["flag"], ["y"]), "needs a graph"),
        (make_node("If", ["x"], ["y"]), "one bool"),
        (make_node("Loop", ["", "", "x"], ["y"], body=onnx_graph([], "i c v", "")), "node 'Loop"),
        (
            make_node("Loop", ["", "", "x"], ["y"], body=onnx_graph([], "i c v", "c i")),
            "same dtype",
        ),
        (make_node("Loop", ["x", "", "x"], ["y"], body=onnx_graph([], "i c v", "c v")), "int64"),
        (make_node("Loop", ["", "", "x"], ["y"], body=onnx_graph([], "i c v", "c y")), "cycle"),
        (make_node("Scan", ["x"], ["y"], body=onnx_graph([], "v", "v")), "num_scan_inputs"),
        (make_node("LSTM", [*"xxx"], ["y"], clamp=1.0), "'clamp' is not supported"),
    ],
)
def test_malformed_nodes(node, cause):
    with pytest.raises(ge.GraphError, match=cause):
        ge.load_onnx(model_of([node], "x flag:BOOL", "y"))


def engines_of(plan):
    bodies = [body for node in plan.report.nodes if node.bodies for body in node.plans]
    nested = [engines_of(body) for body in bodies if not isinstance(body, Exception)]
    return {node.engine for node in plan.report.nodes}.union(*nested)


@pytest.mark.parametrize("version", ["6.2.3", "6.3"])
def test_stock_silero(version):
    path = assets.silero("silero_vad", version)
    exe, peer, frames = ge.load_onnx(path), assets.onnxruntime_session(path), assets.speech_frames()
    for rate, step in [(16000, 1), (8000, 2)]:
        for batch in (1, 4):
            state = peer_state = np.zeros((2, batch, 128), np.float32)
            for start in range(200, 260):
                x = np.concatenate(frames[start::100][:batch])[:, ::step]
                feeds = {"input": x, "state": peer_state, "sr": np.array(rate)}
                (got, state), (expected, peer_state) = exe(x, state, rate), peer.run(None, feeds)
                assert_same([got, state], [expected, peer_state], 1e-4)
            assert not {"python", "segment"} & engines_of(exe._plan_of_call((x, state, rate), {}))
