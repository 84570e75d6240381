"""Small models for the tests."""

import numpy as np
import onnx.parser
from onnx import AttributeProto, helper, numpy_helper

from ge_core.onnx import InferenceSession
from tests import assets


def parsed(text, opset=21):
    imports = f'["" : {opset}, "ai.onnx.ml" : 3, "my" : 1]'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}> {text}")


def one_node(op, x, *constants, opset=21, outputs=1, **attrs):
    """A model and its feeds. A constant that is None is left out, and an empty list is of ints."""
    named = {f"c{i}": np.asarray(data) for i, data in enumerate(constants) if data is not None}
    inputs = ["x", *("" if data is None else f"c{i}" for i, data in enumerate(constants))]
    node = helper.make_node(op, inputs, [f"y{i}" for i in range(outputs)])
    for name, value in attrs.items():
        kind = AttributeProto.INTS if value == [] else None
        node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    x = np.asarray(x)
    graph = helper.make_graph(
        [node],
        op,
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        [*map(helper.make_empty_tensor_value_info, node.output)],
        [numpy_helper.from_array(data, name) for name, data in named.items()],
    )
    imports = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), {"x": x}


def ml_node(kind, inputs, opset=4, outputs=1, **attrs):
    """A model of one node of ai.onnx.ml, and its feeds."""
    feeds = {f"x{position}": x for position, x in enumerate(inputs)}
    names = [f"y{position}" for position in range(outputs)]
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    node = helper.make_node(kind, feeds, names, domain="ai.onnx.ml", **attrs)
    results = map(helper.make_empty_tensor_value_info, names)
    graph = helper.make_graph([node], "g", declared, results)
    opsets = [helper.make_opsetid("ai.onnx.ml", opset), helper.make_opsetid("", 21)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def ours(model, feeds):
    return InferenceSession(model).run(None, feeds)


def onnxruntimes(model, feeds):
    return assets.onnxruntime_session(model.SerializeToString()).run(None, feeds)
