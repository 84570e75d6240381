"""Operators that are defined by others. Specialising puts the definition in the node's place.

A definition is `function(builder, *inputs, **attributes)`. If it needs a size or a value that isn't
known yet, it is tried again for each plan.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from ge_core.graph.edge import Edge, NotKnownYet, constant_of_sizes
from ge_core.graph.ir import Dag, Node
from ge_core.graph.operator import Attrs, DTypeRule, Inputs, Kind, Operation, Operator, ShapeRule
from ge_core.graph.sizes import holds_open_size
from ge_core.graph.types import FLOAT32, INT64, DType, Shape, Sizes, frozen_array, is_static
from ge_core.ops import registry, rules


class Builder:
    """`builder.Add(x, 1)` adds an operator of the default opset, and gives its edge or edges."""

    def __init__(self, dag: Dag, name: str = "") -> None:
        self.dag, self._name = dag, name

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return partial(self._operation, registry.built_in(op_type))

    def _operation(self, op: Operator, /, *inputs: Any, **attrs: Any) -> Any:
        given = registry.typed_literals(op, inputs, self.constant)
        edges = [x if x is None or isinstance(x, Edge) else self.constant(x) for x in given]
        opset = max(op.since, registry.DEFAULT_OPSET)
        return _unpacked(registry.add_operation(self.dag, op, edges, attrs, opset, self._name))

    def emit(self, op: Operator, /, *inputs: Edge | None, **attrs: Any) -> Any:
        """Adds one of our own operators, with its operands as they are."""
        return _unpacked(self.dag.add(Node(op, inputs, attrs, self._name or self.dag.name_for(op))))

    def defer(self, define: Callable[..., Edge], /, *inputs: Edge | None, **attrs: Any) -> Any:
        """Adds `define(builder, *inputs, **attrs)`, which may need ranks or sizes that only a plan
        knows. It is a module's own function, and its result has the first input's dtype."""
        return self.emit(_deferred(define), *inputs, **attrs)

    def constant(self, value: Any, dtype: DType | None = None) -> Edge:
        if not holds_open_size(value):
            return self.dag.constant(frozen_array(value, dtype))
        items, shape = (value, (len(value),)) if isinstance(value, list | tuple) else ([value], ())
        return self.cast(constant_of_sizes(items, shape), dtype or INT64)  # type: ignore[no-any-return]

    def cast(self, x: Edge, dtype: DType) -> Any:
        return x if x.dtype == dtype else self.Cast(x, to=dtype)

    def widened(self, x: Edge, least: DType = FLOAT32) -> Any:
        return self.cast(x, np.promote_types(x.dtype, least))

    def flipped(self, x: Edge, *axes: int) -> Any:
        last, beyond_first = [-1] * len(axes), [-(1 << 63)] * len(axes)
        return self.Slice(x, last, beyond_first, axes, [-1] * len(axes))

    def reshape(self, x: Edge, *shape: int) -> Any:
        if not shape and x.shape == ():
            return x
        return self.Reshape(x, shape, allowzero=True)

    def along(self, vector: Edge, axis: int, rank: int) -> Any:
        """The vector, with unit axes that make it broadcast along that axis."""
        shape = [-1, *[1] * (rank - axis - 1)]
        if vector.data is not None and vector.data.size:  # far quicker than folding a node
            return self.dag.constant(vector.data.reshape(shape))
        return self.Reshape(vector, shape)

    def count(self, length: int | Edge) -> Any:
        """The integers from 0 to length - 1. They are made by nodes, so the limits on folding
        apply."""
        shape = self.reshape(length, 1) if isinstance(length, Edge) else [length]
        ones = self.ConstantOfShape(shape, value=np.ones((), INT64))
        return self.Sub(self.CumSum(ones, 0), 1)


def _unpacked(node: Node) -> Any:
    return node.outputs[0] if len(node.outputs) == 1 else node.outputs


def sizes(edge: Edge) -> Sizes:
    if not is_static(edge.shape):
        raise NotKnownYet
    return edge.sizes


def expansion(node: Node) -> Dag | None:
    """The node's definition, as a graph that reads its inputs. None if that needs unknown sizes."""
    if node.op.expand is None:
        return None
    dag = Dag()
    try:
        outputs = node.op.expand(Builder(dag, node.name), node)
    except NotKnownYet:
        return None
    dag.outputs = [("", edge) for edge in outputs or ()]
    return dag if outputs else None


def composite(
    name: str,
    inputs: str,
    define: Callable[..., Any],
    dtypes: DTypeRule | None = None,
    attributes: Mapping[str, tuple[Callable[[Any], Any], Any]] | None = None,
    shapes: ShapeRule | None = None,
    outline: ShapeRule | None = None,
    **options: Any,
) -> Operator:
    """Defines a composite operator. By default it takes floats, and its output shapes are found by
    trying the definition.

    While that needs sizes or values that aren't known, `outline` tells what it can of the shapes.
    Later nodes can then be prepared once for all shapes, or planned before the data is seen.
    """

    def apply(builder: Builder, operands: Inputs, attrs: Attrs) -> Sequence[Edge]:
        made = define(builder, *operands, **attrs)
        return [made] if isinstance(made, Edge) else made

    def find_shapes(operands: Inputs, attrs: Attrs) -> Sequence[Shape | None]:
        try:
            if shapes is not None:
                return shapes(operands, attrs)
            return [edge.shape for edge in apply(Builder(Dag(), name), operands, attrs)]
        except NotKnownYet:
            if outline is None:
                raise
            return outline(operands, attrs)

    return Operator(
        name,
        tuple(inputs.split()),
        dtypes or rules.like_first(rules.FLOAT),
        find_shapes,
        (),
        attributes or {},
        Kind.COMPOSITE,
        expand=lambda builder, node: apply(builder, node.inputs, node.attrs),
        **options,
    )


@cache
def _deferred(define: Callable[..., Edge]) -> Operator:
    name, made_by = define.__name__.lstrip("_"), (_deferred, (define,))
    return composite(name, "inputs*", define, rules.like_first(), made_by=made_by)


def in_float32(builder: Builder, node: Operation) -> Sequence[Edge] | None:
    """The `expand` of an operator that has no float16 kernel."""
    if (dtype := node.input(0).dtype) != np.float16:
        return None
    wide = [edge and builder.cast(edge, FLOAT32) for edge in node.inputs]
    return [builder.cast(builder.emit(node.op, *wide, **node.attrs), dtype)]
