"""Counts n-grams natively, for TfIdfVectorizer."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from ge_core.graph.edge import Edge
from ge_core.graph.types import INT64, OBJECT, Array
from ge_core.onnx.ml.encoders import looked_up
from ge_core.onnx.scope import Scope
from ge_core.ops.selection import COUNT_GRAMS


def _trie(grams: Mapping[tuple[Any, ...], int], codes: Mapping[Any, int]) -> tuple[Array, Array]:
    """The `branches` and `columns` of COUNT_GRAMS."""
    spread, branches = len(codes) + 1, dict[int, int]()
    columns = [-1] * spread
    for (first, *rest), column in grams.items():
        node = codes[first]
        for item in rest:
            node = branches.setdefault(node * spread + codes[item], len(columns))
            if node == len(columns):
                columns.append(-1)
        columns[node] = column
    return np.array(sorted(branches.items()), INT64).reshape(-1, 2), np.array(columns, INT64)


def counted_grams(
    scope: Scope,
    name: str,
    x: Edge,
    columns: Mapping[int, Mapping[Any, int]],
    most_skipped: int,
    weights: Array,
    is_binary: bool,
) -> Edge:
    """For each row of strings or integers, the weighted count of each column's n-grams. `columns`
    has those of each length: tuples, or for a length of 1 the items."""
    grams = {
        (gram,) if length == 1 else gram: column
        for length, table in columns.items()
        for gram, column in table.items()
    }
    dtype, unused = (OBJECT, "") if x.dtype == OBJECT else (INT64, 0)
    items = [*dict.fromkeys(chain.from_iterable(grams))] or [unused]
    found = looked_up(scope, name, x, np.array(items, dtype), np.arange(len(items) + 1))
    tables = *_trie(grams, {item: code for code, item in enumerate(items)}), weights
    steps = min(max(most_skipped + 1, 0), np.iinfo(np.int32).max)
    attrs = {"unknown": len(items), "steps": steps, "is_binary": is_binary}
    counts: Edge = scope.emit(COUNT_GRAMS, found, *map(scope.constant, tables), **attrs)
    return counts
