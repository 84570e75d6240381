"""The description of one operation outside a graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


class OpDesc:
    """A node's name, its operator's type, and attributes by name."""

    def __init__(self, name: str, type: str, attrs: Mapping[str, Any] | None = None) -> None:
        for label, text in (("name", name), ("type", type)):
            if not isinstance(text, str):
                raise TypeError(f"an OpDesc's {label} is a str, not {text!r}")
        self.name = name
        self.type = type
        self.attrs = dict(attrs or {})

    def __repr__(self) -> str:
        return f"OpDesc({self.name!r}, {self.type!r}, {self.attrs!r})"
