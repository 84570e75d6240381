"""Finds the inner loop of a ufunc."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from ge_core import _loops, tuning
from ge_core.engines.steps import Loop
from ge_core.errors import GraphError
from ge_core.graph.types import DType


def loop_address(ufunc: np.ufunc, dtypes: tuple[DType, ...]) -> tuple[int, int]:
    found = _loops.find_loop(ufunc, dtypes)
    if found is None:
        listed = ", ".join(map(str, dtypes[: ufunc.nin]))
        raise GraphError(f"ufunc {ufunc.__name__!r} exposes no compiled loop for ({listed})")
    return found


@lru_cache(maxsize=1024)
def ufunc_loop(ufunc: np.ufunc, dtypes: tuple[DType, ...]) -> Loop:
    # Of NumPy's own loops only integer power sets an exception. Anyone else's might.
    is_foreign = getattr(np, ufunc.__name__, None) is not ufunc
    may_raise = is_foreign or (ufunc is np.power and dtypes[1].kind == "i")
    params = _loops.loop_params(*loop_address(ufunc, dtypes))
    return Loop(ufunc.__name__, params, tuning.NUMPY_ELEMENT_NS, may_raise)


def division_loop(dtype: DType) -> Loop:
    """Division as ONNX means it, which keeps integers integers."""
    if dtype.kind not in "iu":
        return ufunc_loop(np.divide, (dtype,) * 3)
    params = _loops.loop_params(_loops.TRUNCATING_DIVISIONS[dtype.name], 0)
    return Loop("divide", params, tuning.NUMPY_ELEMENT_NS, may_raise=True)
