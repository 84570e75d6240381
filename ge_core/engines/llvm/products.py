"""Code for small matrix products, which sums in the order of tiny_product.hpp and dots.hpp."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import partial

from ge_core import tuning
from ge_core.engines import tiers
from ge_core.engines.llvm.listing import Task
from ge_core.engines.llvm.places import Tensor, chunks, lane_count, packed
from ge_core.engines.llvm.scope import Scope
from ge_core.engines.llvm.source import Lanes, Source, literal
from ge_core.graph.sizes import any_open
from ge_core.kernels import _sums
from ge_core.kernels.simd import _simd


def _is_small(task: Task) -> bool:
    if any(any_open((*x.shape, *x.strides)) for x in (*task.inputs, *task.outputs)):
        return False
    depth = task.inputs[0].shape[-1]
    is_one_block = 0 < depth <= _sums.BLOCK_TERMS
    return is_one_block and task.outputs[0].size * depth <= tuning.MOST_UNROLLED_TERMS


def _chain(source: Source, factors: Iterable[tuple[Lanes, Lanes]]) -> Lanes:
    total = None
    for a, b in factors:
        total = total or literal(0, a.dtype, a.width)
        if tiers.active.has_fma:
            total = source.intrinsic("fma", a, b, total)
        else:
            total = source.apply("fadd", source.apply("fmul", a, b), total)
    assert total is not None
    return total


def can_multiply(task: Task) -> bool:
    if not _is_small(task):
        return False
    (*rows, columns), depth = task.outputs[0].shape, task.inputs[0].shape[-1]
    pieces = len([*chunks(columns, lane_count(task.outputs[0].dtype))])
    return math.prod(rows) * pieces * depth <= tuning.MOST_UNROLLED_STEPS


def write_product(scope: Scope, task: Task) -> None:
    source, (a, b, *addends, out) = scope.source, map(scope.tensor, task.operands)
    for (batch, row, column), width in out.walk(lane_count(out.dtype)):
        factors = (
            (
                packed(source, [(a.load((batch, row, k)), 0)] * width),
                b.load((batch, k, column), width),
            )
            for k in range(a.shape[-1])
        )
        total = _chain(source, factors)
        for addend in addends:
            total = source.apply("fadd", total, addend.load((batch, row, column), width))
        out.store((batch, row, column), total)


def can_dot(task: Task) -> bool:
    return _is_small(task) and not _simd.read_dots_params(task.params)["activation"]["kind"]


def _padded(source: Source, x: Tensor, index: tuple[int, ...], first: int, width: int) -> Lanes:
    used = min(width, x.shape[-1] - first)
    if used == width:
        return x.load((*index, first), width)
    elements = [x.load((*index, first + k)) for k in range(used)]
    return packed(source, [(e, 0) for e in elements + [literal(0, x.dtype)] * (width - used)])


def _in_lane_order(source: Source, a: Tensor, b: Tensor, index: tuple[int, ...]) -> Lanes:
    width, read = lane_count(a.dtype), partial(_padded, source)
    starts = range(0, a.shape[-1], width)
    sums = _chain(source, ((read(a, index, k, width), read(b, index, k, width)) for k in starts))
    while (half := sums.width // 2) > 0:
        low, high = (packed(source, [(sums, at + i) for i in range(half)]) for at in (0, half))
        sums = source.apply("fadd", low, high)
    return sums


def write_dots(scope: Scope, task: Task) -> None:
    source, params = scope.source, _simd.read_dots_params(task.params)
    a, b, *addends, out = map(scope.tensor, (*task.inputs, *task.outputs))
    lie_across = all(x.strides[-2] in (0, x.dtype.itemsize) for x in (a, b))
    widest = lane_count(out.dtype) if lie_across and not params["in_lane_order"] else 1
    for index, width in out.walk(widest):
        if params["in_lane_order"]:
            total = _in_lane_order(source, a, b, index)
        else:
            terms = ((*index, k) for k in range(a.shape[-1]))
            total = _chain(source, ((a.load(k, width, -2), b.load(k, width, -2)) for k in terms))
        total = source.apply("fmul", total, literal(params["alpha"], out.dtype, width))
        for addend in addends:
            beta = literal(params["beta"], out.dtype, width)
            total = source.apply(
                "fadd", total, source.apply("fmul", beta, addend.load(index, width))
            )
        out.store(index, total)
