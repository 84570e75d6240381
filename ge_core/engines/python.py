"""The `python` engine: users' callables, on objects or on tensors."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from typing import Any

from ge_core import forks
from ge_core.engines.base import BuiltInEngine, Mode, RunContext, TaskDef, gil_kernel
from ge_core.engines.steps import Steps, results_of
from ge_core.errors import KernelError
from ge_core.graph.conversion import Mismatch, to_array
from ge_core.graph.ir import Node
from ge_core.graph.types import Array, DType, Shape, Sizes, describe, shapes_agree
from ge_core.graph.view import View
from ge_core.kernels import _python
from ge_core.ops.custom import PythonCall, TensorCall

_FOR_OBJECT = gil_kernel("python", *_python.KERNELS["for_object"])
_FOR_TENSORS = gil_kernel("python", *_python.KERNELS["for_tensors"])


def _conform(
    label: str,
    types: Sequence[tuple[DType, Shape | None]],
    several: bool,
    result: Any,
    planned: Sequence[Sizes | None],
) -> list[Array]:
    """Checks a Python kernel's result, and returns it as arrays. `planned` has each fixed output's
    shape in this call, and `types` has the shapes of the rest."""
    if several and not (isinstance(result, tuple | list) and len(result) == len(types)):
        count = f" of {len(result)}" if isinstance(result, tuple | list) else ""
        raise KernelError(
            f"{label} must return a tuple of {len(types)}, got a {type(result).__name__}{count}"
        )
    arrays = []
    for value, (dtype, known), sizes in zip(
        result if several else [result], types, planned, strict=False
    ):
        shape = known if sizes is None else sizes
        try:
            arrays.append(to_array(value, dtype))
            if shape is not None and not shapes_agree(arrays[-1].shape, shape):
                raise Mismatch(describe(dtype, arrays[-1].shape))
        except Mismatch as got:
            raise KernelError(f"{label} must return {describe(dtype, shape)}, got {got}") from None
    return arrays


def _pinned(shape: Shape | None) -> Shape | None:
    return shape and tuple(int(dim) if isinstance(dim, int) else dim for dim in shape)


def _in_turn(function: Any) -> Any:
    if not str(type(function).__module__).startswith("numba."):
        return function
    return forks.imported("ge_core.engines.native.turns").python_in_turn(function)


def tensor_task(
    node: Node, function: Callable[..., Any], inputs: Sequence[Any], several: bool
) -> TaskDef:
    """A task that calls the function, checks its result, and copies that into the node's
    outputs."""
    outputs = [result for result in results_of(node) if not result.dtype.hasobject]
    types = [(x.dtype, None if type(x) is View else _pinned(x.shape)) for x in outputs]
    conform = partial(_conform, repr(node), types, several)
    params = _in_turn(function), conform, tuple(dtype for dtype, _ in types), several
    return TaskDef(_FOR_TENSORS, inputs, outputs, params, cost=inf)


class PythonEngine(BuiltInEngine):
    def calc_op_running_param(self, node: Node) -> None:
        """Tensors need their own bytes, which is the default, and objects none."""

    def generate_task(self, node: Node, context: RunContext, mode: Mode) -> Sequence[TaskDef]:
        assert isinstance(node, PythonCall)
        if type(node) is TensorCall:
            steps = Steps(context)
            inputs = steps.operands(node.inputs[: node.argument_count])
            steps.add(tensor_task(node, node.function, inputs, node.returns_tuple))
            return steps.tasks
        function = _in_turn(node.function) if "numba" in sys.modules else node.function
        for edge in node.inputs:
            if edge is not None and edge.is_fixed:
                steps = Steps(context)
                inputs = steps.operands(node.inputs)
                steps.add(TaskDef(_FOR_OBJECT, inputs, node.outputs, function, cost=inf))
                return steps.tasks
        fields = _FOR_OBJECT, node.inputs, node.outputs, function, (), inf, False, False
        return [tuple.__new__(TaskDef, fields)]  # twice as fast as TaskDef(*fields)
