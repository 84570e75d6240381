"""Routes to the objects that traced code reads from outside, and the guards on them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from ge_core.core._reads import ROOT_COUNT, Check, Fetch, Reads, are_alike

_AMONG_SLOTS = (Check.SAME, Check.OTHER, Check.APART)


class ByIdentity:
    """A key for an object that may have no hash, or an `==` of its own."""

    __slots__ = ("item",)

    def __init__(self, item: Any) -> None:
        self.item = item

    def __hash__(self) -> int:
        return id(self.item)

    def __eq__(self, other: object) -> bool:
        return type(other) is ByIdentity and other.item is self.item


class Route(NamedTuple):
    """How each call finds an object: from the one at `holder`, as core/_reads.pxd describes."""

    holder: Route | None
    fetch: Fetch
    key: Any

    def to(self, fetch: Fetch, key: Any = None) -> Route:
        return Route(self, fetch, key)

    @property
    def family(self) -> Route:
        """A route that is the same for all the items of one sequence, which tend to change
        together."""
        if (holder := self.holder) is None or holder.holder is None:
            return self
        is_item = self.fetch is Fetch.ITEM and holder.key != "__closure__"
        return Route(holder.family, self.fetch, None if is_item else self.key)

    @property
    def is_argument(self) -> bool:
        """Whether it leads to an argument, or into a container that is one."""
        if self.holder is None:
            return self.fetch is Fetch.AGAIN
        return self.fetch in (Fetch.ITEM, Fetch.ENTRY) and self.holder.is_argument


ARGS, KWARGS = (Route(None, Fetch.AGAIN, slot) for slot in range(ROOT_COUNT))


def constant(item: Any) -> Route:
    return Route(None, Fetch.CONSTANT, ByIdentity(item))


def computed(function: Callable[..., Any], *operands: Route) -> Route:
    return Route(None, Fetch.COMPUTE, (function, operands))


class Guards:
    """The steps of a Reads, as tracing adds them."""

    def __init__(self) -> None:
        self.steps: list[list[Any]] = []
        self.routes: list[Route] = []  # of each step
        self._used = set[int]()  # the slots that a later step, or the call, looks at
        self.inputs: list[int] = []
        self.object_inputs: list[int] = []
        self.names: dict[Route, str] = {}  # where the route alone wouldn't tell a user
        self.is_partial = False  # whether a check covers only a sample of an array
        self._slots = {root: root.key for root in (ARGS, KWARGS)}
        self._checked: set[object] = set()

    def _add(self, route: Route, *step: Any) -> int:
        self.steps.append([*step])
        self.routes.append(route)
        return ROOT_COUNT + len(self.steps) - 1

    def slot(self, route: Route) -> int:
        """The number of the slot in which each call has the object."""
        self._used.add(slot := self._step_for(route))
        return slot

    def _step_for(self, route: Route) -> int:
        if (slot := self._slots.get(route)) is None:
            holder, fetch, key = route
            if fetch is Fetch.CONSTANT:
                key = key.item
            elif fetch is Fetch.COMPUTE:
                key = key[0], tuple(map(self.slot, key[1]))
            start = 0 if holder is None else self.slot(holder)
            slot = self._slots[route] = self._add(route, fetch, start, key, Check.NOTHING, None)
        return slot

    def require(self, route: Route, check: Check, expected: Any = None) -> None:
        """Adds a guard on the object at the route. For a check among slots, `expected` is a tuple
        of routes."""
        is_among_slots = check in _AMONG_SLOTS
        key = (route, check, expected) if is_among_slots else (route, check)
        is_sure = route.fetch is Fetch.CONSTANT and check in (Check.IDENTITY, Check.TYPE)
        if key in self._checked or is_sure or (is_among_slots and not expected):
            return
        self._checked.add(key)
        slot = self._step_for(route)
        expected = tuple(map(self.slot, expected)) if is_among_slots else expected
        is_taken = slot < ROOT_COUNT or self.steps[slot - ROOT_COUNT][3] is not Check.NOTHING
        if is_among_slots or is_taken:
            self._add(route, Fetch.AGAIN, self.slot(route), None, check, expected)
        else:
            self.steps[slot - ROOT_COUNT][3:] = check, expected

    def forget(self, route: Route) -> None:
        self.steps[self._step_for(route) - ROOT_COUNT][3:] = Check.NOTHING, None

    def require_distinct(
        self, routes: Sequence[Route], others: Iterable[Route], check: Check
    ) -> None:
        """Guards that each of `routes` is distinct from the rest, and from all the `others`."""
        earlier = [route for route in others if route not in routes]
        for route in routes:
            is_constant = route.fetch is Fetch.CONSTANT and check is Check.OTHER
            rivals = (x for x in earlier if not (is_constant and x.fetch is Fetch.CONSTANT))
            self.require(route, check, tuple(rivals))
            earlier.append(route)

    def equals(self, other: Guards) -> bool:
        def are_same(a: list[Any], b: list[Any]) -> bool:
            if (a[0], a[1], a[3]) != (b[0], b[1], b[3]):
                return False
            has_same_key = a[2] is b[2] if a[0] is Fetch.CONSTANT else a[2] == b[2]
            if a[3] is Check.CODE:
                return has_same_key and a[4][0] is b[4][0] and a[4][1] is b[4][1]
            is_by_value = a[3] is Check.EQUAL or a[3] in _AMONG_SLOTS
            return has_same_key and (are_alike(a[4], b[4]) if is_by_value else a[4] is b[4])

        is_alike = len(self.steps) == len(other.steps) and self.inputs == other.inputs
        return (
            is_alike and self._used == other._used and all(map(are_same, self.steps, other.steps))
        )

    def compiled(self) -> Reads:
        return Reads(self.steps, self._used, (*self.inputs,), (*self.object_inputs,), self)

    def name_of(self, route: Route) -> str:
        """The route as a user would write it, such as `self.layers[0].weights`."""
        holder, fetch, key = route
        if route in self.names:
            return self.names[route]
        if fetch is Fetch.COMPUTE:
            return self.name_of(key[1][0])
        if holder is None:
            return getattr(key.item, "__name__", "") if fetch is Fetch.CONSTANT else ""
        outer = self.name_of(holder)
        is_variable = fetch is Fetch.ENTRY and (holder.fetch is Fetch.VARS or not outer)
        if is_variable or (fetch in (Fetch.LOOKUP, Fetch.ATTRIBUTE) and key != "__self__"):
            return f"{outer}.{key}" if outer else str(key)
        if fetch in (Fetch.ENTRY, Fetch.ITEM):
            return f"{outer}[{key!r}]"
        return outer or "self"
