"""Lists, deques, dicts and sets of numbers that take a new form at nearly every call.

A trace holds for one length, or for a few keys, so a growing list or a ring buffer would be traced
without end. Such a container is *restless*: it becomes an object input, and Python kernels work on
the real one. The journal undoes their changes if the call fails. If code uses it in a way that
those kernels don't cover, it goes back to being a shadow, permanently.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from types import MethodDescriptorType
from typing import Any

import numpy as np

from ge_core import tuning
from ge_core.core._reads import Check
from ge_core.tracing.nesting import leaves
from ge_core.tracing.python import heap, iteration, kernels, kinds, operators, reach
from ge_core.tracing.python._journal import undo_with
from ge_core.tracing.python.exposure import PLAIN, Exposure
from ge_core.tracing.python.heap import ABSENT
from ge_core.tracing.python.lessons import Surprise
from ge_core.tracing.python.outside import Mirror, Unread
from ge_core.tracing.python.state import Call, Tracer, interpreted, primitive
from ge_core.tracing.value import ArrayValue, NumberValue, ObjectValue, ScalarValue

_VALUES: type = type({}.values())
# By the function: the name of the method that it stands for, or "" if it only reads.
_FUNCTIONS: dict[Any, str] = {
    operator.getitem: "__getitem__", operator.setitem: "__setitem__",
    operator.delitem: "__delitem__", operators.truth: "",
    **dict.fromkeys([len, bool, operator.truth, operator.contains, min, max, sum, math.fsum], ""),
}  # fmt: skip
_READING = frozenset({"", "get", "count", "index", "values"})
_KEYED = frozenset({"__getitem__", "__setitem__", "__delitem__", "pop", "setdefault"})
_CHANGING = _KEYED | {"append", "appendleft", "popleft", "add", "discard", "remove", "clear"}
_CONVERTING = (np.array, np.asarray, np.asanyarray, np.ascontiguousarray)
# These take an empty list for indices, but not the array of floats that it makes.
_INDEXING = frozenset({"take", "put", "delete", "insert", "bincount", "repeat", "ix_"})


def _are_atoms(items: Any) -> bool:
    return PLAIN.issuperset(map(type, items)) or all(map(kinds.is_atom, items))


def _put_back(entries: dict[Any, Any], position: int, key: Any, value: Any) -> None:
    items = [*entries.items()]
    heap.restore(entries, dict([*items[:position], (key, value), *items[position:]]))


def _note_entry(entries: dict[Any, Any], name: str, key: Any) -> None:
    if (old := dict.get(entries, key, ABSENT)) is ABSENT:
        undo_with(entries.pop, key, None)
    elif name in ("pop", "__delitem__"):
        undo_with(_put_back, entries, operator.indexOf(entries, key), key, old)
    else:
        undo_with(entries.__setitem__, key, old)


def _undoing(items: Any, name: str, given: Sequence[Any]) -> tuple[Any, ...]:
    """A function and its arguments that will take back this change, if the change succeeds."""
    count, key = len(items), given[0] if given else -1
    if name in ("append", "appendleft"):
        is_left, is_full = name == "appendleft", count == getattr(items, "maxlen", None)
        if not is_full:
            return (items.popleft if is_left else items.pop,)
        if count:  # the item that returns pushes the new one out
            return (items.append, items[-1]) if is_left else (items.appendleft, items[0])
    elif isinstance(items, set):
        if name in ("add", "discard", "remove") and isinstance(key, Hashable):
            return items.add if key in items else items.discard, key
    elif name == "popleft" and count:
        return items.appendleft, items[0]
    elif name in _KEYED and isinstance(key, int | np.integer) and -count <= key < count:
        return items.__setitem__ if name == "__setitem__" else items.insert, key % count, items[key]
    return heap.restore, items, heap.contents(items)


def _applied(function: Any, name: str, give_up: Callable[[], None], items: Any, *given: Any) -> Any:
    """The kernel for one operation on a container. It gives up on a mutable item, since traced code
    would get only a copy of it."""
    undoing = None
    if name in _KEYED and isinstance(items, dict):
        _note_entry(items, name, given[0])
    elif name in _CHANGING and name != "__getitem__":
        undoing = _undoing(items, name, given)
    result = function(items, *given)
    if undoing is not None:
        undo_with(*undoing)
    is_part = name == "values" or (name == "__getitem__" and type(given[0]) is slice)
    if type(result) not in PLAIN and not _are_atoms(result if is_part else [result]):
        raise Surprise(give_up)
    return result


def _as_row(give_up: Callable[[], None], items: Any, is_reversed: bool) -> tuple[Any, Any]:
    """The items in an array, and None if they are Python's numbers."""
    classes = {*map(type, items)} or {float}
    if len(classes) == 1 and issubclass(kind := classes.pop(), (*kinds.NUMBERS, np.number)):
        row = np.array([*(reversed(items) if is_reversed else items)])
        if row.dtype == kind:
            return row, None if kind in kinds.NUMBERS else ()
    raise Surprise(give_up)


def _run(t: Tracer, kernel: Any, name: str, args: Sequence[Any], /, **kwargs: Any) -> Call:
    return kernels.run_as_kernel(
        t, kernel, args, kwargs, name, has_effects=True, is_journalled=True, takes_restless=True
    )


def _giving_up(t: Tracer) -> Callable[[], None]:
    """The lesson for a kernel that meets items it can't handle: to use shadows for all the restless
    containers, since the items may come from any."""
    routes = [entry.route for entry in t.outside.restless.values()]
    return functools.partial(t.lessons.shadowed.update, routes)


@primitive
def _row(t: Tracer, items: Any, is_reversed: bool) -> Call:
    t.memo[_row] = True
    return _run(t, functools.partial(_as_row, _giving_up(t)), "iter", [items, is_reversed])


@interpreted
def _iterator(items: Any, is_reversed: bool = False) -> Iterator[Any]:
    row, numpys = _row(items, is_reversed)
    return (number.item() for number in row) if numpys is None else iter(row)


@primitive
def _converted(t: Tracer, items: Any, dtype: Any) -> Call:
    return _run(t, np.array, "np.array", [items, dtype])


@primitive
def _array(t: Tracer, item: Any) -> Any:
    is_row = type(item) is ObjectValue and item.__class__ in (list, deque)
    return _run(t, np.array, "np.array", [item]) if is_row else item


@interpreted
def _with_arrays(function: Any, args: Any, kwargs: Any) -> Any:
    return function(*[_array(x) for x in args], **kwargs)


@interpreted
def _assign(array: Any, key: Any, items: Any) -> None:
    array[key] = _converted(items, array.dtype)


def _is_iterating(t: Tracer) -> bool:
    """Whether code may be going through a copy that a change would not reach."""
    held = (x for frame in t.frames for x in (*frame.stack, *frame.locals))
    return _row in t.memo and any(issubclass(type(x), iteration.OwnIterator) for x in held)


def _takes_arrays(function: Any, args: Sequence[Any]) -> bool:
    if operators.is_operator(function):
        name = function.__name__.strip("_")
        return ArrayValue in map(type, args) and name in (
            *operators.ARITHMETIC,
            *operators.MIRRORED,
        )
    is_indexing = getattr(function, "__name__", "").lstrip(".") in _INDEXING
    is_numpys = kinds.home_of(function).startswith("numpy")
    return is_numpys and not is_indexing and not kinds.is_random(function)


def call(t: Tracer, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call | None:
    """Redirects a call that has a restless container among its arguments. Returns None for other
    calls."""
    are_ours = [type(x) is ObjectValue and x.__class__ in (*kinds.RESTLESS, _VALUES) for x in args]
    if not any(are_ours) or type(function).__hash__ is None:
        return None
    if operators.is_operator(function):
        args = [*map(t.force, args)]
    if function in _CONVERTING and are_ours[0]:  # a dtype applies to each item as it is
        exposed, named = Exposure(t, copies=True).of((tuple(args), t.heap.made({**kwargs})))
        return _run(t, function, f"np.{function.__name__}", exposed, **named)
    is_storing = function in (operator.setitem, operators.set_item)
    if is_storing and are_ours[2] and type(t.force(args[0])) is ArrayValue:
        return Call(_assign, args)
    if _takes_arrays(function, args) and any(x.__class__ in (list, deque) for x in args):
        return Call(_with_arrays, (function, tuple(args), t.heap.made({**kwargs})))
    if function in (iter, iteration.iterator_of) and len(args) == 1:
        return Call(_iterator, args)
    if function is reversed and args[0].__class__ in (list, deque):
        return Call(_iterator, (*args, True))
    is_method = type(function) is MethodDescriptorType
    name = function.__name__ if is_method else _FUNCTIONS.get(function)
    if name is None or not are_ours[0]:
        return None
    given = [*map(Exposure(t, copies=True).of, args[1:])]
    parts = leaves([(x.start, x.stop, x.step) if type(x) is slice else x for x in given])
    are_plain = all(type(x) in (NumberValue, ScalarValue) or kinds.is_atom(x) for x in parts)
    is_changing = name in _CHANGING and name != "__getitem__"
    if (
        kwargs
        or not are_plain
        or any(heap.base_of(type(x)) for x in given)
        or name not in _READING | _CHANGING
        or (is_changing and _is_iterating(t))
    ):
        t.outside.shadow_again(*t.outside.restless)
    function = bool if function is operators.truth else function
    kernel = functools.partial(_applied, function, name, _giving_up(t))
    return _run(t, kernel, function.__name__, [args[0], *given])


def _form(mirror: Mirror) -> int:
    """What the trace has assumed of the container, and where it has used it."""
    if mirror.keys is None:
        return hash((*mirror.found, *(() if type(mirror.pending) is list else mirror.pending)))
    items = heap.contents(mirror.shadow)
    if type(items) is not list:
        return hash((*mirror.keys, *items))
    originals = {id(x) for x in mirror.found.values()}
    places = (i for i, x in enumerate(items) if type(x) is not Unread and id(x) not in originals)
    return hash((len(mirror.keys), *places))


def note_forms(t: Tracer) -> None:
    """Records each container's form at the end of a trace, and marks those that have become
    restless."""
    for mirror in t.outside.shadows.values():
        if mirror.is_live and type(mirror.real) in kinds.RESTLESS:
            (forms := t.lessons.forms[mirror.route]).add(_form(mirror))
            is_costly = len(forms) > 2 and len(mirror.keys or ()) > tuning.MOST_TRACED_ITEMS
            if len(forms) > tuning.MOST_CASES or is_costly:
                t.lessons.restless.add(mirror.route)


def keep_apart(t: Tracer) -> None:
    """Guards that the trace reaches these containers in no other way, which would miss their
    changes."""
    outside, reached = t.outside, reach.reachable(t.given_to_kernels)
    mirrors = [mirror for mirror in outside.mirrors.values() if mirror.is_live]
    for edge, entry in outside.restless.items():
        if id(entry.real) in reached or any(mirror.real is entry.real for mirror in mirrors):
            outside.shadow_again(edge)
        alike = (mirror.route for mirror in mirrors if type(mirror.real) is type(entry.real))
        outside.guards[True].require(entry.route, Check.OTHER, tuple(alike))
