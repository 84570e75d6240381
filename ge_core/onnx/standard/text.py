"""StringNormalizer and TfIdfVectorizer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ge_core.errors import GraphError, KernelError
from ge_core.graph.edge import Edge
from ge_core.graph.types import FLOAT32, OBJECT, Array, check_limits
from ge_core.kernels._grams import count_grams
from ge_core.onnx import strings
from ge_core.onnx.operands import positive, unpacked
from ge_core.onnx.scope import Expansion, Scope
from ge_core.ops import rules
from ge_core.ops.custom import TensorCall, python_tensor_call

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


def _counted(trie: dict[Any, Any], skipped: int, is_binary: bool, width: int, x: Array) -> Array:
    if x.ndim not in (1, 2):
        raise KernelError(f"TfIdfVectorizer takes a tensor of rank 1 or 2, not {x.ndim}")
    rows = x.tolist() if x.ndim == 2 else [x.tolist()]
    out = np.zeros((len(rows), width), np.float32)
    count_grams(rows, trie, skipped, is_binary, out)
    return out if x.ndim == 2 else out[0]


def _grams(pool: Sequence[Any], starts: Sequence[int]) -> Iterator[Sequence[Any]]:
    """The pool has all its 1-grams, then its 2-grams, and so on."""
    for length, (start, end) in enumerate(pairwise([*starts, len(pool)]), 1):
        if not 0 <= start <= end <= len(pool) or (end - start) % length:
            raise GraphError(f"ngram_counts doesn't give whole {length}-grams of the pool")
        yield from (pool[i : i + length] for i in range(start, end, length))


def _trie(entries: Iterable[tuple[Sequence[Any], int, float]], lengths: range) -> dict[Any, Any]:
    """As `count_grams` takes it, from n-grams with their columns and weights."""
    root: dict[Any, Any] = {}
    for gram, column, weight in entries:
        if len(gram) in lengths:
            level = root
            for token in gram[:-1]:
                level = level.setdefault(token, (-1, 0.0, {}))[2]
            level[gram[-1]] = column, weight, {}  # no longer n-gram has come yet
    return root


def _vectoriser(
    scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]
) -> Sequence[Edge]:
    (x,), mode = unpacked(inputs, "X"), rules.one_of("TF", "IDF", "TFIDF")(attrs.pop("mode", ""))
    texts = [text.decode() for text in attrs.pop("pool_strings", [])]
    pool = texts or attrs.get("pool_int64s", [])
    attrs.pop("pool_int64s", None)
    if not texts:
        rules.check_kind(x.dtype, "i")
    shape = strings.shape_of_strings(scope, x) if texts else x.shape
    indices = rules.integers(attrs.pop("ngram_indexes", []))
    grams = [*_grams(pool, rules.integers(attrs.pop("ngram_counts", [])))]
    weights = [*map(rules.real, attrs.pop("weights", []))]
    if len(grams) != len(indices) or min(indices, default=-1) < 0:
        raise GraphError("ngram_indexes must give a column for each n-gram of the pool")
    if weights and len(weights) != len(grams):
        raise GraphError("weights must have an item for each n-gram of the pool")
    check_limits(FLOAT32, (width := max(indices) + 1,))
    weights = weights if weights and mode != "TF" else [1.0] * len(grams)
    lengths = range(positive(attrs, "min_gram_length"), positive(attrs, "max_gram_length") + 1)
    trie = _trie(zip(grams, indices, weights, strict=True), lengths)
    kernel = partial(
        _counted, trie, rules.integer(attrs.pop("max_skip_count", 0)), mode == "IDF", width
    )
    op = python_tensor_call([(FLOAT32, (*[None] * (len(shape) - 1), width) if shape else None)])
    return scope.dag.add(TensorCall(kernel, [x], name, op, returns_tuple=False)).outputs


EXPANSIONS: dict[str, Expansion] = {"StringNormalizer": _normaliser, "TfIdfVectorizer": _vectoriser}
