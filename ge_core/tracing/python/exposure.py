"""Prepares arguments for code that isn't traced, and takes in what that code gives back."""

from __future__ import annotations

import functools
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from ge_core.graph.source import is_library
from ge_core.graph.types import FLOAT64
from ge_core.tracing.dispatch import known
from ge_core.tracing.functions.operands import cast
from ge_core.tracing.nesting import Disguise
from ge_core.tracing.open_sizes import SizeValue
from ge_core.tracing.python import heap, kinds, shadows
from ge_core.tracing.python.heap import ABSENT
from ge_core.tracing.python.slots import select
from ge_core.tracing.python.stand_ins import StandIn
from ge_core.tracing.python.state import LAZY, Choice, Tracer
from ge_core.tracing.value import ArrayValue, NumberValue, ObjectValue, ScalarValue, Value

_VIEWS: tuple[type, ...] = (type({}.values()), type({}.items()))
PLAIN = frozenset({*kinds.ATOMS, np.float64, np.int64, np.float32, np.bool_, SizeValue})
VALUES = frozenset({ArrayValue, NumberValue, ScalarValue})


def _is_double(item: Any) -> bool:
    return item.__class__ in (float, np.float64)


def _as_elements(t: Tracer, items: list[Any]) -> list[Any]:
    """Replaces each Choice among numbers with a selection, in a list that will become an array of
    doubles. That avoids a fork."""
    groups = [x.options if type(x) is Choice else [x] for x in items]
    is_real = all(x.__class__ in (bool, int, float, np.float64) for group in groups for x in group)
    if not (is_real and any(all(map(_is_double, group)) for group in groups)):
        return items
    return [
        select(x.selector, [cast(option, FLOAT64) for option in x.options])
        if type(x) is Choice and x.selector._edge not in t.facts
        else x
        for x in items
    ]


class Exposure:
    """Prepares arguments for untraced code: forces all that they hold, and notes what kinds of
    object that is.

    With `copies`, for code that only reads them, lists and dicts come out as plain copies.
    """

    def __init__(self, t: Tracer, copies: bool) -> None:
        self._t, self._copies, self._seen = t, copies, set[int]()
        self.is_traced = False
        self.has_objects = False  # ObjectValues
        self.has_code = False  # a user's function, or an instance from outside
        self.has_instances = False
        self.has_foreign = False  # an object from outside whose state tracing can't follow
        self.containers: list[Any] = []

    def of(self, item: Any) -> Any:
        """The item as untraced code is to get it."""
        t, kind = self._t, type(item)
        if kind in PLAIN:
            return item
        if kind in LAZY:
            return self.of(t.force(item))
        if issubclass(kind, Value):
            self.is_traced = self.is_traced or item._data() is None
            self.has_objects |= kind is ObjectValue
        elif issubclass(kind, tuple):
            parts = self._row([*item])
            return item if all(map(_is_same, parts, item)) else tuple.__new__(kind, parts)
        elif issubclass(kind, StandIn):  # which only a kernel's template can make real
            self.is_traced = self.has_objects = True
        elif kind is slice:
            return slice(*map(self.of, (item.start, item.stop, item.step)))
        elif kind in _VIEWS:
            return self._row([*item])
        elif (pin := getattr(kind, "_as_real", None)) is not None:
            return pin(item, t)
        elif id(item) not in self._seen or (self._copies and heap.base_of(kind)):
            self._seen.add(id(item))
            return self._other(item)
        return item

    def _row(self, items: list[Any]) -> list[Any]:
        if PLAIN.issuperset(map(type, items)):
            return items
        if self._copies and Choice in map(type, items):
            items = _as_elements(self._t, items)
        return [x for x in map(self.of, items) if x is not ABSENT]

    def _container(self, item: Any) -> Any:
        before = heap.contents(shadows.opened(self._t, item))
        if type(before) is set:
            self.containers.append(item)
            return item
        if type(before) is dict:
            after: Any = {key: x for key in before if (x := self.of(before[key])) is not ABSENT}
            is_same = len(after) == len(before) and all(
                map(_is_same, after.values(), before.values())
            )
        else:
            after = self._row(before)
            is_same = len(after) == len(before) and all(map(_is_same, after, before))
        if self._copies:
            return after
        self.containers.append(item)
        return item if is_same else heap.restore(self._t.heap.touch(item), after)

    def _other(self, item: Any) -> Any:
        """As `of`, for a mutable object or a callable that hasn't been seen yet."""
        t, kind = self._t, type(item)
        if heap.base_of(kind) and heap.has_plain_layout(kind):
            return self._container(item)
        if kind is FunctionType:
            self.has_code |= not is_library(item.__globals__.get("__name__")) or bool(
                t.heap.birth(item)
            )
            for cell in item.__closure__ or () if t.heap.birth(item) and not self._copies else ():
                self._fields(cell)
            self.is_traced |= bool(t.heap.birth(item)) and self._closes_over_trace(item)
        elif kind is MethodType:
            return MethodType(self.of(item.__func__), self.of(item.__self__))
        elif kind in kinds.NATIVE_METHODS and id(item.__self__) in t.outside.shadows:
            self.has_code = True
        elif kind is functools.partial:
            return kind(
                self.of(item.func), *self.of(item.args), **self._container({**item.keywords})
            )
        elif kinds.is_atom(item) or issubclass(kind, (type, Disguise)) or kind is np.ndarray:
            pass
        elif kinds.is_instance(item):
            self.has_instances = True
            if t.heap.birth(item):
                self._fields(item)
            else:
                self.has_code = True
        elif (
            not kinds.is_pure(item)
            or not callable(item)
            or (kind.__dictoffset__ and not hasattr(item, "__wrapped__"))
        ):
            self.has_foreign |= not t.heap.birth(item) and id(item) in t.outside.known
        return item

    def _closes_over_trace(self, function: FunctionType) -> bool:
        inner = Exposure(self._t, True)
        inner._seen = self._seen
        cells = [cell for cell in function.__closure__ or () if self._t.heap.birth(cell)]
        inner.of(([heap.contents(cell) for cell in cells], function.__defaults__))
        return inner.is_traced

    def _fields(self, item: Any) -> None:
        if self._t.heap.birth(item):
            copies, self._copies = self._copies, False
            before = heap.contents(item)
            after = {name: self.of(value) for name, value in before.items()}
            if not all(map(_is_same, before.values(), after.values())):
                heap.restore(self._t.heap.touch(item), after)
            self.of(heap.attributes_of(item))
            self._copies = copies


def _is_same(a: Any, b: Any) -> bool:
    return a is b


def received(t: Tracer, item: Any) -> Any:
    """A result of code that isn't traced, as traced code is to see it."""
    kind = type(item)
    if kind in PLAIN or kind in VALUES or kind in LAZY:
        return item
    if kind is np.ndarray:
        return known(t.graph, item)
    if issubclass(kind, tuple):
        parts = [received(t, x) for x in item]
        is_plain = kind is tuple or hasattr(kind, "_make")
        return (
            tuple.__new__(kind, parts) if is_plain and not all(map(_is_same, parts, item)) else item
        )
    if t.heap.birth(item) or id(item) in t.outside.known or issubclass(kind, (Value, type)):
        return item
    if heap.base_of(kind) and heap.has_plain_layout(kind) and is_library(kind.__module__):
        # A copy, since its maker may keep it.
        found = heap.contents(item)
        if type(found) is dict:
            found = {key: received(t, x) for key, x in found.items()}
        elif type(found) is list and not PLAIN.issuperset(map(type, found)):
            found = [received(t, x) for x in found]
        return t.heap.made(heap.restore(heap.blank(kind, heap.setting_of(item)), found))
    is_users = kind is FunctionType or (
        kinds.is_instance(item) and not issubclass(kind, BaseException)
    )
    return item if is_users or kinds.is_atom(item) or kind is type(np) else t.heap.made(item)
