"""The tests of a `match` statement."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ge_core.tracing.python.state import interpreted

_MATCH_THEMSELVES = (bool, bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple)


@interpreted
def is_sequence(subject: Any) -> bool:
    return isinstance(subject, Sequence) and not isinstance(subject, (str, bytes, bytearray))


@interpreted
def is_mapping(subject: Any) -> bool:
    return isinstance(subject, Mapping)


@interpreted
def match_keys(subject: Any, keys: tuple[Any, ...]) -> tuple[Any, ...] | None:
    return tuple([subject[key] for key in keys]) if all(key in subject for key in keys) else None


@interpreted
def match_class(subject: Any, kind: type, names: tuple[str, ...], count: int) -> Any:
    if not isinstance(subject, kind):
        return None
    positional = getattr(kind, "__match_args__", None)
    found = (
        [subject] if count and positional is None and issubclass(kind, _MATCH_THEMSELVES) else []
    )
    if count > len(found) + len(positional or ()):
        raise TypeError(f"{kind.__name__}() doesn't accept {count} positional sub-patterns")
    for name in (*(positional or ())[:count], *names):
        if not hasattr(subject, name):
            return None
        found.append(getattr(subject, name))
    return tuple(found)
