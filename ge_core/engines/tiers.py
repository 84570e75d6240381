"""The builds of the SIMD kernels that this processor runs, and the one in use."""

from __future__ import annotations

import os
from typing import NamedTuple

from ge_core import isa
from ge_core._chain import DTYPE_CODES
from ge_core.graph.ir import Node
from ge_core.graph.types import FLOAT32, FLOAT64, DType
from ge_core.kernels.simd import _simd


class Tier(NamedTuple):
    name: str
    vector_bytes: int
    panel_bytes: int
    integer_panel_columns: int
    functions: dict[tuple[str | int, ...], int]  # addresses, by name and dtype codes

    @property
    def has_fma(self) -> bool:
        """Whether its kernels round a multiply-add once, as simd.hpp decides."""
        return self.name != "baseline" or os.uname().machine != "x86_64"

    def address(self, function: str, *dtypes: DType) -> int:
        return self.functions[function, *map(DTYPE_CODES.__getitem__, dtypes)]

    def find(self, function: str, dtype: DType) -> int | None:
        """The function's address, or None if the tier has none for this dtype."""
        return self.functions.get((function, DTYPE_CODES.get(dtype, 0)))

    def single_kernel(self, function: str, dtype: DType) -> int | None:
        """The kernel of single.hpp for this elementwise function, if it has one."""
        return self.find(f"single {function}", dtype)


SIMD_DTYPES = FLOAT32, FLOAT64
USABLE = {found[0]: Tier(*found) for found in _simd.usable_tiers()}
active = USABLE[isa.CHOSEN]


def has_simd_dtype(node: Node) -> bool:
    return node.outputs[0].dtype in SIMD_DTYPES
