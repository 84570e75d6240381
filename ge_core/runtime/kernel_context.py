"""A kernel's context outside a graph: its builder and its holder."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any, Self

from ge_core import forks
from ge_core._chain import BufferPool, ContextBlock
from ge_core.engines.native.kernel import NativeKernel
from ge_core.graph.op_desc import OpDesc, snapshot
from ge_core.runtime.chains import Chain, Deleter, chain_of

Slot = tuple[Any, Deleter]


class KernelContext:
    """The argument of a kernel, seen from Python."""

    def __init__(self, block: ContextBlock, op: OpDesc, inputs: int, outputs: int) -> None:
        self._block = block
        self._op = op
        self._counts = inputs, outputs

    def _open(self) -> Self:
        self._block._check_open()
        return self

    @property
    def node_name(self) -> str:
        return self._open()._op.name

    @property
    def node_type(self) -> str:
        return self._open()._op.type

    @property
    def input_count(self) -> int:
        return self._open()._counts[0]

    @property
    def output_count(self) -> int:
        return self._open()._counts[1]

    def input(self, index: int) -> Chain:
        return chain_of(self._block, "input", index, self.input_count)

    def output(self, index: int) -> Chain:
        return chain_of(self._block, "output", index, self.output_count, self.input_count)


class KernelContextHolder:
    """Owns a context. Closing or collecting it releases the inputs, then the outputs, in order."""

    def __init__(self, context: KernelContext) -> None:
        self._context = context
        self._running = forks.new_lock()

    @property
    def kernel_context(self) -> KernelContext:
        return self._context._open()

    def run(self, kernel: NativeKernel | None = None) -> None:
        """Runs the kernel, or the operator's own. An output that is None gets a new array."""
        # single_op builds contexts, so it can't be imported above.
        single_op = forks.imported("ge_core.runtime.single_op")
        if kernel is not None and not isinstance(kernel, NativeKernel):
            raise TypeError(f"expected a NativeKernel, got {type(kernel).__name__}")
        with self._running:
            if kernel is None:
                single_op.run_operator(self.kernel_context)
            else:
                single_op.run_kernel(self.kernel_context, kernel)

    def close(self) -> None:
        self._context._block.close()

    def __enter__(self) -> Self:
        self._context._open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _owned(pairs: Iterable[Slot]) -> list[Slot]:
    slots = list(pairs)
    for slot in slots:
        if not isinstance(slot, tuple | list) or len(slot) != 2:
            raise TypeError(f"expected a (value, deleter) pair, got {slot!r}")
        if slot[1] is not None and not callable(slot[1]):
            raise TypeError(f"a deleter is None or callable, not {type(slot[1]).__name__}")
    return [(value, deleter) for value, deleter in slots]


class KernelRunContextBuilder:
    """Builds the context in which one kernel runs outside a graph."""

    def __init__(self) -> None:
        self._inputs: list[Slot] = []
        self._outputs: list[Slot] = []
        self._building = forks.new_lock()

    def inputs(self, values: Iterable[Any]) -> Self:
        """Appends borrowed values."""
        self._inputs += [(value, None) for value in values]
        return self

    def outputs(self, values: Iterable[Any]) -> Self:
        """Appends borrowed values."""
        self._outputs += [(value, None) for value in values]
        return self

    def owned_inputs(self, pairs: Iterable[Slot]) -> Self:
        """Replaces the inputs with (value, deleter) pairs."""
        self._inputs = _owned(pairs)
        return self

    def owned_outputs(self, pairs: Iterable[Slot]) -> Self:
        """Replaces the outputs with (value, deleter) pairs."""
        self._outputs = _owned(pairs)
        return self

    def build(self, op: OpDesc) -> KernelContextHolder:
        """The holder takes the deleters. Holders built after it borrow the same values."""
        if not isinstance(op, OpDesc):
            raise TypeError(f"expected an OpDesc, got {type(op).__name__}")
        op = copy.copy(op)
        op.attrs = snapshot(op.attrs)
        with self._building:
            counts = len(self._inputs), len(self._outputs)
            block = ContextBlock(BufferPool(), op.name, op.type, *counts)
            for slot, (value, deleter) in enumerate(self._inputs + self._outputs):
                Chain(block, slot).set(value, deleter)
            self._inputs[:] = [(value, None) for value, _ in self._inputs]
            self._outputs[:] = [(value, None) for value, _ in self._outputs]
        return KernelContextHolder(KernelContext(block, op, *counts))
