"""Has numba's parallel kernels take turns, where it would abort the process if two overlapped.

That is so under its `workqueue` threading layer, which it picks if it finds no OpenMP or TBB.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from numba.core import types

from ge_core import forks
from ge_core.kernels import _turns

_FIRE_IN_TURN = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t)(
    _turns.FIRE_IN_TURN
)


def _layer() -> str | None:
    try:
        return str(numba.threading_layer())
    except ValueError:  # nothing parallel has been compiled yet
        return None


def _may_start_threads(cfunc: Any) -> bool:
    """Whether the cfunc may run a parallel loop. Its LLVM text includes the functions that it
    calls, but isn't available if it came from numba's cache."""
    return bool(cfunc.cache_hits) or "numba_parallel_for" in cfunc.inspect_llvm()


def native_in_turn(cfunc: Any) -> Any:
    """The cfunc, or one that calls it in its turn. The caller keeps both alive."""
    if _layer() != "workqueue" or not _may_start_threads(cfunc):
        return cfunc
    address = cfunc.address
    with forks.delayed:  # numba compiles under a lock
        return numba.cfunc(types.intc(types.voidptr))(
            lambda context: _FIRE_IN_TURN(context, address)
        )


def _call(function: Callable[..., Any], *args: Any) -> Any:
    if _layer() in (None, "workqueue"):
        return _turns.call_in_turn(function, *args)
    return function(*args)


def python_in_turn(function: Any) -> Any:
    """Makes a parallel numba function take turns as a Python kernel, since it releases the GIL in
    its parallel loops."""
    is_parallel = getattr(function, "targetoptions", {}).get("parallel")
    return partial(_call, function) if is_parallel else function
