"""Operators that give a classifier's results as Python objects. Both have attrs["labels"]."""

from __future__ import annotations

from ge_core.graph.operator import Operator
from ge_core.graph.types import OBJECT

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
