"""Functions, onnx.reference and users' kernels."""

import pickle

import numpy as np
import pytest
from onnx import AttributeProto, helper
from onnx.helper import make_node

import ge_core as ge
from tests.support import assert_same, onnx_graph, onnx_model, sample

X = sample((3, 3))
OPSETS = [helper.make_opsetid("", 21), helper.make_opsetid("my", 1)]


def model_of(nodes, inputs="x", outputs="y", functions=()):
    graph = onnx_graph(nodes, inputs, outputs)
    return helper.make_model(graph, opset_imports=OPSETS, functions=functions)


def with_rare_operators():
    nodes = [make_node("Unique", ["x"], ["u"]), make_node("SequenceConstruct", ["u", "u"], ["s"])]
    nodes += [make_node("ConcatFromSequence", ["s"], ["y"], axis=0)]
    return onnx_model(nodes, {"x": ["n", "n"]}, {"y": None})


RARE = "ConcatFromSequence, SequenceConstruct, Unique$"


def test_one_warning_lists_them_all():
    with pytest.warns(UserWarning, match=f"onnx.reference: {RARE}") as caught:
        exe = ge.load_onnx(with_rare_operators())
    assert [warning.filename for warning in caught] == [__file__]
    for x in (X, X[:2, :2]):
        assert_same([exe(x), pickle.loads(pickle.dumps(exe))(x)], [np.tile(np.unique(x), 2)] * 2)


def test_without_it_one_error_does():
    with pytest.raises(ge.GraphError, match=f"unsupported operators: {RARE}"):
        ge.load_onnx(with_rare_operators(), fallback=False)


def test_a_python_kernel_for_a_custom_operator():
    nodes = [
        make_node("Scale", ["x"], ["s"], domain="my", by=3, note="é"),
        make_node("Neg", ["s"], ["y"]),
    ]
    exe = ge.load_onnx(
        model_of(nodes), kernels={"my.Scale": lambda x, by, note: x[: len(note)] * by}
    )
    assert_same(exe(X), X[:1] * -3)


def test_a_native_kernel_for_a_custom_operator(probes):
    kernel = ge.NativeKernel(probes.add, lambda inputs: [inputs[0]])
    model = model_of([make_node("Twice", ["x", "x"], ["y"], domain="my")], "x:DOUBLE", "y:DOUBLE")
    exe = ge.load_onnx(model, kernels={"my.Twice": kernel}, fallback=False)
    assert_same(exe(X.astype("d")), 2 * X.astype("d"))


def function(name, nodes, inputs="a", **options):
    return helper.make_function("my", name, inputs.split(), ["b"], nodes, OPSETS, **options)


def test_local_functions_take_attributes_and_optional_inputs():
    leaky = make_node("LeakyRelu", ["c"], ["b"])
    leaky.attribute.append(helper.make_attribute_ref("alpha", AttributeProto.FLOAT))
    inner = function(
        "Inner",
        [make_node("Clip", ["a", "", "top"], ["c"]), leaky],
        "a top",
        attribute_protos=[helper.make_attribute("alpha", 0.5)],
    )
    outer = function("Outer", [make_node("Inner", ["a"], ["b"], domain="my", alpha=0.25)])
    nodes = [
        make_node("Outer", ["x"], ["c"], domain="my"),
        make_node("Inner", ["c", "limit"], ["y"], domain="my"),
    ]
    exe = ge.load_onnx(model_of(nodes, "x limit", functions=[inner, outer]), fallback=False)
    assert_same(exe(X, 0.5), np.where(X < 0, X / 8, np.minimum(X, 0.5)))


@pytest.mark.parametrize(("last", "message"), [("F0", "recursive"), ("Neg", "above the limit")])
def test_functions_that_expand_without_end_are_refused(last, message):
    def twice(callee):
        domain = "my" * callee.startswith("F")
        return [make_node(callee, [x], [y], domain=domain) for x, y in ("ac", "cb")]

    functions = [function(f"F{i}", twice(f"F{i + 1}" if i < 40 else last)) for i in range(41)]
    with pytest.raises(ge.GraphError, match=message):
        ge.load_onnx(model_of([make_node("F0", ["x"], ["y"], domain="my")], functions=functions))


def test_an_omitted_input_is_absent_inside_a_functions_branches_too():
    branch = onnx_graph([make_node("Clip", ["a", "low"], ["r"])], "", "r")
    node = make_node("If", ["c"], ["b"], then_branch=branch, else_branch=branch)
    call = make_node("F", ["x", "c"], ["y"], domain="my")
    exe = ge.load_onnx(model_of([call], "x c:BOOL", functions=[function("F", [node], "a c low")]))
    assert_same(exe(X, True), X)


def test_strings_come_and_go_as_object_arrays():
    with pytest.warns(UserWarning):
        exe = ge.load_onnx(
            model_of([make_node("Concat", ["x", "x"], ["y"], axis=0)], "x:STRING", "y:STRING")
        )
    for given in (["é"], np.array(["é"]), np.array(["é"], object)):
        assert_same(exe(given), np.array(["é", "é"], object))
    with pytest.raises(ge.InputError, match="must be strings"):
        exe([3])
