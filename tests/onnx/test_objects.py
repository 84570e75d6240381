"""Sequences, optionals, maps and strings, as inputs and outputs."""

import itertools
import pickle

import numpy as np
import onnx
import pytest

import ge_core as ge
from ge_core.cli.main import main
from ge_core.onnx import InferenceSession, backend
from tests import assets
from tests.onnx.models import parsed
from tests.support import assert_same

pytestmark = pytest.mark.filterwarnings("ignore:these operators run slowly")
X = np.float32([1, 2])
BFLOAT16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
PLUS_OPTIONAL = parsed("""g (float[2] x, optional(float[2]) extra) => (float[2] y) {
    has = OptionalHasElement(extra)
    y = If(has) <
        then_branch = t () => (float[2] a) { v = OptionalGetElement(extra) a = Add(x, v) },
        else_branch = e () => (float[2] b) { b = Identity(x) }
    >
}""")


def identity(kind):
    return ge.load_onnx(parsed(f"g ({kind} x) => ({kind} y) {{ y = Identity(x) }}"))


def test_an_optional_input_that_is_left_out_is_absent():
    ours = InferenceSession(PLUS_OPTIONAL)
    peer = assets.onnxruntime_session(PLUS_OPTIONAL.SerializeToString())
    assert ours.get_inputs() == [(x.name, x.type, x.shape) for x in peer.get_inputs()]
    for feeds in ({"x": X}, {"x": X, "extra": None}, {"x": X, "extra": X}):
        assert_same(ours.run(None, feeds), peer.run(None, feeds))
    with pytest.raises(ge.InputError, match="missing input 'x';"):
        ours.run(None, {"extra": X})
    with pytest.raises(ge.InputError, match="unknown input 'other'"):
        ours.run(None, {"x": X, "other": X})


def test_every_way_to_call_may_leave_it_out():
    exe, prepared = ge.load_onnx(PLUS_OPTIONAL, threads=2), backend.prepare(PLUS_OPTIONAL)
    results = [
        exe(X),
        exe(x=X),
        exe.submit(X).result(),
        *exe.map([(X,)]),
        ge.jit(lambda x: exe(x))(X),
    ]
    results += [pickle.loads(pickle.dumps(exe))(X), *prepared.run([X]), *prepared.run({"x": X})]
    assert_same(results, [X] * 8)
    assert identity("optional(seq(float[2]))")() is None


@pytest.mark.parametrize("command", ["run", "inspect"])
def test_the_command_may_leave_it_out(tmp_path, capsys, command):
    onnx.save(PLUS_OPTIONAL, tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", X)
    assert not main([command, str(tmp_path / "m.onnx"), str(tmp_path / "x.npy")])
    assert ("[1. 2.]" if command == "run" else "plan for x") in capsys.readouterr().out


BRANCH = "b () => (seq(float[2]) t) { t = Identity(s) }"
BODY = "b (int64 i, bool k, seq(float[2]) t) => (bool k, seq(float[2]) t) {}"


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Identity(s)",
        f"y = If(c) <then_branch = {BRANCH}, else_branch = {BRANCH}>",
        f"n = Constant<value_int = 2>() y = Loop(n, c, s) <body = {BODY}>",
        "o = Optional(s) y = OptionalGetElement(o)",
        "y = SequenceInsert(s, x)",
        "y = SequenceConstruct(x, x)",
    ],
)
def test_outputs_share_no_memory(nodes):
    text = f"g (seq(float[2]) s, float[2] x, bool c) => (y, z, s) {{ {nodes} z = Identity(y) }}"
    session, given = InferenceSession(parsed(text)), [X.copy()] * 2
    results = session.run(["y", "z", "s", "y"], {"s": given, "x": given[0], "c": True})
    assert len({*map(id, [given, *results])}) == 5
    arrays = [*itertools.chain(*results)]
    assert all(array.flags.writeable and (array == X).all() for array in arrays)
    pairs = itertools.combinations([given[0], *arrays], 2)
    assert not any(itertools.starmap(np.shares_memory, pairs))


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("optional(float[2])", X),
        ("string[2]", np.array(["a", "b"], object)),
        ("bfloat16[2]", X.astype(BFLOAT16)),
    ],
)
def test_other_objects_are_copied_too(kind, value):
    assert_same(result := identity(kind)(value), value)
    assert not np.shares_memory(result, value)


def test_writing_to_an_output_does_not_change_the_model():
    model = parsed("g () => (w) {}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(X.astype(BFLOAT16), "w"))
    exe = ge.load_onnx(model)
    exe()[0] = 9
    assert exe()[0] == 1


def test_labels_that_are_given_twice_are_two_objects():
    model = parsed("""g (float[1, 2] x) => (y, z) {
        y = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(x) z = Identity(y)
    }""")
    y, z = ge.load_onnx(model)([X])
    assert y == z and y[0] is not z[0]


@pytest.mark.parametrize(
    ("kind", "value", "cause"),
    [
        ("string[n]", [["a"]], r"shape \[1, 1\] in place of \[n\]"),
        ("string[n]", "a", r"shape \[\]"),
        ("string[2]", ["a"], r"shape \[1\]"),
        ("string[2]", X, "must be strings"),
        ("string[2]", None, "must be strings"),
        ("seq(float[2])", [X, X.astype("d")], r"item 1 is wrong: float64\[2\]"),
        ("seq(float[2])", [X[None]], r"item 0 is wrong: shape \[1, 2\]"),
        ("seq(float[2])", X, "in place of a list"),
        ("seq(float[2])", None, "None in place of a list"),
        ("seq(string[2])", [X], "must be strings"),
        ("optional(float[2])", X.astype("i"), "int32"),
        ("optional(float[2])", X[:1], r"shape \[1\]"),
        ("optional(seq(int64[2]))", [X], "float32"),
        ("map(string, float)", {1: 1.0}, "the key 1"),
        ("map(int64, float)", {1: "a"}, "a str"),
        ("map(int64, float)", X, "in place of a dict"),
        ("bfloat16[2]", X, "float32"),
        ("bfloat16[3]", X.astype(BFLOAT16), r"shape \[2\]"),
    ],
)
def test_an_input_of_the_wrong_type_is_refused(kind, value, cause):
    with pytest.raises(ge.InputError, match=f"input 'x' must be .*{cause}"):
        identity(kind)(value)


def test_the_items_of_a_sequence_take_any_ordinary_form_and_size():
    assert_same(identity("seq(float[2])")(([1, 2], X[:1])), [X, X[:1]])
    assert identity("seq(float[2])")([]) == []
