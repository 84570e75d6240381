"""Tokenizer, which skl2onnx writes for scikit-learn's text vectorisers."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.types import Array
from ge_core.onnx import regex, strings
from ge_core.onnx.operands import positive, unpacked
from ge_core.onnx.scope import Expansion, Scope


def _matches(pattern: re.Pattern[str], text: str) -> list[str]:
    return [found[0] for found in pattern.finditer(text)]


def _between(separators: Sequence[re.Pattern[str]], text: str) -> list[str]:
    pieces = [text]
    for separator in separators:
        step = separator.groups + 1  # `split` also gives the groups
        pieces = [part for piece in pieces for part in separator.split(piece)[::step]]
    return pieces


def _tokens(
    cut: Callable[[str], list[str]], shortest: int, is_marked: bool, filler: str, x: Array
) -> Array:
    if x.ndim not in (1, 2):
        raise ValueError(f"it takes strings of rank 1 or 2, not {x.ndim}")
    if not x.size:
        return x
    rows = [*map(cut, x.ravel().tolist())]
    if shortest > 1 or any("" in row for row in rows):
        rows = [[token for token in row if len(token) >= shortest] for row in rows]
    if is_marked and any(rows):
        rows = [["\x02", *row, "\x03"] for row in rows]
    return strings.padded(rows, filler, x.shape)


def _tokenizer(scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]) -> Sequence[Edge]:
    (x,), expression = unpacked(inputs, "X"), attrs.pop("tokenexp", b"").decode()
    separators = [text.decode() for text in attrs.pop("separators", [])]
    if bool(expression) == bool(separators):
        raise GraphError("it needs either tokenexp or separators")
    cut: Callable[[str], list[str]] = list
    if separators not in ([], [""]):
        cut = partial(_between, [*map(regex.compiled, separators)])
    elif expression not in ("", "."):
        pattern = regex.compiled(expression)
        cut = partial(_matches, pattern) if pattern.groups else pattern.findall
    settings = bool(attrs.pop("mark", 0)), attrs.pop("pad_value", b"").decode()
    kernel = partial(_tokens, cut, positive(attrs, "mincharnum", 1), *settings)
    shape = strings.shape_of_strings(scope, x)
    return [strings.add_text_call(scope, name, kernel, [x], len(shape) + 1 if shape else None)]


EXPANSIONS: dict[str, Expansion] = {"Tokenizer": _tokenizer}
