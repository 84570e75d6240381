"""ge.cond, ge.switch, ge.while_loop and ge.scan as Python's own branches and loops.

Their bodies are pure. If one proves to write under ge.compile, these are traced in their place.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from ge_core.errors import Refusal, WritesInBody
from ge_core.tracing.python import natives
from ge_core.tracing.python.lessons import Restart
from ge_core.tracing.python.state import Call, Tracer, interpreted, models, primitive

Function = Callable[..., Any]


def unless_it_writes(real: Function, in_python: Function) -> None:
    def model(t: Tracer, /, *args: Any, **kwargs: Any) -> Any:
        if (site := t.site) in t.lessons.writing_bodies:
            return Call(in_python, args, kwargs)
        try:
            return natives.call_native(t, real, args, kwargs)
        except WritesInBody:
            t.lessons.writing_bodies.add(site)
            raise Restart from None

    models(real)(model)


@interpreted
def cond(pred: Any, if_true: Function, if_false: Function, *operands: Any) -> Any:
    return if_true(*operands) if pred else if_false(*operands)


@interpreted
def switch(index: Any, branches: Sequence[Function], *operands: Any) -> Any:
    for position, branch in enumerate(branches[:-1]):
        if index == position:
            return branch(*operands)
    return branches[-1](*operands)


@interpreted
def while_loop(keep_going: Function, body: Function, init: Any) -> Any:
    while keep_going(init):
        init = body(init)
    return init


@interpreted
def _mapped(function: Function, item: Any, *others: Any) -> Any:
    if isinstance(item, dict):
        return {key: _mapped(function, item[key], *[x[key] for x in others]) for key in item}
    if not isinstance(item, (tuple, list)):
        return None if item is None else function(item, *others)
    parts = [_mapped(function, *row) for row in zip(item, *others, strict=True)]
    return parts if isinstance(item, list) else tuple.__new__(type(item), parts)


@primitive
def _refuse_no_trips(t: Tracer) -> NoReturn:
    raise Refusal("a scan whose step writes needs at least one row")


@interpreted
def scan(
    step: Function, init: Any, xs: Any = None, length: Any = None, reverse: bool = False
) -> Any:
    lengths = [] if length is None else [length]
    _mapped(lambda x: lengths.append(len(x)), xs)
    count, stacks = lengths[0], None
    if count < 1:
        _refuse_no_trips()
    for i in range(count - 1, -1, -1) if reverse else range(count):
        init, y = step(init, _mapped(lambda x, i=i: x[i], xs))
        if stacks is None:
            stacks = _mapped(
                lambda row: np.empty((count, *np.shape(row)), np.asarray(row).dtype), y
            )
        _mapped(lambda row, stack, i=i: _store(stack, i, row), y, stacks)
    return init, stacks


@interpreted
def _store(stack: Any, position: int, row: Any) -> None:
    stack[position] = row
