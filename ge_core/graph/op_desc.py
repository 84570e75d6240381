"""The description of one operation outside a graph, and where declared inputs lie."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

Spans = dict[str, tuple[int, int]]


def port_name(port: str) -> str:
    return port.rstrip("?*+")


def is_variadic(port: str) -> bool:
    return port.endswith(("*", "+"))


def input_spans(counts: Mapping[str, int]) -> Spans:
    """Each port's first position and count. An input that isn't connected takes no position."""
    spans: Spans = {}
    start = 0
    for port, given in counts.items():
        if not isinstance(port, str):
            raise TypeError(f"an input's name is a str, not {port!r}")
        count = operator.index(given)
        if count < 0 or (count > 1 and not is_variadic(port)):
            raise ValueError(f"input {port!r} can't have {count} values; 'x*' takes any number")
        if port_name(port) in spans:
            raise ValueError(f"two inputs are named {port_name(port)!r}")
        spans[port_name(port)] = start, count
        start += count
    return spans


class OpDesc:
    """A node's name, its operator's type, attributes by name, and its declared inputs.

    `inputs` maps each declared input, in order, to the number of values connected to it. "x" is
    required, "x?" optional and "x*" variadic. `input_spans` gives (start, count) by name.
    """

    def __init__(
        self,
        name: str,
        type: str,
        attrs: Mapping[str, Any] | None = None,
        inputs: Mapping[str, int] | None = None,
    ) -> None:
        for label, text in (("name", name), ("type", type)):
            if not isinstance(text, str):
                raise TypeError(f"an OpDesc's {label} is a str, not {text!r}")
        if inputs is not None and not isinstance(inputs, Mapping):
            raise TypeError(f"inputs maps names to counts, as in {{'x': 1}}; got {inputs!r}")
        self.name = name
        self.type = type
        self.attrs = snapshot(attrs or {})
        self.input_spans = input_spans(inputs or {})

    def __repr__(self) -> str:
        return f"OpDesc({self.name!r}, {self.type!r}, {self.attrs!r})"


def snapshot(value: Any) -> Any:
    """Copies attributes, so that later changes to the user's lists and arrays don't reach a
    node."""
    if isinstance(value, Mapping):
        return {key: snapshot(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(snapshot, value))
    return value.copy() if type(value) in (np.ndarray, bytearray) else value
