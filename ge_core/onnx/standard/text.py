"""StringNormalizer and TfIdfVectorizer."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.types import FLOAT32, OBJECT, Array, check_limits
from ge_core.onnx import strings
from ge_core.onnx.ml.grams import counted_grams
from ge_core.onnx.operands import positive, unpacked
from ge_core.onnx.scope import Expansion, Scope
from ge_core.ops import rules

_CASES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}


def _normalised(
    change: Callable[[str], str], key: Callable[[str], str], stopwords: Set[str], x: Array
) -> Array:
    if x.ndim == 0 or x.shape[:-1] not in ((), (1,)):
        raise ValueError(f"it takes one row of strings, not the shape {x.shape}")
    texts = x.ravel().tolist()
    kept = [text for text in texts if key(text) not in stopwords] if stopwords else texts
    row = np.array([*map(change, kept)] or [""], OBJECT)
    return row if x.ndim == 1 else row[None]


def _normaliser(
    scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]
) -> Sequence[Edge]:
    (x,), action = unpacked(inputs, "X"), attrs.pop("case_change_action", "NONE")
    attrs.pop("locale", None)  # cases change by Unicode's rules, as in scikit-learn
    key = _CASES["NONE" if attrs.pop("is_case_sensitive", 0) else "LOWER"]
    stopwords = {key(word.decode()) for word in attrs.pop("stopwords", [])}
    kernel = partial(_normalised, _CASES[rules.one_of(*_CASES)(action)], key, stopwords)
    shape = strings.shape_of_strings(scope, x)
    return [strings.add_text_call(scope, name, kernel, [x], len(shape) if shape else None)]


def _columns_by_length(
    pool: Sequence[Any], starts: Sequence[int], indices: Sequence[int]
) -> dict[int, dict[Any, int]]:
    """Maps each length to the columns of its n-grams. The pool has all its 1-grams, then its
    2-grams, and so on."""
    grams: dict[int, Sequence[Any]] = {}
    for length, (start, end) in enumerate(pairwise([*starts, len(pool)]), 1):
        if not 0 <= start <= end <= len(pool) or (end - start) % length:
            raise GraphError(f"ngram_counts doesn't give whole {length}-grams of the pool")
        if length == 1:
            grams[1] = pool[start:end]
        elif start < end:
            grams[length] = [tuple(pool[i : i + length]) for i in range(start, end, length)]
    if sum(map(len, grams.values())) != len(indices) or min(indices, default=-1) < 0:
        raise GraphError("ngram_indexes must give a column for each n-gram of the pool")
    columns = iter(indices)
    return {length: dict(zip(keys, columns, strict=False)) for length, keys in grams.items()}


def _vectoriser(
    scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]
) -> Sequence[Edge]:
    """Expands TfIdfVectorizer into a native count of n-grams."""
    (x,), mode = unpacked(inputs, "X"), rules.one_of("TF", "IDF", "TFIDF")(attrs.pop("mode", ""))
    texts = [text.decode() for text in attrs.pop("pool_strings", [])]
    pool = texts or attrs.get("pool_int64s", [])
    attrs.pop("pool_int64s", None)
    if texts:
        strings.shape_of_strings(scope, x)
    else:
        rules.check_kind(x.dtype, "i")
    indices = rules.integers(attrs.pop("ngram_indexes", []))
    columns = _columns_by_length(pool, rules.integers(attrs.pop("ngram_counts", [])), indices)
    lengths = range(positive(attrs, "min_gram_length"), positive(attrs, "max_gram_length") + 1)
    check_limits(FLOAT32, (width := max(indices) + 1,))
    weights, given = np.zeros(width, FLOAT32), attrs.pop("weights", [])
    if given and len(given) != len(indices):
        raise GraphError("weights must have an item for each n-gram of the pool")
    weights[[*indices]] = given if given and mode != "TF" else 1
    used = {length: table for length, table in columns.items() if length in lengths}
    most_skipped = rules.integer(attrs.pop("max_skip_count", 0))
    return [counted_grams(scope, name, x, used, most_skipped, weights, mode == "IDF")]


EXPANSIONS: dict[str, Expansion] = {"StringNormalizer": _normaliser, "TfIdfVectorizer": _vectoriser}
