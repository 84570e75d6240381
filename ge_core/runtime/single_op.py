"""Runs one node outside a graph, each of its tasks in a context of its own."""

from __future__ import annotations

import numpy as np

from ge_core.compiler.lowering import size_node
from ge_core.compiler.report import kernel_failure
from ge_core.graph.ir import Node
from ge_core.graph.op_desc import OpDesc
from ge_core.graph.types import Array
from ge_core.graph.view import Storage, View
from ge_core.runtime.kernel_context import KernelRunContextBuilder


def run_node(node: Node) -> list[Array]:
    """The outputs of a node whose inputs are all constant, as new contiguous arrays."""
    buffers: dict[Storage, Array] = {}

    def array_of(view: View) -> Array:
        storage = view.storage
        if storage.data is not None:
            return view.over(storage.data)
        if storage not in buffers:
            buffers[storage] = np.empty(storage.nbytes, np.uint8)
        return view.over(buffers[storage])

    _, engine = size_node(node)
    for task in engine.gen_single_op_run_task(node):
        builder = KernelRunContextBuilder()
        builder.inputs(map(array_of, task.inputs)).outputs(map(array_of, task.outputs))
        for view in task.workspace:
            builder.workspace(array_of(view))
        with builder.build(OpDesc(node.name, node.op.name)) as holder:
            status, message, cause = holder._block.launch(task.kernel.address, task.params)
        if status:
            raise kernel_failure(node.name, node.op, status, message, cause)
    return [np.array(array_of(edge.view), order="C") for edge in node.outputs]


def fold(node: Node) -> list[Array] | None:
    try:
        return run_node(node)
    except Exception:
        # The node stays in the graph. If it is really needed, it fails there in the usual way.
        return None
