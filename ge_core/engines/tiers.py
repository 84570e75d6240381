"""The builds of the SIMD kernels that this processor runs, and the one in use."""

from __future__ import annotations

import os
from typing import NamedTuple

from ge_core import _simd
from ge_core._chain import DTYPE_CODES
from ge_core.graph.ir import Node
from ge_core.graph.types import FLOAT32, FLOAT64, DType


class Tier(NamedTuple):
    name: str
    panel_bytes: int
    functions: dict[tuple[str | int, ...], int]

    def address(self, function: str, *dtypes: DType) -> int:
        return self.functions[function, *map(DTYPE_CODES.__getitem__, dtypes)]


USABLE = {found[0]: Tier(*found) for found in _simd.usable_tiers()}


def _choose(forced: str) -> Tier:
    if not forced:
        return list(USABLE.values())[-1]
    if forced not in USABLE:
        raise ImportError(
            f"GE_CORE_ISA is {forced!r}, but this processor runs only: {', '.join(USABLE)}"
        )
    return USABLE[forced]


active = _choose(os.environ.get("GE_CORE_ISA", "").strip().lower())


def has_simd_dtype(node: Node) -> bool:
    return node.outputs[0].dtype in (FLOAT32, FLOAT64)
