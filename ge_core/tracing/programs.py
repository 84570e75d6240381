"""What Streams and StreamBatches have in common: the Executors of a step, which they share."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ge_core.compiler.options import Options
from ge_core.core._parts import Part, part_of
from ge_core.errors import InputError, Refusal
from ge_core.graph.conversion import from_container
from ge_core.tracing.carried import leaves_of
from ge_core.tracing.jit import JitFunction, Settings
from ge_core.tracing.nesting import is_traced, mapped, static

Function = Callable[..., Any]


class _Driver(JitFunction):
    def _inline_call(self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
        """Inlining it would leave Values in the state."""
        if is_traced(args):
            raise Refusal(
                "a Stream or StreamBatch changes its own state, so it can't be part of a Graph; "
                "use its step, with ge.scan"
            )
        return self(*static(args))


class Program:
    """`drivers` are what is traced for a call and for a scan. Each takes the step first."""

    def __init__(
        self, step: Function, drivers: tuple[Function, Function], options: Options, fallback: bool
    ) -> None:
        self.function, self.options, self.fallback = step, options, fallback
        settings = Settings(options, fallback=fallback)
        self.step = _Driver(partial(drivers[0], step), settings)
        self.scan = _Driver(partial(drivers[1], step), settings, self.step._cache)

    def is_current(self) -> bool:
        """Whether all that its traces have captured is still as it was."""
        traces = [plan.trace for plan in self.step._cache.plans() if plan.trace is not None]
        captured = [trace.captured for trace in traces if trace.captured is not None]
        return not any(reads.guards.is_partial or reads.failures((), {}) for reads in captured)


_PROGRAMS: WeakValueDictionary[Any, Program] = WeakValueDictionary()


def program_of(
    step: Function, drivers: tuple[Function, Function], options: Options, fallback: bool
) -> Program:
    if not callable(step):
        raise TypeError(f"a step is a function, not {type(step).__name__}")
    # A bound method is a new object each time. The program keeps both parts alive.
    parts = getattr(step, "__func__", step), getattr(step, "__self__", None)
    program = _PROGRAMS.get(key := (*map(id, parts), drivers, options, bool(fallback)))
    if program is None or not program.is_current():
        program = _PROGRAMS[key] = Program(step, drivers, options, bool(fallback))
    return program


def snapshot(state: Any) -> Any:
    return mapped(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, state)


def has_no_steps(xs: Any, length: int | None) -> bool:
    """Such a scan must not decide the dtypes of the state's Python numbers, so a copy takes it."""
    if type(xs) is np.ndarray:  # the usual case, and short scans would feel the walk
        return len(xs) == 0
    return length == 0 or any(len(x) == 0 for x in leaves_of(xs))


def sequence(leaf: Any) -> Any:
    """One leaf of a scan's xs, as an array."""
    if leaf is None or (type(leaf) is np.ndarray and leaf.ndim):
        return leaf
    array = None if part_of(leaf) in (Part.NUMBER, Part.STATIC) else from_container(leaf)
    if array is None or not array.ndim:
        raise InputError(f"xs are arrays with time as their first axis, not {leaf!r}")
    return leaf if isinstance(leaf, np.ndarray) else array
