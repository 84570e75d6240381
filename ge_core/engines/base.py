"""The engine interface."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from ge_core.errors import GraphError
from ge_core.graph.ir import Node
from ge_core.graph.types import Array
from ge_core.graph.view import Storage, View


class Mode(enum.IntEnum):
    NORMAL = 0
    FFTS = 1
    FFTS_PLUS = 2


class Kernel:
    """The address of an `int kernel(ge_context*)`."""

    def __init__(self, name: str, address: int, can_fail: bool = False) -> None:
        self.name = name
        self.address = address
        self.can_fail = can_fail


class TaskDef(NamedTuple):
    """One call of a kernel."""

    kernel: Kernel
    inputs: Sequence[View]
    outputs: Sequence[View]
    params: bytes | int | None = None  # the kernel's user_data: a struct, or an address
    workspace: Sequence[View] = ()
    cost: float = 0.0  # estimated nanoseconds


class _DerivedStorage(Storage):
    __slots__ = ("source",)
    source: Array  # held so that its id, which is in the cache key, stays its own


class RunContext:
    """What the plans of one Executor share."""

    def __init__(self) -> None:
        self._derived: WeakValueDictionary[Hashable, _DerivedStorage] = WeakValueDictionary()

    def derive(self, constant: View, variant: Hashable, make: Callable[[Array], Array]) -> View:
        """`make(constant)`, a contiguous array, computed once while any plan still uses it."""
        source = constant.storage.data
        assert source is not None
        key = (id(source), constant[1:], variant)
        storage = self._derived.get(key)
        if storage is None:
            data = make(constant.over(source))
            storage = self._derived[key] = _DerivedStorage(data.nbytes, data)
            storage.source = source
        assert storage.data is not None
        return View.of_constant(storage.data)._replace(storage=storage)


class OpsKernelBuilder(ABC):
    """An engine: it sizes nodes and turns them into tasks."""

    @abstractmethod
    def initialize(self, options: Mapping[str, Any]) -> None: ...

    @abstractmethod
    def finalize(self) -> None: ...

    def supports(self, node: Node) -> bool:
        """Whether this engine takes the node. If not, the operator's next engine is asked."""
        return True

    @abstractmethod
    def calc_op_running_param(self, node: Node) -> None:
        """Records `node.output_bytes` and `node.workspace_bytes`."""

    @abstractmethod
    def generate_task(self, node: Node, context: RunContext, mode: Mode) -> Sequence[TaskDef]:
        """The tasks that compute the node, in the order in which they must run."""

    def gen_single_op_run_task(self, node: Node) -> Sequence[TaskDef]:
        """The tasks that compute a sized node on its own, outside any graph."""
        raise GraphError(f"{type(self).__name__} can't run {node} outside a graph")
