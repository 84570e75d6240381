"""ONNX's regular expressions are RE2's. This compiles them with Python's `re`."""

from __future__ import annotations

import re
import warnings

from ge_core.errors import GraphError

# In RE2 these classes hold only ASCII.
_CLASSES = {
    r"\d": "0-9", r"\s": r"\t\n\f\r ", r"\w": "0-9A-Za-z_", "[:alnum:]": "0-9A-Za-z",
    "[:alpha:]": "A-Za-z", "[:ascii:]": r"\x00-\x7f", "[:blank:]": r"\t ",
    "[:cntrl:]": r"\x00-\x1f\x7f", "[:digit:]": "0-9", "[:graph:]": "!-~", "[:lower:]": "a-z",
    "[:print:]": " -~", "[:punct:]": r"!-/:-@\[-`{-~", "[:space:]": r"\t-\r ", "[:upper:]": "A-Z",
    "[:word:]": "0-9A-Za-z_", "[:xdigit:]": "0-9A-Fa-f",
}  # fmt: skip
_COMPLEMENTS = {
    r"\D": r"\x00-/:-\U0010ffff",
    r"\S": r"\x00-\x08\x0b\x0e-\x1f!-\U0010ffff",
    r"\W": r"\x00-/:-@\[-^`{-\U0010ffff",
}
_RANGES = _CLASSES | _COMPLEMENTS
_ANCHORS = {r"\b": r"(?a:\b)", r"\B": r"(?a:\B)", r"\z": r"\Z"}
# An escape, a class in brackets, or a dollar sign.
_PIECE = re.compile(r"\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*+\]|\$", re.DOTALL)
_MEMBER = re.compile(r"\[:\^?\w+:\]|\\.", re.DOTALL)


def _member(found: re.Match[str]) -> str:
    if found[0].startswith("[") and found[0] not in _RANGES:
        raise re.error(f"no class {found[0]}")
    return _RANGES.get(found[0], found[0])


def compiled(pattern: str) -> re.Pattern[str]:
    is_multiline = re.search(r"\(\?[a-zU]*m", pattern) is not None

    def translated(found: re.Match[str]) -> str:
        piece = found[0]
        if piece == "$":
            return piece if is_multiline else r"\Z"
        if piece.startswith("["):
            return "[" + _MEMBER.sub(_member, piece[1:])
        return f"[{_RANGES[piece]}]" if piece in _RANGES else _ANCHORS.get(piece, piece)

    try:
        with warnings.catch_warnings(action="ignore"):  # `re` warns that "[[" may change meaning
            return re.compile(_PIECE.sub(translated, pattern))
    except (re.error, RecursionError, OverflowError) as error:
        raise GraphError(f"the pattern {pattern!r} is not supported: {error}") from None
