"""The objects that traced code reads from outside the trace, and what it sees in their place.

- A number or a small array is its own value, behind a guard, until it is seen to vary. From then
  on it is an input.
- An instance, function or class is the real one, but its attributes are read through a *mirror*.
- A list, dict, deque or set is a *shadow*: an empty container of the same class, with a mirror.

A mirror reads one entry at a time, and holds the code's writes. ge.compile's code is *live*: its
guards are checked at each call. ge.jit's are only looked at now and then, for a warning.
"""

from __future__ import annotations

import functools
import gc
from collections import deque
from collections.abc import Callable, MappingView
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ge_core.core._call import Dispatcher
from ge_core.core._parts import Part, part_of
from ge_core.core._reads import Check, Fetch, fetch_from
from ge_core.errors import GraphError, Refusal
from ge_core.graph.edge import Edge
from ge_core.graph.source import is_library
from ge_core.tracing.nesting import Disguise
from ge_core.tracing.python import heap, kinds
from ge_core.tracing.python.heap import ABSENT, Overlay
from ge_core.tracing.python.inputs import Inputs
from ge_core.tracing.python.lessons import Lessons, Restart
from ge_core.tracing.python.routes import Guards, Route, computed, constant
from ge_core.tracing.python.stand_ins import StandIn, can_stand_for, stand_in
from ge_core.tracing.recorder import Recorder
from ge_core.tracing.value import Value

VIEW_REFUSAL = "traced code can't follow this view of a dict; use the dict itself"


class Mirror:
    """The entries of one dict, sequence, cell, class or object with slots."""

    def __init__(
        self, outside: Outside, real: Any, route: Route, fetch: Fetch, is_live: bool
    ) -> None:
        self._outside = outside
        self.real, self.route, self.fetch, self.is_live = real, route, fetch, is_live
        self.found: dict[Any, Any] = {}  # what has been read, as the code saw it
        self.count: Any = None  # the length, kept apart since Fetch.LENGTH equals an index
        # The writes: by key, or for a sequence, the items that were appended.
        self.pending: Any = [] if fetch is Fetch.ITEM else Overlay()
        self.has_writes = False  # on any path
        self.shadow: Any = None
        # Once the shadow holds all the entries, and so all the writes: the real one's keys.
        self.keys: Any = None

    def fetched(self, key: Any) -> Any:
        return fetch_from(self.real, key if key is Fetch.LENGTH else self.fetch, key)

    def read(self, key: Any) -> Any:
        """The entry as it was before the call, or ABSENT."""
        if key not in self.found:
            route = self.route.to(self.fetch, key)
            self.found[key] = self._outside.adopt(self.fetched(key), route, self.is_live)
        return self.found[key]

    def length(self) -> Any:
        """The length as it was before the call."""
        if self.count is None:
            count, route = self.fetched(Fetch.LENGTH), self.route.to(Fetch.LENGTH)
            self.count = self._outside.adopt(count, route, self.is_live)
        return self.count

    def open(self) -> None:
        """Fills the shadow. Its entries are read only when they are used."""
        guards, base = self._outside.guards[self.is_live], heap.base_of(type(self.real))
        if base is set:
            self.keys = filling = heap.contents(self.real)
            guards.require(computed(frozenset, self.route), Check.EQUAL, frozenset(filling))
        elif self.fetch is Fetch.ITEM:
            self.keys = range(base.__len__(self.real))
            guards.require(self.route.to(Fetch.LENGTH), Check.EQUAL, len(self.keys))
            filling = [Unread(self, i) for i in self.keys]
        else:
            self.keys = tuple(base.keys(self.real))
            guards.require(self.route.to(Fetch.KEYS), Check.EQUAL, self.keys)
            filling = {key: Unread(self, key) for key in self.keys}
        heap.restore(self.shadow, filling)

    def settle(self) -> None:
        """Forgets what has been read and written, once the writes have been made to the real
        object."""
        self.pending.clear()
        self.found, self.count, self.has_writes = {}, None, False
        if self.keys is not None:
            self.open()


def _holds_state(array: Any) -> bool:
    """Whether it has items that can change, and that no mirror would follow."""
    items = array.flat if array.dtype == object else ()
    return any(isinstance(item, np.ndarray) or heap.base_of(type(item)) for item in items)


class Unread:
    """In a shadow, an entry that is as it was before the call."""

    __slots__ = ("key", "mirror")

    def __init__(self, mirror: Mirror, key: Any) -> None:
        self.mirror, self.key = mirror, key

    def read(self) -> Any:
        return self.mirror.read(self.key)


class Known(NamedTuple):
    """Where an object that traced code holds has come from."""

    real: Any
    route: Route


class Outside:
    def __init__(self, graph: Recorder, lessons: Lessons, allows_kernels: bool) -> None:
        self._lessons, self._allows_kernels = lessons, allows_kernels
        self.guards = {False: Guards(), True: Guards()}  # by whether they are live
        self.guards[True].names = self.guards[False].names
        self.inputs = Inputs(graph, lessons, self.guards)
        self.known: dict[int, Known] = {}  # by the id of the object, and of any shadow
        self.mirrors: dict[tuple[int, Fetch, bool], Mirror] = {}
        self.shadows: dict[int, Mirror] = {}  # by the shadow's id
        self.restless: dict[Edge, Known] = {}  # the containers that are left to kernels
        self.has_stand_ins = False  # from outside or not
        self._stand_ins: dict[int, StandIn] = {}  # by the id of the real instance
        self.viewed = set[int]()  # the ids of the dicts that live code has read through views
        self.write_counts = {False: 0, True: 0}  # likewise by whether they are live

    def note(self, real: Any, route: Route, is_live: bool) -> Route:
        """Records the object's route, and returns the route by which it was first found."""
        first = self.known.setdefault(id(real), Known(real, route)).route
        if first != route and is_live:
            self.guards[True].require(route, Check.SAME, (first,))
        return first

    def route_of(self, real: Any) -> Route:
        return self.known[id(real)].route if id(real) in self.known else constant(real)

    def mirror(self, real: Any, fetch: Fetch, is_live: bool, route: Route | None = None) -> Mirror:
        key = id(real), fetch, is_live
        if (mirror := self.mirrors.get(key)) is None:
            route = self.route_of(real) if route is None else self.note(real, route, is_live)
            mirror = self.mirrors[key] = Mirror(self, real, route, fetch, is_live)
        elif route is not None and route != mirror.route:
            self.note(real, route, is_live)
        return mirror

    def attributes(self, item: Any, is_live: bool) -> Mirror:
        """The mirror of the `__dict__` of an object from outside, or of a shadow's real object."""
        real, route = self.known.get(id(item)) or Known(item, constant(item))
        if type(real) is ModuleType:
            return self.mirror(vars(real), Fetch.ENTRY, is_live, constant(vars(real)))
        self.guards[is_live].require(route, Check.TYPE, type(real))
        return self.mirror(heap.attributes_of(real), Fetch.ENTRY, is_live, route.to(Fetch.VARS))

    def shadow(self, mirror: Mirror) -> Any:
        if mirror.shadow is None:
            real, setting = mirror.real, heap.setting_of(mirror.real)
            if isinstance(real, deque) or setting is not None:
                name = "maxlen" if isinstance(real, deque) else "default_factory"
                route = mirror.route.to(Fetch.ATTRIBUTE, name)
                self.guards[mirror.is_live].require(route, Check.EQUAL, setting)
            mirror.shadow = heap.blank(type(real), setting)
            self.shadows[id(mirror.shadow)] = mirror
            self.known[id(mirror.shadow)] = Known(real, mirror.route)
            if isinstance(real, set) or mirror.route in self._lessons.opened:
                mirror.open()
        return mirror.shadow

    def is_restless(self, route: Route) -> bool:
        lessons = self._lessons
        return self._allows_kernels and route in lessons.restless and route not in lessons.shadowed

    def shadow_again(self, *edges: Edge) -> None:
        """Restarts the trace with shadows for any restless containers among these edges. It is
        called at a use that Python kernels can't serve."""
        if routes := [self.restless[edge].route for edge in edges if edge in self.restless]:
            self._lessons.shadowed.update(routes)
            raise Restart

    def way_round(self, error: GraphError) -> Callable[[], None] | None:
        """A lesson that may avoid the refusal: to do without restless containers or stand-ins."""
        if isinstance(error, ValueError | IndexError) or not self._allows_kernels:
            return None
        if routes := [entry.route for entry in self.restless.values()]:
            return functools.partial(self._lessons.shadowed.update, routes)
        if self._stand_ins:
            return functools.partial(setattr, self._lessons, "avoids_stand_ins", True)
        return None

    def real(self, item: Any, is_live: bool) -> Any:
        """The real object, guarded by identity, for code that may keep it or depend on which one it
        is."""
        if (known := self.known.get(id(item))) is None:
            return item
        if is_live:
            self.guards[True].require(known.route, Check.IDENTITY, known.real)
        return known.real

    def adopt_constant(self, real: Any, is_live: bool) -> Any:
        """As `adopt`, for an object that no route leads to, such as one from a cache."""
        if id(real) in self.shadows or kinds.is_atom(real):
            return real
        return self.adopt(real, self.route_of(real), is_live)

    def adopt(self, real: Any, route: Route, is_live: bool, varies: bool = False) -> Any:
        """What traced code sees of the object that lies at the route."""
        kind, require = type(real), self.guards[is_live].require
        if kind is ModuleType or real is None or real is ABSENT:
            require(route, Check.IDENTITY, real)
        elif issubclass(kind, (Value, Disguise)):
            pass  # of a Graph that is being built, or of an outer trace
        elif kind is np.ndarray and is_live and _holds_state(real):
            require(route, Check.TYPE, kind)
            require(route.to(Fetch.ATTRIBUTE, "dtype"), Check.EQUAL, real.dtype)
            return self.inputs.object(real, route)
        elif kind in (np.ndarray, np.memmap):
            return self.inputs.array(real, route, is_live, varies)
        elif is_live and self._takes_stand_in(real):
            return self._stand_in(real, route)
        elif kind in kinds.NUMBERS or part_of(real) == Part.SCALAR:
            return self.inputs.number(real, route, is_live, varies)
        elif kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make")):
            return self._tuple(real, route, is_live, varies)
        elif kind is FunctionType:
            self.note(real, route, is_live)
            require(route, Check.CODE, (real.__code__, real.__globals__))
        elif issubclass(kind, type) or kinds.is_library_constant(real):
            require(route, Check.IDENTITY, real)
        elif kinds.is_atom(real):
            require(route, Check.EQUAL, real)
        elif kind in (MethodType, *kinds.NATIVE_METHODS, functools.partial):
            return self._bound(real, route, is_live)
        elif (base := heap.base_of(kind)) and heap.has_plain_layout(kind):
            require(route, Check.TYPE, kind)
            if is_live and self.is_restless(first := self.note(real, route, is_live)):
                value = self.inputs.object(real, first)
                self.restless[value._edge] = Known(real, first)
                return value
            fetch = Fetch.ENTRY if issubclass(base, dict) else Fetch.ITEM
            return self.shadow(self.mirror(real, fetch, is_live, route))
        else:
            self._object(real, route, is_live)
        return real

    def _takes_stand_in(self, real: Any) -> bool:
        is_possible = can_stand_for(type(real)) and part_of(np.asarray(real)) == Part.ARRAY
        return is_possible and not self._lessons.avoids_stand_ins

    def _stand_in(self, real: Any, route: Route) -> StandIn:
        self.guards[True].require(route, Check.TYPE, type(real))
        route, self.has_stand_ins = self.note(real, route, True), True
        if id(real) not in self._stand_ins:
            plain = computed(np.asarray, route)
            joined = self.inputs.by_route.get(plain)  # with the arrays that it overlaps
            array = joined.value if joined else self.inputs.input_array(np.asarray(real), plain)
            made = self._stand_ins[id(real)] = stand_in(type(real), array)
            self.known[id(made)] = Known(real, route)
        return self._stand_ins[id(real)]

    def _object(self, real: Any, route: Route, is_live: bool) -> None:
        kind, require = type(real), self.guards[is_live].require
        self.note(real, route, is_live)
        if issubclass(kind, MappingView) and is_live:  # code gets its items as they are now
            if not kinds.is_atom(items := tuple(real)):
                raise Refusal(VIEW_REFUSAL)
            require(computed(tuple, route), Check.EQUAL, items)
            self.viewed.update(map(id, gc.get_referents(real)))
        is_ours = issubclass(kind, Dispatcher)
        # Kernels get these as inputs, so any of the class will do.
        is_input = not is_ours and (kinds.is_random_source(real) or kinds.is_iterator(real))
        if kinds.is_instance(real) or kind is CellType or is_input:
            require(route, Check.TYPE, kind)
        elif is_live or (is_library(getattr(real, "__module__", None)) and not is_ours):
            require(route, Check.IDENTITY, real)
        else:  # a trace of ge.jit must keep nothing alive that may lead back to an instance
            require(route, Check.ADDRESS, id(real))

    def _tuple(self, real: Any, route: Route, is_live: bool, varies: bool) -> Any:
        require = self.guards[is_live].require
        varies = is_live and (varies or self._lessons.varies(route))
        if not varies and kinds.is_atom(real):
            require(route, Check.EQUAL, real)
            return real
        require(route, Check.TYPE, type(real))
        require(route.to(Fetch.LENGTH), Check.EQUAL, len(real))
        routes = (route.to(Fetch.ITEM, i) for i in range(len(real)))
        items = [self.adopt(*pair, is_live, varies) for pair in zip(real, routes, strict=True)]
        return tuple.__new__(type(real), items)

    def _bound(self, real: Any, route: Route, is_live: bool) -> Any:
        """As `adopt`, for a bound method or a partial. It guards the parts, since such objects are
        often made anew."""
        require = self.guards[is_live].require

        def part(name: str) -> Any:
            found, is_fixed = getattr(real, name), route.fetch is Fetch.CONSTANT
            onward = constant(found) if is_fixed else route.to(Fetch.ATTRIBUTE, name)
            if name == "__self__" and is_fixed:
                self.guards[is_live].names[onward] = "self"
            return self.adopt(found, onward, is_live)

        owner = kinds.owner_of(real)
        if type(real) in kinds.NATIVE_METHODS and (owner is None or kinds.is_atom(owner)):
            require(route, Check.EQUAL, real)
            return real
        require(route, Check.TYPE, type(real))
        if type(real) is MethodType:
            return MethodType(part("__func__"), part("__self__"))
        if type(real) in kinds.NATIVE_METHODS:
            return getattr(part("__self__"), part("__name__"))
        keywords = route.to(Fetch.ATTRIBUTE, "keywords")
        require(keywords.to(Fetch.KEYS), Check.EQUAL, tuple(real.keywords))
        named = {
            key: self.adopt(item, keywords.to(Fetch.ENTRY, key), is_live)
            for key, item in real.keywords.items()
        }
        return functools.partial(part("func"), *part("args"), **named)
