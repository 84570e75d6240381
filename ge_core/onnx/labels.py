"""String constants, such as class labels. They flow as int64 codes, until something needs text."""

from __future__ import annotations

import numpy as np

from ge_core.graph.edge import Edge
from ge_core.graph.types import INT64, OBJECT, Array
from ge_core.ops.composite import Builder
from ge_core.ops.labels import DECODE

# These give elements of their first input, whatever those are.
MOVERS = frozenset(
    [
        "ArrayFeatureExtractor",
        "Flatten",
        "Gather",
        "Identity",
        "Reshape",
        "Slice",
        "Squeeze",
        "Transpose",
        "Unsqueeze",
    ]
)


class Labels:
    def __init__(self) -> None:
        self.tables: dict[Edge, Array] = {}  # the strings that an edge's codes stand for

    def coded(self, builder: Builder, strings: Array) -> Edge:
        edge = builder.constant(np.arange(strings.size).reshape(strings.shape), INT64)
        self.tables[edge] = strings.astype(OBJECT).ravel()
        return edge

    def decoded(self, builder: Builder, edge: Edge) -> Edge:
        """An object, if the edge holds codes."""
        if edge not in self.tables:
            return edge
        text: Edge = builder.emit(DECODE, edge, labels=self.tables[edge])
        return text
