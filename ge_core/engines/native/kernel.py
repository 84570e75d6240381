"""ge.NativeKernel."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

from ge_core import forks
from ge_core.engines.base import Kernel
from ge_core.engines.native.pointers import data_address, function_address, is_numba_cfunc
from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Node
from ge_core.graph.operator import Attrs, Inputs
from ge_core.graph.types import TensorDesc, byte_count
from ge_core.ops.custom import descs_of, native_call

Outputs = Sequence[tuple[Any, Any]]


def get_include() -> str:
    """The folder of ge_kernel.h, for a compiler's include path."""
    return str(Path(__file__).parents[2] / "include")


def _is_numba_function(function: object) -> bool:
    dispatchers = sys.modules.get("numba.core.dispatcher")
    return dispatchers is not None and isinstance(function, dispatchers.Dispatcher)


class NativeKernel:
    """A compiled kernel, for `g.call`, a TaskDef or a KernelContextHolder.

    `function` is an `int kernel(ge_context*)` as a ctypes or cffi pointer, a numba cfunc or a
    capsule; or a numba `njit` function that takes the input arrays, then the outputs to fill.
    `outputs` is a list of (dtype, shape), and `workspace` a number of bytes. Either may instead
    be a function of the list of the inputs' descs. `user_data` is an address, a pointer, a
    capsule or a buffer. The function and the data are kept alive.
    """

    def __init__(
        self,
        function: Any,
        outputs: Outputs | Callable[[list[TensorDesc]], Outputs] = (),
        user_data: Any = None,
        *,
        workspace: int | Callable[[list[TensorDesc]], int] = 0,
    ) -> None:
        name = str(getattr(function, "__name__", "native"))
        self._user_data, data_owner = data_address(user_data)
        self._workspace = workspace if callable(workspace) else byte_count(workspace, "workspace")
        self._op = native_call(name, outputs)
        self._over_arrays, self._function = None, function
        if _is_numba_function(function):
            with forks.delayed:
                from ge_core.engines.native.over_arrays import ArrayFunction  # imports numba

            if user_data is not None:
                raise TypeError("a numba function over arrays takes no user_data")
            self._over_arrays = ArrayFunction(function)
        else:
            address, entry = function_address(function), function
            if is_numba_cfunc(function):
                entry = forks.imported("ge_core.engines.native.turns").native_in_turn(function)
                address = entry.address
            self._kernel = Kernel(name, address, True, (function, entry, data_owner))

    def __repr__(self) -> str:
        return f"<NativeKernel {self._op.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._over_arrays is None:
            raise TypeError(
                f"{self!r} is an address in this process, so it can't be pickled; "
                "build its graph where it runs, or use a numba function over arrays"
            )
        assert self._op.made_by is not None
        outputs = self._op.made_by[1][1]
        return partial(NativeKernel, workspace=self._workspace), (self._function, outputs)

    def _workspace_bytes(self, inputs: Inputs) -> int:
        if not callable(self._workspace):
            return self._workspace
        try:
            size = self._workspace(descs_of(inputs))
        except Exception as error:
            raise GraphError(f"its workspace rule raised {error!r}") from error
        return byte_count(size, "workspace")

    def _bind(self, inputs: Inputs, outputs: Inputs, has_workspace: bool, attrs: Attrs) -> Kernel:
        """The code for operands of these dtypes and shapes."""
        if self._over_arrays is None:
            return self._kernel
        return self._over_arrays.kernel(inputs, outputs, has_workspace, attrs)


class NativeCall(Node):
    """Runs a NativeKernel, which can read the node's attributes."""

    __slots__ = ("kernel",)

    def __init__(
        self, kernel: NativeKernel, inputs: Sequence[Edge | None], attrs: Attrs, name: str
    ) -> None:
        Node.__init__(self, kernel._op, inputs, attrs, name)
        self.kernel = kernel

    def rewired(self, inputs: Sequence[Edge | None], after: Sequence[Edge], name: str) -> Self:
        node = super().rewired(inputs, after, name)
        node.kernel = self.kernel
        return node
