"""Numbers and arrays from outside a trace: each is fixed behind a guard, or else an input."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ge_core import tuning
from ge_core.core._reads import Check, checksum, is_frozen, overlap, overlaps_itself
from ge_core.core._spans import arrangement, spanning
from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.types import OBJECT, Array, Sizes, is_tensor_dtype, read_only, tensor_dtype
from ge_core.tracing import windows
from ge_core.tracing.buffer import CLOSED_OVER, Buffer
from ge_core.tracing.dispatch import known
from ge_core.tracing.python.lessons import Lessons, Restart
from ge_core.tracing.python.routes import Guards, Route, computed
from ge_core.tracing.recorder import Recorder
from ge_core.tracing.value import ArrayValue, NumberValue, ObjectValue, ScalarValue, Value, array_of


class Input(NamedTuple):
    """A Value of something from outside. `edge` is None if its data is known."""

    value: Any
    real: Any
    route: Route
    edge: Edge | None
    is_argument: bool = False  # rather than something that guards read

    @property
    def lies_plainly(self) -> bool:
        """Whether a plan gets this very array, in C order, and not a converted copy."""
        return bool(self.real.flags.carray and self.real.dtype.isnative)


class Overlapping(Restart):
    """Code writes an array that shares memory with others, or uses little of a large view."""

    def __init__(self, group: Sequence[Input]) -> None:
        self._group = {x.route: x.real for x in group}

    def merged_with(
        self, groups: list[list[tuple[Route, Array]]]
    ) -> list[list[tuple[Route, Array]]]:
        """The groups that were known before, and this one, which may take some of them in."""
        members, others = {**self._group}, []
        for group in groups:
            routes = [route for route, _ in group]
            if routes[0] in members or members.pop(computed(spanning, *routes), None) is not None:
                members.update(group)
            else:
                others.append(group)
        return [*others, [*members.items()]]


class Inputs:
    def __init__(self, graph: Recorder, lessons: Lessons, guards: Mapping[bool, Guards]) -> None:
        self._graph, self._lessons, self._guards = graph, lessons, guards
        self.by_route: dict[Route, Input] = {}
        self.by_edge: dict[Edge, Input] = {}
        self.by_buffer: dict[Buffer, Input] = {}
        self.arrays: dict[int, Input] = {}  # by the Value's id
        self.shapes: dict[Route, Sizes] = {}  # of those inputs whose sizes are open

    def register(
        self, value: Any, real: Any, route: Route, edge: Edge | None, is_argument: bool = False
    ) -> Any:
        entry = self.by_route[route] = Input(value, real, route, edge, is_argument)
        if edge is not None:
            self.by_edge[edge] = entry
        if type(value) is ArrayValue:
            self.arrays[id(value)] = entry
            self.by_buffer.setdefault(value._buffer, entry)
            value._buffer.birth = 0
        return value

    def _add(self, route: Route, edge: Edge) -> Edge:
        guards, inputs = self._guards[True], self._graph._scopes[0].inputs
        name = guards.name_of(route) or "state"
        inputs[f"{name}#{len(inputs)}" if name in inputs else name] = edge
        guards.inputs.append(guards.slot(route))
        return edge

    def number(self, real: Any, route: Route, is_live: bool, varies: bool) -> Any:
        lessons, is_integer = self._lessons, isinstance(real, int | np.integer)
        varies = (varies and route.family not in lessons.kept_fixed) or lessons.varies(
            route, is_integer
        )
        if not (is_live and varies) or (type(real) is int and real.bit_length() > 63):
            self._guards[is_live].require(route, Check.EQUAL, real)
            return real
        self._guards[True].require(route, Check.INPUT, type(real))
        edge = self._add(route, Edge(tensor_dtype(np.asarray(real).dtype), ()))
        kind = ScalarValue if isinstance(real, np.generic) else NumberValue
        return self.register(kind(self._graph, edge), real, route, edge)

    def object(self, real: Any, route: Route) -> Value:
        """Makes the object an input, so that a Python kernel gets the one that each call finds."""
        if route not in self.by_route:
            edge = self._add(route, Edge(OBJECT, ()))
            self._guards[True].object_inputs.append(self._guards[True].inputs[-1])
            self.register(ObjectValue(self._graph, edge, type(real)), real, route, edge)
        value: Value = self.by_route[route].value
        return value

    def array(self, real: Array, route: Route, is_live: bool, varies: bool) -> Any:
        """The Value for an array from outside: a guarded constant, or an input if it is large or
        varies."""
        require, lessons = self._guards[is_live].require, self._lessons
        if is_live and route in self.by_route:
            return self.by_route[route].value
        if not is_tensor_dtype(real.dtype):
            require(route, Check.EQUAL, real.copy())
            return read_only(real)
        native = real.dtype.newbyteorder("=")
        if not is_live:
            self._guards[False].is_partial |= real.nbytes >= tuning.CHECKSUM_BYTES
            require(route, Check.CHECKSUM, checksum(real))
            value = known(self._graph, np.asarray(real, native), CLOSED_OVER)
            self.arrays[id(value)] = Input(value, real, route, None)
            return value
        is_kept = route.family in lessons.kept_fixed
        varies = not is_kept and (varies or lessons.varies(route))
        if not varies and is_frozen(real):
            require(route, Check.FROZEN, real)
            return self.register(
                known(self._graph, np.asarray(real, native), CLOSED_OVER), real, route, None
            )
        if type(real) is np.memmap:
            require(route, Check.TYPE, np.memmap)
            return self.input_array(np.asarray(real), computed(np.asarray, route))
        if varies or not (is_kept or real.nbytes <= tuning.GUARDED_ARRAY_BYTES):
            return self.input_array(real, route)
        require(route, Check.EQUAL, copy := real.copy("K"))
        value = known(self._graph, copy.astype(native), CLOSED_OVER)
        value._buffer.before_write = functools.partial(self.needs_input, route)
        return self.register(value, real, route, None)

    def needs_input(self, route: Route) -> None:
        """Restarts the trace with this array as an input, since code writes it or keeps a view of
        it."""
        self._lessons.written.add(route.family)
        self._lessons.kept_fixed.discard(route.family)
        raise Restart

    def input_array(self, real: Array, route: Route) -> ArrayValue:
        self._guards[True].require(route, Check.INPUT, np.ndarray)
        edge = self._add(route, Edge(tensor_dtype(real.dtype), self.shapes.get(route, real.shape)))
        graph, owner = self._graph, "" if real.flags.writeable else "a read-only array"
        value = graph._add_deferred(
            graph._scopes[0], array_of, graph, edge, real.flags.c_contiguous, owner
        )
        self.register(value, real, route, edge)
        self.allow_span(route)
        return value

    def allow_span(self, route: Route) -> None:
        """Arranges that an index that would copy this array restarts the trace, with the memory
        that the array spans as the input."""
        entry = self.by_route[route]

        def restart() -> None:
            if self._needs_span(entry.real, route):
                raise Overlapping([entry])

        entry.value._buffer.before_reordering = restart

    def _needs_span(self, array: Array, route: Route) -> bool:
        """Whether it is large and not in C order, and so is better reached through the memory that
        it spans. That takes a trace for each layout, so it isn't done once the layout changes."""
        is_plain = array.dtype.isnative and not any(step % array.itemsize for step in array.strides)
        if is_plain and array.flags.writeable and overlaps_itself(array):
            return True  # no copy could stand for it
        is_large_view = not array.flags.c_contiguous and array.nbytes > tuning.COPIED_VIEW_BYTES
        return (
            is_plain and is_large_view and not self._lessons.changes[computed(arrangement, route)]
        )

    def join(self, group: Sequence[tuple[Route, Array]]) -> None:
        """Makes the arrays views of one input."""
        (routes, arrays), require = zip(*group, strict=True), self._guards[True].require
        is_one = all(array is arrays[0] for array in arrays)
        if is_one and not self._needs_span(arrays[0], routes[0]):
            value = self.input_array(arrays[0], routes[0])
            for route in routes[1:]:
                require(route, Check.SAME, (routes[0],))
                self.by_route[route] = self.arrays[id(value)]
            return
        span, itemsize = spanning(*arrays), arrays[0].itemsize
        assert span is not None
        steps = (n for x in arrays for n in (x.ctypes.data - span.ctypes.data, *x.strides))
        if len({array.dtype for array in arrays}) > 1 or any(step % itemsize for step in steps):
            raise GraphError(
                "arrays of different dtypes share memory, and one is written; copy one"
            )
        require(computed(arrangement, *routes), Check.EQUAL, arrangement(*arrays))
        whole = self.input_array(span, computed(spanning, *routes))
        for route, array in group:
            view = whole._through(windows.of_array(array, span), not array.flags.writeable)
            self.register(view, array, route, None)

    def written(self) -> list[Input]:
        """The input arrays that code has written. It guards that they are writable, and share
        memory with no other."""
        arrays = [*self.by_buffer.values()]
        for entry in arrays:
            entry.value._buffer.version()  # raises if what may be a view of it was written
        written = [x for x in arrays if x.edge and x.value._buffer.read_all() is not x.edge]
        for entry in written:
            group = [entry]
            for member in group:
                rest = (x for x in arrays if not any(x is other for other in group))
                group += [x for x in rest if overlap(x.real, member.real)]
            if len(group) > 1 or self._needs_span(entry.real, entry.route):
                raise Overlapping(group)
            if overlaps_itself(entry.real):
                raise GraphError("this array's elements overlap, and it is written; copy it")
            self._guards[True].require(entry.route, Check.WRITABLE, entry.lies_plainly)
        routes = [entry.route for entry in written]
        self._guards[True].require_distinct(routes, (x.route for x in arrays), Check.APART)
        return written
