"""Models of one node, for comparing operators with onnxruntime's."""

import pickle

import numpy as np
import pytest
from onnx import helper, numpy_helper

import ge_core as ge
from tests.onnx.models import onnxruntimes
from tests.support import assert_same_outputs


class Constant:
    """Marks an operand as an initializer. Any other is an input, of sizes that aren't declared."""

    def __init__(self, value, dtype=None):
        self.data = np.asarray(value, dtype)


def node_model(op, *operands, opset=21, outputs=1, **attrs):
    """A model and its feeds. `outputs` is a count, or the positions of those that are wanted."""
    domain, _, kind = op.rpartition(".")
    names = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
    named = [*zip(names, operands, strict=True)]
    feeds = {name: np.asarray(x) for name, x in named if name and type(x) is not Constant}
    wanted = range(outputs) if isinstance(outputs, int) else outputs
    results = [f"y{i}" if i in wanted else "" for i in range(max(wanted) + 1)]
    graph = helper.make_graph(
        [helper.make_node(kind, names, results, domain=domain, **attrs)],
        kind,
        [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim
            )
            for name, x in feeds.items()
        ],
        [*map(helper.make_empty_tensor_value_info, filter(None, results))],
        [numpy_helper.from_array(x.data, name) for name, x in named if type(x) is Constant],
    )
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds


def natively(model, feeds):
    """It goes through pickle, which must be able to find every operator again."""
    results = pickle.loads(pickle.dumps(ge.load_onnx(model, fallback=False)))(**feeds)
    return list(results) if isinstance(results, tuple) else [results]


def result_of(*node, **attrs):
    return natively(*node_model(*node, **attrs))[0]


def agrees(*node, **attrs):
    model, feeds = node_model(*node, **attrs)
    assert_same_outputs(natively(model, feeds), onnxruntimes(model, feeds))


def refuses(message, *node, **attrs):
    with pytest.raises(ge.Error, match=message):
        result_of(*node, **attrs)
