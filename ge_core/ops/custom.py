"""Operators that users define: calls of their kernels, and ge.register_op."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import ge_core.ops.built_in  # noqa: F401 (so that their names are taken)
from ge_core.errors import GraphError
from ge_core.graph.edge import Edge, NotKnownYet
from ge_core.graph.ir import Node
from ge_core.graph.op_desc import input_spans, is_variadic
from ge_core.graph.operator import NO_ATTRS, REQUIRED, Attrs, Inputs, Kind, Operator
from ge_core.graph.types import (
    OBJECT,
    TOKEN,
    DType,
    Shape,
    TensorDesc,
    declared_shape,
    is_static,
    tensor_dtype,
    widest,
)
from ge_core.ops import registry

Types = list[tuple[DType, Shape]]
Infer = Callable[[list[Any], Attrs], Any]

_ARGUMENTS = ("inputs*",)
# The sizes and ranks that a user's shape rule is tried on, in place of open ones, while a graph is
# built. Every number up to 8 divides the first size.
_TRIAL_SIZES = (840, 1680, 1, 0)
_TRIAL_RANKS = (1, 2, 3, 4)


def declared_types(outputs: Any, may_be_open: bool = False) -> Types:
    """Checks a list of (dtype, shape) from a user."""
    is_list = isinstance(outputs, list | tuple)
    if not is_list or not all(isinstance(o, list | tuple) and len(o) == 2 for o in outputs):
        raise GraphError(f"outputs are a list of (dtype, shape) pairs, not {outputs!r}")
    types = [(tensor_dtype(dtype), declared_shape(shape)) for dtype, shape in outputs]
    for _, shape in types:
        if not (may_be_open or is_static(shape)):
            raise GraphError(f"an output's shape must be all integers, not {shape}")
    return types


def descs_of(inputs: Inputs, size: int = 0, rank: int = 0) -> list[Any]:
    """`size` and `rank` stand in for unknown ones. Users get plain ints, so open sizes are
    pinned."""

    def desc(edge: Any) -> TensorDesc:
        shape = (None,) * rank if edge.shape is None else edge.shape
        return TensorDesc(edge.dtype, tuple(int(n) if isinstance(n, int) else size for n in shape))

    return [None if edge is None else desc(edge) for edge in inputs]


def _ask(infer: Infer, descs: list[Any], attrs: Attrs) -> Types:
    try:
        outputs = infer(descs, attrs)
    except Exception as error:
        raise GraphError(f"its shape rule raised {error!r}") from error
    return declared_types(outputs)


def _answers(infer: Infer, inputs: Inputs, attrs: Attrs) -> list[Types]:
    """The rule's answer, or with open shapes, its answer to each trial that it accepts."""
    shapes = [edge.shape for edge in inputs if edge is not None]
    if all(map(is_static, shapes)):
        return [_ask(infer, descs_of(inputs), attrs)]
    fixed = [int(dim) for shape in shapes for dim in shape or () if isinstance(dim, int)]
    answers, errors = [], []
    for rank in _TRIAL_RANKS if None in shapes else (0,):
        for size in dict.fromkeys([*_TRIAL_SIZES, *fixed]):
            try:
                answers.append(_ask(infer, descs_of(inputs, size, rank), attrs))
            except GraphError as error:
                errors.append(error)
    if not answers:
        advice = "on each size tried for the open ones; declare the sizes that it insists on"
        raise GraphError(f"{errors[0]}, {advice}") from errors[0].__cause__
    return answers


def _inferring(name: str, infer: Infer, engine: str, **options: Any) -> Operator:
    def dtypes(inputs: Inputs, attrs: Attrs) -> list[DType]:
        return [dtype for dtype, _ in _answers(infer, inputs, attrs)[0]]

    def shapes(inputs: Inputs, attrs: Attrs) -> Sequence[Shape | None]:
        answers = [[shape for _, shape in answer] for answer in _answers(infer, inputs, attrs)]
        if all(edge is None or is_static(edge.shape) for edge in inputs):
            return answers[0]
        if len(answers) < 2 or len({tuple(map(len, answer)) for answer in answers}) > 1:
            raise NotKnownYet
        # A size on which the trials agree is taken as fixed. Each plan checks that.
        return [widest(*tried) for tried in zip(*answers, strict=True)]

    options.setdefault("inputs", _ARGUMENTS)
    return Operator(
        name, dtypes=dtypes, shapes=shapes, engines=(engine,), from_user=True, **options
    )


def _call(name: str, engine: str, types: Callable[[Inputs], Any], **options: Any) -> Operator:
    return Operator(
        name,
        _ARGUMENTS,
        lambda inputs, attrs: [dtype for dtype, _ in types(inputs)],
        lambda inputs, attrs: [shape for _, shape in types(inputs)],
        (engine,),
        kind=Kind.CALL,
        from_user=True,
        has_effects=True,
        **options,
    )


PYTHON_CALL = _call("call", "python", lambda _: [], takes_objects=True, object_result=OBJECT)
# The call is ours and not a user's, so whatever it raises becomes a KernelError.
REFERENCE_CALL = replace(PYTHON_CALL, name="reference", from_user=False)
TEXT_CALL = replace(REFERENCE_CALL, name="text")


def python_tensor_call(likes: Sequence[tuple[DType, Shape | int | None] | int]) -> Operator:
    """Each output has a given dtype and shape. In place of the shape, or of both, the position of
    an input stands for that input's."""

    def types(inputs: Inputs) -> Sequence[tuple[DType, Shape | None]]:
        pairs = ((inputs[x].dtype, x) if isinstance(x, int) else x for x in likes)
        return [(dtype, inputs[x].shape if isinstance(x, int) else x) for dtype, x in pairs]

    made_by = python_tensor_call, (likes,)
    return _call("call", "python", types, takes_objects=True, made_by=made_by)


class PythonCall(Node):
    """Calls a Python function with the node's inputs. Its result is any object."""

    __slots__ = ("function",)

    def __init__(
        self,
        function: Callable[..., object],
        inputs: Sequence[Edge],
        name: str,
        op: Operator = PYTHON_CALL,
    ) -> None:
        Node.__init__(self, op, inputs, NO_ATTRS, name)
        self.function = function

    def rewired(self, inputs: Sequence[Edge | None], after: Sequence[Edge], name: str) -> Self:
        node = super().rewired(inputs, after, name)
        node.function = self.function
        return node


class TensorCall(PythonCall):
    """A call whose results are tensors, of the types that its operator gives."""

    __slots__ = ("argument_count", "returns_tuple")

    def __init__(
        self,
        function: Callable[..., object],
        inputs: Sequence[Edge],
        name: str,
        op: Operator,
        returns_tuple: bool,
        argument_count: int | None = None,
    ) -> None:
        super().__init__(function, inputs, name, op)
        self.returns_tuple = returns_tuple
        # The function doesn't get the inputs after these. They only lend their types to outputs.
        self.argument_count = len(inputs) if argument_count is None else argument_count

    def rewired(self, inputs: Sequence[Edge | None], after: Sequence[Edge], name: str) -> Self:
        node = super().rewired(inputs, after, name)
        node.returns_tuple, node.argument_count = self.returns_tuple, self.argument_count
        return node


def native_call(name: str, outputs: Any) -> Operator:
    if callable(outputs):
        options: dict[str, Any] = {
            "kind": Kind.CALL,
            "has_effects": True,
            "made_by": (native_call, (name, outputs)),
        }
        return _inferring(name, lambda descs, _: outputs(descs), "native", **options)
    types = declared_types(outputs)
    options = {"object_result": None if types else TOKEN, "made_by": (native_call, (name, types))}
    return _call(name, "native", lambda _: types, **options)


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
