"""ONNX's own node tests, for every case within the operators and dtypes that we support."""

import warnings

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

import ge_core as ge
from ge_core.ops import BUILT_IN
from ge_core.ops.registry import OLDEST_OPSET
from tests.support import DTYPES

OPERATORS = {op.name for op in BUILT_IN}


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else value


def in_scope(case):
    inputs, outputs = case.data_sets[0]
    return (
        all(
            node.op_type in {*OPERATORS, "Constant", "If", "Loop", "Scan"}
            for node in case.model.graph.node
        )
        and all(o.domain or o.version >= OLDEST_OPSET for o in case.model.opset_import)
        and all(getattr(as_array(x), "dtype", "O") in DTYPES for x in [*inputs, *outputs])
        and "_expanded" not in case.name
        and not case.name.startswith(("test_scan_sum", "test_loop13", "test_loop16"))
    )


with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = [case for case in load_model_tests(kind="node") if case.model and in_scope(case)]


def test_every_operator_has_a_case():
    tested = {node.op_type for case in CASES for node in case.model.graph.node}
    assert OPERATORS - tested == {"Not"}  # its cases are in opset 1


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node_case(isa, case):
    inputs, outputs = case.data_sets[0]
    results = ge.load_onnx(case.model)(*map(as_array, inputs))
    for got, expected in zip(results if len(outputs) > 1 else [results], outputs, strict=True):
        np.testing.assert_allclose(got, as_array(expected), case.rtol, case.atol, strict=True)
