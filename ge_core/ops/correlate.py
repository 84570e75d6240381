"""The sliding dot product of two vectors, which np.convolve and np.correlate are made of."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ge_core.graph.edge import Edge
from ge_core.graph.operator import Attrs, Inputs, Operation, Operator
from ge_core.graph.types import Shape
from ge_core.ops import rules
from ge_core.ops.composite import Builder, in_float32
from ge_core.ops.gufunc import gufunc_operator
from ge_core.ops.memory import WINDOW, Place


def _shape(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    (length,), (taps,) = (edge.sizes for edge in inputs)
    return [(attrs["before"] + length + attrs["after"] - taps + 1,)]


def _expand(b: Builder, node: Operation) -> Sequence[Edge] | None:
    """Integers have no kernel. Padding is harmless for them, since no tap can be infinite."""
    signal, taps = node.operands
    if signal.dtype.kind == "f":
        return in_float32(b, node)
    padded = b.Pad(signal, [node.attrs["before"], node.attrs["after"]])
    place = Place(0, (padded.sizes[0] - taps.sizes[0] + 1, taps.sizes[0]), (1, 1))
    return [b.emit(gufunc_operator(np.vecdot), b.emit(WINDOW, padded, place=place), taps)]


# The taps, which are no more than the signal's samples, may hang over its start by attrs["before"]
# and over its end by attrs["after"]. Both operands have fixed shapes, and neither is complex.
CORRELATE = Operator(
    "correlate", ("signal", "taps"), rules.like_first(), _shape, ("vector",), expand=_expand
)
