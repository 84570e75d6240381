"""ge.vmap of ONNX's node tests and of real models, against a call for each row."""

import numpy as np
import pytest

import ge_core as ge
from ge_core.tracing.nesting import leaves
from tests import assets
from tests.onnx.conformance import as_value, cases, is_plain, operators
from tests.support import assert_same

RANDOM = {"Bernoulli", "RandomUniformLike", "Dropout"}


def check_rows(executor, inputs, mapped, tolerance):
    """The second row has the `mapped` inputs reversed. The other inputs are constants."""

    def function(*rows):
        given = dict(zip(mapped, rows, strict=True))
        return executor(*(given.get(i, x) for i, x in enumerate(inputs)))

    stacks = [np.stack([inputs[i], np.flip(inputs[i]), inputs[i]]) for i in mapped]
    try:
        expected = [leaves(function(*rows)) for rows in zip(*stacks, strict=True)]
    except ge.Error:
        return False
    for row, got in enumerate(zip(*leaves(ge.vmap(function)(*stacks)), strict=True)):
        assert_same([*map(np.asarray, got)], expected[row], tolerance)
    return True


def test_node_cases():
    agreed, ragged = 0, set()
    for name, case in cases().items():
        if "expanded" in name or not is_plain(case) or RANDOM & operators(case):
            continue
        inputs = [np.asarray(as_value(x)) for x in case.data_sets[0][0]]
        try:
            executor = ge.load_onnx(case.model, fallback=False)
        except ge.GraphError:
            continue
        floats = tuple(i for i, x in enumerate(inputs) if x.dtype.kind == "f")
        for mapped in {(0,), floats, floats[1:]} - {()} if inputs else ():
            try:
                agreed += check_rows(executor, inputs, mapped, 1e-5)
            except ge.GraphError as error:
                assert "would differ by row" in str(error), name
                ragged |= operators(case)
            except AssertionError as error:
                raise AssertionError(name) from error
    assert agreed > 2000
    assert {"NonZero", "Range"} <= ragged


@pytest.mark.parametrize("name", ["Digits MLP", "Text direction", "MiniLM, 16 tokens"])
def test_real_models(name):
    model, (feed, *_) = assets.EXPORTED[name]()
    executor = ge.load_onnx(model)
    inputs = [feed[info.name] for info in executor.inputs]
    assert check_rows(executor, inputs, range(len(inputs)), 1e-4)
