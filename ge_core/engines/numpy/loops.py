"""Finds the inner loop of a ufunc."""

from __future__ import annotations

from functools import cache, lru_cache

import numpy as np

from ge_core import tuning
from ge_core.engines import tiers
from ge_core.engines.steps import Loop
from ge_core.errors import GraphError
from ge_core.graph.types import DType
from ge_core.kernels import _loops
from ge_core.kernels.ufuncs import _ufuncs
from ge_core.ops.elementwise import raises

_HOMES = (np._core.umath, _ufuncs)  # type: ignore[attr-defined]


def loop_address(ufunc: np.ufunc, dtypes: tuple[DType, ...]) -> tuple[int, int]:
    found = _loops.find_loop(ufunc, dtypes)
    if found is None:
        listed = ", ".join(map(str, dtypes[: ufunc.nin]))
        raise GraphError(f"ufunc {ufunc.__name__!r} exposes no compiled loop for ({listed})")
    return found


@lru_cache(maxsize=1024)
def ufunc_loop(ufunc: np.ufunc, dtypes: tuple[DType, ...]) -> Loop:
    # Any third party's loop might set an exception.
    is_foreign = not any(getattr(home, ufunc.__name__, None) is ufunc for home in _HOMES)
    may_raise = is_foreign or raises(ufunc, dtypes[ufunc.nin - 1])
    params = _loops.loop_params(*loop_address(ufunc, dtypes))
    name, last_input = ufunc.__name__, dtypes[ufunc.nin - 1]
    single = None if may_raise else tiers.active.single_kernel(name, last_input)
    return Loop(name, ufunc, params, tuning.NUMPY_ELEMENT_NS, may_raise, single_kernel=single)


def binary_loop(ufunc: np.ufunc, dtype: DType) -> Loop:
    """The loop whose two inputs and output all have this dtype."""
    return ufunc_loop(ufunc, (dtype,) * 3)


@cache
def division_loop(dtype: DType) -> Loop:
    """Division as ONNX means it, which keeps integers integers."""
    if dtype.kind not in "iu":
        return binary_loop(np.divide, dtype)
    params = _loops.loop_params(_loops.TRUNCATING_DIVISIONS[dtype.name], 0)
    return Loop("divide", None, params, tuning.NUMPY_ELEMENT_NS, may_raise=True)
