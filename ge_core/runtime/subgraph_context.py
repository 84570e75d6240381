"""A run that is set up, started and read in separate steps."""

from __future__ import annotations

from typing import Any

from ge_core._call import RunHandle
from ge_core.errors import InputError, StateError
from ge_core.runtime import arguments
from ge_core.runtime.executor import Executor

_UNSET = object()


class SubgraphContext:
    """Holds one of an Executor's execution data, the same that a plain call borrows."""

    def __init__(self, executor: Executor) -> None:
        if not isinstance(executor, Executor):
            raise TypeError(f"expected an Executor, got {type(executor).__name__}")
        self._executor = executor
        self._handle = RunHandle(executor)
        self._inputs: list[Any] | None = None
        self._outputs: tuple[Any, ...] | None = None

    def init(self) -> None:
        """Makes the context ready, with no input set."""
        self._handle.release()
        self._inputs = [_UNSET] * len(self._executor.inputs)
        self._outputs = None

    def reset(self) -> None:
        """Forgets the inputs and outputs. The context is ready again."""
        self._slots()
        self.init()

    def set_input(self, index: int, value: Any) -> None:
        """Checks a tensor and takes a copy of it. An object is kept as it is."""
        slots, info = self._slots(), self._executor.inputs[self._checked(index)]
        if not info.dtype.hasobject:
            value = arguments.as_input(info, value).copy()
            arguments.check_shape(info, value.shape)
            value.flags.writeable = False
        slots[index] = value

    def get_input(self, index: int) -> Any:
        """The input as it was set, read-only, or None."""
        value = self._slots()[self._checked(index)]
        return None if value is _UNSET else value

    def run(self) -> None:
        slots = self._slots()
        for info, value in zip(self._executor.inputs, slots, strict=True):
            if value is _UNSET:
                raise InputError(f"input {info.name!r} is not set")
        self._outputs = None
        self._outputs = self._handle.execute(tuple(slots))

    def get_outputs(self) -> list[Any]:
        self._slots()
        if self._outputs is None:
            raise StateError("there are no outputs until run() has succeeded")
        return list(self._outputs)

    def _slots(self) -> list[Any]:
        if self._inputs is None:
            raise StateError("call init() first")
        return self._inputs

    def _checked(self, index: int) -> int:
        count = len(self._executor.inputs)
        if not 0 <= index < count:
            raise IndexError(f"the graph has {count} inputs, so no input {index}")
        return index
