"""Operators that rearrange, join or pad a tensor, or read its shape."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge, NotKnownYet, constant_of_sizes
from ge_core.graph.operator import REQUIRED, Attrs, Inputs, Kind, Operation, Operator, ShapeRule
from ge_core.graph.sizes import least
from ge_core.graph.types import (
    INT64,
    Array,
    Dim,
    DType,
    Shape,
    describe,
    fixed_sizes,
    format_shape,
    frozen_array,
    is_static,
    known_size,
    shapes_agree,
)
from ge_core.graph.view import View
from ge_core.ops import rules
from ge_core.ops.batching import Batch, moved
from ge_core.ops.rules import ANY, like_first, normalise_axes, normalise_axis

_ENGINES = ("vector",)


def view_operator(
    name: str,
    inputs: tuple[str, ...],
    shapes: ShapeRule,
    views: Callable[[Operation, View], list[View] | None],
    **options: Any,
) -> Operator:
    """An operator whose outputs are the first input's elements, seen another way."""
    dtypes = options.pop("dtypes", like_first())
    return Operator(name, inputs, dtypes, shapes, _ENGINES, kind=Kind.VIEW, views=views, **options)


def reshaped_views(node: Operation, source: View) -> list[View] | None:
    view = source.reshaped(node.outputs[0].sizes)
    return None if view is None else [view]


def _batch_reshape(b: Batch, node: Operation) -> Any:
    return b.reshape(b.stacked(node.input(0)), b.size, *node.outputs[0].sizes)


def _reshaping(name: str, inputs: tuple[str, ...], shapes: ShapeRule, **options: Any) -> Operator:
    return view_operator(name, inputs, shapes, reshaped_views, batch=_batch_reshape, **options)


def _reshape(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    if not inputs[1].is_constant:
        return [rules.unknown_sizes(inputs[1])]
    data, requested = inputs[0], inputs[1].integers()
    dims: list[Dim] = []
    for axis, size in enumerate(requested):
        if size == 0 and not attrs["allowzero"]:
            if axis >= len(data.dims):
                raise GraphError(f"the 0 in {requested} copies an axis that the input lacks")
            dims.append(data.dims[axis])
        else:
            dims.append(size)
    if requested.count(-1) > 1 or any(size < -1 for size in requested):
        raise GraphError(f"shape {requested} may have one -1, and no other negative size")
    total = None if data.shape is None else known_size(data.shape)
    rest = known_size(dim for dim in dims if dim != -1)
    if total is None or rest is None:
        return [tuple(None if dim == -1 else dim for dim in dims)]
    if (rest == 0 or total % rest) if -1 in dims else rest != total:
        raise GraphError(f"can't reshape {total} elements to {requested}")
    return [tuple(total // rest if dim == -1 else dim for dim in dims)]


def _flatten(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    dims, axis = inputs[0].dims, attrs["axis"]
    if axis != len(dims):
        axis = normalise_axis(axis, len(dims))
    return [(known_size(dims[:axis]), known_size(dims[axis:]))]


def _squeeze(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    dims = inputs[0].dims
    if inputs[1] is None:
        if not is_static(dims):
            raise NotKnownYet
        return [tuple(dim for dim in dims if dim != 1)]
    axes = normalise_axes(inputs[1].integers(), len(dims))
    for axis in axes:
        if isinstance(dims[axis], int) and dims[axis] != 1:
            raise GraphError(f"can't squeeze axis {axis}, whose size is {dims[axis]}")
    return [tuple(dim for axis, dim in enumerate(dims) if axis not in axes)]


def _unsqueeze(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    dims, axes = list(inputs[0].dims), inputs[1].integers()
    for axis in sorted(normalise_axes(axes, len(dims) + len(axes))):
        dims.insert(axis, 1)
    return [tuple(dims)]


def _permutation(attrs: Attrs, rank: int) -> list[int]:
    if attrs["perm"] is None:
        return list(reversed(range(rank)))
    if len(attrs["perm"]) != rank:
        raise GraphError(f"perm {list(attrs['perm'])} doesn't have {rank} axes")
    return normalise_axes(attrs["perm"], rank)


def _transpose(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    dims = inputs[0].dims
    return [tuple(dims[axis] for axis in _permutation(attrs, len(dims)))]


def _transposed_views(node: Operation, source: View) -> list[View]:
    return [source.transposed(_permutation(node.attrs, len(source.shape)))]


def _batch_transpose(b: Batch, node: Operation) -> Any:
    rank = len(node.input(0).dims)
    attrs = node.attrs if node.op is TRANSPOSE else _moved(node.attrs, rank)
    return b.Transpose(b.stacked(node.input(0)), perm=[0, *moved(_permutation(attrs, rank))])


def _moved(attrs: Attrs, rank: int) -> Attrs:
    axis, order = normalise_axis(attrs["axis"], rank), [*range(rank)]
    order.insert(*((axis, order.pop(0)) if attrs["back"] else (0, order.pop(axis))))
    return {"perm": order}


def _requested_shape(edge: Edge) -> Shape:
    if not edge.is_constant:
        return rules.unknown_sizes(edge)
    shape = tuple(edge.integers())
    if any(size < 0 for size in shape):
        raise GraphError(f"shape {format_shape(shape)} has a negative size")
    return shape


def _expand(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    shape = rules.broadcast([inputs[0].dims, _requested_shape(inputs[1])])
    # Only a node with an unknown size waits for the values, and so has them checked.
    return [shape if inputs[1].is_constant else (None,) * len(shape)]


def _batch_expand(b: Batch, node: Operation) -> Any:
    shape = node.outputs[0].sizes
    return b.Expand(b.aligned(node.input(0), len(shape)), (b.size, *shape))


def _batch_concat(b: Batch, node: Operation) -> Any:
    return b.again(node, *map(b.stacked, node.operands), axis=moved([node.attrs["axis"]])[0])


def _concat(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    dims = list(inputs[0].dims)
    axis = normalise_axis(attrs["axis"], len(dims))
    for edge in inputs[1:]:
        if len(edge.dims) != len(dims):
            raise GraphError(f"ranks differ: {len(dims)} and {len(edge.dims)}")
        for i, (total, dim) in enumerate(zip(dims, edge.dims, strict=True)):
            if i != axis:
                dims[i] = rules.equal_dims(total, dim, f"the sizes of axis {i}")
            else:
                dims[i] = total + dim if isinstance(total, int) and isinstance(dim, int) else None
    return [tuple(dims)]


def pad_widths(inputs: Inputs) -> list[tuple[int, int]]:
    """Elements added before and after, for every axis. A negative width crops."""
    data, pads, _, axes = inputs
    rank, amounts = len(data.dims), pads.integers()
    padded = range(rank) if axes is None else normalise_axes(axes.integers(), rank)
    if len(amounts) != 2 * len(padded):
        raise GraphError(f"{len(padded)} axes need {2 * len(padded)} pads, not {len(amounts)}")
    widths = [(0, 0)] * rank
    for i, axis in enumerate(padded):
        widths[axis] = (amounts[i], amounts[len(padded) + i])
    return widths


def _pad(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    value = inputs[2]
    if value is not None and not rules.may_be_single(value.dims):
        raise GraphError("constant_value must have one element")
    if not inputs[1].is_constant and inputs[0].dims:
        return [(None,) * len(inputs[0].dims)]
    dims: list[Dim] = []
    for dim, (before, after) in zip(inputs[0].dims, pad_widths(inputs), strict=True):
        if not isinstance(dim, int):
            dims.append(dim if before == after == 0 else None)
            continue
        size, kept = dim + before + after, dim + least(before, 0) + least(after, 0)
        if size < 0:
            raise GraphError(f"pads {before} and {after} remove more than all {dim} elements")
        if attrs["mode"] != "constant" and kept <= 0 < size:
            raise GraphError(f"mode {attrs['mode']!r} can't extend an empty axis")
        dims.append(size)
    return [tuple(dims)]


def _batch_pad(b: Batch, node: Operation) -> Any:
    if b.varies(value := node.inputs[2]):
        return None
    before, after = zip((0, 0), *pad_widths(node.inputs), strict=True)
    pads = b.constant([*before, *after])
    return b.again(node, b.stacked(node.input(0)), pads, b.shared(value), None)


def _pad_dtypes(inputs: Inputs, attrs: Attrs) -> list[DType]:
    dtype = rules.common_dtype([inputs[0], inputs[2]], ANY)
    with np.errstate(over="ignore"):
        frozen_array(attrs["value"], dtype)  # refuses what the dtype can't hold
    return [dtype]


def _upgrade_pad(opset: int, attrs: dict[str, Any]) -> None:
    if opset >= 11 and "value" in attrs:
        raise GraphError("'value' is the input constant_value from opset 11 on")


def _fill_value(value: Any) -> Array:
    return frozen_array(value).reshape(())


def _selected_dims(data: Edge, attrs: Attrs) -> Shape:
    return data.dims[attrs["start"] : attrs["end"]]


def _shape_from_type(data: Edge, attrs: Attrs) -> Edge | None:
    if data.shape is None or not is_static(sizes := _selected_dims(data, attrs)):
        return None
    return constant_of_sizes(fixed_sizes(sizes), (len(sizes),))


def _size_from_type(data: Edge, attrs: Attrs) -> Edge | None:
    return constant_of_sizes([math.prod(data.sizes)], ()) if is_static(data.shape) else None


def _required_shape(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    info, dims = attrs["input"], inputs[0].dims
    if not shapes_agree(info.shape, dims):
        expected = describe(info.dtype, info.shape) + attrs.get("reason", "")
        raise GraphError(f"input {info.name!r} must be {expected}")
    return [dims]


# Moves attrs["axis"] to the front or, if attrs["back"], the first axis to there.
MOVE_AXIS = view_operator(
    "moveaxis",
    ("a",),
    lambda inputs, attrs: _transpose(inputs, _moved(attrs, len(inputs[0].dims))),
    lambda node, source: [source.transposed(_moved(node.attrs, len(source.shape))["perm"])],
    batch=_batch_transpose,
)
# Checks the shape of an input, such as that of an inlined Executor, against the TensorInfo in
# attrs["input"]. attrs["reason"], if there is one, ends the message.
REQUIRE_SHAPE = _reshaping("require_shape", ("value",), _required_shape)
IDENTITY = _reshaping("Identity", ("input",), rules.same_shape)
RESHAPE = _reshaping(
    "Reshape", ("data", "shape"), _reshape, attributes={"allowzero": (rules.flag, False)}
)
TRANSPOSE = view_operator(
    "Transpose",
    ("data",),
    _transpose,
    _transposed_views,
    attributes={"perm": (rules.integers, None)},
    batch=_batch_transpose,
)
CONCAT = Operator(
    "Concat",
    ("inputs+",),
    rules.all_alike(ANY),
    _concat,
    _ENGINES,
    attributes={"axis": (rules.integer, REQUIRED)},
    batch=_batch_concat,
)

OPERATORS = [
    IDENTITY,
    RESHAPE,
    TRANSPOSE,
    CONCAT,
    _reshaping("Flatten", ("input",), _flatten, attributes={"axis": (rules.integer, 1)}),
    _reshaping("Squeeze", ("data", "axes?"), _squeeze, became_inputs={"axes": 13}),
    UNSQUEEZE := _reshaping("Unsqueeze", ("data", "axes"), _unsqueeze, became_inputs={"axes": 13}),
    EXPAND := view_operator(
        "Expand",
        ("input", "shape"),
        _expand,
        lambda node, source: [source.broadcast(node.outputs[0].sizes)],
        since=8,
        batch=_batch_expand,
    ),
    PAD := Operator(
        "Pad",
        ("data", "pads", "constant_value?", "axes?"),
        _pad_dtypes,
        _pad,
        _ENGINES,
        attributes={
            "mode": (rules.one_of("constant", "reflect", "edge", "wrap"), "constant"),
            "value": (rules.real, 0.0),
        },
        became_inputs={"pads": 11},
        upgrade=_upgrade_pad,
        batch=_batch_pad,
    ),
    CONSTANT_OF_SHAPE := Operator(
        "ConstantOfShape",
        ("shape",),
        lambda inputs, attrs: [attrs["value"].dtype],
        lambda inputs, attrs: [_requested_shape(inputs[0])],
        _ENGINES,
        attributes={"value": (_fill_value, _fill_value(np.float32(0)))},
        since=9,
    ),
    SHAPE := Operator(
        "Shape",
        ("data",),
        rules.all_alike(ANY, INT64),
        lambda inputs, attrs: [(len(_selected_dims(inputs[0], attrs)),)],
        (),
        attributes={"start": (rules.integer, 0), "end": (rules.integer, None)},
        from_type=_shape_from_type,
    ),
    SIZE := Operator(
        "Size",
        ("data",),
        rules.all_alike(ANY, INT64),
        lambda inputs, attrs: [()],
        (),
        from_type=_size_from_type,
    ),
]
