"""Runs one node on constants, through a KernelContext of its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import ge_core.engines.built_in
import ge_core.ops.built_in  # noqa: F401 (every graph and plan needs both)
from ge_core.compiler.report import kernel_failure
from ge_core.engines.base import Kernel, RunContext
from ge_core.engines.driver import choose_and_size, complete_tasks
from ge_core.engines.native.attributes import encode, node_spans
from ge_core.errors import GraphError
from ge_core.graph.edge import Edge, ObjectConstant
from ge_core.graph.ir import Node, rejection
from ge_core.graph.op_desc import OpDesc
from ge_core.graph.types import Array
from ge_core.graph.view import Storage, View
from ge_core.runtime.kernel_context import KernelContext, KernelRunContextBuilder


def launch(
    context: KernelContext, node: Node, kernel: Kernel, params: Any, operands: Sequence[Any]
) -> None:
    """`operands` are the inputs, the outputs and the workspace, as the kernel sees them."""
    desc = context._op
    attributes = [] if kernel.owner is None else encode(desc.attrs, desc.input_spans)
    status, cause = context._block.launch(kernel.address, params, attributes, (*operands,))
    if status:
        raise kernel_failure(node, status, cause)


def run_node(node: Node, most_ns: float = math.inf) -> tuple[list[Array], float]:
    """Of a node whose inputs are all constant: new contiguous outputs, and its estimated time."""
    if node.op.from_type is not None:
        constant = node.op.from_type(node.input(0), node.attrs)
        assert constant is not None
        return [np.array(constant.data)], 0
    buffers: dict[Storage, Array] = {}

    def array_of(view: View | ObjectConstant) -> Any:
        if isinstance(view, ObjectConstant):
            return view.value
        storage = view.storage
        if storage.data is not None:
            return view.over(storage.data)
        if storage not in buffers:
            buffers[storage] = np.empty(storage.nbytes, np.uint8)
        return view.over(buffers[storage])

    engine = choose_and_size(node)
    try:
        tasks = complete_tasks(node, engine.gen_single_op_run_task(node), RunContext())
    except GraphError as error:
        raise rejection(node, error) from error.__cause__
    cost = sum(task.cost for task in tasks if task.cost < math.inf)
    if cost > most_ns:
        raise TimeoutError
    desc = OpDesc(node.name, node.type, node.attrs)
    if node.op.from_user:
        desc.input_spans = node_spans(node)
    for task in tasks:
        inputs, outputs = [*map(array_of, task.inputs)], [*map(array_of, task.outputs)]
        workspace = [*map(array_of, task.workspace)] or [np.empty(0, np.uint8)]
        with KernelRunContextBuilder().inputs(inputs).outputs(outputs).build(desc) as holder:
            operands = inputs + outputs + workspace
            launch(holder.kernel_context, node, task.kernel, task.params, operands)
    return [np.array(array_of(edge.view), order="C") for edge in node.outputs], cost


def fold(node: Node, most_ns: float) -> tuple[list[Array], float] | None:
    try:
        # On a copy, which keeps what the engine records, in case the node has to stay.
        trial = node.rewired(node.inputs, (), node.name)
        trial.outputs = [Edge(edge.dtype, edge.shape) for edge in node.outputs]
        return run_node(trial, most_ns)
    except Exception:
        # The node stays in the graph. If it is really needed, it fails there in the usual way.
        return None
