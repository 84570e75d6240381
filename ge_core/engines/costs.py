"""Estimates of how long tasks take, in nanoseconds."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from ge_core.graph.sizes import Size, example, total


class OpenCost(float):
    """The cost of work whose amount depends on open sizes. As a float, it is the example's cost."""

    __slots__ = ("picoseconds",)

    picoseconds: int  # in any call


def _open_cost(ns: float, picoseconds: int) -> OpenCost:
    cost = OpenCost(ns)
    cost.picoseconds = picoseconds
    return cost


def picoseconds_of(cost: float) -> int:
    return cost.picoseconds if type(cost) is OpenCost else math.ceil(1000 * cost)


def cost_of(ns_each: float, count: int) -> float:
    if type(count) is not Size and type(ns_each) is not OpenCost:
        return ns_each * count
    return _open_cost(ns_each * example(count), picoseconds_of(ns_each) * count)


def share_of(cost: float, part: int, whole: int) -> float:
    """The cost of a slice, which has `part` of the items."""
    ns = cost * example(part) / example(whole)
    if type(cost) is not OpenCost:
        return ns
    return _open_cost(ns, cost.picoseconds // round(example(whole) / example(part)))


def total_cost(costs: Sequence[float]) -> float:
    """The sum of the costs, which is open if any of them is. Its picoseconds leave out infinite
    costs."""
    if OpenCost not in map(type, costs):
        return sum(costs)
    amounts = Counter(picoseconds_of(cost) for cost in costs if cost < math.inf)
    return _open_cost(sum(costs), total([amount * times for amount, times in amounts.items()]))
