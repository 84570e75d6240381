"""Evenly spaced numbers, and the windows and triangles made from them. The rules follow NumPy's own
steps, and so give its bits."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ge_core import tuning
from ge_core.errors import GraphError
from ge_core.graph.sizes import Size, any_open, greatest
from ge_core.graph.types import FLOAT32, FLOAT64, INT64, DType, tensor_dtype
from ge_core.ops.memory import WINDOW, Place
from ge_core.tracing.dispatch import Gives, known, traces
from ge_core.tracing.functions.creation import filled
from ge_core.tracing.functions.operands import (
    as_size,
    cast,
    emit,
    example,
    graph_of,
    run_time,
    sizes,
    tensor,
)
from ge_core.tracing.nesting import is_traced, static
from ge_core.tracing.recorder import Recorder
from ge_core.tracing.value import array_of

# Below this, dividing a float64 or a float32 by a count may give 0, and np.linspace works
# otherwise.
_TINY = 2.0**-100


def positions(graph: Recorder, count: int, dtype: DType = INT64) -> Any:
    """np.arange(count).astype(dtype)."""
    if type(count) is not Size:
        return np.arange(count).astype(dtype)
    if count <= tuning.LONGEST_CONSTANT_RANGE:
        numbers = array_of(
            graph, graph._constant(positions(graph, tuning.LONGEST_CONSTANT_RANGE, dtype))
        )
        return emit(WINDOW, [numbers], place=Place(0, (count,), (1,)))
    return cast(np.cumsum(filled(graph, (count,), 1, INT64)) - 1, dtype)


def _is_exact(dtype: Any, *numbers: int) -> bool:
    """Whether the dtype holds these integers, and all those between them."""
    if dtype in (FLOAT32, FLOAT64):
        limit = 1 << np.finfo(dtype).nmant
        return all(-limit <= n <= limit for n in numbers)
    return dtype.kind in "iu" and all(
        np.iinfo(dtype).min <= n <= np.iinfo(dtype).max for n in numbers
    )


@traces(np.arange, gives=Gives.AS_IS, of_sizes=True)
def _arange(*bounds: Any, like: Any = None, **options: Any) -> Any:
    graph = graph_of(bounds, like, options)
    are_ints = all(type(n) in (int, Size) for n in bounds) and len(bounds) <= 3
    if are_ints and any_open(bounds) and options.keys() <= {"dtype"}:
        start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        dtype = np.dtype(INT64 if options.get("dtype") is None else options["dtype"])
        if step != 0 and dtype.isnative and _is_exact(dtype, start, stop, start + step):
            numbers = tensor(positions(graph, greatest(-((start - stop) // step), 0)))
            if not is_traced(numbers):
                numbers = known(graph, numbers)
            numbers = numbers if type(step) is int and step == 1 else numbers * step
            numbers = numbers if type(start) is int and start == 0 else numbers + start
            return cast(numbers, dtype)
    return known(graph, np.arange(*static(bounds), **static(options)))


@traces(np.linspace, of_sizes=True)
def _linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, *, dtype: Any = None
) -> Any:
    graph, num = graph_of(start, stop, num), as_size(num)
    wide = np.linspace(example(start), example(stop), 0 if num >= 0 else -1).dtype
    if tensor(start).shape != () or tensor(stop).shape != ():
        raise GraphError(
            "np.linspace between traced arrays isn't supported; scale np.linspace(0, 1)"
        )
    start, stop = cast(start, wide), cast(stop, wide)
    distance, gaps = stop - start, num - bool(endpoint)
    if not is_traced(distance) and (wide not in (FLOAT32, FLOAT64) or 0 < abs(distance) < _TINY):
        return np.linspace(start, stop, int(num), endpoint, dtype=dtype)
    points = positions(graph, num, wide) * (distance / run_time(gaps if gaps > 0 else 1)) + start
    if endpoint and num > 1:
        points = points if is_traced(points) else known(graph, points)
        points[-1] = stop
    if dtype is not None and tensor_dtype(dtype).kind in "iu":
        points = np.floor(points)
    return points if dtype is None else cast(points, dtype)


def _cosine_window(level: float, swing: float, M: Any) -> Any:
    if M <= 1:
        return np.ones(max(int(M), 0))
    steps = cast(_arange(1 - M, M, 2), FLOAT64)
    return level + swing * np.cos(np.pi * steps / (M - 1))


traces(np.hanning, of_sizes=True)(lambda M: _cosine_window(0.5, 0.5, M))
traces(np.hamming, of_sizes=True)(lambda M: _cosine_window(0.54, 0.46, M))


def _triangle(keeps: np.ufunc, m: Any, k: Any = 0) -> Any:
    m = tensor(m)
    rows, columns = (positions(m._graph, n) for n in (sizes(m) * 2)[-2:])
    return np.where(keeps(columns - rows[:, None], static(k)), m, m.dtype.type(0))


traces(np.tril)(partial(_triangle, np.less_equal))
traces(np.triu)(partial(_triangle, np.greater_equal))
