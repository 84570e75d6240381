"""The `dynamic` engine: nodes with shapes known only at run time, which need no plan for each."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ge_core._chain import MAX_RANK
from ge_core.engines.base import BuiltInEngine, Kernel, Mode, RunContext, TaskDef
from ge_core.engines.numpy.loops import binary_loop, division_loop, ufunc_loop
from ge_core.engines.numpy.reduce import identity_of, rounds_as_it_sums
from ge_core.engines.steps import Loop, Steps, cast_loop, results_of
from ge_core.engines.vector.elementwise import vector_loop
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Node
from ge_core.graph.operator import Kind, Operator
from ge_core.graph.types import BOOL, FLOAT32, FLOAT64, INT64
from ge_core.kernels import _dynamic
from ge_core.ops.elementwise import CAST, loop_dtypes
from ge_core.ops.indexing import GATHER, NONZERO, POSITIONS, TAKE
from ge_core.ops.layout import CONCAT, IDENTITY, SHAPE, SIZE
from ge_core.ops.memory import PUT
from ge_core.ops.reduce import reduced_axes

# A kernel's name, its params, and how many of the node's inputs it reads. None if it can't.
Call = tuple[str, Any, int | None] | None


def _integers(*values: int) -> bytes:
    return np.array(values, INT64).tobytes()


def _elementwise_loop(node: Node) -> Loop | None:
    ufunc, dtypes = node.op.ufunc, tuple(edge.dtype for edge in (*node.operands, *node.outputs))
    if (loop := vector_loop(node)) is not None:
        return loop
    if ufunc is None or len(dtypes) != ufunc.nargs or ufunc.nargs > _dynamic.MAX_OPERANDS:
        return None
    if ufunc is np.divide and not node.op.follows_numpy:
        return division_loop(dtypes[0])
    needs_cast = tuple(loop_dtypes(ufunc, dtypes[: ufunc.nin])) != dtypes
    return None if needs_cast else ufunc_loop(ufunc, dtypes)


def _elementwise(node: Node) -> Call:
    loop = _elementwise_loop(node)
    return None if loop is None else ("map", loop.params, None)


def _cast(node: Node) -> Call:
    return "map", cast_loop(node.input(0).dtype, node.outputs[0].dtype).params, None


def _reduce(node: Node) -> Call:
    source, axes = node.input(0), node.inputs[1]
    ufunc, is_mean = node.op.ufunc, node.op.kind is Kind.MEAN
    assert ufunc is not None
    if source.dtype == np.float16 or (is_mean and source.dtype not in (FLOAT32, FLOAT64)):
        return None  # these need a wider total
    if axes is None and not node.attrs["noop_with_empty_axes"]:
        reduced: Sequence[int] = range(MAX_RANK)
    elif source.shape is not None and (axes is None or axes.data is not None):
        reduced = reduced_axes(node.inputs, node.attrs)
    else:
        return None
    params = _dynamic.reduce_params(
        binary_loop(ufunc, source.dtype).params,
        sum(1 << axis for axis in reduced),
        node.attrs["keepdims"],
        node.op.follows_numpy and ufunc.identity is None and not node.attrs["has_initial"],
        is_mean,
        rounds_as_it_sums(ufunc, source.dtype),
        np.array(identity_of(ufunc, source.dtype), source.dtype).tobytes(),
    )
    return "reduce", params, 1


def _shape(node: Node) -> Call:
    start, end = node.attrs["start"], MAX_RANK if node.attrs["end"] is None else node.attrs["end"]
    return "shape", _integers(start, end), None


def _gather(node: Node) -> Call:
    return "gather", _integers(node.attrs["axis"]), None


_CALLS: dict[Operator | Kind, Callable[[Node], Call]] = {
    Kind.ELEMENTWISE: _elementwise,
    CAST: _cast,
    IDENTITY: _cast,
    Kind.REDUCTION: _reduce,
    Kind.MEAN: _reduce,
    GATHER: _gather,
    TAKE: _gather,
    CONCAT: lambda node: ("concatenate", _integers(node.attrs["axis"]), None),
    PUT: lambda node: None if node.attrs.get("combine") else ("put", None, None),
    POSITIONS: lambda node: ("nonzero", 0, None),
    NONZERO: lambda node: ("nonzero", 1, None),
    SHAPE: _shape,
    SIZE: lambda node: ("size", None, None),
}


def _call(node: Node) -> Call:
    rule = _CALLS.get(node.op) or _CALLS.get(node.op.kind)
    return None if rule is None else rule(node)


class DynamicEngine(BuiltInEngine):
    def supports(self, node: Node) -> bool:
        return _call(node) is not None

    def calc_op_running_param(self, node: Node) -> None:
        """Outputs of fixed shape need their own bytes, which is the default."""

    def generate_task(self, node: Node, context: RunContext, mode: Mode) -> Sequence[TaskDef]:
        call, steps = _call(node), Steps(context)
        assert call is not None
        name, params, count = call
        inputs: list[Any] = steps.operands(node.inputs[:count])
        if name == "nonzero" and inputs[0].dtype != BOOL:
            flags = Edge(BOOL, None)
            steps.add(_task("map", inputs, [flags], cast_loop(inputs[0].dtype, BOOL).params))
            inputs = [flags]
        steps.add(_task(name, inputs, results_of(node), params))
        return steps.tasks


def _task(name: str, inputs: Sequence[Any], outputs: Sequence[Any], params: Any) -> TaskDef:
    kernel = Kernel(name, _dynamic.KERNELS[name], can_fail=True)
    return TaskDef(kernel, inputs, outputs, params, cost=math.inf)
