"""The engine interface."""

from __future__ import annotations

import enum
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from ge_core.errors import GraphError
from ge_core.graph.ir import Node
from ge_core.graph.sizes import any_open
from ge_core.graph.types import Array
from ge_core.graph.view import Storage, View


class Mode(enum.IntEnum):
    """How an engine is asked to cut a node into tasks."""

    NORMAL = 0  # for one thread
    FFTS = 1  # into slices for several
    FFTS_PLUS = 2  # into slices that each go through a whole fused group


class Kernel(NamedTuple):
    """An `int kernel(ge_context*)`."""

    name: str
    address: int
    can_fail: bool = False
    # Of a user's native kernel: what keeps the address valid.
    owner: object = None
    # Of a kernel that takes the GIL: the variant that lets go of it afterwards.
    then_release: Kernel | None = None
    # Of a kernel that drives an elementwise loop: its steps.Loop.
    loop: Any = None


def gil_kernel(name: str, keeping: int, releasing: int) -> Kernel:
    """A kernel that takes the GIL. One variant keeps it afterwards, and the other releases it."""
    return Kernel(name, keeping, can_fail=True, then_release=Kernel(name, releasing, can_fail=True))


class OpenParams(NamedTuple):
    """A built-in kernel's parameters, as int64 words of which some are open sizes."""

    words: tuple[int, ...]


def params_of(head: bytes, words: Sequence[int]) -> bytes | OpenParams:
    """`head`, which is whole words, and then an int64 for each of the words."""
    if any_open(words):
        return OpenParams((*memoryview(head).cast("q"), *words))
    return head + struct.pack(f"{len(words)}q", *words)


class TaskDef(NamedTuple):
    """One call of a kernel: `TaskDef(kernel)` or `TaskDef(kernel, params=...)`.

    `kernel` is a NativeKernel, or a Python function from the node's inputs to its outputs.
    `params`, which is bytes, replaces a NativeKernel's user_data. A `concurrent` task may run at
    the same time as the one before it. The other fields are filled in from the node, unless the
    engine has worked out views of its own.
    """

    kernel: Any
    # Views, and the Edges of objects.
    inputs: Sequence[Any] = ()
    outputs: Sequence[Any] = ()
    params: Any = None
    workspace: Sequence[View] = ()
    cost: float = 0.0  # estimated nanoseconds; infinite if it may take any time
    concurrent: bool = False
    in_place: bool = False  # whether its one output may lie exactly where an input does


class DerivedStorage(Storage):
    __slots__ = ("source",)
    source: Array  # kept alive, because its id is in the cache's key


class RunContext:
    """What the plans of one Executor share. Engines may keep anything in the dict `cache`."""

    def __init__(self, threads: int = 1) -> None:
        self.threads = threads  # the most that a call may use
        self.cache: dict[Any, Any] = {}
        self._derived: WeakValueDictionary[Hashable, DerivedStorage] = WeakValueDictionary()

    def derive(self, constant: View, variant: Hashable, make: Callable[[Array], Array]) -> View:
        """`make(constant)`, a contiguous array, computed once while any plan still uses it."""
        source = constant.storage.data
        assert source is not None
        key = (id(source), constant[1:], variant)
        storage = self._derived.get(key)
        if storage is None:
            data = make(constant.over(source))
            storage = self._derived[key] = DerivedStorage(data.nbytes, data)
            storage.source = source
        assert storage.data is not None
        return View.of_constant(storage.data)._replace(storage=storage)


class OpsKernelBuilder(ABC):
    """An engine: it sizes nodes and turns them into tasks."""

    @abstractmethod
    def initialize(self, options: Mapping[str, Any]) -> None:
        """Called once, by register_engine."""

    @abstractmethod
    def finalize(self) -> None:
        """Called once, when the interpreter exits."""

    def supports(self, node: Node) -> bool:
        """Whether this engine takes the node. If not, the operator's next engine is asked."""
        return True

    @abstractmethod
    def calc_op_running_param(self, node: Node) -> None:
        """Records `node.output_bytes` and `node.workspace_bytes`."""

    @abstractmethod
    def generate_task(self, node: Node, context: RunContext, mode: Mode) -> Sequence[TaskDef]:
        """The tasks that compute the node, in order.

        To be asked again with Mode.NORMAL, give none or raise NotImplementedError.
        """

    def update_task(self, node: Node, tasks: list[TaskDef]) -> None:  # noqa: B027
        """May replace the node's tasks once every node has its own, but not change their number."""

    def gen_single_op_run_task(self, node: Node) -> Sequence[TaskDef]:
        """The tasks that compute a sized node on its own, outside any graph."""
        raise GraphError(f"{type(self).__name__} can't run {node} outside a graph")

    def gen_mem_copy_task(self, count: int) -> TaskDef:
        """A task that copies each of `count` inputs to the output at the same position."""
        raise GraphError(f"{type(self).__name__} has no copy task")


class BuiltInEngine(OpsKernelBuilder):
    """Has no state, and runs a node alone as it would in a graph."""

    def initialize(self, options: Mapping[str, Any]) -> None:
        """Nothing to set up."""

    def finalize(self) -> None:
        """Nothing to release."""

    def gen_single_op_run_task(self, node: Node) -> Sequence[TaskDef]:
        return self.generate_task(node, RunContext(), Mode.NORMAL)
