"""ONNX's own node tests. `python -m tests.onnx.conformance` prints how they come out."""

import collections
import warnings
from functools import cache

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

import ge_core as ge
from ge_core.onnx import backend
from ge_core.onnx.protos import bodies_of, domain_of

PLAIN_TYPES = {
    getattr(TensorProto, name)
    for name in [
        "FLOAT",
        "DOUBLE",
        "BOOL",
        "INT8",
        "INT16",
        "INT32",
        "INT64",
        "UINT8",
        "UINT16",
        "UINT32",
        "UINT64",
    ]
}


def _nodes(graph):
    for node in graph.node:
        yield node
        for body in bodies_of(node):
            yield from _nodes(body)


def operators(case):
    return {node.op_type for node in _nodes(case.model.graph)}


def is_plain(case):
    """Only ai.onnx operators, and only float32, float64, integer and bool tensors in and out."""
    graph = case.model.graph
    types = {info.type.tensor_type.elem_type for info in (*graph.input, *graph.output)}
    return (
        types <= PLAIN_TYPES
        and not any(map(domain_of, _nodes(graph)))
        and not any(kind.startswith(("Sequence", "Optional")) for kind in operators(case))
    )


@cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in load_model_tests(kind="node") if case.model}


def as_value(item):
    return numpy_helper.to_array(item) if isinstance(item, TensorProto) else item


def _check(got, expected, case):
    if isinstance(expected, list | tuple):
        assert len(got) == len(expected)
        for pair in zip(got, expected, strict=True):
            _check(*pair, case)
        return
    got, expected = np.asarray(got), np.asarray(as_value(expected))
    if expected.dtype.kind in "OU":
        assert got.tolist() == expected.tolist()
        return
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(got, expected)
    else:
        np.testing.assert_allclose(
            got.astype(complex), expected.astype(complex), case.rtol, case.atol
        )


def outcome(case, **options):
    """ "native", "fallback", "refused" or "wrong", and the error if there was one."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            prepared = backend.prepare(case.model, **options)
            for inputs, outputs in case.data_sets:
                _check(prepared.run([*map(as_value, inputs)]), outputs, case)
        except ge.Error as error:
            return "refused", error
        except AssertionError as error:
            return "wrong", error
    return "fallback" if any("onnx.reference" in str(w.message) for w in caught) else "native", None


if __name__ == "__main__":
    counts = collections.Counter()
    for name, case in cases().items():
        result, error = outcome(case)
        counts["plain" if is_plain(case) else "other", result] += 1
        if error is not None:
            print(name, is_plain(case), result, " ".join(str(error).split())[:200])
    print(*sorted(counts.items()), sep="\n")
