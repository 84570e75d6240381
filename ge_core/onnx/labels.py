"""String constants, such as class labels. They flow as int64 codes, until something needs text."""

from __future__ import annotations

import numpy as np

from ge_core.graph.edge import Edge
from ge_core.graph.types import INT64, OBJECT, Array
from ge_core.ops.composite import Builder
from ge_core.ops.labels import DECODE

# Operators that only move the elements of their first input, and so work on codes as on strings.
MOVERS = frozenset({
    "ArrayFeatureExtractor", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Squeeze",
    "Transpose", "Unsqueeze",
})  # fmt: skip


class Labels:
    """The edges of a model that hold codes, and the strings that the codes stand for."""

    def __init__(self) -> None:
        self.tables: dict[Edge, Array] = {}

    def coded(self, builder: Builder, strings: Array) -> Edge:
        edge = builder.constant(np.arange(strings.size).reshape(strings.shape), INT64)
        self.tables[edge] = strings.astype(OBJECT).ravel()
        return edge

    def decoded(self, builder: Builder, edge: Edge) -> Edge:
        """If the edge holds codes, the edge of an object array of their strings. Else itself."""
        if edge not in self.tables:
            return edge
        text: Edge = builder.emit(DECODE, edge, labels=self.tables[edge])
        return text
