"""Runs one operator or kernel outside a graph, for `run_op` and a holder's `run`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ge_core.compiler.options import Options
from ge_core.engines.native.kernel import NativeCall, NativeKernel
from ge_core.errors import GraphError, InputError
from ge_core.graph.ir import Dag
from ge_core.graph.op_desc import port_name
from ge_core.graph.operator import Attrs, Operator
from ge_core.graph.types import Array, DType, Sizes, describe, frozen_array
from ge_core.ops import registry
from ge_core.ops.composite import expansion
from ge_core.runtime.executor import Executor
from ge_core.runtime.folding import launch, run_node
from ge_core.runtime.kernel_context import KernelContext


def _evaluate(op: Operator, inputs: Sequence[Any], attrs: Attrs, name: str) -> list[Array]:
    dag = Dag()
    given = registry.typed_literals(op, inputs)
    edges = [None if item is None else dag.constant(frozen_array(item)) for item in given]
    node = registry.add_operation(dag, op, edges, attrs, name=name)
    if not any(not edge.is_fixed for edge in node.outputs) and expansion(node) is None:
        return run_node(node)[0]
    # Only a graph has several nodes, or chains that can own a result.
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
    node = dag.add(NativeCall(kernel, [*map(dag.constant, inputs)], desc.attrs, desc.name))
    declares_outputs = kernel._op.object_result is None
    types = [(edge.dtype, edge.sizes) for edge in node.outputs] if declares_outputs else None
    targets = _targets(context, types)
    results = [frozen_array(target).copy() for target in targets]
    workspace = np.empty(kernel._workspace_bytes(node.inputs), np.uint8)
    code = kernel._bind(inputs, results, True, desc.attrs)
    launch(context, node, code, kernel._user_data, [*inputs, *results, workspace])
    _deliver(context, targets, results)
