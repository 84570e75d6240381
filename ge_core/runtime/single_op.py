"""Runs one node outside a graph, each of its tasks in a context of its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import ge_core.engines.built_in
import ge_core.ops.built_in  # noqa: F401 (every graph and plan needs both)
from ge_core.compiler.options import Options
from ge_core.compiler.report import kernel_failure
from ge_core.engines.base import Kernel, RunContext
from ge_core.engines.driver import complete_tasks, size_node
from ge_core.engines.native.attributes import encode, node_spans
from ge_core.engines.native.kernel import NativeKernel
from ge_core.engines.registry import engine_for
from ge_core.errors import GraphError, InputError
from ge_core.graph.ir import Dag, Edge, Node, ObjectConstant, rejection
from ge_core.graph.op_desc import OpDesc, port_name
from ge_core.graph.operator import Attrs, Operator
from ge_core.graph.types import Array, DType, Sizes, describe, frozen_array
from ge_core.graph.view import Storage, View
from ge_core.ops import registry
from ge_core.ops.composite import expansion
from ge_core.runtime.kernel_context import KernelContext, KernelRunContextBuilder


def _launch(
    context: KernelContext, node: Node, kernel: Kernel, params: Any, operands: Sequence[Any]
) -> None:
    """`operands` are the inputs, the outputs and the workspace, as the kernel sees them."""
    desc = context._op
    attributes = [] if kernel.owner is None else encode(desc.attrs, desc.input_spans)
    status, message, cause = context._block.launch(kernel.address, params, attributes, (*operands,))
    if status:
        raise kernel_failure(node, status, message, cause)


def run_node(node: Node, most_ns: float = math.inf) -> tuple[list[Array], float]:
    """Of a node whose inputs are all constant: new contiguous outputs, and its estimated time."""
    if node.op.from_type is not None:
        return [np.array(node.op.from_type(node.inputs[0], node.attrs))], 0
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

    _, engine = engine_for(node)
    try:
        size_node(node, engine)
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
            _launch(holder.kernel_context, node, task.kernel, task.params, operands)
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


def _evaluate(op: Operator, inputs: Sequence[Any], attrs: Attrs, name: str) -> list[Array]:
    dag = Dag()
    given = registry.typed_literals(op, inputs)
    edges = [None if item is None else dag.constant(frozen_array(item)) for item in given]
    node = registry.add_operation(dag, op, edges, attrs, name=name)
    if not any(edge.is_owned for edge in node.outputs) and expansion(node) is None:
        return run_node(node)[0]
    # Only a graph has several nodes, or chains that can own a result.
    # The Executor folds through this module.
    from ge_core.runtime.executor import Executor

    dag.outputs = [("", edge) for edge in node.outputs]
    return Executor(dag, Options(1, "auto", True))._run_feeds({})


def run_op(op_type: str, /, *inputs: Any, **attrs: Any) -> Any:
    """Runs one operator at once, as `g.op` would add it. Gives an array, or a tuple of several."""
    outputs = _evaluate(registry.find_operator(op_type), inputs, attrs, op_type)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _targets(context: KernelContext, types: Sequence[tuple[DType, Sizes]] | None) -> list[Array]:
    """The context's outputs, checked against `types`, or new arrays where they are None."""
    name, count = context.node_name, context.output_count
    if types is not None and len(types) != count:
        raise InputError(f"{name!r} has {len(types)} outputs, but its context has {count}")
    targets = []
    for index in range(count):
        target = context.output(index).get()
        if target is None and types is not None:
            target = np.zeros(types[index][1], types[index][0])
        is_array = isinstance(target, np.ndarray)
        got = describe(target.dtype, target.shape) if is_array else f"a {type(target).__name__}"
        if not is_array or not target.flags.writeable:
            raise InputError(f"output {index} of {name!r} must be a writable array, got {got}")
        if types is not None:
            dtype, shape = types[index]
            if target.shape != shape or not np.can_cast(target.dtype, dtype, "equiv"):
                wanted = describe(dtype, shape)
                raise InputError(f"output {index} of {name!r} must be {wanted}, got {got}")
        targets.append(target)
    return targets


def _deliver(context: KernelContext, targets: Sequence[Array], results: Sequence[Array]) -> None:
    for index, (target, result) in enumerate(zip(targets, results, strict=True)):
        np.copyto(target, result)
        if context.output(index).get() is None:
            context._block._fill(context.input_count + index, target)


def _input_values(context: KernelContext) -> list[Any]:
    return [context.input(index).get() for index in range(context.input_count)]


def run_operator(context: KernelContext) -> None:
    desc, inputs = context._op, _input_values(context)
    op = registry.find_operator(desc.type)
    if desc.input_spans:
        if unknown := desc.input_spans.keys() - map(port_name, op.inputs):
            raise GraphError(f"{op.name} has inputs {op.inputs}, and no {min(unknown)!r}")
        by_port = {name: inputs[i : i + count] for name, (i, count) in desc.input_spans.items()}
        inputs = []
        for port in op.inputs:
            inputs += by_port.get(port_name(port)) or ([] if port.endswith("*") else [None])
    results = _evaluate(op, inputs, desc.attrs, desc.name)
    _deliver(context, _targets(context, [(r.dtype, r.shape) for r in results]), results)


def run_kernel(context: KernelContext, kernel: NativeKernel) -> None:
    """The kernel works on copies, so that it gets what a graph would give it."""
    desc, dag = context._op, Dag()
    inputs = [*map(frozen_array, _input_values(context))]
    node = dag.add(Node(kernel._op, [*map(dag.constant, inputs)], desc.attrs, desc.name))
    declares_outputs = kernel._op.object_result is None
    types = [(edge.dtype, edge.sizes) for edge in node.outputs] if declares_outputs else None
    targets = _targets(context, types)
    results = [frozen_array(target).copy() for target in targets]
    workspace = np.empty(kernel._workspace_bytes(node.inputs), np.uint8)
    code = kernel._bind(inputs, results, True, desc.attrs)
    _launch(context, node, code, kernel._user_data, [*inputs, *results, workspace])
    _deliver(context, targets, results)
