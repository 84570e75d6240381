"""Operators by which a pure graph expresses NumPy's views and writes. No size depends on data."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from ge_core.errors import GraphError
from ge_core.graph.operator import Attrs, Inputs, Operation, Operator
from ge_core.graph.sizes import key_of
from ge_core.graph.types import Shape, Sizes, shapes_agree
from ge_core.graph.view import View, contiguous_strides
from ge_core.ops import rules
from ge_core.ops.batching import Batch, on_stack
from ge_core.ops.layout import view_operator


class Place(NamedTuple):
    """Elements of a tensor, counted as if it lay in C order."""

    offset: int
    shape: Sizes
    strides: Sizes

    def within(self, whole: View) -> View:
        """`whole` is contiguous, or this fits any layout."""
        if whole.is_contiguous:
            moves = [move * whole.dtype.itemsize for move in (self.offset, *self.strides)]
        else:
            indices = (_unravelled(move, whole.shape) for move in (self.offset, *self.strides))
            moves = [sum(map(operator.mul, index, whole.strides)) for index in indices]
        return whole.restrided(self.shape, moves[1:], moves[0])

    def in_each_row(self, count: int, row: Sizes) -> Place:
        """The same elements of each of so many tensors of shape `row`, which are stacked."""
        stride = contiguous_strides((count, *row), 1)[0]
        return Place(self.offset, (count, *self.shape), (stride, *self.strides))

    def fits_any_layout(self, shape: Sizes) -> bool:
        """Whether no step runs over the end of one of the tensor's axes into the next."""
        if 0 in shape or 0 in self.shape:
            return False
        steps = [_unravelled(stride, shape) for stride in self.strides]
        for axis, start in enumerate(_unravelled(self.offset, shape)):
            reaches = [(n - 1) * step[axis] for n, step in zip(self.shape, steps, strict=True)]
            back, forth = sum(min(x, 0) for x in reaches), sum(max(x, 0) for x in reaches)
            if start + back < 0 or start + forth >= shape[axis]:
                return False
        return True


def _unravelled(elements: int, shape: Sizes) -> list[int]:
    """A distance in C order, as a distance along each axis."""
    distances, left = [], abs(elements)
    for stride in contiguous_strides(shape, 1):
        distance, left = divmod(left, stride)
        distances.append(distance if elements >= 0 else -distance)
    return distances


def _window_views(node: Operation, source: View) -> list[View] | None:
    place = node.attrs["place"]
    is_view = source.is_contiguous or place.fits_any_layout(source.shape)
    return [place.within(source)] if is_view else None


def _part_views(node: Operation, source: View) -> list[View]:
    dtype = node.outputs[0].dtype
    return [
        source._replace(dtype=dtype, offset=source.offset + node.attrs["part"] * dtype.itemsize)
    ]


def _updated_shape(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    for edge, place in zip(inputs, attrs["places"], strict=True):
        if edge.shape is not None and not rules.broadcasts_into(edge.shape, place.shape):
            raise GraphError(f"a value doesn't broadcast to its place, of shape {place.shape}")
    return [attrs["shape"]]


def starts_from_whole(update: Operation) -> bool:
    """Whether an UPDATE's first value is the tensor that the others are written into."""
    shape, place = update.attrs["shape"], update.attrs["places"][0]
    whole = key_of(Place(0, shape, contiguous_strides(shape, 1)))
    return bool(key_of(place) == whole and key_of(update.input(0).shape) == key_of(shape))


def _batch_window(b: Batch, node: Operation) -> Any:
    return on_stack(b, node, place=node.attrs["place"].in_each_row(b.size, node.input(0).sizes))


def _batch_update(b: Batch, node: Operation) -> Any:
    shape, places = node.attrs["shape"], node.attrs["places"]
    values = map(b.aligned, node.operands, (len(place.shape) for place in places))
    places = [place.in_each_row(b.size, shape) for place in places]
    return b.again(node, *values, shape=(b.size, *shape), places=places)


def _put_shape(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    whole, indices, rows = (edge.dims for edge in inputs)
    target = attrs["place"].shape if "place" in attrs else whole
    if not shapes_agree(rows, indices + target[1:]):
        raise GraphError("the value doesn't have the shape of what it is assigned to")
    return [whole]


# The elements at attrs["place"].
WINDOW = Operator(
    "view",
    ("whole",),
    rules.like_first(),
    lambda inputs, attrs: [attrs["place"].shape],
    ("vector",),
    views=_window_views,
    batch=_batch_window,
)
# Lays a tensor out in C order once, for all the nodes that need it so.
CONTIGUOUS = view_operator(
    "contiguous",
    ("a",),
    rules.same_shape,
    lambda node, source: [source] if source.is_contiguous else None,
    batch=on_stack,
)
# The real or, with attrs["part"] 1, the imaginary part.
COMPLEX_PART = view_operator(
    "complex_part",
    ("a",),
    rules.same_shape,
    _part_views,
    dtypes=lambda inputs, attrs: [inputs[0].dtype.type().real.dtype],
    batch=on_stack,
)
# A tensor of attrs["shape"] with each value, broadcast, written at its one of attrs["places"].
UPDATE = Operator(
    "update",
    ("values+",),
    rules.like_first(),
    _updated_shape,
    ("vector",),
    batch=_batch_update,
)
# A tensor with the rows at the int64 indices replaced, or combined by the ufunc attrs["combine"].
# With attrs["place"], they are the rows of that part of it.
PUT = Operator(
    "put",
    ("whole", "indices", "rows"),
    rules.like_first(),
    _put_shape,
    ("vector",),
    can_raise=lambda inputs: True,
)
