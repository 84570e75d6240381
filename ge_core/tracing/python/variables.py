"""Globals, cells, and the names of a class's body."""

from __future__ import annotations

import builtins
from types import CellType
from typing import Any

from ge_core.core._reads import Fetch
from ge_core.graph.source import is_library
from ge_core.tracing.python import heap, shadows
from ge_core.tracing.python.heap import ABSENT
from ge_core.tracing.python.outside import Mirror
from ge_core.tracing.python.routes import constant
from ge_core.tracing.python.state import Tracer, lazy_primitive, models, primitive


def _globals(t: Tracer) -> Mirror:
    names = t.frames[-1].globals
    key = id(names), Fetch.ENTRY, t.is_live
    return t.outside.mirrors.get(key) or t.outside.mirror(
        names, Fetch.ENTRY, t.is_live, constant(names)
    )


@primitive
def load_global(t: Tracer, name: str) -> Any:
    """Reads a global. Those of NumPy and the standard library are assumed never to change."""
    names = t.frames[-1].globals
    if t.heap.birth(names) or is_library(names.get("__name__")):
        value = shadows.present(t, names.get(name, ABSENT))
    else:
        value = shadows.entry(t, _globals(t), name)
    if value is ABSENT and (value := vars(builtins).get(name, ABSENT)) is ABSENT:
        raise NameError(f"name {name!r} is not defined", name=name)
    return value


@lazy_primitive
def store_global(t: Tracer, value: Any, name: str) -> None:
    if t.heap.birth(names := t.frames[-1].globals):
        t.heap.touch(names)[name] = value
    else:
        shadows.set_entry(t, _globals(t), name, value, repr(name))


@models(globals)
def _all_globals(t: Tracer) -> Any:
    names = t.frames[-1].globals
    return names if t.heap.birth(names) else t.outside.shadow(_globals(t))


@models(locals)
def all_locals(t: Tracer) -> Any:
    frame = t.frames[-1]
    if frame.namespace is not None:
        return frame.namespace
    cells = {*frame.program.code.co_cellvars, *frame.program.code.co_freevars}
    found = {
        name: contents_of(t, t.force(value)) if name in cells else value
        for name, value in zip(frame.program.names, frame.locals, strict=True)
    }
    return t.heap.made({name: value for name, value in found.items() if value is not ABSENT})


@lazy_primitive
def make_cell(t: Tracer, value: Any) -> Any:
    return t.heap.made(CellType() if value is ABSENT else CellType(value))


def contents_of(t: Tracer, cell: CellType) -> Any:
    if t.heap.birth(cell):
        return shadows.present(t, heap.contents(cell)["cell_contents"])
    return shadows.entry(t, t.outside.mirror(cell, Fetch.CELL, t.is_live), None)


@primitive
def load_cell(t: Tracer, cell: CellType, name: str) -> Any:
    if not t.heap.birth(cell):
        t.outside.guards[True].names[t.outside.route_of(cell).to(Fetch.CELL)] = name
    if (value := contents_of(t, cell)) is ABSENT:
        raise NameError(f"cannot access variable {name!r} where it is not associated with a value")
    return value


@lazy_primitive
def store_cell(t: Tracer, value: Any, cell: Any, name: str) -> None:
    if t.heap.birth(cell := t.force(cell)):
        heap.restore(t.heap.touch(cell), {"cell_contents": value})
    else:
        shadows.set_entry(t, t.outside.mirror(cell, Fetch.CELL, t.is_live), None, value, repr(name))


def _in_namespace(t: Tracer, name: str) -> Any:
    namespace = t.force(t.frames[-1].namespace)
    return shadows.present(t, dict.get(shadows.opened(t, namespace), name, ABSENT))


@primitive
def load_name(t: Tracer, name: str) -> Any:
    return load_global(t, name) if (value := _in_namespace(t, name)) is ABSENT else value


@primitive
def load_name_or_cell(t: Tracer, cell: CellType, name: str) -> Any:
    return load_cell(t, cell, name) if (value := _in_namespace(t, name)) is ABSENT else value


@lazy_primitive
def store_name(t: Tracer, value: Any, name: str) -> None:
    namespace = shadows.changing(t, t.force(t.frames[-1].namespace))
    if value is ABSENT:
        del namespace[name]
    else:
        namespace[name] = value
