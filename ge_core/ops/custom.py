"""Operators that users define: calls of their kernels, and ge.register_op."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from ge_core.errors import GraphError
from ge_core.graph.op_desc import input_spans, is_variadic
from ge_core.graph.operator import REQUIRED, Attrs, Inputs, NotKnownYet, Operator
from ge_core.graph.types import (
    OBJECT,
    TOKEN,
    DType,
    Shape,
    TensorDesc,
    declared_shape,
    is_static,
    tensor_dtype,
)
from ge_core.ops import registry

Types = list[tuple[DType, Shape]]
Infer = Callable[[list[Any], Attrs], Any]

NO_ATTRS: Attrs = MappingProxyType({})
_ARGUMENTS = ("inputs*",)
# Stands in for an open size while a graph is built. Every number up to 8 divides it.
_PROBE_SIZE = 840


def declared_types(outputs: Any) -> Types:
    """Checks a list of (dtype, shape) from a user."""
    is_list = isinstance(outputs, list | tuple)
    if not is_list or not all(isinstance(o, list | tuple) and len(o) == 2 for o in outputs):
        raise GraphError(f"outputs are a list of (dtype, shape) pairs, not {outputs!r}")
    types = [(tensor_dtype(dtype), declared_shape(shape)) for dtype, shape in outputs]
    for _, shape in types:
        if not is_static(shape):
            raise GraphError(f"an output's shape must be all integers, not {shape}")
    return types


def descs_of(inputs: Inputs) -> list[Any]:
    descs: list[TensorDesc | None] = []
    for edge in inputs:
        if edge is None:
            descs.append(None)
            continue
        shape = (None,) if edge.shape is None else edge.shape
        sizes = tuple(dim if isinstance(dim, int) else _PROBE_SIZE for dim in shape)
        descs.append(TensorDesc(edge.dtype, sizes))
    return descs


def _all_static(inputs: Inputs) -> bool:
    return all(edge is None or is_static(edge.shape) for edge in inputs)


def inferred_types(infer: Infer, inputs: Inputs, attrs: Attrs) -> Types:
    try:
        outputs = infer(descs_of(inputs), attrs)
    except Exception as error:
        hint = "" if _all_static(inputs) else f" (open sizes were tried as {_PROBE_SIZE})"
        raise GraphError(f"its shape rule raised {error!r}{hint}") from error
    return declared_types(outputs)


def _inferring(name: str, infer: Infer, engine: str, **options: Any) -> Operator:
    def dtypes(inputs: Inputs, attrs: Attrs) -> list[DType]:
        return [dtype for dtype, _ in inferred_types(infer, inputs, attrs)]

    def shapes(inputs: Inputs, attrs: Attrs) -> list[Shape]:
        if any(edge is not None and edge.shape is None for edge in inputs):
            raise NotKnownYet
        found = [shape for _, shape in inferred_types(infer, inputs, attrs)]
        return found if _all_static(inputs) else [(None,) * len(shape) for shape in found]

    options.setdefault("inputs", _ARGUMENTS)
    return Operator(
        name, dtypes=dtypes, shapes=shapes, engines=(engine,), from_user=True, **options
    )


def _call(name: str, engine: str, types: Callable[[Inputs], Any], **options: Any) -> Operator:
    def shapes(inputs: Inputs, attrs: Attrs) -> list[Shape]:
        found = [shape for _, shape in types(inputs)]
        if None in found:
            raise NotKnownYet
        return found

    return Operator(
        name,
        _ARGUMENTS,
        lambda inputs, attrs: [dtype for dtype, _ in types(inputs)],
        shapes,
        (engine,),
        from_user=True,
        has_effects=True,
        **options,
    )


PYTHON_CALL = _call("call", "python", lambda _: [], takes_objects=True, object_result=OBJECT)


def python_tensor_call(likes: Sequence[tuple[DType, Shape] | int]) -> Operator:
    """Each output has a given type, or that of the input at a given position."""

    def types(inputs: Inputs) -> Types:
        return [(inputs[x].dtype, inputs[x].shape) if isinstance(x, int) else x for x in likes]

    return _call("call", "python", types, takes_objects=True)


def native_call(name: str, outputs: Any) -> Operator:
    if callable(outputs):
        return _inferring(name, lambda descs, _: outputs(descs), "native", has_effects=True)
    types = declared_types(outputs)
    return _call(name, "native", lambda _: types, object_result=None if types else TOKEN)


def register_op(
    name: str,
    infer: Infer,
    engine: str,
    *,
    inputs: Iterable[str] = _ARGUMENTS,
    attributes: Mapping[str, Any] | None = None,
) -> None:
    """Adds an operator for `g.op` and `run_op`, whose nodes the named engine turns into tasks.

    `infer(descs, attrs)` gives a list of (dtype, shape). In `inputs`, "x?" is optional, and a last
    "x*" takes any number. `attributes` maps names to defaults, with `...` for a required one;
    without it, any attribute is accepted.
    """
    if not (isinstance(name, str) and callable(infer) and isinstance(engine, str)):
        raise TypeError("register_op takes a name, a function, and the name of an engine")
    ports = (inputs,) if isinstance(inputs, str) else tuple(inputs)
    if len(input_spans(dict.fromkeys(ports, 0))) < len(ports) or any(map(is_variadic, ports[:-1])):
        raise ValueError(f"inputs must differ, and only the last can be variadic: {ports}")
    declared = None
    if attributes is not None:
        declared = {
            key: (lambda value: value, REQUIRED if default is ... else default)
            for key, default in attributes.items()
        }

    def infer_some(descs: list[Any], attrs: Attrs) -> Any:
        outputs = infer(descs, attrs)
        if isinstance(outputs, list | tuple) and not outputs:
            raise ValueError("an operator needs an output; use g.call for a kernel that has none")
        return outputs

    registry.register(_inferring(name, infer_some, engine, inputs=ports, attributes=declared))
