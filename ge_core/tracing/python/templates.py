"""Describes how to make a traced object from a plan's outputs, as core/_parts.pyx takes it."""

from __future__ import annotations

import copy
import enum
import functools
import itertools
import operator
from collections.abc import Callable, Iterable
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from ge_core.core._parts import Part, Result
from ge_core.errors import Refusal
from ge_core.graph.edge import Edge
from ge_core.ops.memory import Place
from ge_core.tracing import windows
from ge_core.tracing.buffer import Buffer
from ge_core.tracing.functions.operands import run_time
from ge_core.tracing.nesting import static
from ge_core.tracing.open_sizes import SizeValue, plain_size
from ge_core.tracing.python import heap, kinds, rebuilding, shadows
from ge_core.tracing.python.outside import Unread
from ge_core.tracing.python.stand_ins import StandIn, instance_of
from ge_core.tracing.python.state import Choice, Tracer
from ge_core.tracing.value import ArrayValue, NumberValue, ScalarValue, Value

Template = list[Any]  # a part and its content. It may change until the last is made.
_VALUE_PARTS = {ScalarValue: Part.SCALAR, NumberValue: Part.NUMBER}


class Use(enum.Enum):
    RESULT = enum.auto()  # each array is a copy of its own
    STATE = enum.auto()  # arrays alias as they do in the plain function
    KERNEL = enum.auto()  # objects from outside come as inputs
    NOW = enum.auto()  # is built while tracing, so it can hold nothing that depends on an input


def fixed(item: Any) -> Template:
    return [Part.STATIC, item]


def called(function: Any, *arguments: Template) -> Template:
    return [Part.CALL, (function, arguments)]


def sequence(kind: type, items: Iterable[Template]) -> Template:
    return [Part.SEQUENCE, (kind, None, [*items])]


class Templates:
    """Makes templates, and collects the edges that they need. `is_visible` says which of those
    edges out= covers."""

    def __init__(self, t: Tracer, use: Use, refusal: Callable[[], Exception] | None = None) -> None:
        self._t, self.use, self._refusal = t, use, refusal
        self.edges: list[Edge] = []
        self.is_visible: list[bool] = []
        self.arrays: dict[int, ArrayValue] = {}  # a kernel's, by position
        self.passed: list[Any] = []  # the real objects from outside that a kernel gets
        self.elements: list[ArrayValue] = []  # those of the stand-ins that a kernel gets
        self.has_kept = self.has_slots = False
        self.takes_restless = False  # whether a kernel undoes its changes to such a container
        self._hides, self._numbers = 0, itertools.count()
        self._made: dict[tuple[int, bool], tuple[Any, Template]] = {}
        self._unfinished = set[int]()
        self._stored: dict[Buffer, tuple[ArrayValue, Template] | int] = {}

    def position(self, edge: Edge, is_visible: bool = False) -> int:
        if self._refusal is not None:
            raise self._refusal()
        self.edges.append(edge)
        self.is_visible.append(is_visible)
        return len(self.edges) - 1

    def slot(self, route: Any) -> Template:
        self.has_slots = True
        return [Part.SLOT, self._t.outside.guards[True].slot(route)]

    def of(self, item: Any) -> Template:
        """The template that rebuilds the item."""
        t, kind = self._t, type(item)
        if kind is Unread:
            return self.of(item.read())
        if kind is SizeValue:
            return self.of(plain_size(item) if self.use is Use.NOW else run_time(item))
        if kind is Choice:
            return self._choice(item)
        if issubclass(kind, Value):
            return self._value(item)
        if issubclass(kind, tuple) and (kind is tuple or hasattr(kind, "_make")):
            return (
                fixed(item) if item and kinds.is_atom(item) else sequence(kind, map(self.of, item))
            )
        if kind is slice:
            return called(slice, *map(self.of, (item.start, item.stop, item.step)))
        if kinds.is_atom(item) or issubclass(kind, type):
            return fixed(item)
        if kind in (MethodType, *kinds.NATIVE_METHODS, functools.partial):
            return self._bound(item)
        if kind is np.ndarray:  # of objects or text, or else known while tracing
            return fixed(item) if self.use is Use.NOW else called(np.copy, fixed(item))
        if not t.heap.birth(item) and (found := self._from_outside(item)):
            return found
        return self._once(item, self._made_inside)

    def _choice(self, item: Choice) -> Template:
        if (answer := self._t.facts.get(item.selector._edge)) is not None:
            return self.of(item.options[answer])
        self._hides += 1
        options = [*map(self.of, item.options)]
        self._hides -= 1
        return [Part.CHOICE, (self.position(item.selector._edge), options)]

    def _value(self, value: Any) -> Template:
        graph, part = self._t.graph, _VALUE_PARTS.get(type(value), Part.ARRAY)
        if self.use is Use.KERNEL and not self.takes_restless:
            self._t.outside.shadow_again(value._edge)
        if type(value) is ArrayValue:
            if self.use is Use.NOW and value._data() is not None:
                entry = self._t.outside.inputs.arrays.get(id(value))
                return fixed(static(value) if entry is None else entry.real)
            if self.use is Use.STATE:
                return self._once(value, self._stored_array)
            if self.use is Use.KERNEL:
                return self._once(value, self._kernel_array)
        # With fixed sizes, a number that is made of them is a constant, and no output.
        is_of_sizes = graph._open_sizes is not None and graph._open_sizes.is_of_sizes(value)
        is_visible = self.use is Use.RESULT and not (self._hides or is_of_sizes)
        template = [part, self.position(value._edge_in(graph), is_visible)]
        return template if is_visible else [Part.HIDDEN, template]

    def _once(self, item: Any, make: Callable[[Any, Template], Template]) -> Template:
        """Gives every use of the object the same object."""
        key = id(item), self.use is Use.STATE
        if key not in self._made:
            self._made[key] = item, (template := [Part.STATIC, None])
            self._unfinished.add(id(item))
            template[:] = make(item, template)
            self._unfinished.discard(id(item))
            return template
        template = self._made[key][1]
        if id(item) in self._unfinished:
            if template[0] is not Part.KEPT:
                raise Refusal(f"a {type(item).__name__} that holds itself can't leave traced code")
            return [Part.KEPT, (template[1][0], [])]  # type: ignore[index]
        if template[0] in (Part.SEQUENCE, Part.MAPPING, Part.CALL):
            template[:] = self._kept([*template])
        return template

    def _kept(self, *steps: Template) -> Template:
        self.has_kept = True
        number = next(self._numbers)
        return [Part.KEPT, (number, [*steps])]

    def _kernel_array(self, value: ArrayValue, _: Template) -> Template:
        self.arrays[position := self.position(value._edge_in(self._t.graph))] = value
        return [Part.ARRAY, position]

    def _stored_array(self, value: ArrayValue, template: Template) -> Template:
        """The template of an array that is stored in state, which keeps the aliasing that it has in
        the plain function."""
        inputs, buffer = self._t.outside.inputs, value._buffer
        if (entry := inputs.arrays.get(id(value))) is not None:
            return self.slot(entry.route)
        if (entry := inputs.by_buffer.get(buffer)) is not None:
            if entry.edge is None and buffer.before_write is not None:
                buffer.before_write()
            if entry.edge is not None:
                return self._view(self.slot(entry.route), value)
        if (origin := buffer.origin) is not None and origin.is_exact:
            whole = called(operator.getitem, self.of(origin.array), self.of(origin.key))
            return whole if value._window is None else self._view(whole, value)
        if any(buffer.may_alias(other) for other in inputs.by_buffer):
            raise Refusal("this array may be a view of one from outside; store a .copy() of it")
        if buffer not in self._stored or buffer.owner:
            self._stored[buffer] = value, template
            return [Part.ARRAY, self.position(value._edge_in(self._t.graph))]
        if buffer.is_known:
            buffer.make_traced()
        if type(first := self._stored[buffer]) is tuple:
            self._stored[buffer] = self.position(buffer.read_all())
            first[1][:] = self._kept(self._view([Part.ARRAY, self._stored[buffer]], first[0]))
        return self._view([Part.ARRAY, self._stored[buffer]], value)

    def _view(self, whole: Template, value: ArrayValue) -> Template:
        offset, shape, strides = windows.place_of(value._traced_window())
        if not all(type(n) is int for n in (offset, *shape, *strides)):
            sizes = self.of(self._t.graph._shown((offset, shape, strides)))
            return called(rebuilding.view_of, whole, called(Place._make, sizes))
        return called(rebuilding.view_of, whole, fixed(Place(offset, shape, strides)))

    def _bound(self, item: Any) -> Template:
        if type(item) is MethodType:
            return called(MethodType, self.of(item.__func__), self.of(item.__self__))
        if type(item) is functools.partial:
            named = [
                Part.MAPPING,
                (dict, [*item.keywords], [*map(self.of, item.keywords.values())]),
            ]
            return called(_partial, self.of(item.func), self.of(item.args), named)
        owner = kinds.owner_of(item)
        if owner is None or kinds.is_atom(owner) or isinstance(owner, type):
            return fixed(item)
        return called(getattr, self.of(owner), fixed(item.__name__))

    def _from_outside(self, item: Any) -> Template | None:
        """The template of an object from outside the trace, or None for a container that is to be
        copied."""
        outside, mirror = self._t.outside, self._t.outside.shadows.get(id(item))
        is_live = self._t.is_live if mirror is None else mirror.is_live
        if (known := outside.known.get(id(item))) is None:
            is_exposed = self.use is Use.KERNEL and type(item) in (list, dict)  # and so a copy
            return None if is_exposed else fixed(item)
        if self.use is Use.NOW:
            return fixed(outside.real(item, is_live))
        if self.use is Use.KERNEL:
            if mirror is not None and mirror.has_writes:
                return None
            self.passed.append(known.real)
            if issubclass(type(item), StandIn):
                self.passed.append(outside.inputs.arrays[id(item._array)].real)
            return self.of(outside.inputs.object(*known)) if is_live else fixed(known.real)
        if is_live or self.use is Use.STATE:
            return self.slot(known.route)
        if mirror is None and not callable(item):
            raise Refusal(
                f"ge.jit can't return a {type(item).__name__} that it didn't make; use ge.compile"
            )
        return None if mirror else fixed(item)

    def _made_inside(self, item: Any, template: Template) -> Template:
        """The template that makes a new copy of an object that traced code made."""
        kind = type(item)
        if kind is FunctionType:
            # It reads the real globals. Its closure is the tracer's, and gets templates below.
            cells = tuple(CellType() for _ in item.__code__.co_freevars)
            self.passed.append(FunctionType(item.__code__, item.__globals__, closure=cells))
            parts = item.__defaults__, item.__kwdefaults__, item.__closure__
            code, names = fixed(item.__code__), fixed(item.__globals__)
            return called(rebuilding.function_of, code, names, *map(self.of, parts))
        if issubclass(kind, StandIn):
            self.elements.append(self._t.force(item._array))
            parts = fixed(item.__class__), self.of(item._array), self._contents(vars(item))
            return called(instance_of, *parts)
        if kind.__module__.startswith(__package__):
            raise Refusal("an iterator that traced code made can't leave it; make a list of it")
        if not heap.is_thing(item):
            is_shared = self.use in (Use.NOW, Use.KERNEL) or callable(item)
            return fixed(item) if is_shared else called(copy.deepcopy, fixed(item))
        if kind is not list and kind is not dict:
            made = called(heap.blank, fixed(kind), self.of(heap.setting_of(item)))
            template[:] = self._kept(made)
        contents = self._contents(heap.contents(shadows.opened(self._t, item)))
        if kind is list or kind is dict:
            return contents
        attributes = self._contents(heap.attributes_of(item) or {})
        number, steps = template[1]
        steps.append(called(rebuilding.fill, [Part.KEPT, (number, [])], contents, attributes))
        return [*template]

    def _contents(self, contents: Any) -> Template:
        if type(contents) is dict:
            keys = [plain_size(key) for key in contents]
            return [Part.MAPPING, (dict, keys, [*map(self.of, contents.values())])]
        return sequence(list, map(self.of, contents))


def _partial(function: Any, args: Any, keywords: Any) -> Any:
    return functools.partial(function, *args, **keywords)


def realised(t: Tracer, item: Any, refusal: Callable[[], Exception]) -> Any:
    """The item with real objects and data in it, for code that runs outside the trace."""
    return Result(*Templates(t, Use.NOW, refusal).of(item)).build(())
