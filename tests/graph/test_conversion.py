"""An array is read by whichever of its protocols works."""

import numpy as np
import pyarrow
import pytest
from onnx import helper

import ge_core as ge
from ge_core.onnx import InferenceSession
from tests.support import assert_same, compile_function, onnx_graph

FLAGS = np.array([True, False, True])


class NoExport:
    def __init__(self, error):
        self.error = error

    def __dlpack__(self, **_):
        raise self.error("can't export")


class Readable(NoExport):
    def __array__(self, dtype=None, copy=None):
        return FLAGS


@pytest.mark.parametrize(
    "value", [pyarrow.array(FLAGS), *map(Readable, [BufferError, RuntimeError, AttributeError])]
)
def test_every_entry_point_falls_back_from_dlpack(value):
    exe = compile_function(np.logical_not, FLAGS)
    model = helper.make_model(
        onnx_graph([helper.make_node("Not", ["x"], ["y"])], "x:BOOL:1", "y:BOOL:1")
    )
    stream = ge.Stream(lambda state, x: (state, ~x), FLAGS)
    stream.state = value
    context = ge.SubgraphContext(exe)
    context.init(), context.set_input(0, value), context.run()
    results = [
        exe(value),
        exe.submit(value).result(),
        *exe.map([value]),
        ge.jit(np.logical_not)(value),
        stream(value),
        stream.scan(value),
        ~stream.state,
        *context.get_outputs(),
        *InferenceSession(model.SerializeToString()).run(None, {"x": value}),
        ~ge.call(lambda: value, like=(np.bool_, [3])),
    ]
    assert_same(results, [~FLAGS] * 10)
    with pytest.raises(ge.InputError, match="can't export"):
        exe(NoExport(BufferError))
