"""A kernel's context outside a graph: its builder, its holder, and its chains."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Self

from ge_core._chain import BufferPool, ChainOwner, ContextBlock
from ge_core.graph.op_desc import OpDesc

Deleter = Callable[[Any], object] | None
Slot = tuple[Any, Deleter]


class Chain:
    """One slot of a context: a value, and the deleter that releases it."""

    def __init__(self, owner: ChainOwner, slot: int) -> None:
        self._owner = owner
        self._slot = slot

    def get(self) -> Any:
        return self._owner._get(self._slot)

    def set(self, value: Any, deleter: Deleter = None) -> None:
        """Stores both, and runs the old deleter on the old value, even if it is the same one."""
        self._owner._set(self._slot, value, deleter, value)


class KernelContext:
    """The argument of a kernel, seen from Python."""

    def __init__(self, block: ContextBlock, op: OpDesc, inputs: int, outputs: int) -> None:
        self._block = block
        self.node_name = op.name
        self.node_type = op.type
        self.input_count = inputs
        self.output_count = outputs

    def input(self, index: int) -> Chain:
        return self._chain("input", index, self.input_count, 0)

    def output(self, index: int) -> Chain:
        return self._chain("output", index, self.output_count, self.input_count)

    def _chain(self, side: str, index: int, count: int, start: int) -> Chain:
        if not 0 <= index < count:
            raise IndexError(f"{self.node_name!r} has {count} {side}s, so no {side} {index}")
        return Chain(self._block, start + index)


class KernelContextHolder:
    """Owns a context. Closing it releases the inputs, then the outputs, each in order."""

    def __init__(self, block: ContextBlock, context: KernelContext) -> None:
        self._block = block
        self.kernel_context = context

    def close(self) -> None:
        self._block.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class KernelRunContextBuilder:
    """Builds the context in which one kernel runs outside a graph."""

    def __init__(self) -> None:
        self._inputs: list[Slot] = []
        self._outputs: list[Slot] = []
        self._workspace: list[Slot] = []

    def inputs(self, values: Iterable[Any]) -> Self:
        """Appends borrowed values."""
        self._inputs += [(value, None) for value in values]
        return self

    def outputs(self, values: Iterable[Any]) -> Self:
        """Appends borrowed values."""
        self._outputs += [(value, None) for value in values]
        return self

    def workspace(self, buffer: Any) -> Self:
        self._workspace = [(buffer, None)]
        return self

    def build(self, op: OpDesc) -> KernelContextHolder:
        counts = len(self._inputs), len(self._outputs)
        block = ContextBlock(BufferPool(), op.name, op.type, *counts, len(self._workspace))
        for slot, (value, deleter) in enumerate(self._inputs + self._outputs + self._workspace):
            Chain(block, slot).set(value, deleter)
        return KernelContextHolder(block, KernelContext(block, op, *counts))
