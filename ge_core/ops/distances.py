"""The distances between two sets of points."""

from __future__ import annotations

from ge_core.errors import GraphError
from ge_core.graph.operator import Attrs, Inputs, Operator
from ge_core.graph.types import FLOAT32, FLOAT64, DType, Shape
from ge_core.ops import rules
from ge_core.ops.batching import on_fold


def _dtype(inputs: Inputs, attrs: Attrs) -> list[DType]:
    if (dtype := rules.common_dtype(inputs, rules.FLOAT)) not in (FLOAT32, FLOAT64):
        raise GraphError(f"it takes float32 or float64, not {dtype}")
    return [dtype]


def _pairs(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    rows, points = inputs[0].dims, inputs[1].dims
    if len(rows) != 2 or len(points) != 2:
        raise GraphError("it takes two matrices")
    rules.equal_dims(rows[1], points[1], "the lengths of the rows")
    return [(rows[0], points[0])]


# For each row of one matrix and each of the other, the sum of the squares of their differences if
# attrs["squares"], and else of the magnitudes.
DISTANCES = Operator("distances", ("rows", "points"), _dtype, _pairs, ("vector",), batch=on_fold)
