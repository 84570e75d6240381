"""Operators that select part of a tensor."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from ge_core.errors import GraphError, GraphIndexError
from ge_core.graph.operator import REQUIRED, Attrs, Inputs, Operation, Operator
from ge_core.graph.types import INT64, Dim, DType, Shape, known_size
from ge_core.graph.view import View
from ge_core.ops import rules
from ge_core.ops.batching import Batch, along_axis, moved, on_stack
from ge_core.ops.layout import reshaped_views, view_operator
from ge_core.ops.rules import ANY, normalise_axes, normalise_axis
from ge_core.ops.slicing import onnx_slice, python_slice


def _slice_bounds(inputs: Inputs) -> dict[int, tuple[int, int, int]]:
    data, starts, ends, axes, steps = inputs
    first = starts.integers()
    columns = (
        first,
        ends.integers(),
        [1] * len(first) if steps is None else steps.integers(),
        range(len(first)) if axes is None else axes.integers(),
    )
    if any(len(column) != len(first) for column in columns):
        raise GraphError("starts, ends, axes and steps must have one length")
    if 0 in columns[2]:
        raise GraphError("a step can't be 0")
    sliced = normalise_axes(columns[3], len(data.dims))
    return dict(zip(sliced, zip(*columns[:3], strict=True), strict=True))


def _slice(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    dims = list(inputs[0].dims)
    if dims and not all(edge.is_constant for edge in filter(None, inputs[1:])):
        named = inputs[3].integers() if inputs[3] and inputs[3].is_constant else []
        sliced = normalise_axes(named or range(len(dims)), len(dims))
        return [tuple(None if axis in sliced else dim for axis, dim in enumerate(dims))]
    for axis, bounds in _slice_bounds(inputs).items():
        size = dims[axis]
        dims[axis] = onnx_slice(size, *bounds).length if isinstance(size, int) else None
    return [tuple(dims)]


def _slice_views(node: Operation, source: View) -> list[View]:
    for axis, bounds in _slice_bounds(node.inputs).items():
        source = source.sliced(axis, *onnx_slice(source.shape[axis], *bounds))
    return [source]


def _batch_slice(b: Batch, node: Operation) -> Any:
    data, starts, ends, _, steps = node.inputs
    axes = b.constant(moved([*_slice_bounds(node.inputs)]), INT64)
    return b.again(node, b.stacked(data), starts, ends, axes, steps)  # type: ignore[arg-type]


def _split_count(inputs: Inputs, attrs: Attrs) -> int:
    count = attrs["num_outputs"]
    if count is None and inputs[1] is not None and inputs[1].shape is not None:
        count = known_size(inputs[1].shape)
    if count is None or count < 1:
        raise GraphError("it needs the sizes in `split`, or a positive num_outputs")
    return int(count)


def _split_dtypes(inputs: Inputs, attrs: Attrs) -> list[DType]:
    return [rules.check_kind(inputs[0].dtype, ANY)] * _split_count(inputs, attrs)


def _split(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    dims, count = inputs[0].dims, _split_count(inputs, attrs)
    axis = normalise_axis(attrs["axis"], len(dims))
    total = dims[axis]
    if inputs[1] is not None and inputs[1].integers():
        sizes = inputs[1].integers()
    elif isinstance(total, int):
        each = -(-total // count)
        sizes = [each] * (count - 1) + [total - each * (count - 1)]
    else:
        return [(*dims[:axis], None, *dims[axis + 1 :])] * count
    is_negative = any(size < 0 for size in sizes)
    if len(sizes) != count or is_negative or (isinstance(total, int) and sum(sizes) != total):
        raise GraphError(f"can't split {total} elements into {count} parts of sizes {sizes}")
    return [(*dims[:axis], size, *dims[axis + 1 :]) for size in sizes]


def _split_views(node: Operation, source: View) -> list[View]:
    axis, start, views = node.attrs["axis"], 0, []
    for part in node.outputs:
        views.append(source.sliced(axis, start, part.sizes[axis]))
        start += part.sizes[axis]
    return views


def _gather_dtypes(inputs: Inputs, attrs: Attrs) -> list[DType]:
    data, indices = inputs
    if indices.dtype.name not in ("int32", "int64"):
        raise GraphError(f"indices must be int32 or int64, not {indices.dtype}")
    return [rules.check_kind(data.dtype, ANY)]


def _gather(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    dims = inputs[0].dims
    axis = normalise_axis(attrs["axis"], len(dims))
    return [(*dims[:axis], *inputs[1].dims, *dims[axis + 1 :])]


def _gather_views(node: Operation, source: View) -> list[View] | None:
    indices, axis = node.input(1), node.attrs["axis"]
    if not indices.is_constant or math.prod(indices.sizes) != 1:
        return None
    (index,), size = indices.values(), source.shape[axis]
    if not -size <= index < size:
        return None  # the kernel reports it
    return reshaped_views(node, source.sliced(axis, index + size if index < 0 else index, 1))


def _may_miss(node: Operation) -> bool:
    """Whether an index might be out of range. ArrayFeatureExtractor takes no negative one."""
    size, indices = node.input(0).sizes[node.attrs.get("axis", -1)], node.input(1).data
    if indices is None or not indices.size:
        return indices is None
    return not (-size * ("axis" in node.attrs) <= int(indices.min()) and int(indices.max()) < size)


def _batch_features(b: Batch, node: Operation) -> Any:
    rows = b.aligned(node.input(0), len(node.outputs[0].dims))
    return b.again(node, rows)


def _batch_look_up(b: Batch, node: Operation) -> Any:
    table, indices = node.operands
    return None if b.varies(table) else b.again(node, b.shared(table), b.stacked(indices))


def _extract_features(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    dims = inputs[0].dims
    if not dims:
        raise GraphError("X must have at least one axis")
    # The spec is silent; onnxruntime and onnx.reference both make a row of a 1-D input.
    return [(*(dims[:-1] or (1,)), known_size(inputs[1].dims))]


def _expanded_key(key: tuple[Any, ...], rank: int) -> list[Any]:
    """A basic index with its Ellipsis, written or implied, replaced by whole slices."""
    spare = rank - sum(item is not None and item is not ... for item in key)
    if spare < 0:
        raise GraphError(f"too many indices for rank {rank}")
    position = key.index(...) if ... in key else len(key)
    return [*key[:position], *[slice(None)] * spare, *key[position + 1 :]]


def _index(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    source = iter(inputs[0].dims)
    dims: list[Dim] = []
    for item in _expanded_key(attrs["key"], len(inputs[0].dims)):
        size = 1 if item is None else next(source)
        if isinstance(item, int):
            if isinstance(size, int) and not -size <= item < size:
                raise GraphIndexError(f"index {item} is out of bounds for an axis of size {size}")
        elif item is None or item == slice(None):
            dims.append(size)
        else:
            dims.append(python_slice(size, item).length if isinstance(size, int) else None)
    return [tuple(dims)]


def _index_views(node: Operation, source: View) -> list[View] | None:
    items = [i for i in _expanded_key(node.attrs["key"], len(source.shape)) if i is not None]
    for axis, item in enumerate(items):
        size = source.shape[axis]
        if type(item) is slice:
            source = source.sliced(axis, *python_slice(size, item))
        else:
            source = source.sliced(axis, item + size if item < 0 else item, 1)
    return reshaped_views(node, source)


# NumPy's basic indexing. `key` holds ints, slices of ints, None and at most one Ellipsis.
INDEX = view_operator(
    "index",
    ("a",),
    _index,
    _index_views,
    attributes={"key": (tuple, REQUIRED)},
    follows_numpy=True,
    batch=lambda b, node: on_stack(b, node, key=(slice(None), *node.attrs["key"])),
)

GATHER = Operator(
    "Gather",
    ("data", "indices"),
    _gather_dtypes,
    _gather,
    ("vector",),
    attributes={"axis": (rules.integer, 0)},
    views=_gather_views,
    batch=along_axis,
    can_fail=_may_miss,
)
TAKE = replace(GATHER, name="take", can_raise=lambda inputs: True)

# The rows of a matrix, for indices whose last axis has one element. One out of range gives zeros.
LOOK_UP = Operator(
    "look_up",
    ("table", "indices"),
    _gather_dtypes,
    lambda inputs, attrs: [(*inputs[1].dims[:-1], inputs[0].dims[1])],
    ("vector",),
    batch=_batch_look_up,
)

# The flat positions of the true elements.
POSITIONS = Operator(
    "flatnonzero", ("a",), rules.all_alike("b", INT64), lambda *_: [(None,)], ("vector",)
)

OPERATORS = [
    GATHER,
    NONZERO := Operator(
        "NonZero",
        ("X",),
        rules.all_alike(ANY, INT64),
        lambda inputs, attrs: [(None if inputs[0].shape is None else len(inputs[0].dims), None)],
        ("vector",),
        since=9,
    ),
    view_operator(
        "Slice",
        ("data", "starts", "ends", "axes?", "steps?"),
        _slice,
        _slice_views,
        became_inputs={"starts": 10, "ends": 10, "axes": 10},
        batch=_batch_slice,
    ),
    view_operator(
        "Split",
        ("input", "split?"),
        _split,
        _split_views,
        dtypes=_split_dtypes,
        attributes={"axis": (rules.integer, 0), "num_outputs": (rules.integer, None)},
        became_inputs={"split": 13},
        batch=along_axis,
    ),
    EXTRACT_FEATURES := Operator(
        "ArrayFeatureExtractor",
        ("X", "indices"),
        _gather_dtypes,
        _extract_features,
        ("vector",),
        batch=_batch_features,
        can_fail=_may_miss,
    ),
]
