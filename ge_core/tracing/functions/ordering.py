"""Sorting and searching."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.operator import Operator
from ge_core.graph.types import FLOAT64, INT64
from ge_core.kernels.ufuncs import _ufuncs
from ge_core.ops.gufunc import gufunc_operator
from ge_core.ops.reduce import ARGSORT, SORT
from ge_core.tracing.dispatch import Gives, traces
from ge_core.tracing.functions.operands import cast, emit, example, sizes, tensor
from ge_core.tracing.nesting import static


def _sorted(op: Operator, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = tensor(a), static(axis)
    getattr(np, op.name)(example(a), axis, kind, stable=stable)
    if axis is None or not a.ndim:
        a, axis = a.ravel(), 0
    is_stable = bool(stable) or (kind or "quick")[0].lower() in "sm"
    return np.swapaxes(emit(op, [np.swapaxes(a, axis, -1)], stable=is_stable), axis, -1)


traces(np.sort, gives=Gives.ARRAYS)(partial(_sorted, SORT))
traces(np.argsort, gives=Gives.ARRAYS, in_c_order=True)(partial(_sorted, ARGSORT))


@traces(np.searchsorted, in_c_order=True)
def _searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    a, v = tensor(a), tensor(v)
    np.searchsorted(example(a), example(v), side)
    common = np.result_type(a.dtype, v.dtype)
    if common.kind == "c":
        raise GraphError("np.searchsorted on complex Values isn't supported; search their .real")
    wide = {"f": FLOAT64, "u": np.dtype(np.uint64)}.get(common.kind, INT64)
    operands = [
        cast(cast(x, common), wide) for x in (a if sorter is None else np.take(a, sorter), v)
    ]
    search = _ufuncs.search_left if side == "left" else _ufuncs.search_right
    return emit(gufunc_operator(search), operands)


@traces(np.median, in_c_order=False)
def _median(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a, axis = tensor(a), static(axis)
    if a.dtype.kind == "c" or np.iterable(axis) or not a.size:
        raise GraphError("np.median takes a real Value that isn't empty, and one axis or None")
    rows = np.sort(a.ravel() if axis is None else np.moveaxis(a, axis, -1))
    length = sizes(rows)[-1]
    middle = np.mean(rows[..., (length - 1) // 2 : length // 2 + 1], -1)
    if a.dtype.kind == "f":
        middle = np.where(np.isnan(rows[..., -1]), rows[..., -1], middle)
    if keepdims:
        return middle.reshape([1] * a.ndim) if axis is None else np.expand_dims(middle, axis)
    return middle
