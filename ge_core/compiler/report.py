"""What a plan remembers of its tasks, and why a run failed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from ge_core import forks, tuning
from ge_core._chain import BAD_INDEX, CANCELLED, KernelText
from ge_core.compiler.lowering import Lowered
from ge_core.engines.base import Kernel
from ge_core.engines.costs import OpenCost, total_cost
from ge_core.errors import (
    Cancelled,
    GraphError,
    InputError,
    KernelError,
    KernelIndexError,
    add_note,
)
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag, Node
from ge_core.graph.source import FAILED_SITE, TriedSource, located
from ge_core.graph.symbols import Symbols


def kernel_failure(node: Node, status: int, cause: BaseException | None) -> BaseException:
    """The user's exception for a recorded failure: a kernel's status, and its exception if any."""
    if status == CANCELLED:
        return Cancelled(f"{node} was cancelled")
    text = ""
    if isinstance(cause, KernelText):
        text, cause = str(cause), None
    if isinstance(cause, GraphError) and node.op.follows_numpy:
        return located(cause, node.source)
    label = f"{node}" if node.source is None else f"{node} at {node.source}"
    # What is no Exception is Ctrl-C, for one.
    is_general = isinstance(cause, MemoryError | InputError) or not isinstance(cause, Exception)
    keeps_type = node.op.follows_numpy or node.op.from_user or is_general
    if cause is not None and keeps_type:
        add_note(cause, f"{'inside' if node.bodies else 'raised by'} {label}")
        return cause
    kind = KernelIndexError if status == BAD_INDEX else KernelError
    error = kind(f"{node}: {text or cause or f'its kernel returned status {status}'}")
    error.__cause__ = cause
    if node.source is not None:
        error.add_note(f"raised by {label}")
    return error


class Report:
    """Keeps, for each kernel call of a plan, the node and the engine that it came from."""

    def __init__(
        self,
        dag: Dag,
        lowered: Lowered,
        kernels: list[Kernel],
        isa: str,
        kept: dict[Edge, tuple[Edge, int | None]],
        symbols: Symbols | None,
    ) -> None:
        self.dag = dag
        self.nodes, self.kernels = lowered.nodes, kernels
        costs = [task.cost for task in lowered.tasks]
        self.cost = total_cost([*costs, tuning.TASK_NS * len(kernels)])
        # The nanoseconds in any call, if they depend on open sizes. Tasks of unknown cost don't
        # count.
        self.work = self.cost.picoseconds // 1000 if type(self.cost) is OpenCost else 0
        self.symbols = symbols
        self.isa = isa
        self.kept = kept  # the user's edge -> the plan's, and its chain if that owns it

    def evaluator(self, sizes: Sequence[int]) -> Callable[[Any], Any]:
        """Gives a function from each of the plan's Sizes to its value in a call with these."""
        return (lambda size: size) if self.symbols is None else self.symbols.evaluator(sizes)

    def failure(self, task: int, status: int, cause: BaseException | None) -> BaseException:
        error = kernel_failure(node := self.nodes[task], status, cause)
        if type(node.source) is TriedSource and not node.bodies:
            vars(error)[FAILED_SITE] = node.source.site
        return error

    @forks.cached_property
    def task_counts(self) -> Counter[Node]:
        return Counter(self.nodes)
