"""Picks the build of the SIMD kernels that this process uses."""

import os

from ge_core.kernels.simd import _simd

_USABLE = _simd.usable_names()
CHOSEN = os.environ.get("GE_CORE_ISA", "").strip().lower() or _USABLE[-1]
if CHOSEN not in _USABLE:
    raise ImportError(
        f"GE_CORE_ISA is {CHOSEN!r}, but this processor runs only: {', '.join(_USABLE)}"
    )
