"""Items and methods of lists, tuples, dicts, sets and deques."""

from __future__ import annotations

import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ge_core import tuning
from ge_core.tracing.functions.numbers import as_number, is_number
from ge_core.tracing.nesting import is_traced, static
from ge_core.tracing.python import attributes, heap, iteration, kinds, shadows, stops, unpacking
from ge_core.tracing.python.exposure import PLAIN, received
from ge_core.tracing.python.heap import ABSENT
from ge_core.tracing.python.lessons import Restart
from ge_core.tracing.python.outside import Mirror
from ge_core.tracing.python.slots import select
from ge_core.tracing.python.state import (
    Call,
    Choice,
    Tracer,
    interpreted,
    models,
    replaces,
)
from ge_core.tracing.value import ArrayValue, NumberValue, ScalarValue, Value

_DICTS = dict, OrderedDict
_READING = frozenset({
    "copy", "__copy__", "keys", "values", "items", "index", "count", "__add__", "__mul__",
    "__or__", "__and__", "__sub__", "__xor__", "union", "intersection", "difference", "issubset",
    "issuperset", "isdisjoint", "symmetric_difference", "__reversed__", "__repr__", "__eq__",
    "__ne__", "__rmul__",
})  # fmt: skip
# The methods whose argument is a value to store, and not one to look into.
_STORING = frozenset({"insert", "appendleft"})


def key_of(t: Tracer, key: Any) -> Any:
    """The real, hashable key that a dict or set holds for this traced one."""
    if type(key) is str or type(key) is int:
        return key
    if issubclass(type(key := t.force(key)), tuple):
        return tuple.__new__(
            type(key),
            [
                stops.pinned(t, x, i) if isinstance(x := t.force(part), Value) else key_of(t, x)
                for i, part in enumerate(key)
            ],
        )
    if type(key) is ArrayValue or id(key) in t.outside.shadows:
        raise TypeError(f"unhashable type: {key.__class__.__name__!r}")
    return t.outside.real(stops.pinned(t, key), t.is_live)


def _entry(t: Tracer, mapping: Any, key: Any) -> Any:
    if mirror := t.outside.shadows.get(id(mapping)):
        return shadows.entry(t, mirror, key)
    return shadows.present(t, dict.get(mapping, key, ABSENT))


def _set_entry(t: Tracer, mapping: Any, key: Any, value: Any) -> None:
    if shadows.may_be_gap(dict.get(mapping, key)):
        shadows.settled(t, mapping)  # where the key goes depends on whether it is there
    if mirror := t.outside.shadows.get(id(mapping)):
        shadows.set_entry(t, mirror, key, value)
    elif value is ABSENT:
        heap.base_of(type(mapping)).__delitem__(t.heap.touch(mapping), key)
    else:
        heap.base_of(type(mapping)).__setitem__(t.heap.touch(mapping), key, value)


@interpreted
def _fill_default(mapping: Any, key: Any, factory: Callable[[], Any]) -> Any:
    value = mapping[key] = factory()
    return value


@models(dict.__getitem__)
def dict_item(t: Tracer, mapping: Any, key: Any) -> Any:
    if (value := _entry(t, mapping, key := key_of(t, key))) is not ABSENT:
        return value
    if missing := attributes.special(t, mapping, "__missing__"):
        return Call(missing, (key,))
    if isinstance(mapping, defaultdict) and mapping.default_factory is not None:
        return Call(_fill_default, (mapping, key, mapping.default_factory))
    raise KeyError(key)


@models(dict.get, is_lazy=True)
def _get(t: Tracer, mapping: Any, key: Any, default: Any = None, /) -> Any:
    value = _entry(t, t.force(mapping), key_of(t, key))
    return default if value is ABSENT else value


@models(dict.__contains__)
def has_key(t: Tracer, mapping: Any, key: Any) -> bool:
    return _entry(t, mapping, key_of(t, key)) is not ABSENT


@models(*(kind.__setitem__ for kind in _DICTS), is_lazy=True)
def set_dict_item(t: Tracer, mapping: Any, key: Any, value: Any) -> None:
    _set_entry(t, t.force(mapping), key_of(t, key), value)


@models(*(kind.setdefault for kind in _DICTS), is_lazy=True)
def _set_default(t: Tracer, mapping: Any, key: Any, default: Any = None) -> Any:
    mapping, key = t.force(mapping), key_of(t, key)
    if (value := _entry(t, mapping, key)) is ABSENT:
        _set_entry(t, mapping, key, value := default)
    return value


@models(*(kind.pop for kind in _DICTS), *(kind.__delitem__ for kind in _DICTS), is_lazy=True)
def _pop_entry(t: Tracer, mapping: Any, key: Any, *default: Any) -> Any:
    mapping, key = t.force(mapping), key_of(t, key)
    if (value := _entry(t, mapping, key)) is ABSENT:
        if not default:
            raise KeyError(key)
        return default[0]
    if shadows.closed_mirror(t, mapping):
        shadows.opened(t, mapping)  # so that the key goes last if it is set again
    _set_entry(t, mapping, key, ABSENT)
    return value


@replaces(*(getattr(kind, name) for kind in _DICTS for name in ("update", "__init__")))
def _update(mapping: Any, other: Any = (), /, **named: Any) -> None:
    if hasattr(other, "keys"):
        for key in list(other.keys()):
            set_dict_item(mapping, key, other[key])
    else:
        for key, value in other:
            set_dict_item(mapping, key, value)
    for name in named:
        set_dict_item(mapping, name, named[name])


@replaces(defaultdict.__init__)
def _start_default_dict(mapping: Any, factory: Any = None, /, *args: Any, **named: Any) -> None:
    mapping.default_factory = factory
    _update(mapping, *args, **named)


def _pending_items(t: Tracer, mirror: Mirror) -> list[Any]:
    return shadows.settled(t, mirror.pending)  # type: ignore[no-any-return]


def _item_of_closed(t: Tracer, mirror: Mirror, index: int) -> Any:
    """Reads one item of a sequence without guarding its length, so that the sequence may grow
    between calls. Returns ABSENT if that can't be done."""
    pending, limit = _pending_items(t, mirror), heap.setting_of(mirror.shadow)
    if limit is not None and pending and not -limit <= index < 0:
        return ABSENT
    if -len(pending) <= index < 0:
        return pending[index]
    return mirror.read(index if index >= 0 else index + len(pending))


def _picked(t: Tracer, items: Sequence[Any], index: Any) -> Any:
    """`items[index]` by a gather, or ABSENT unless all are numbers of one class."""
    classes = {item.__class__ for item in items}
    is_numeric = len(classes) == 1 and (is_number(items[0]) or isinstance(items[0], np.number))
    if not is_numeric or any(type(x) is int and x.bit_length() > 63 for x in items):
        return ABSENT
    if is_traced(items):
        t.needs_unrolling()
    return Call(_gathered, (t.heap.made([*items]), index, is_number(items[0])))


@interpreted
def _gathered(items: list[Any], index: Any, is_python_number: bool) -> Any:
    found = np.array(items)[index + 0]
    return found.item() if is_python_number else found


def index_of(t: Tracer, key: Any) -> Any:
    if type(key) is slice:
        bounds = enumerate((key.start, key.stop, key.step))
        return slice(*(static(stops.pinned(t, t.force(bound), i)) for i, bound in bounds))
    return static(stops.pinned(t, key))


def _leave_to_kernels(t: Tracer, mirror: Mirror) -> None:
    """Starts the trace again, if restless.py can take the container."""
    if mirror.is_live and type(mirror.real) in kinds.RESTLESS:
        t.lessons.restless.add(mirror.route)
        if t.outside.is_restless(mirror.route):
            raise Restart


@models(list.__getitem__, tuple.__getitem__, deque.__getitem__)
def _sequence_item(t: Tracer, sequence: Any, key: Any) -> Any:
    """Indexes a list, tuple or deque, reading as little of a sequence from outside as it can."""
    base = heap.base_of(type(sequence)) or tuple
    if type(key) in (NumberValue, ScalarValue) and key._edge.dtype.kind in "biu":
        mirror = shadows.closed_mirror(t, sequence)
        if mirror and len(mirror.real) > tuning.MOST_TRACED_ITEMS:
            _leave_to_kernels(t, mirror)  # or else a call would read every item, to pick one
        items = sequence if base is tuple else shadows.items_of(t, sequence)
        if (found := _picked(t, items, key)) is not ABSENT:
            return found
    key = index_of(t, key)
    if mirror := shadows.closed_mirror(t, sequence):
        if (
            isinstance(key, int | np.integer)
            and (item := _item_of_closed(t, mirror, int(key))) is not ABSENT
        ):
            return item
        is_tail = (
            type(key) is slice and (key.stop, key.step) == (None, None) and (key.start or 0) < 0
        )
        if is_tail and base is list:
            tail = (_item_of_closed(t, mirror, i) for i in range(key.start, 0))
            return t.heap.made([item for item in tail if item is not ABSENT])
    found = base.__getitem__(sequence if base is tuple else shadows.settled(t, sequence), key)
    return t.heap.made(found) if type(key) is slice and base is list else shadows.present(t, found)


@models(list.__setitem__, deque.__setitem__, is_lazy=True)
def _set_sequence_item(t: Tracer, sequence: Any, key: Any, value: Any) -> Any:
    sequence, key = t.force(sequence), index_of(t, t.force(key))
    if type(key) is slice:
        if type(value := t.force(value)) is not tuple:
            return Call(_set_slice, (sequence, key, value))
    elif (mirror := t.outside.shadows.get(id(sequence))) and not mirror.is_live:
        shadows.check_side_effect(
            mirror, operator.index(key), value, f"a {type(sequence).__name__}"
        )
    changing = shadows.changing(t, shadows.settled(t, sequence))
    return heap.base_of(type(sequence)).__setitem__(changing, key, value)


@interpreted
def _set_slice(sequence: Any, key: slice, value: Any) -> None:
    _set_sequence_item(sequence, key, tuple(value))


@models(list.append, deque.append, is_lazy=True)
def append(t: Tracer, sequence: Any, item: Any) -> None:
    mirror = t.outside.shadows.get(id(sequence := t.force(sequence)))
    if mirror and not mirror.is_live and is_traced(item):
        raise shadows.state_refusal(f"a {type(sequence).__name__}")
    if mirror and mirror.keys is None:
        limit = heap.setting_of(sequence)
        is_full = bool(limit) and len(mirror.pending) >= limit
        is_full = is_full and len(_pending_items(t, mirror)) >= limit
        shadows.note_write(t, mirror)
        t.heap.touch(mirror.pending).append(item)
        del mirror.pending[:is_full]  # or a loop's state would grow with each trip
    else:
        if heap.setting_of(sequence) is not None:
            shadows.settled(t, sequence)
        heap.base_of(type(sequence)).append(shadows.changing(t, sequence), item)


@models(list.extend, deque.extend)
def extend(t: Tracer, sequence: Any, items: Any) -> Any:
    if (found := unpacking.listed(t, items)) is None:
        return Call(_extend_by_list, (sequence, items))
    if heap.setting_of(sequence) is not None:
        shadows.settled(t, sequence)
        found = [x for x in (shadows.present(t, x) for x in found) if x is not ABSENT]
    for item in found:
        append(t, sequence, item)
    return None


@interpreted
def _extend_by_list(sequence: Any, items: Any) -> None:
    extend(sequence, list(items))


@models(list.__len__, dict.__len__, deque.__len__, set.__len__)
def length_of(t: Tracer, container: Any) -> Any:
    mirror = shadows.closed_mirror(t, container)
    is_log = (
        mirror is not None and type(mirror.pending) is list and heap.setting_of(container) is None
    )
    if mirror is not None and is_log:
        count, items = mirror.length(), mirror.pending
    else:
        found = heap.contents(shadows.opened(t, container))
        count, items = 0, found.values() if type(found) is dict else found
    gaps = [x for x in items if shadows.may_be_gap(x)] if Choice in map(type, items) else []
    for gap in gaps:
        count = count + as_number(
            select(gap.selector, [np.int64(x is not ABSENT) for x in gap.options])
        )
    return count + (len(items) - len(gaps)) if len(items) > len(gaps) else count


def is_plain(t: Tracer, *items: Any) -> bool:
    """Whether the items can be compared without tracing."""
    if PLAIN.issuperset(map(type, items)):
        return True
    pending = [*items]
    for item in pending:
        if issubclass(type(item), tuple):
            pending += item
        elif type(item) in (list, dict, deque) and len(pending) < 1_000_000:
            found = heap.contents(shadows.opened(t, item))
            pending += found.values() if type(found) is dict else found
        elif type(item) not in PLAIN and not kinds.is_atom(item) and not isinstance(item, type):
            return False
    return True


@interpreted
def position_of(sequence: Any, wanted: Any) -> int:
    """The position of the first equal item, or -1."""
    for position, item in enumerate(sequence):
        if item is wanted or item == wanted:
            return position
    return -1


@interpreted
def _find(sequence: Any, wanted: Any, start: int = 0, stop: Any = None) -> int:
    position = position_of(list(sequence)[start:stop], wanted)
    if position < 0:
        raise ValueError("the value is not in the sequence")
    return position + range(len(sequence))[start:].start  # type: ignore[no-any-return]


@interpreted
def _count(sequence: Any, wanted: Any) -> int:
    return sum(bool(item is wanted or item == wanted) for item in sequence)


@interpreted
def _remove(sequence: Any, wanted: Any) -> None:
    del sequence[_find(sequence, wanted)]


@replaces(list.sort)
def _sort(sequence: Any, /, *, key: Any = None, reverse: bool = False) -> None:
    sequence[:] = sorted(sequence, key=key, reverse=reverse)


_COMPARING = {"index": _find, "count": _count, "remove": _remove}


def _operand(t: Tracer, base: type, item: Any, place: int) -> Any:
    """An argument of a container's method, as the real method takes it. Returns ABSENT for an
    iterable whose items must be traced."""
    if issubclass(type(item := t.force(item)), iteration.OwnIterator) or type(item) is ArrayValue:
        return ABSENT
    if base is set:
        return (
            [key_of(t, x) for x in unpacking.without_gaps(t, item) or ()]
            if type(item) in (list, tuple)
            else item
        )
    if heap.base_of(type(item)):
        return heap.restore(
            heap.blank(type(item), heap.setting_of(item)), shadows.items_of(t, item)
        )
    return item if type(item) is slice else stops.pinned(t, item, place)


@interpreted
def _with_list(method: Any, container: Any, items: Any, *more: Any, **named: Any) -> Any:
    return method(container, list(items), *more, **named)


def up_to_date(t: Tracer, item: Any) -> Any:
    """Makes a view of a dict again, since it was made from a copy. Other items stay as they are."""
    if (found := t.views.get(id(item))) is None:
        return item
    _, method, container = found
    return call_method(t, method, (container,), {})


def call_method(t: Tracer, method: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Calls a method of a built-in container that has no model of its own."""
    container, name, base = t.force(args[0]), method.__name__, method.__objclass__
    if name == "__iter__":
        return iteration.plain_iterator(t, container)
    if name in _COMPARING and base is not set and not is_plain(t, container, *args[1:]):
        return Call(_COMPARING[name], args)
    if base is set and name in ("add", "remove", "discard", "__contains__"):
        is_split = name != "__contains__" and (t.depth or is_traced(args[1]))
        if is_split and (mirror := t.outside.shadows.get(id(container))):
            _leave_to_kernels(t, mirror)  # since paths can't be merged if their sets differ
        operands = [key_of(t, args[1])]
    elif name in _STORING:
        operands = [*(index_of(t, t.force(x)) for x in args[1:-1]), args[-1]]
    else:
        operands = [_operand(t, base, x, i) for i, x in enumerate(args[1:])]
        if operands and operands[0] is ABSENT:
            return Call(_with_list, (method, *args), kwargs)
    kwargs = {key: stops.pinned(t, t.force(x), key) for key, x in kwargs.items()}
    if base is not tuple:
        shadows.settled(t, container)
        if name in _READING:  # so that what it gives holds nothing unread
            container = heap.restore(
                heap.blank(type(container), heap.setting_of(container)),
                shadows.items_of(t, container),
            )
        elif name != "__contains__":
            shadows.changing(t, container)
    result = method(container, *operands, **kwargs)
    if name in ("keys", "values", "items"):
        t.views[id(result)] = result, method, t.force(args[0])
    if heap.base_of(type(result)) and name in _READING:
        return t.heap.made(result)
    return (
        received(t, shadows.present(t, result)) if name in _READING else shadows.present(t, result)
    )
