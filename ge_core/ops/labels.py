"""Operators between tensors and the Python objects that label them. Each has attrs["labels"]."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ge_core.graph.operator import Operator
from ge_core.graph.types import INT64, OBJECT, Array, Shape


class Vocabulary(NamedTuple):
    codes: dict[str, int]  # any other string gets their count
    shape: Shape | None
    # Makes an array of strings of that shape from whatever isn't plainly one, or raises.
    check: Callable[[Any], Array]


# The code of each of an array of strings. It also checks an input that nothing else reads.
ENCODE = Operator(
    "encode",
    ("X",),
    lambda *_: [INT64],
    lambda inputs, attrs: [attrs["labels"].shape],
    ("labels",),
    takes_objects=True,
    has_effects=True,
)

# A dict from label to score for each row; and an array of the labels at the given positions.
ZIP_MAP, DECODE = (
    Operator(
        name,
        ("X",),
        lambda *_: [OBJECT],
        lambda *_: [()],
        ("labels",),
        takes_objects=True,
        object_result=OBJECT,
    )
    for name in ("ZipMap", "decode")
)
