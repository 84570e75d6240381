"""Calls that run as Python kernels, since tracing can't follow them or must not make them.

What such a call gives is learned from real calls. The kernel stops the run when it meets an outcome
that it doesn't know, and the next trace has a path for that.
"""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple

import numpy as np

from ge_core import tuning
from ge_core.core._parts import Part, Result, part_of
from ge_core.errors import Refusal
from ge_core.graph.edge import Edge
from ge_core.graph.types import INT64, OBJECT, Array, Sizes, tensor_dtype
from ge_core.ops.custom import PYTHON_CALL, PythonCall, TensorCall, python_tensor_call
from ge_core.tracing import windows
from ge_core.tracing.dispatch import keeps_c_order, name_of
from ge_core.tracing.functions.operands import assign
from ge_core.tracing.functions.views import unsure_view
from ge_core.tracing.nesting import leaves
from ge_core.tracing.python import kinds
from ge_core.tracing.python.lessons import Surprise
from ge_core.tracing.python.reach import Watched, check_sees_no_write, may_hold
from ge_core.tracing.python.state import Call, Dead, Thrown, Tracer, interpreted, primitive
from ge_core.tracing.python.templates import Templates, Use
from ge_core.tracing.value import ArrayValue, NumberValue, ObjectValue, ScalarValue, array_of

_JOURNAL: ContextVar[Journal | None] = ContextVar("journal", default=None)
# Copies of users' arrays that kernels' results hold in this call, each with its first contents.
_LENT: ContextVar[list[tuple[Array, bytes]] | None] = ContextVar("lent", default=None)
_HELD = "a part of an object that only Python kernels handle"
# For each axis of a tensor, what its size has always equalled: a number, or an argument's axis.
Guesses = list[list[set[Any]]]


class Journal:
    """The outcomes of one call's effects, so that none is repeated if the call is run again."""

    def __init__(self) -> None:
        self._done: dict[Hashable, list[tuple[Any, Exception | None]]] = defaultdict(list)
        self.watch((), ())
        self.rewind()
        self._tokens = _JOURNAL.set(self), _LENT.set([])

    def watch(self, watched: Sequence[Watched], slots: tuple[Any, ...]) -> None:
        """Comes before each run."""
        self._watched, self._slots = watched, slots

    def _checked(self, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        before = [entry.state(self._slots) for entry in self._watched]
        result = function(*args)
        for entry, old in zip(self._watched, before, strict=True):
            entry.check(self._slots, old)
        if any(array.tobytes() != old for array, old in _LENT.get() or ()):
            raise Refusal(
                "an array is written through an object that only Python kernels handle; "
                "write to the array itself"
            )
        return result

    def rewind(self) -> None:
        self._to_replay = {site: deque(outcomes) for site, outcomes in self._done.items()}

    def close(self) -> None:
        _JOURNAL.reset(self._tokens[0])
        _LENT.reset(self._tokens[1])

    def outcome(self, site: Hashable, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        if self._to_replay.get(site):
            result, error = self._to_replay[site].popleft()
        else:
            token, result, error = _JOURNAL.set(None), None, None
            try:
                result = self._checked(function, args)
            except Exception as raised:
                error = raised
            finally:
                _JOURNAL.reset(token)
            self._done[site].append((result, error))
        if error is not None:
            raise error
        return result


def journalled(site: Hashable, function: Callable[..., Any], *args: Any) -> Any:
    journal = _JOURNAL.get()
    return function(*args) if journal is None else journal.outcome(site, function, args)


def _form(item: Any, arrays: Mapping[int, Any], holders: Sequence[Any], found: list[Any]) -> Any:
    """What a trace must know of a result. Its tensors and objects are added to `found`."""
    part = part_of(item)
    if part == Part.ARRAY:
        for position, array in arrays.items():
            if item is array:
                return "argument", position
        shared = (
            i for i, x in arrays.items() if item.base is not None and np.may_share_memory(item, x)
        )
        is_held = any(may_hold(holder, item) for holder in holders)
        found.append(item.copy() if is_held else item)
        is_contiguous = item.flags.c_contiguous
        return "array", item.dtype, item.ndim, next(shared, None), is_contiguous, is_held
    if part in (Part.SCALAR, Part.NUMBER) or type(item) is bool:
        if type(item) is not int or item.bit_length() < 64:
            found.append(np.asarray(item))
            return "scalar" if part == Part.SCALAR else "number", found[-1].dtype
    elif item is None:
        return None
    elif part == Part.SEQUENCE and len(item) <= tuning.MOST_KERNEL_RESULTS:
        return "sequence", type(item), tuple([_form(x, arrays, holders, found) for x in item])
    elif part == Part.MAPPING and len(item) <= tuning.MOST_KERNEL_RESULTS:
        return (
            "mapping",
            tuple(item),
            tuple([_form(x, arrays, holders, found) for x in item.values()]),
        )
    found.append([item])
    return "object", type(item)


def _guesses(tensors: Sequence[Any], arrays: Mapping[int, Any]) -> Guesses:
    axes = [((i, axis), n) for i, x in arrays.items() for axis, n in enumerate(x.shape)]
    return [[{n, *(axis for axis, size in axes if size == n)} for n in x.shape] for x in tensors]


def _chosen(guesses: set[Any]) -> Any:
    """An argument's axis if any will do, since that holds for other sizes too."""
    return min((x for x in guesses if type(x) is tuple), default=next(iter(guesses), None))


class _Given(NamedTuple):
    """An array of which a kernel gets a copy."""

    order: Literal["C", "F"]  # which decides whether some functions work in place
    is_outside: bool


def _given(t: Tracer, array: ArrayValue) -> _Given:
    inputs, buffer = t.outside.inputs, array._buffer
    if (data := array._data()) is not None or id(array) in inputs.arrays:
        is_turned = (inputs.arrays[id(array)].real if data is None else data).flags.fnc
    else:
        is_turned = buffer.in_c_order and not keeps_c_order(array)
        is_turned = is_turned and windows.is_c_order(array.T._traced_window())
    return _Given("F" if is_turned else "C", any(map(buffer.may_alias, inputs.by_buffer)))


class _Kernel:
    def __init__(
        self,
        call: Result,
        positions: Mapping[int, _Given],
        known: dict[Hashable, Guesses],
        is_tried: bool,
    ) -> None:
        self._call, self._positions, self._known, self._is_tried = call, positions, known, is_tried
        # The shapes of each outcome that the trace has a path for, in their order.
        self.outcomes = {
            form: [[*map(_chosen, axes)] for axes in guesses] for form, guesses in known.items()
        }
        self._numbers = {form: number for number, form in enumerate(self.outcomes)}

    def perform(self, inputs: Sequence[Any]) -> tuple[Any, list[Any]]:
        arrays = {i: inputs[i].copy(x.order) for i, x in self._positions.items()}
        function, args, kwargs = self._call.build((*map(arrays.get, itertools.count(), inputs),))
        lists = [
            (x, [*map(id, x)]) for x in args if type(x) is list and not any(x is y for y in inputs)
        ]
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            if not self._is_tried:
                raise
            return ("raises", type(error)), [[error]]
        if any([*map(id, x)] != before for x, before in lists):
            name = name_of(function)
            raise Refusal(f"{name} is a Python kernel, and so can't change a list; use an array")
        changed = tuple([i for i, x in arrays.items() if x.tobytes() != inputs[i].tobytes()])
        found = [arrays[i] for i in changed]
        given = kinds.owner_of(function), *args, *kwargs.values()
        holders = [x for x in given if part_of(x) == Part.UNUSUAL and not kinds.is_random_source(x)]
        form = "gives", changed, _form(result, arrays, holders, found)
        objects = [x[0] for x in found if type(x) is list]
        for i in (i for i, x in self._positions.items() if x.is_outside and objects):
            if (lent := _LENT.get()) is not None and any(may_hold(x, arrays[i]) for x in objects):
                lent.append((arrays[i], arrays[i].tobytes()))
        return form, found

    def run(self, perform: Callable[..., Any], *inputs: Any) -> tuple[int, list[Any], list[Any]]:
        """The outcome's number, its tensors and its objects."""
        form, found = perform(inputs)
        tensors = [x for x in found if type(x) is not list]
        if (shapes := self.outcomes.get(form)) is None or not all(
            n is None or size == (inputs[n[0]].shape[n[1]] if type(n) is tuple else n)
            for tensor, shape in zip(tensors, shapes, strict=True)
            for size, n in zip(tensor.shape, shape, strict=True)
        ):
            guesses = _guesses(tensors, {i: inputs[i] for i in self._positions})
            raise Surprise(functools.partial(self._learn, form, guesses))
        return self._numbers[form], tensors, [x[0] for x in found if type(x) is list]

    def _learn(self, form: Hashable, guesses: Guesses) -> None:
        pairs = zip(self._known.get(form, guesses), guesses, strict=True)
        self._known[form] = [[*map(set.intersection, old, new)] for old, new in pairs]


class _Box(NamedTuple):
    """A kernel's node, whose result is still to be taken apart."""

    kernel: _Kernel
    edge: Edge
    arrays: Mapping[int, ArrayValue]
    name: str
    run_directly: Any  # the node's function and inputs, if it is yet to be added


class _Handle:
    """Hides a _Box from traced code."""

    def __init__(self, box: _Box) -> None:
        self.box = box


def _tensor_types(form: Any, arrays: Mapping[int, ArrayValue]) -> list[Any]:
    if form is None or form[0] in ("argument", "object", "raises"):
        return []
    if form[0] == "gives":
        return [*(arrays[i].dtype for i in form[1]), *_tensor_types(form[2], arrays)]
    if form[0] in ("sequence", "mapping"):
        return [dtype for part in form[2] for dtype in _tensor_types(part, arrays)]
    return [tensor_dtype(form[1])]


def _gives_objects(form: Any) -> bool:
    return form[0] == "gives" and _has_objects(form)


def _has_objects(form: Any) -> bool:
    return any(word in ("object", "raises") for word in leaves(form) if type(word) is str)


def _value(
    t: Tracer, form: Any, arrays: Any, tensors: Iterator[Edge], objects: Iterator[Edge]
) -> Any:
    if form is None:
        return None
    kind, graph = form[0], t.graph
    if kind == "argument":
        return arrays[form[1]]
    if kind == "object":
        return ObjectValue(graph, next(objects), form[1])
    if kind in ("sequence", "mapping"):
        items = [_value(t, part, arrays, tensors, objects) for part in form[2]]
        if kind == "mapping":
            return t.heap.made(dict(zip(form[1], items, strict=True)))
        return t.heap.made(items) if form[1] is list else tuple.__new__(form[1], items)
    if kind != "array":
        return (ScalarValue if kind == "scalar" else NumberValue)(graph, next(tensors))
    array = array_of(graph, next(tensors), form[4], _HELD * form[5])
    return array if form[3] is None else unsure_view(arrays[form[3]], array)


def _tensors(
    t: Tracer, box: _Box, form: Any, function: Any, inputs: Sequence[Edge]
) -> Sequence[Edge]:
    def size(n: Any) -> Any:
        found = box.arrays[n[0]]._edge.dims[n[1]] if type(n) is tuple else n
        return None if type(found) is str else found

    shapes: list[Sizes] = [tuple(map(size, shape)) for shape in box.kernel.outcomes[form]]
    op = python_tensor_call([*zip(_tensor_types(form, box.arrays), shapes, strict=True)])
    return t.graph._add(TensorCall(function, inputs, f"{box.name}#{t.node_count}", op, True))


def _part(function: Callable[[Any], Any], t: Tracer, box: _Box) -> Edge:
    node = PythonCall(function, [box.edge], f"{box.name}#{t.node_count}", PYTHON_CALL)
    return t.graph._add(node)[0]


@primitive
def _open(t: Tracer, handle: _Handle) -> Any:
    box, graph = handle.box, t.graph
    forms = [*box.kernel.outcomes]

    def selector() -> Any:
        op = python_tensor_call([(INT64, ())])
        node = TensorCall(lambda x: x[0], [box.edge], f"{box.name}#{t.node_count}", op, False)
        return NumberValue(graph, graph._add(node)[0])

    form: Any = forms[t.decide(box.edge, selector, len(forms)) if len(forms) > 1 else 0]
    objects = (_part(lambda x, i=i: x[2][i], t, box) for i in itertools.count())  # type: ignore[misc]
    if form[0] == "raises":
        raise Thrown(ObjectValue(graph, next(objects), form[1]))
    tensors: Iterator[Edge] = iter(())
    if box.kernel.outcomes[form]:
        function, inputs = box.run_directly or (lambda x: x[1], [box.edge])
        tensors = iter(_tensors(t, box, form, function, inputs))
    for position in form[1]:
        assign(box.arrays[position], array_of(graph, next(tensors)))
    return _value(t, form[2], box.arrays, tensors, objects)


@interpreted
def _open_later(handle: _Handle) -> Any:
    """An instruction that forks is run again, so the node must have been added by another."""
    return _open(handle)


def _site(t: Tracer, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Hashable:
    arrays = (x._edge for x in leaves(args, dict(kwargs)) if type(x) is ArrayValue)
    return t.site, tuple((x.dtype, x.shape and len(x.shape)) for x in arrays)


def has_run(t: Tracer, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether this call has been a kernel in an earlier trace."""
    return bool(t.lessons.outcomes) and bool(t.lessons.outcomes.get(_site(t, args, kwargs)))


def run_as_kernel(
    t: Tracer,
    function: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    name: str,
    *,
    has_effects: bool = False,
    is_journalled: bool = False,
    complaint: Exception | None = None,
) -> Call:
    """`complaint` is for a fallback: the error to raise if there may be none, else a warning."""
    known = t.lessons.outcomes[_site(t, args, kwargs)]
    if not known:
        t.needs_unrolling()
    if complaint is not None:
        gives = any(form[0] == "gives" for form in known)  # type: ignore[index]
        if not t.allows_fallback and (gives or not t.is_in_try()):
            raise complaint
        t.fallbacks += [name] * gives
    t.check_can_retrace(f"{name} would have to run as a Python kernel; use ge.call")
    templates = Templates(t, Use.KERNEL)
    call = Result(*templates.of((function, tuple(args), t.heap.made(dict(kwargs)))))
    check_sees_no_write(t, templates.passed, name)
    t.given_to_kernels += templates.passed
    positions = {i: _given(t, x) for i, x in templates.arrays.items()}
    kernel = _Kernel(call, positions, known, t.is_in_try())
    # It may change an object that it is given, and then nor may that object be made anew.
    is_given_objects = any(edge.dtype.hasobject for edge in templates.edges)
    is_given_objects |= any(kinds.is_foreign(type(item)) for item in templates.passed)
    has_effects = has_effects or is_given_objects or any(map(_gives_objects, known))
    perform: Callable[..., Any] = kernel.perform
    if has_effects and not is_journalled:
        perform = functools.partial(journalled, t.site, perform)
    run = functools.partial(kernel.run, perform)
    t.has_surprises, t.has_effects = True, t.has_effects or has_effects
    box = _Box(kernel, Edge(OBJECT, ()), templates.arrays, name, None)
    if len(known) == 1 and all(kernel.outcomes.values()) and not _has_objects([*known]):
        directly = (lambda *inputs: run(*inputs)[1], templates.edges)
        return Call(_open, [_Handle(box._replace(run_directly=directly))])
    node = PythonCall(run, templates.edges, f"{name}#{t.node_count}", PYTHON_CALL)
    box = box._replace(edge=t.graph._add(node)[0])
    if not kernel.outcomes:
        t.has_stops = True
        raise Dead
    return Call(_open_later, [_Handle(box)])
