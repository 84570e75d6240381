"""IOBinding: a session's inputs and outputs, named once for many runs."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ge_core.graph.types import Array, describe
from ge_core.onnx.objects import copied
from ge_core.onnx.values import OrtValue, check_device, content_of, element_dtype, refuse


def _array_at(address: int, element_type: Any, shape: Sequence[int]) -> Array:
    """A view of the caller's memory, which the caller keeps alive."""
    dtype = element_dtype(element_type)
    if dtype.hasobject or min(shape, default=0) < 0:
        refuse(f"{describe(dtype, tuple(shape))} can't be bound by its address")
    size = math.prod(shape) * dtype.itemsize
    if size == 0:  # an empty tensor's address may be null
        return np.empty(shape, dtype)
    if address <= 0:
        refuse(f"{address} is not the address of a buffer")
    memory = memoryview((ctypes.c_char * size).from_address(address))
    return np.frombuffer(memory, dtype).reshape(shape)


def _check_name(side: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        refuse(f"unknown {side} {name!r}; the {side}s are {', '.join(map(repr, known)) or 'none'}")


def _check_target(name: str, target: Array, result: Any) -> None:
    found = result if isinstance(result, np.ndarray) else np.array(None)
    if (found.dtype, found.shape) != (target.dtype, target.shape):
        ours, theirs = (describe(x.dtype, x.shape) for x in (found, target))
        refuse(f"output {name!r} is {ours}, but is bound to {theirs}")


class IOBinding:
    """A session's inputs and outputs. Bound memory is read or written at each run, so the caller
    may change it between runs."""

    def __init__(self, session: Any) -> None:
        inputs = *session.get_inputs(), *session.get_overridable_initializers()
        self._input_names = dict.fromkeys(arg.name for arg in inputs)
        self._output_names = dict.fromkeys(arg.name for arg in session.get_outputs())
        self._feeds: dict[str, Any] = {}
        self._outputs: dict[str, OrtValue] = {}  # in the order of binding
        self._targets: dict[str, Array] = {}  # of the outputs that go into the caller's memory

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        _check_name("input", name, self._input_names)
        self._feeds[name] = content_of(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        check_device(device_type)
        self.bind_cpu_input(name, _array_at(buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Binds an output to the memory at `buffer_ptr`, or without one, to a new array at each
        run."""
        check_device(device_type)
        if buffer_ptr is None:
            self.bind_ortvalue_output(name, OrtValue(None))
        elif element_type is None or shape is None:
            raise ValueError("an output that is bound by its address needs element_type and shape")
        else:
            self.bind_ortvalue_output(name, OrtValue(_array_at(buffer_ptr, element_type, shape)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        _check_name("output", name, self._output_names)
        if not ortvalue.has_value():
            self._targets.pop(name, None)
        elif ortvalue.numpy().flags.writeable:
            self._targets[name] = ortvalue.numpy()
        else:
            refuse(f"output {name!r} can't be bound to a read-only array")
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        return [*self._outputs.values()]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [copied(content_of(value)) for value in self._outputs.values()]

    def clear_binding_inputs(self) -> None:
        self._feeds.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._targets.clear()

    def synchronize_inputs(self) -> None:
        """Does nothing: on the CPU no copy is ever under way."""

    def synchronize_outputs(self) -> None:
        """Does nothing: on the CPU no copy is ever under way."""

    def _run(self, run: Callable[[Sequence[str], Mapping[str, Any]], list[Any]]) -> None:
        """Runs the model, and then writes the outputs. So they may overlap inputs, and a failure
        changes none of them."""
        if not self._outputs:
            refuse("no output is bound; call bind_output first")
        results = dict(zip(self._outputs, run([*self._outputs], self._feeds), strict=True))
        for name, target in self._targets.items():
            _check_target(name, target, results[name])
        for name, result in results.items():
            if name in self._targets:
                self._targets[name][...] = result
            else:
                self._outputs[name] = OrtValue(result)
