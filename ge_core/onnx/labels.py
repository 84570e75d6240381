"""Strings, such as class labels and categories, which flow through a model as int64 codes until a
node needs their text."""

from __future__ import annotations

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.types import INT64, OBJECT, Array
from ge_core.ops.composite import Builder
from ge_core.ops.labels import DECODE

# Operators that only move elements, and so work on codes as on strings; and which inputs they move.
MOVERS = dict.fromkeys((
    "ArrayFeatureExtractor", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Squeeze",
    "Transpose", "Unsqueeze",
), slice(1)) | {"Concat": slice(None), "Where": slice(1, None)}  # fmt: skip


class Labels:
    """The edges of a model that hold codes, and the strings that the codes stand for. None in such
    a table stands for any string that the model doesn't know: see ml/vocabulary.py."""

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
        if None in self.tables[edge].tolist():
            raise GraphError("a node needs the text of a string input that only encoders may read")
        text: Edge = builder.emit(DECODE, edge, labels=self.tables[edge])
        return text

    def shared_table(self, builder: Builder, kind: str, inputs: list[Edge]) -> Array | None:
        """The table that the operator's result has, if it only moves codes, and else None. Inputs
        that have another table are replaced, in `inputs`, with codes for this one."""
        moved = range(len(inputs))[MOVERS.get(kind, slice(0))]
        if not moved or not all(inputs[i] in self.tables for i in moved):
            return None
        table = max((self.tables[inputs[i]] for i in moved), key=len)
        others = [i for i in moved if self.tables[inputs[i]] is not table]
        if not others:
            return table
        texts = table.tolist()
        codes = {text: code for code, text in enumerate(texts)}
        for i in others:
            own = self.tables[inputs[i]].tolist()
            for text in own:
                if codes.setdefault(text, len(texts)) == len(texts):
                    texts.append(text)
            if own != texts[: len(own)]:
                inputs[i] = builder.Gather(np.array([*map(codes.get, own)], INT64), inputs[i])
        return table if len(texts) == len(table) else np.array(texts, OBJECT)
