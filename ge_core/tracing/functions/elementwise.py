"""Calls of ufuncs, and the functions that work element by element."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.sizes import Size
from ge_core.graph.types import BOOL, FLOAT64
from ge_core.kernels.ufuncs import _ufuncs
from ge_core.ops.elementwise import loop_dtypes, ufunc_operator
from ge_core.ops.gufunc import gufunc_operator
from ge_core.ops.memory import COMPLEX_PART
from ge_core.ops.product import MATMUL
from ge_core.tracing.dispatch import (
    UFUNC_RULES,
    Gives,
    Rule,
    check_target,
    keeps_c_order,
    new_tensor,
    traces,
)
from ge_core.tracing.functions.operands import (
    assign,
    cast,
    converted,
    emit,
    example,
    graph_of,
    lift,
    promotable,
    run_loop,
    run_time,
    tensor,
    weak_type,
)
from ge_core.tracing.functions.views import unsure_view
from ge_core.tracing.nesting import static
from ge_core.tracing.value import ArrayValue, NumberValue, ScalarValue, array_of

COMPARISONS: set[np.ufunc] = {
    np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal,
}  # fmt: skip


def _exact_comparison(ufunc: np.ufunc, operands: list[Any]) -> tuple[np.ufunc, list[Any]]:
    """Rewrites a comparison of integers with a Python int, which may be too large for their
    dtype."""
    for number, other in (operands, operands[::-1]):
        if weak_type(number) is not int or weak_type(other) in (float, complex):
            continue
        if (other := tensor(other)).dtype.kind not in "iu":
            continue
        if type(number) is NumberValue:
            operands = [tensor(x) if x is number else x for x in operands]
        elif not np.iinfo(other.dtype).min <= number <= np.iinfo(other.dtype).max:
            holds = ufunc(*(x if x is number else other.dtype.type(0) for x in operands))
            return np.equal if holds else np.not_equal, [other, other]
    return ufunc, operands


def call_ufunc(
    ufunc: np.ufunc,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Any:
    """The rule for calling any ufunc. The node gets operands of exactly its loop's dtypes."""
    graph, count = graph_of(*args, out, where), ufunc.nin
    operands, given = [], []
    for item in args[:count]:
        if type(item) is Size:
            item = run_time(item)
        kind = weak_type(item)
        operands.append(item if kind else (item := tensor(item)))
        given.append(kind or item.dtype)
    targets = [*args[count:], *(out if type(out) is tuple else [] if out is None else [out])]
    targets += [None] * (ufunc.nout - len(targets))
    for target in targets:
        if target is not None:
            check_target(target)
        elif where is not True:
            raise GraphError("where= leaves the rest unset without out=; use np.where")
    if ufunc in COMPARISONS:
        ufunc, operands = _exact_comparison(ufunc, operands)
        given = [weak_type(x) or x.dtype for x in operands]
    if out is not None or len(args) > count:
        given += [None if x is None else x.dtype for x in targets]
    dtypes = loop_dtypes(ufunc, tuple(given), casting, None if dtype is None else np.dtype(dtype))

    inputs, in_c_order = [], True
    for position, item in enumerate(operands):
        wanted = dtypes[position]
        inputs.append(lift(graph, item if given[position] is wanted else converted(item, wanted)))
    make = ufunc_operator if ufunc.signature is None else gufunc_operator
    edges = graph._emit(MATMUL if ufunc is np.matmul else make(ufunc), inputs, {})
    shape = edges[0].shape
    if shape is None or len(shape) > 1 or len(edges) > 1:  # a vector is in C order anyway
        is_plain_product = ufunc is np.matmul and len(shape or ()) <= 2
        in_c_order = is_plain_product or all(map(keeps_c_order, operands))
    for position, edge in enumerate(edges):
        if targets[position] is not None:
            _write_result(targets[position], array_of(graph, edge), where, ufunc)
        elif edge.shape == ():
            targets[position] = ScalarValue(graph, edge)
        else:
            targets[position] = array_of(graph, edge, in_c_order)
    return targets[0] if len(targets) == 1 else tuple(targets)


def _write_result(target: Any, result: Any, where: Any, ufunc: np.ufunc) -> None:
    if None not in (result.shape, target.shape) and (
        result.ndim > target.ndim or (ufunc.signature and result.shape != target.shape)
    ):
        raise ValueError(f"a result of shape {result.shape} doesn't fit out of {target.shape}")
    result = cast(result, target.dtype)
    assign(target, result if where is True else np.where(mask(where), result, target))


def mask(where: Any) -> Any:
    if tensor(where).dtype != BOOL:
        raise TypeError("where= must be bool")
    return where


def _outer(ufunc: np.ufunc, a: Any, b: Any, /, *, dtype: Any = None) -> Any:
    a, b = tensor(a), tensor(b)
    return ufunc(a[(..., *[None] * b.ndim)], b, dtype=dtype)


UFUNC_RULES["__call__"] = Rule(call_ufunc, Gives.AS_IS, of_sizes=True)
UFUNC_RULES["outer"] = Rule(_outer)


@traces(np.where, gives=Gives.ARRAYS)
def _where(condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(condition)
    if len(choices) != 2:
        raise ValueError("either both or neither of x and y should be given")
    x, y = choices
    dtype = np.result_type(example(x), example(y))
    # Here NumPy lets a Python int wrap.
    x, y = (cast(item, dtype) if dtype.kind in "iu" else converted(item, dtype) for item in (x, y))
    return run_loop(_ufuncs.where, cast(condition, BOOL), x, y)


@traces(np.select, gives=Gives.ARRAYS)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    model = np.select([*map(example, condlist)], [*map(example, choicelist)], example(default))
    result = converted(default, model.dtype)
    for condition, choice in reversed([*zip(condlist, choicelist, strict=True)]):
        result = np.where(mask(condition), choice, result)
    return result


@traces(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    a, low, high = tensor(a), a_min if min is None else min, a_max if max is None else max
    low, high = run_time(low), run_time(high)
    if a.dtype.kind in "iu":
        # A Python int beyond the dtype's range clips nothing.
        limits, widest = np.iinfo(a.dtype), np.iinfo(np.int64)
        if weak_type(low) is int:
            low = _bounded(np.maximum, low, limits.min)
        if weak_type(high) is int and (type(high) is int or limits.max < widest.max):
            high = _bounded(np.minimum, high, limits.max)
    if low is None or high is None:
        return +a if low is high else np.minimum(a, high) if low is None else np.maximum(a, low)
    return np._core.umath.clip(a, low, high)  # type: ignore[attr-defined]


def _bounded(ufunc: np.ufunc, number: Any, limit: int) -> Any:
    if type(number) is int:
        return max(number, limit) if ufunc is np.maximum else min(number, limit)
    return ufunc(number, limit).item()


@traces(np.round, np.around)
def _round(a: Any, decimals: Any = 0) -> Any:
    a, decimals = tensor(a), static(decimals)
    if a.dtype.kind in "iu" and decimals >= 0:
        return a
    if decimals == 0:
        return np.rint(a)
    if a.dtype.kind != "f":
        raise GraphError(f"rounding {a.dtype} to decimals isn't supported; cast it to a float")
    scale = 10.0 ** abs(decimals)
    return np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale


def _complex_part(part: int, val: Any) -> Any:
    if type(val) is NumberValue:
        return _complex_part(part, tensor(val)).item()
    value = tensor(val)
    if value.dtype.kind != "c":
        if not part:
            return value
        return new_tensor(value._graph, np.zeros_like(value), type(value) is ScalarValue, True)
    result = emit(COMPLEX_PART, [value], part=part)
    if type(value) is ArrayValue:
        return unsure_view(value, result, "the .real or .imag of an array")
    return ScalarValue(value._graph, result._current())


traces(np.real, gives=Gives.AS_IS)(partial(_complex_part, 0))
traces(np.imag, gives=Gives.AS_IS)(partial(_complex_part, 1))


@traces(np.angle)
def _angle(z: Any, deg: bool = False) -> Any:
    z = tensor(z)
    angle = np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return angle * (180 / np.pi) if deg else angle


@traces(np.sinc)
def _sinc(x: Any) -> Any:
    angle = np.pi * tensor(x)
    angle = np.where(angle, angle, np.finfo(angle.dtype).eps)
    return np.sin(angle) / angle


@traces(np.nan_to_num)
def _nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    x = tensor(x)
    if x.dtype.kind == "c":
        raise GraphError("np.nan_to_num on complex Values isn't supported; use np.where")
    if x.dtype.kind != "f":
        return x
    largest = np.finfo(x.dtype).max
    fills = nan, largest if posinf is None else posinf, -largest if neginf is None else neginf
    return np.select([np.isnan(x), x == np.inf, x == -np.inf], [cast(f, x.dtype) for f in fills], x)


@traces(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = promotable(a), promotable(b)
    b = b + 0.0 if weak_type(b) else cast(b, np.result_type(b.dtype, 1.0))
    close = np.less_equal(abs(a - b), atol + rtol * abs(b)) & np.isfinite(b) | np.equal(a, b)
    return close | np.isnan(a) & np.isnan(b) if equal_nan else close


@traces(np.allclose, gives=Gives.AS_IS)
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return np.all(np.isclose(a, b, rtol, atol, equal_nan)).item()


@traces(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    x = tensor(x)
    y = np.zeros_like(x)
    for coefficient in tensor(p):
        y = y * x + coefficient
    return y


@traces(np.interp, in_c_order=True)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    np.interp(*map(example, (x, xp, fp)))
    if tensor(fp).dtype.kind == "c":
        raise GraphError("np.interp of complex values isn't supported; do .real and .imag apart")
    x, xp, fp = (cast(item, FLOAT64) for item in (x, xp, fp))
    if xp.shape == (0,):
        raise ValueError("array of sample points is empty")
    ends = [fp[end] if given is None else given for end, given in ((0, left), (-1, right))]
    operands = [x, xp, fp, *(cast(end, FLOAT64) for end in ends)]
    return emit(gufunc_operator(_ufuncs.interp), operands)
