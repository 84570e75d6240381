"""Makes one path of several that have come to the same instruction.

It walks all that the paths can reach, side by side. A *column* has what each holds in one place.
Numbers, and arrays of one type, become an output of the branch or loop. Containers and objects that
the trace has made are paired, and merged part by part. Whatever is left becomes a Choice.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from ge_core.core._parts import Part, part_of
from ge_core.core._reads import are_alike
from ge_core.errors import Refusal
from ge_core.graph.edge import Edge
from ge_core.graph.sizes import key_of
from ge_core.tracing import windows
from ge_core.tracing.buffer import Buffer, Origin
from ge_core.tracing.functions.indexing import origin_at
from ge_core.tracing.functions.operands import lift
from ge_core.tracing.nesting import leaves
from ge_core.tracing.open_sizes import SizeValue
from ge_core.tracing.python import heap, kinds, rebuilding
from ge_core.tracing.python.heap import ABSENT, Changes, Overlay
from ge_core.tracing.python.outside import Unread
from ge_core.tracing.python.slots import Slots
from ge_core.tracing.python.state import Choice, Frame, Path, Tracer
from ge_core.tracing.value import ArrayValue, NumberValue, ObjectValue, ScalarValue, Value

Column = dict[int, Any]  # by side
_UNMERGED = "{} differs between paths that meet here, in a way that can't be traced; {}"


def _first(column: Column) -> Any:
    return next(iter(column.values()))


def _are_one(column: Column) -> bool:
    first = _first(column)
    return all(item is first for item in column.values())


def _parts(item: Any) -> list[Any] | None:
    """The parts of an immutable object that may hold mutable ones, and else None."""
    kind = type(item)
    if issubclass(kind, tuple):
        return [*item] if kind is tuple or hasattr(kind, "_make") else None
    if kind is Frame:
        live = item.program.live[item.pc]
        values = (x if live >> i & 1 else ABSENT for i, x in enumerate(item.locals))
        return [item.generator, item.namespace, item.sink, *item.stack, *values]
    if kind is MethodType:
        return [item.__func__, item.__self__]
    if kind is slice:
        return [item.start, item.stop, item.step]
    if kind is functools.partial:
        return [item.func, item.args, *item.keywords.values()]
    if kind is FunctionType:
        return [item.__defaults__, item.__kwdefaults__, item.__closure__]
    return None


def _with_parts(model: Any, parts: list[Any]) -> Any:
    kind = type(model)
    if kind is Frame:
        frame, end = model.copy(), 3 + len(model.stack)
        frame.generator, frame.namespace, frame.sink = parts[:3]
        frame.stack, frame.locals = parts[3:end], parts[end:]
        return frame
    if kind is functools.partial:
        return kind(parts[0], *parts[1], **dict(zip(model.keywords, parts[2:], strict=True)))
    if kind is FunctionType:
        return rebuilding.function_of(model.__code__, model.__globals__, *parts)
    return kind(*parts) if kind in (MethodType, slice) else tuple.__new__(kind, parts)


def _window_key(array: ArrayValue) -> Hashable:
    window, buffer = array._window, array._buffer
    if type(window) is np.ndarray:
        if window.dtype != buffer.known.dtype:  # type: ignore[union-attr]
            return id(array)
        window = buffer.window_of(window)
    is_whole = window is None or buffer.is_whole(window)
    return None if is_whole else key_of(windows.place_of(window))


def _merged_order(orders: Sequence[Sequence[Any]]) -> list[Any]:
    """All the keys, in an order that agrees with each side's, if there is one."""
    merged = [*orders[0]]
    for keys in orders[1:]:
        places, end, later = {key: i for i, key in enumerate(merged)}, len(merged), []
        for key in reversed(keys):
            end = places.get(key, end)
            later += [] if key in places else [(end, key)]
        for end, key in later:
            merged.insert(end, key)
    return merged


class Merger:
    """Merges the paths, one for each side, that have reached one instruction.

    `start` is when the sides began. An object that has been made since can't keep its identity. In
    a loop, `is_wider` says that a later side holds a kind of value that the first side lacks.
    """

    def __init__(self, t: Tracer, slots: Slots, paths: Mapping[int, Path], start: int) -> None:
        self._t, self._slots, self._paths, self._start = t, slots, paths, start
        self._merged: dict[tuple[int, int], Any] = {}  # by side and id
        self._arrays: dict[tuple[Any, ...], Any] = {}
        self._changes: Changes = {}
        self._walked = set[int]()
        self.kept = set[Buffer]()  # of those that the run has made, which are still in use
        self.made: list[Buffer] = []
        self.is_wider = False

    def is_dropped(self, buffer: Buffer) -> bool:
        return buffer.birth >= self._t.run_start and buffer not in self.kept

    def path(self) -> Path:
        """The merged path, with its frames, its changes to the heap, and the facts that all sides
        share."""
        t, paths = self._t, self._paths
        changed = (item for path in paths.values() for item, _ in path.changes.values())
        viewed = {id(entries) for *_, entries in t.views.values() if self._can_keep(entries)}
        older = [x for x in changed if t.heap.birth(x) < t.run_start or id(x) in viewed]
        roots = {id(x): x for x in (*older, *t.heap.touched_since(t.run_start))}
        frames = {side: tuple(path.frames) for side, path in paths.items()}
        if len(paths) > 1:
            self._keep_shared(frames)
            for item in roots.values():
                self._keep_shared(dict.fromkeys(paths, item), is_root=True)
        for item in roots.values():
            self._thing(dict.fromkeys(paths, item))
        merged = self._value(frames)
        if Choice in map(type, merged):
            raise Refusal(_UNMERGED.format("the running code", "call it after they meet"))
        first, *others = (path.facts for path in paths.values())
        facts = {k: x for k, x in first.items() if all(other.get(k) == x for other in others)}
        return Path([*merged], self._changes, facts)

    def _resolved(self, side: int, item: Any) -> Any:
        if (
            type(item) is Choice
            and (answer := self._paths[side].facts.get(item.selector._edge)) is not None
        ):
            return item.options[answer]
        return item

    def _contents(self, side: int, item: Any) -> Any:
        changed = self._paths[side].changes.get(id(item))
        return heap.contents(item) if changed is None else changed[1]

    def _is_own(self, item: Any) -> bool:
        """Whether this run has made the item, so that all references to it can be found."""
        if type(item) is Buffer:
            return item.birth >= self._t.run_start and not (item.is_known and item.owner)
        return self._t.heap.birth(item) >= self._t.run_start

    def _can_keep(self, item: Any) -> bool:
        return (item.birth if type(item) is Buffer else self._t.heap.birth(item)) < self._start

    def _keep_shared(self, column: Column, is_root: bool = False) -> None:
        """Marks the objects that all sides hold in one place, so that they keep their identity even
        if some side holds them twice."""
        first = _first(column)
        if type(first) in kinds.ATOMS or len({*map(type, column.values())}) > 1:
            return
        if _parts(first) is not None:
            rows = {side: _parts(item) or [] for side, item in column.items()}
        else:
            item = first._buffer if type(first) is ArrayValue else first
            is_new = (next(iter(column)), id(item)) not in self._merged
            if not (
                _are_one(column)
                and is_new
                and (is_root or self._is_own(item))
                and self._can_keep(item)
            ):
                return
            if type(item) is not Buffer and not heap.is_thing(item):
                return
            self._merged.update({(side, id(item)): item for side in column})
            if type(item) is Buffer:
                return
            found = {side: self._contents(side, item) for side in column}
            rows = {s: [*(x.values() if type(x) is dict else x)] for s, x in found.items()}
            for row in rows.values():
                row.insert(0, heap.attributes_of(item))
        for items in zip(*rows.values(), strict=False):
            self._keep_shared(dict(zip(rows, items, strict=True)))

    def _class_of(self, side: int, item: Any) -> Any:
        """A key that is equal for values that one merged value can stand for."""
        kind = type(item)
        if kind in kinds.NUMBERS or kind in (NumberValue, SizeValue):
            return item if kind is int and item.bit_length() > 63 else (NumberValue, item.__class__)
        if kind is ScalarValue or part_of(item) == Part.SCALAR:
            return ScalarValue, item.dtype
        if kind is ArrayValue:
            return (
                ArrayValue,
                self._buffer_class(side, item._buffer),
                _window_key(item),
                item._is_locked,
            )
        if issubclass(kind, Value):
            return kind, item.__class__
        if kind in (str, bytes, range):
            return kind, item
        if kind is Frame:
            return item.program, item.pc, len(item.stack), id(item.globals), item.is_live
        if kind is FunctionType and self._is_own(item):
            cells = item.__closure__ or ()
            return item.__code__, id(item.__globals__), *(self._class_of(side, x) for x in cells)
        if kind in (MethodType, functools.partial):
            named = () if kind is MethodType else (len(item.args), *item.keywords)
            return kind, self._class_of(side, _parts(item)[0]), named  # type: ignore[index]
        if kind is not FunctionType and (parts := _parts(item)) is not None:
            return kind, len(parts)
        if not (self._is_own(item) and heap.is_thing(item)):
            return id(item)
        if (side, id(item)) in self._merged:
            return id(self._merged[side, id(item)])
        if heap.base_of(kind) is None:
            return kind
        found = self._contents(side, item)
        form = (
            len(found)
            if type(found) is list
            else frozenset(found)
            if type(found) is set
            else (*found,)
        )
        return kind, form, heap.setting_of(item)

    def _buffer_class(self, side: int, buffer: Buffer) -> Hashable:
        if not self._is_own(buffer) or (side, id(buffer)) in self._merged:
            return id(self._merged.get((side, id(buffer)), buffer))
        parent = buffer.origin and self._buffer_class(side, buffer.origin.parent)
        return buffer.dtype, key_of(buffer.shape), buffer.owner, parent, buffer.sharing

    def _value(self, column: Column) -> Any:
        """Merges one column into a single value, or into a Choice if its values aren't all
        alike."""
        column = {side: self._resolved(side, item) for side, item in column.items()}
        first = _first(column)
        if (type(first) in kinds.ATOMS or type(first) is Unread) and _are_one(column):
            return first
        classes: list[tuple[Hashable, Column]] = []
        answers = {}
        for side, item in column.items():
            places = []
            for option in item.options if type(item) is Choice else [item]:
                option = option.read() if type(option) is Unread else option
                key = self._class_of(side, option)
                fitting = (
                    i for i, (k, taken) in enumerate(classes) if side not in taken and k == key
                )
                if (place := next(fitting, len(classes))) == len(classes):
                    classes.append((key, {}))
                classes[place][1][side] = option
                places.append(place)
            answers[side] = item.selector if type(item) is Choice else None, places
        if len(classes) == 1:
            return self._alike(classes[0][1])
        self.is_wider |= 0 in column and any(0 not in members for _, members in classes)
        options = [self._alike(members) for _, members in classes]
        return Choice(self._slots.selector(answers, len(classes)), options)

    def _alike(self, column: Column) -> Any:
        """Merges a column whose values all have the same `_class_of`."""
        first = _first(column)
        kind = type(first)
        if kind is ArrayValue:
            return self._array(column)
        is_number = kind in kinds.NUMBERS or kind is SizeValue or part_of(first) == Part.SCALAR
        if is_number or issubclass(kind, Value):
            return self._number(column)
        if kind is FunctionType and not self._is_own(first):
            return first
        if (parts := _parts(first)) is not None:
            rows = [_parts(item) or [] for item in column.values()]
            merged = [
                self._value(dict(zip(column, x, strict=True))) for x in zip(*rows, strict=True)
            ]
            if kind is not Frame and all(a is b for a, b in zip(merged, parts, strict=True)):
                return first
            made = _with_parts(first, merged)
            return self._t.heap.made(made) if kind is FunctionType else made
        return self._thing(column) if self._is_own(first) and heap.is_thing(first) else first

    def _number(self, column: Column) -> Any:
        """Merges a column of numbers, or of objects that are Values."""
        first, graph, slots = _first(column), self._t.graph, self._slots
        is_fixed = not any(isinstance(x, Value) for x in column.values())
        if is_fixed and (
            _are_one(column)
            or all(type(x) is not SizeValue and are_alike(first, x) for x in column.values())
        ):
            return first
        edges = {side: slots.on_side(side, lift, graph, item) for side, item in column.items()}
        if isinstance(first, Value) and slots.common_edge(edges) is not None:
            return first
        self._t.outside.shadow_again(*edges.values())
        slot, kind = slots.of(edges), type(first)
        if kind in (Value, ObjectValue):
            return slot.held_by(kind(graph, slot.edge, *[first.__class__] * (kind is ObjectValue)))
        return slot.held_by(
            (ScalarValue if isinstance(first, np.generic) else NumberValue)(graph, slot.edge)
        )

    def _array(self, column: Column) -> Any:
        first = _first(column)
        buffer = self._buffer({side: array._buffer for side, array in column.items()})
        if buffer is first._buffer:
            return first
        if (key := tuple((side, id(x)) for side, x in column.items())) not in self._arrays:
            window = None if _window_key(first) is None else first._traced_window()
            self._arrays[key] = ArrayValue(buffer, first.dtype, window, first._is_locked)
        return self._arrays[key]

    def _found(self, column: Column) -> Any:
        """What these have already been merged into, or None."""
        found = {id(x): x for x in (self._merged.get((s, id(item))) for s, item in column.items())}
        if len(found) > 1:
            raise Refusal(_UNMERGED.format("which objects are the same", "copy one of them"))
        return next(iter(found.values()))

    def _buffer(self, column: Column) -> Any:
        first: Buffer = _first(column)
        if not self._is_own(first):
            return first
        origins = {side: x.origin.parent for side, x in column.items() if x.origin is not None}
        if (merged := self._found(column)) is not None and merged is not first:
            return merged
        parent = self._buffer(origins) if origins else None
        has_its_parent = first.origin is None or parent is first.origin.parent
        is_constant = first.is_known and len(column) == 1 and self._slots.keeps_constants
        if _are_one(column) and has_its_parent and (self._can_keep(first) or is_constant):
            if not self._can_keep(first):
                first.move_out()
            merged = first
            self.kept.add(first)
        else:
            merged = self._new_buffer(column, parent)
        self._merged.update({(side, id(item)): merged for side, item in column.items()})
        return merged

    def _new_buffer(self, column: Column, parent: Buffer | None) -> Buffer:
        first, slots = _first(column), self._slots
        slot = slots.of({side: contents_on(slots, side, x) for side, x in column.items()})
        in_c_order = all(buffer.in_c_order for buffer in column.values())
        merged: Buffer = slot.held_by(Buffer(self._t.graph, slot.edge, in_c_order, first.owner))
        if first.sharing is not None:
            merged.may_share(first)
        if parent is not None:
            merged.follow(self._origin(column, parent))
        self.made.append(merged)
        return merged

    def _origin(self, column: Column, parent: Buffer) -> Origin:
        """What a merged view is a view of. It stays writable if the sides of a branch have indexed
        alike, but not from one trip of a loop to the next."""
        origins = {side: buffer.origin for side, buffer in column.items()}
        if not self._slots.keeps_constants or any(x.key is None for x in origins.values()):
            return Origin(parent)
        array, key = self._value({side: (x.array, x.key) for side, x in origins.items()})
        if type(array) is Choice or type(key) is Choice or Choice in map(type, leaves(key)):
            return Origin(parent)
        return origin_at(array, key, all(origin.is_exact for origin in origins.values()))

    def _thing(self, column: Column, merged: Any = None) -> Any:
        """Merges a column of mutable objects, part by part. `merged` is given for the `__dict__` of
        a new object."""
        first, t = _first(column), self._t
        merged = self._found(column) if merged is None else merged
        # Sides on which it has another form may have taken the object itself already.
        is_free = id(first) not in self._walked
        if merged is None and is_free and _are_one(column) and self._can_keep(first):
            merged = first
        elif merged is None:
            merged = t.heap.made(heap.blank(type(first), heap.setting_of(first)))
        if id(merged) in self._walked:
            return merged
        self._walked.add(id(merged))
        self._merged.update({(side, id(item)): merged for side, item in column.items()})
        found = {side: self._contents(side, item) for side, item in column.items()}
        contents = self._contents_of_all(found, first)
        if merged is not first:
            heap.restore(merged, contents)
        elif not _is_unchanged(contents, heap.contents(first)):
            self._changes[id(first)] = first, contents
        if (
            type(first) is not Overlay
            and t.heap.birth(first)
            and heap.attributes_of(first) is not None
        ):
            self._thing({side: vars(item) for side, item in column.items()}, vars(merged))
        return merged

    def _contents_of_all(self, found: Column, model: Any) -> Any:
        """Merges the sides' contents of a container. An item that only some sides have becomes a
        gap."""
        first = _first(found)
        if type(first) is set:
            if any(x != first for x in found.values()):
                raise Refusal(_UNMERGED.format("a set", "use a dict of flags"))
            return first
        if type(first) is list:
            if (
                len(found) > 1
                and all(x is first for x in found.values())
                and kinds.ATOMS.issuperset(map(type, first))
            ):
                return first
            places = range(max(map(len, found.values())))
            return [
                self._value({s: x[i] if i < len(x) else ABSENT for s, x in found.items()})
                for i in places
            ]
        keys = _merged_order([[*x] for x in found.values()])
        is_ordered = issubclass(type(model), dict) and type(model) is not Overlay
        is_ordered = is_ordered and id(model) not in self._t.heap.attribute_dicts
        if is_ordered and any([key for key in keys if key in x] != [*x] for x in found.values()):
            raise Refusal(_UNMERGED.format("the order of a dict's keys", "set them in one order"))
        return {key: self._value({s: x.get(key, ABSENT) for s, x in found.items()}) for key in keys}


def _is_unchanged(new: Any, old: Any) -> bool:
    if type(new) is set or len(new) != len(old):
        return bool(type(new) is set and new == old)
    if type(new) is dict:
        return [*new] == [*old] and all(new[key] is old[key] for key in new)
    return all(a is b for a, b in zip(new, old, strict=True))


def contents_on(slots: Slots, side: int, buffer: Buffer) -> Edge:
    """The edge of the buffer's contents at the end of that side."""
    found = slots.sides[side].contents.get(buffer)
    return found or slots.on_side(side, buffer.contents)


def written_buffers(slots: Slots, mergers: Iterable[Merger]) -> dict[Buffer, Any]:
    """A slot for each array from before the sides that one has written, if any path uses it."""
    written = dict.fromkeys(buffer for side in slots.sides for buffer in side.written)
    used = [x for x in written if not all(merger.is_dropped(x) for merger in mergers)]
    sides = range(len(slots.sides))
    return {x: slots.of({side: contents_on(slots, side, x) for side in sides}) for x in used}
