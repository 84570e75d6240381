"""ge.StreamBatch.

Its state is a pair: the kinds of the leaves, and the leaves stacked by slot. The kinds are a string
with a word for each leaf, since a Python number and a NumPy scalar stack alike but promote
differently.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

import numpy as np

from ge_core.compiler.options import Options
from ge_core.core._stream import BatchHolder
from ge_core.errors import GraphError, InputError
from ge_core.graph.ir import Dag
from ge_core.graph.types import Array, TensorInfo, describe, shapes_agree, tensor_dtype
from ge_core.runtime.arguments import as_input, check_shape
from ge_core.runtime.profile import Profile
from ge_core.tracing.carried import Type, aligned, joined, leaves_of, rebuilt
from ge_core.tracing.control import checked_step, scan
from ge_core.tracing.functions.operands import packed, tensor
from ge_core.tracing.nesting import mapped
from ge_core.tracing.programs import has_no_steps, program_of, sequence, snapshot
from ge_core.tracing.python.state import Dead
from ge_core.tracing.recorder import CURRENT
from ge_core.tracing.rows import map_rows
from ge_core.tracing.trace import run_traced
from ge_core.tracing.value import ArrayValue, NumberValue, ScalarValue
from ge_core.version import Stamp

Function = Callable[..., Any]
_KINDS = {"number": NumberValue, "scalar": ScalarValue, "array": ArrayValue}
_WORDS: dict[type, str] = {kind: word for word, kind in _KINDS.items()}


class _Tick:
    """Traces one step of all the rows. `types` are those of one stream's leaves, so far."""

    def __init__(self, step: Function, slots: Any, kinds: str, state: Any) -> None:
        self._step, self._slots, self._graph = step, slots, CURRENT.get()
        pairs = zip(kinds.split(), leaves_of(state), strict=True)
        self.types = [Type(_KINDS[word], x.dtype, x.shape[1:]) for word, x in pairs]

    @property
    def kinds(self) -> str:
        return " ".join(_WORDS[kind.kind] for kind in self.types)

    def _as_in_stream(self, row: Any, types: Sequence[Type]) -> Any:
        """One row of the state, with Python numbers where a Stream would have them."""
        graph, pairs = self._graph, zip(types, leaves_of(row), strict=True)
        return rebuilt(row, (a.value_of(graph, x._edge_in(graph), "its state") for a, x in pairs))

    def _converted(self, state: Any) -> Any:
        return rebuilt(state, map(packed, leaves_of(state), (x.dtype for x in self.types)))

    def _retyped(self, earlier: Sequence[Type], row: Any) -> Any:
        return self._converted(self._as_in_stream(row, earlier))

    def _row(self, slot: Any, state: Any, x: Any) -> Any:
        def step(*args: Any) -> Any:
            return run_traced(self._graph, self._step, args, {})

        new, y = checked_step(step, self._as_in_stream(state, self.types), x)
        leaves = aligned(state, new, "the state before and after a step")
        types = joined(self.types, leaves, "a StreamBatch's state")
        for old, leaf in zip(self.types, map(Type.of, leaves), strict=True):
            if leaf.shape is not None and not shapes_agree(old.shape or (), leaf.shape):
                before, after = (describe(side.dtype, side.shape) for side in (old, leaf))
                raise GraphError(
                    f"a StreamBatch's state must keep its shape, but is {before} and then {after}; "
                    "give init the shape that the step gives"
                )
        self.types = [a._replace(shape=b.shape) for a, b in zip(types, self.types, strict=True)]
        return self._converted(rebuilt(state, iter(leaves))), y

    def __call__(self, state: Any, xs: Any) -> Any:
        return map_rows(self._row, {"slots": self._slots, "the state": state, "xs": xs})

    def settled(self, state: Any, xs: Any) -> Any:
        """For a scan: the state in the dtypes that its Python numbers will take, as in ge.scan."""
        while any(kind.kind is NumberValue for kind in self.types):
            earlier = self.types
            # A trace that ends in a node that raises will do so again, where that node can run.
            with self._graph._scope(Dag()), suppress(Dead):
                self(state, xs)
            if self.types == earlier:
                break
            state = map_rows(partial(self._retyped, earlier), {"the state": state})
        return state


def _taken(state: Any, slots: Any, which: str) -> Any:
    """The rows of the slots. `which` is "all" if they are all in order, and else "some"."""
    return state if which == "all" else rebuilt(state, (x[slots] for x in leaves_of(state)))


def _step(step: Function, state: tuple[str, Any], slots: Any, which: str, xs: Any) -> Any:
    tick = _Tick(step, slots, *state)
    new, ys = tick(_taken(state[1], slots, which), xs)
    return (tick.kinds, new), ys


def _scan(
    step: Function, state: tuple[str, Any], slots: Any, which: str, xs: Any, length: Any
) -> Any:
    tick = _Tick(step, slots, *state)
    # These stand for the xs of one tick, of which there may be none.
    zeros = rebuilt(xs, (np.sum(x[:0], 0, x.dtype) for x in leaves_of(xs)))
    first = tick.settled(_taken(state[1], slots, which), zeros)
    new, ys = scan(tick.__call__, first, xs, length)
    return (tick.kinds, new), ys


def _stacked(init: Any, size: int) -> tuple[str, Any]:
    leaves = leaves_of(init)
    stacks = (np.repeat(tensor(leaf)[None], size, 0) for leaf in leaves)
    return " ".join(_WORDS[Type.of(leaf).kind] for leaf in leaves), rebuilt(init, stacks)


class StreamBatch(BatchHolder):
    """`size` Streams of `step(state, x) -> (state, y)`, which step together. Each has a slot.

    A call takes a row of `xs` for each slot that it names, or for all. The other slots keep their
    state, and so do all of them if the call fails. Calls take turns.
    """

    def __init__(
        self,
        step: Function,
        init: Any,
        size: int,
        threads: int | None = 1,
        scheduler: str = "auto",
        optimize: bool = True,
        codegen: str = "auto",
        fallback: bool = True,
    ) -> None:
        options = Options(threads, scheduler, optimize, codegen)
        self._program = program_of(step, (_step, _scan), options, fallback)
        if (size := operator.index(size)) < 0:
            raise ValueError(f"a StreamBatch can't have {size} slots")
        self._init = snapshot(init)
        self._start(self._program.step, size, _stacked(init, size))

    def scan(self, xs: Any, length: int | None = None, slots: Iterable[int] | None = None) -> Any:
        """Takes many ticks in one native call. `xs` and the result are [time, slot, ...]."""
        args = mapped(sequence, xs), length
        batch = self.copy() if has_no_steps(*args) else self
        return batch._advance_slots(self._program.scan, slots, args)

    def reset(self, slots: int | Iterable[int] | None = None) -> None:
        """Gives these slots, or all, the first state again."""
        if slots is None:
            self._replace(_stacked(self._init, self.size))
        else:
            self._fill(slots, leaves_of(self._init))

    def profile(self) -> Profile:
        """As `Stream.profile`."""
        return Profile(self._program.step, self._program.scan)

    @property
    def state(self) -> Any:
        """A copy of the state, stacked by slot. A new one must be nested and shaped like it."""
        return self._read(snapshot)[1]

    @state.setter
    def state(self, value: Any) -> None:
        kinds, old = self._state
        try:
            leaves = [*map(_like, kinds.split(), leaves_of(old), aligned(old, value, "the state"))]
        except GraphError as error:
            raise InputError(str(error)) from None
        kinds = " ".join(word for word, _ in leaves)
        self._replace((kinds, rebuilt(old, (array for _, array in leaves))))

    def copy(self) -> Self:
        """Another StreamBatch in the same state."""
        other = type(self).__new__(type(self))
        other.__dict__.update(self.__dict__)
        other._start(self._step, self.size, self._read(snapshot))
        return other

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        program = self._program
        arguments = program.function, self._init, self.size, *program.options, program.fallback
        return _unpickled, (Stamp(), arguments, self._read(snapshot))


def _unpickled(stamp: None, arguments: Sequence[Any], state: Any) -> StreamBatch:
    batch = StreamBatch(*arguments)
    batch._replace(snapshot(state))
    return batch


def _like(word: str, old: Array, new: Any) -> tuple[str, Array]:
    """A new leaf for the state, and its kind. Python numbers take a dtype as they do in a step."""
    dtype = old.dtype
    if word == "number" and isinstance(new, np.ndarray) and new.dtype != dtype:
        word, dtype = "scalar", np.result_type(dtype.type().item(), tensor_dtype(new.dtype))
    array = as_input(info := TensorInfo("state", dtype, old.shape), new)
    check_shape(info, array.shape)
    return word, array.copy()
