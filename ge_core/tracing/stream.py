"""ge.Stream."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from ge_core.compiler.options import Options
from ge_core.core._stream import StateHolder
from ge_core.errors import GraphError, InputError
from ge_core.graph.types import TensorInfo
from ge_core.runtime.arguments import as_input
from ge_core.runtime.profile import Profile
from ge_core.tracing.carried import Type, aligned, joined, leaves_of, rebuilt
from ge_core.tracing.control import checked_step, scan
from ge_core.tracing.nesting import mapped
from ge_core.tracing.programs import has_no_steps, program_of, sequence, snapshot
from ge_core.tracing.python.state import interpreted
from ge_core.tracing.recorder import CURRENT
from ge_core.tracing.trace import run_traced
from ge_core.version import Stamp


@interpreted
def _scan(step: Any, state: Any, xs: Any, length: int | None) -> Any:
    return scan(step, state, xs, length)


def _step(step: Any, state: Any, x: Any) -> Any:
    new, y = checked_step(lambda *args: run_traced(CURRENT.get(), step, args, {}), state, x)
    leaves = aligned(state, new, "the state before and after a step")
    joined([*map(Type.of, leaves_of(state))], leaves, "a Stream's state")
    return rebuilt(state, iter(leaves)), y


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
        fallback: bool = True,
    ) -> None:
        options = Options(threads, scheduler, optimize, codegen)
        self._program = program_of(step, (_step, _scan), options, fallback)
        self._step = self._program.step
        self._init = snapshot(init)
        self.reset()

    def scan(self, xs: Any, length: int | None = None) -> Any:
        """Takes a step for each row of `xs`, in one native call, and stacks the ys."""
        args = mapped(sequence, xs), length
        return (self.copy() if has_no_steps(*args) else self)._advance(self._program.scan, args)

    def profile(self) -> Profile:
        """As `Executor.profile`. It also times the other Streams that share this one's plans."""
        return Profile(self._program.step, self._program.scan)

    @property
    def state(self) -> Any:
        """A copy of the state. A new state must be nested like the old, and takes its dtypes."""
        return snapshot(self._state)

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
        options = (*program.options, program.fallback)
        return _unpickled, (Stamp(), program.function, self._init, options, self._state)


def _unpickled(stamp: None, step: Any, init: Any, options: tuple[Any, ...], state: Any) -> Stream:
    stream = Stream(step, init, *options)
    stream._replace(state)
    return stream


def _like(old: Any, new: Any) -> Any:
    if not isinstance(old, np.ndarray | np.generic):
        return snapshot(new)
    array = as_input(TensorInfo("state", old.dtype, None), new).copy()
    return array if isinstance(old, np.ndarray) else array[()]
