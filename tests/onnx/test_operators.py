"""Seeded random attributes and shapes, beside onnxruntime."""

import random

import numpy as np
import pytest
from onnx.helper import make_node

import ge_core as ge
from ge_core import tuning
from tests import assets
from tests.support import assert_same, onnx_model, sample

pytestmark = pytest.mark.usefixtures("verified")
SEEDS = range(25)


def check(nodes, x, constants=None, opset=21, tolerance=2e-5):
    """From "x" to the last node's outputs. Gives the operators of the plan."""
    outputs = dict.fromkeys(nodes[-1].output)
    model = onnx_model(nodes, {"x": ["n", *x.shape[1:]]}, outputs, constants, opset)
    for output in model.graph.output:
        output.ClearField("type")
    expected = assets.onnxruntime_session(model.SerializeToString()).run(None, {"x": x})
    sessions = [ge.load_onnx(model, fallback=False, **how) for how in ({}, {"optimize": False})]
    sessions.append(ge.load_onnx(model, threads=3, scheduler="parallel"))
    plain, unoptimised, threaded = (exe._run_feeds({"x": x}) for exe in sessions)
    assert_same([plain, unoptimised], [expected] * 2, tolerance)
    assert_same(threaded, plain)
    return [task.op for task in sessions[0].explain(x).tasks]


def sliding(rng, rank):
    taps = [rng.randint(1, 4) for _ in range(rank)]
    attrs = {"kernel_shape": taps, "strides": [rng.randint(1, 3) for _ in taps]}
    return attrs | {"pads": [rng.randrange(n) for n in taps * 2]}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.usefixtures("tiny_slices")
def test_convolution_with_what_follows_it(isa, seed):
    rng = random.Random(seed)
    rank, channels = rng.randint(1, 2), rng.choice([2, 3, 8, 19, 40])
    groups, attrs = rng.choice([1, channels, channels]), sliding(rng, rank)
    attrs["dilations"] = [rng.randint(1, 2) for _ in range(rank)]
    constants = {name: sample(channels, seed=i) for i, name in enumerate(["b", "s", "t", "m"])}
    constants |= {"w": sample((channels, channels // groups, *attrs["kernel_shape"])) / 4}
    nodes = [
        make_node("Conv", ["x", "w", "b"][: rng.randint(2, 3)], ["c"], group=groups, **attrs),
        make_node("BatchNormalization", ["c", "s", "t", "m", "v"], ["n"]),
        make_node(rng.choice(["Relu", "HardSwish", "Sigmoid", "Gelu"]), ["n"], ["y"]),
    ]
    x = sample((2, channels, *(rng.choice([7, 12, 31]) for _ in range(rank))))
    ops = check(nodes, x, constants | {"v": abs(constants["m"]) + 1})
    assert [op for op in ops if op != "Identity"] == ["Conv"]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("taps", [3, 5])
def test_the_usual_depthwise_filters(taps, seed, isa):
    rng = random.Random(seed)
    channels, pads = rng.choice([16, 21]), [rng.randrange(taps + 1) for _ in range(4)]
    attrs = {"group": channels, "pads": pads, "strides": [rng.randint(1, 2)] * 2}
    constants = {"w": sample((channels, 1, taps, taps)), "b": sample(channels)}
    x = sample((2, channels, 6, rng.randint(5, 34)))
    check([make_node("Conv", ["x", "w", "b"], ["y"], **attrs)], x, constants)


ENDINGS = {
    "ReLU6": [make_node("Clip", ["c", "zero", "six"], ["y"])],
    "ReLU6 in two": [make_node("Relu", ["c"], ["r"]), make_node("Min", ["six", "r"], ["y"])],
    "hard tanh": [make_node("Clip", ["c", "low", "six"], ["y"])],
    "LeakyRelu": [make_node("LeakyRelu", ["c"], ["y"], alpha=1.5)],
    "PRelu": [make_node("PRelu", ["c", "low"], ["y"])],
    "SiLU": [make_node("Sigmoid", ["c"], ["s"]), make_node("Mul", ["s", "c"], ["y"])],
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(
    ("op", "w", "attrs"),
    [
        ("Conv", (24, 16, 1, 1), {}),
        ("Conv", (16, 1, 3, 3), {"group": 16}),
        ("MatMul", (12, 37), {}),
        ("MatMul", (12,), {}),
    ],
)
def test_activations_join_their_product(op, w, attrs, ending, isa):
    constants = {"w": sample(w), "zero": np.float32(0), "six": np.float32(6), "low": np.float32(-1)}
    nodes = [make_node(op, ["x", "w"], ["c"], **attrs), *ENDINGS[ending]]
    assert {*check(nodes, 3 * sample((2, 16, 5, 12)), constants)} - {"Identity"} == {op}


@pytest.mark.parametrize("seed", SEEDS)
def test_transposed_convolution(seed):
    rng = random.Random(seed)
    rank, groups = rng.randint(1, 2), rng.choice([1, 2, 4])
    attrs = sliding(rng, rank)
    attrs["output_padding"] = [rng.randrange(n) for n in attrs["strides"]]
    attrs["dilations"] = [rng.randint(1, 2) for _ in range(rank)]
    constants = {"w": sample((4, 3, *attrs["kernel_shape"])), "b": sample(3 * groups)}
    node = make_node("ConvTranspose", ["x", "w", "b"], ["y"], group=groups, **attrs)
    check([node], sample((2, 4, *[6] * rank)), constants)


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize(
    "attrs",
    [
        {"pads": [0, 3, 5, 0], "output_padding": [1, 2]},
        {"output_shape": [42, 20]},
        {"auto_pad": "SAME_LOWER"},
    ],
)
def test_a_transposed_convolution_does_not_multiply_the_gaps_between_its_taps(attrs, groups):
    constants = {"w": sample((4, 3, 3, 2)), "b": sample(3 * groups)}
    attrs = attrs | {"strides": [2, 3], "dilations": [16, 5], "group": groups}
    node = make_node("ConvTranspose", ["x", "w", "b"], ["y"], **attrs)
    assert "Conv" not in check([node], sample((2, 4, 6, 6)), constants)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.generated
def test_pooling(op, seed):
    rng = random.Random(seed)
    rank = rng.randint(1, 3)
    attrs = sliding(rng, rank) | {"ceil_mode": rng.randint(0, 1)}
    if op == "AveragePool":
        attrs["count_include_pad"] = rng.randint(0, 1)
    outputs = ["y", "indices"][: 1 + (op == "MaxPool" and seed % 2)]
    x = sample((2, rng.choice([3, 5, 20]), *rng.sample(range(4, 12), rank))).round()  # with ties
    check([make_node(op, ["x"], outputs, **attrs)], x)


@pytest.mark.parametrize("seed", SEEDS)
def test_resize(seed):
    rng = random.Random(seed)
    how = rng.choice(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
    mode = rng.choice(["nearest", "linear", "cubic"])
    scales = np.float32([1, 1, *rng.choices([0.5, 0.75, 1, 2, 3], k=2)])
    node = make_node("Resize", ["x", "", "s"], ["y"], mode=mode, coordinate_transformation_mode=how)
    check([node], sample((1, 2, 8, 12)), {"s": scales})


@pytest.mark.parametrize(("op", "opset"), [("Upsample", 9), ("Resize", 10)])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_the_older_resizes(op, opset, mode):
    node = make_node(op, ["x", "s"], ["y"], mode=mode)
    check([node], sample((1, 2, 3, 4)), {"s": np.float32([1, 1, 2, 1.5])}, opset)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@pytest.mark.generated
def test_recurrent_layers(op, gates, seed):
    rng = random.Random(seed)
    direction = rng.choice(["forward", "reverse", "bidirectional"])
    count, attrs = 1 + (direction == "bidirectional"), {"direction": direction, "hidden_size": 5}
    shapes = {"w": (gates * 5, 4), "r": (gates * 5, 5), "b": (gates * 10,), "h": (3, 5)}
    constants = {name: sample((count, *shape)) / 2 for name, shape in shapes.items()}
    constants["n"] = np.int32([6, 0, 4])
    if op != "RNN":
        attrs["linear_before_reset" if op == "GRU" else "input_forget"] = rng.randint(0, 1)
    if seed % 2:
        attrs["clip"] = 0.7
    if seed % 3 == 0:
        attrs["activations"] = ["HardSigmoid", "Softsign", "Tanh"][: max(gates - 1, 1)] * count
        attrs |= {"activation_alpha": [0.3] * count, "activation_beta": [0.4] * count}
    inputs = ["x", "w", "r", *(rng.choice([name, ""]) for name in "bnh")]
    outputs = ["y", "last_h", "last_c"][: 2 + (op == "LSTM")]
    check([make_node(op, inputs, outputs, **attrs)], sample((6, 3, 4)), constants)


def formula(text, **numbers):
    """Nodes from lines such as "y Add x one", and their constants."""
    lines = [line.split() for line in text.split(";")]
    nodes = [
        make_node(op, inputs, [output], **({"axes": [-1]} if op == "ReduceMean" else {}))
        for output, op, *inputs in lines
    ]
    return nodes, {name: np.float32(value) for name, value in numbers.items()}


GELU = "a Div x r; e Erf a; p Add e one; m Mul x p; y Mul m half"
NORM = "m ReduceMean x; d Sub x m; q Pow d two; v ReduceMean q; w Add v e; s Sqrt w; y Div d s"


@pytest.mark.parametrize(
    ("graph", "op"),
    [
        (formula(GELU, r=2**0.5, one=1, half=0.5), "gelu"),
        (formula(GELU, r=1.4, one=1, half=0.5), "fused"),
        (formula(GELU, r=2**0.5, one=[[[1]]], half=0.5), "fused"),
        (
            formula(
                "c Pow x three; k Mul c a; s Add x k; i Mul s b; t Tanh i; p Add t one;"
                "h Mul half x; y Mul h p",
                three=3, a=0.044715, b=(2 / np.pi) ** 0.5, one=1, half=0.5,
            ),
            "gelu_tanh",
        ),
        (formula("a Add x t; c Clip a z s; m Mul x c; y Div m s", t=3, z=0, s=6), "HardSwish"),
        (formula(NORM, two=2, e=1e-5), "standardise"),
        (formula(NORM.replace("Div d", "Div x"), two=2, e=1e-5), "Div"),
    ],
)  # fmt: skip
@pytest.mark.parametrize("length", [3, 77])
def test_patterns(isa, graph, op, length):
    assert check(graph[0], sample((5, length)) * 3, graph[1], opset=13)[-1] == op


def test_a_one_hot_product_is_a_look_up_with_zeros_out_of_range():
    graph, table = ge.Graph(), sample((5, 9))
    codes = graph.input("codes", np.int32, (None, 1))
    hot = graph.op("Cast", graph.op("Equal", codes, np.arange(5, dtype=np.int32)), to=np.float32)
    graph.output(graph.op("MatMul", hot, table))
    exe, given = graph.compile(), np.int32([[4], [-1], [0], [5]])
    assert [task.op for task in exe.explain(given).tasks] == ["look_up"]
    assert_same(exe(given), table[[4, 0, 0, 0]] * np.float32([[1], [0], [1], [0]]))


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 3e-7), (np.float64, 1e-15)])
def test_the_accuracy_of_erf_and_gelu(isa, dtype, error):
    from scipy.special import erf, ndtr

    x = np.concatenate([np.linspace(-9, 9, 20_001), [0, -0.0, 1e-30, 1e30, -1e30, np.nan]]).astype(
        dtype
    )
    exact = x.astype(np.float64)
    np.testing.assert_allclose(ge.run_op("Erf", x), erf(exact), rtol=error)
    np.testing.assert_allclose(ge.run_op("Gelu", x), exact * ndtr(exact), rtol=error, atol=error)


@pytest.mark.parametrize("op", ["GatherElements", "GatherND", "ScatterElements", "ScatterND"])
@pytest.mark.parametrize("index", [3, -4, 1 << 62])
def test_an_index_out_of_range_is_refused(op, index):
    graph, data = ge.Graph(), sample((3, 3))
    indices = graph.input("i", np.int64, (1, 2))
    updates = {"ScatterElements": [data[:1, :2]], "ScatterND": [data[0, :1]]}.get(op, [])
    graph.output(graph.op(op, data, indices, *updates, name="picker"))
    with pytest.raises(ge.KernelError, match=f"'picker'.*index {index} is out of bounds"):
        graph.compile()([[0, index]])


def test_a_composite_operator_keeps_its_order_and_can_be_watched():
    graph, log = ge.Graph(), []
    x = graph.input("x", np.float32, (None,))
    late = graph.op("Dropout", x, after=graph.call(log.append, "first", priority=9), name="kept")
    graph.call(log.append, "second", after=late, priority=0)
    graph.output(graph.op("Softplus", late, name="soft") * 2)
    run = ge.SubgraphContext(exe := graph.compile())
    exe([0])
    assert log == ["first", "second"]
    run.init(), run.set_input(0, [0]), run.run()
    assert_same(run.get_output("soft"), np.log(np.float32([2])), 1e-6)


def test_weights_fold_once_even_after_a_pool_of_open_size():
    graph, ones = ge.Graph(), np.ones(4, np.float32)
    x = graph.op("MaxPool", graph.input("x", np.float32, (None, 4, None)), kernel_shape=[2])
    graph.output(
        graph.op("BatchNormalization", graph.op("Conv", x, sample((4, 4, 1))), *[ones] * 4)
    )
    assert graph.compile().explain(sample((1, 4, 9))).tasks[1].fused == (
        "Conv#1",
        "BatchNormalization#2",
    )


@pytest.mark.parametrize("scale", [0.1, 0.2, 0.4, 0.6, 0.8, 1.1, 1.2, 1.6])
def test_nearest_rounds_as_a_float32_scale_means_it(scale):
    how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    node = make_node("Resize", ["x", "", "s"], ["y"], **how)
    check([node], sample((1, 1, 1, 60)), {"s": np.float32([1, 1, 1, scale])})


def test_narrow_dtypes_do_not_overflow_on_the_way():
    image = np.full((1, 1, 8, 8), 2000, np.float16)
    assert ge.run_op("AveragePool", image, kernel_shape=[8, 8]).item() == 2000
    peak = ge.run_op("Resize", np.uint8([0, 255, 255, 0]), None, [2.0], mode="cubic")
    assert peak[[0, 3, 4, 7]].tolist() == [0, 255, 255, 0]


def test_the_tables_of_resize_are_bounded(monkeypatch):
    with pytest.raises(ge.GraphError, match="limit"):
        ge.run_op("Resize", sample(4), None, [1e-30], mode="linear", antialias=1)
    monkeypatch.setattr(tuning, "FOLD_TOTAL_BYTES", 10_000)
    with pytest.raises(ge.GraphError, match="tables need over the limit"):
        ge.run_op("Resize", sample(4), None, None, [1000], mode="cubic")
