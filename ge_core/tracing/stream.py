"""ge.Stream."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np

from ge_core.compiler.options import Options
from ge_core.core._jit import Part, part_of
from ge_core.core._stream import StateHolder
from ge_core.errors import GraphError, InputError
from ge_core.graph.conversion import from_container
from ge_core.graph.equality import same_graph
from ge_core.graph.ir import Dag
from ge_core.graph.types import TensorInfo
from ge_core.runtime.arguments import as_input
from ge_core.runtime.profile import Profile
from ge_core.tracing.carried import Type, aligned, joined, leaves_of, rebuilt
from ge_core.tracing.control import checked_step, scan
from ge_core.tracing.jit import JitFunction
from ge_core.tracing.nesting import mapped
from ge_core.tracing.trace import Result
from ge_core.version import Stamp


def _scan(step: Any, state: Any, xs: Any, length: int | None) -> Any:
    return scan(step, state, xs, length)


def _step(step: Any, state: Any, x: Any) -> Any:
    new, y = checked_step(step, state, x)
    leaves = aligned(state, new, "the state before and after a step")
    joined([*map(Type.of, leaves_of(state))], leaves, "a Stream's state")
    return rebuilt(state, iter(leaves)), y


def _blank(leaf: Any) -> Any:
    """An array of the same dtype and shape that takes no memory."""
    return None if leaf is None else np.broadcast_to(np.zeros((), leaf.dtype), leaf.shape)


class _CheckableJit(JitFunction):
    """Keeps its first trace, to tell whether the function would still trace to the same."""

    _first: tuple[Any, Dag, Result] | None = None

    def _traced_graph(
        self, args: Sequence[Any], kwargs: dict[str, Any], call: Any = None
    ) -> tuple[Dag, Result]:
        traced = super()._traced_graph(args, kwargs, call)
        if self._first is None and call is None:
            self._first = (self._example(*args), *traced)
        return traced

    def _example(self, *args: Any) -> Any:
        """Arguments that trace alike, and that don't keep the caller's arrays alive."""
        return _snapshot(args)

    def is_current(self) -> bool:
        if self._first is None:
            return True
        args, dag, results = self._first
        try:
            again, results_again = self._traced_graph(args, {})
        except Exception:
            return False  # the new Stream's own call will raise it, if it matters there
        return results == results_again and same_graph(dag, again)


class _CheckableScan(_CheckableJit):
    def _example(self, *args: Any) -> Any:
        state, xs, length = args
        return _snapshot(state), mapped(_blank, xs), length


class _Program:
    """The Executors of one step function, which its Streams share."""

    def __init__(self, step: Callable[..., Any], options: Options) -> None:
        self.function, self.options = step, options
        self.step = _CheckableJit(partial(_step, step), options, frozenset())
        self.scan = _CheckableScan(partial(_scan, step), options, frozenset(), self.step._cache)


_PROGRAMS: WeakValueDictionary[Any, _Program] = WeakValueDictionary()


def _snapshot(state: Any) -> Any:
    return mapped(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, state)


def _sequence(leaf: Any) -> Any:
    if leaf is None:
        return None
    array = None if part_of(leaf) in (Part.NUMBER, Part.STATIC) else from_container(leaf)
    if array is None or not array.ndim:
        raise InputError(f"xs are arrays with time as their first axis, not {leaf!r}")
    return leaf if isinstance(leaf, np.ndarray) else array


class Stream(StateHolder):
    """Runs `step(state, x) -> (state, y)` with the state kept between calls, which take turns.

    A call or scan that fails leaves the state as it was. Streams of one step share its plans.
    """

    def __init__(
        self,
        step: Callable[..., Any],
        init: Any,
        threads: int | None = 1,
        scheduler: str = "auto",
        optimize: bool = True,
        codegen: str = "auto",
    ) -> None:
        if not callable(step):
            raise TypeError(f"a step is a function, not {type(step).__name__}")
        options = Options(threads, scheduler, optimize, codegen)
        # A bound method is a new object each time. The program keeps both parts alive.
        key = id(getattr(step, "__func__", step)), id(getattr(step, "__self__", None)), options
        program = _PROGRAMS.get(key)
        # What the step closes over may have changed since it was traced.
        if program is None or not (program.step.is_current() and program.scan.is_current()):
            program = _PROGRAMS[key] = _Program(step, options)
        self._program, self._step = program, program.step
        self._init = _snapshot(init)
        self.reset()

    def scan(self, xs: Any, length: int | None = None) -> Any:
        """Takes a step for each row of `xs`, in one native call, and stacks the ys."""
        return self._advance(self._program.scan, (mapped(_sequence, xs), length))

    def profile(self) -> Profile:
        """As `Executor.profile`. It also times the other Streams that share this one's plans."""
        return Profile(self._program.step, self._program.scan)

    @property
    def state(self) -> Any:
        """A copy of the state. A new state must be nested like the old, and takes its dtypes."""
        return _snapshot(self._state)

    @state.setter
    def state(self, value: Any) -> None:
        old = self._state
        try:
            pairs = zip(leaves_of(old), aligned(old, value, "the state"), strict=True)
        except GraphError as error:
            raise InputError(str(error)) from None
        self._replace(rebuilt(old, (_like(leaf, new) for leaf, new in pairs)))

    def reset(self) -> None:
        self._replace(self._init)

    def copy(self) -> Self:
        """Another Stream in the same state."""
        other = type(self).__new__(type(self))
        other.__dict__.update(self.__dict__)
        other._step = self._step
        other._replace(self._state)
        return other

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        program = self._program
        return _unpickled, (Stamp(), program.function, self._init, program.options, self._state)


def _unpickled(stamp: None, step: Any, init: Any, options: Options, state: Any) -> Stream:
    stream = Stream(step, init, *options)
    stream._replace(state)
    return stream


def _like(old: Any, new: Any) -> Any:
    if not isinstance(old, np.ndarray | np.generic):
        return _snapshot(new)
    array = as_input(TensorInfo("state", old.dtype, None), new).copy()
    return array if isinstance(old, np.ndarray) else array[()]
