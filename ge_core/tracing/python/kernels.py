"""Calls that run as Python kernels, since tracing can't follow them or must not make them.

What such a call gives is learned from real calls. The kernel stops the run when it meets an outcome
that it doesn't know, and the next trace has a path for that.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from ge_core.core._parts import Result
from ge_core.graph.edge import Edge
from ge_core.graph.types import INT64, OBJECT, Sizes, tensor_dtype
from ge_core.ops.custom import PYTHON_CALL, PythonCall, TensorCall, python_tensor_call
from ge_core.tracing import windows
from ge_core.tracing.dispatch import keeps_c_order
from ge_core.tracing.functions.operands import assign
from ge_core.tracing.functions.views import unsure_view
from ge_core.tracing.nesting import leaves
from ge_core.tracing.python import kinds
from ge_core.tracing.python._journal import journalled
from ge_core.tracing.python._outcomes import Kernel
from ge_core.tracing.python.reach import check_sees_no_write
from ge_core.tracing.python.state import Call, Dead, Thrown, Tracer, interpreted, primitive
from ge_core.tracing.python.templates import Templates, Use
from ge_core.tracing.value import ArrayValue, NumberValue, ObjectValue, ScalarValue, array_of

_HELD = "a part of an object that only Python kernels handle"


class Given(NamedTuple):
    """An array of which a kernel gets a copy."""

    order: Literal["C", "F"]  # which decides whether some functions work in place
    is_outside: bool  # or a stand-in's; a write through its holder would be missed


def _given(t: Tracer, array: ArrayValue, elements: Sequence[ArrayValue]) -> Given:
    inputs, buffer = t.outside.inputs, array._buffer
    if (data := array._data()) is not None or id(array) in inputs.arrays:
        is_turned = (inputs.arrays[id(array)].real if data is None else data).flags.fnc
    else:
        is_turned = buffer.in_c_order and not keeps_c_order(array)
        is_turned = is_turned and windows.is_c_order(array.T._traced_window())
    watched = (*inputs.by_buffer, *(x._buffer for x in elements))
    return Given("F" if is_turned else "C", any(map(buffer.may_alias, watched)))


class _Box(NamedTuple):
    """A kernel's node, whose result is still to be taken apart."""

    kernel: Kernel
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
    """Turns a kernel's result into traced values, with a path for each outcome that is known."""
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
    """Calls `_open` in an instruction of its own. An instruction that forks is run again, so it
    must not also add the kernel's node."""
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
    takes_restless: bool = False,
    complaint: Exception | None = None,
) -> Call:
    """Adds a Python kernel for the call, and returns the Call that unpacks its result.

    A `complaint` marks the kernel as a fallback. It is raised if fallbacks aren't allowed, and
    otherwise the user gets a warning.
    """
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
    templates.takes_restless = takes_restless
    call = Result(*templates.of((function, tuple(args), t.heap.made(dict(kwargs)))))
    check_sees_no_write(t, templates.passed, name)
    t.given_to_kernels += templates.passed
    positions = {i: _given(t, x, templates.elements) for i, x in templates.arrays.items()}
    kernel = Kernel(call, positions, known, t.is_in_try())
    # A kernel may change an object that it is given or has made, so a rerun must not repeat it.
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
        directly = (functools.partial(kernel.tensors, perform), templates.edges)
        return Call(_open, [_Handle(box._replace(run_directly=directly))])
    node = PythonCall(run, templates.edges, f"{name}#{t.node_count}", PYTHON_CALL)
    box = box._replace(edge=t.graph._add(node)[0])
    if not kernel.outcomes:
        t.has_stops = True
        raise Dead
    return Call(_open_later, [_Handle(box)])
