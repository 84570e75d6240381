"""Windows: which elements of a traced array's buffer a view covers.

A window is a View of one-byte items over no memory, counted as if the buffer lay in C order. So
making one costs nothing for each element, and its sizes may be open. The functions here do to a
window what NumPy's of the same name do to an array, and raise what those raise.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ge_core.graph.sizes import greatest, is_surely, least
from ge_core.graph.types import UINT8, Array, Sizes
from ge_core.graph.view import Storage, View, contiguous_strides
from ge_core.ops.memory import Place
from ge_core.ops.rules import broadcasts_into
from ge_core.ops.slicing import python_slice

_NOWHERE = Storage(0)


def whole(shape: Sizes) -> View:
    return View(_NOWHERE, 0, UINT8, shape, contiguous_strides(shape, 1))


def of_array(view: Array, root: Array) -> View:
    """The window of a real view within the array that owns its memory."""
    offset = view.__array_interface__["data"][0] - root.__array_interface__["data"][0]
    strides = tuple(stride // root.itemsize for stride in view.strides)
    return View(_NOWHERE, offset // root.itemsize, UINT8, view.shape, strides)


def place_of(window: View) -> Place:
    """Windows on the same elements, in the same arrangement, have equal places."""
    if 0 in window.shape:
        return Place(0, window.shape, (0,) * len(window.shape))
    pairs = zip(window.shape, window.strides, strict=True)
    strides = tuple([0 if is_surely(size, 1) else stride for size, stride in pairs])
    return Place(window.offset, window.shape, strides)


def is_c_order(window: View) -> bool:
    return window.is_contiguous or 0 in window.shape


def may_repeat(window: View) -> bool:
    """Whether it may cover an element twice, as a sliding window does."""
    axes, covered = zip(map(abs, window.strides), window.shape, strict=True), 1
    for step, size in sorted(axis for axis in axes if axis[1] > 1):
        if step < covered:
            return 0 not in window.shape
        covered += step * (size - 1)
    return False


def indexed(window: View, items: Sequence[Any]) -> View:
    """`items` are ints, slices, None and at most one Ellipsis."""
    rank = len(window.shape)
    count = sum(item is not None and item is not ... for item in items)
    if count > rank:
        raise IndexError(
            f"too many indices for array: array is {rank}-dimensional, but {count} were indexed"
        )
    shape, strides, shift, axis = list[int](), list[int](), 0, 0
    for item in items:
        if item is None:
            shape.append(1)
            strides.append(0)
        elif item is ...:
            shape += window.shape[axis : axis + rank - count]
            strides += window.strides[axis : axis + rank - count]
            axis += rank - count
        else:
            size, stride = window.shape[axis], window.strides[axis]
            if type(item) is slice:
                start, length, step = python_slice(size, item)
                shape.append(length)
                strides.append(stride * step if step == 1 or length > 1 else stride)
            elif -size <= item < size:
                start = item + size if item < 0 else item
            else:
                raise IndexError(f"index {item} is out of bounds for axis {axis} with size {size}")
            shift, axis = shift + start * stride, axis + 1
    shape += window.shape[axis:]
    return window.restrided(shape, (*strides, *window.strides[axis:]), shift)


def resolved_shape(shape: Sequence[int], count: int) -> Sizes:
    """The shape that a reshape of so many elements asks for, with any -1 filled in."""
    given = [size for size in shape if size >= 0]
    rest = math.prod(given)
    if len(given) < len(shape) - 1:
        raise ValueError("can only specify one unknown dimension")
    if rest != count if len(given) == len(shape) else not rest or count % rest:
        raise ValueError(f"cannot reshape array of size {count} into shape {tuple(shape)}")
    return tuple(size if size >= 0 else count // rest for size in shape)


def squeeze(window: View, axis: Any = None) -> View:
    shape = window.shape
    if axis is None:
        axes = tuple(i for i, size in enumerate(shape) if size == 1)
    elif not shape and axis in (0, -1):
        axes = ()
    else:
        axes = normalize_axis_tuple(axis, len(shape))
    if any(shape[i] != 1 for i in axes):
        raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    return indexed(window, [0 if i in axes else slice(None) for i in range(len(shape))])


def expand_dims(window: View, axis: Any) -> View:
    axes = axis if type(axis) in (tuple, list) else (axis,)
    rank = len(window.shape) + len(axes)
    axes = normalize_axis_tuple(axes, rank)
    return indexed(window, [None if i in axes else slice(None) for i in range(rank)])


def flip(window: View, axis: Any = None) -> View:
    rank = len(window.shape)
    axes = range(rank) if axis is None else normalize_axis_tuple(axis, rank)
    return indexed(window, [slice(None, None, -1 if i in axes else 1) for i in range(rank)])


def rot90(window: View, k: int = 1, axes: Any = (0, 1)) -> View:
    order = [*range(len(window.shape))]
    first, second = normalize_axis_tuple(tuple(axes), len(order))
    order[first], order[second] = second, first
    for _ in range(k % 4):
        window = flip(window, second).transposed(order)
    return window


def diagonal(window: View, offset: int = 0, axis1: int = 0, axis2: int = 1) -> View:
    shape, strides = window.shape, window.strides
    rows, columns = normalize_axis_tuple((axis1, axis2), len(shape))
    down, right = max(-offset, 0), max(offset, 0)
    length = greatest(least(shape[rows] - down, shape[columns] - right), 0)
    others = [i for i in range(len(shape)) if i not in (rows, columns)]
    return window.restrided(
        [*(shape[i] for i in others), length],
        [*(strides[i] for i in others), strides[rows] + strides[columns]],
        down * strides[rows] + right * strides[columns],
    )


def relabelled(window: View, given: str, wanted: str) -> View:
    """As einsum with one operand, and no label summed over."""
    sizes, strides = dict[str, int](), dict.fromkeys(wanted, 0)
    for label, size, stride in zip(given, window.shape, window.strides, strict=True):
        if sizes.setdefault(label, size) != size:
            raise ValueError(f"the axes with the label {label!r} differ in size")
        strides[label] += stride
    return window.restrided([sizes[label] for label in wanted], [*strides.values()])


def broadcast_to(window: View, shape: Sizes) -> View:
    if any(size < 0 for size in shape) or not broadcasts_into(window.shape, shape):
        raise ValueError(f"could not broadcast shape {window.shape} to shape {shape}")
    return window.broadcast(shape)


def sliding(window: View, lengths: Sizes, axis: Any) -> View:
    """As sliding_window_view."""
    shape, strides = [*window.shape], [*window.strides]
    axes = range(len(shape)) if axis is None else normalize_axis_tuple(axis, len(shape), None, True)
    if len(lengths) != len(axes):
        raise ValueError(f"window_shape has {len(lengths)} elements, for {len(axes)} axes")
    for i, length in zip(axes, lengths, strict=True):
        if not 0 <= length <= shape[i]:
            raise ValueError("window shape cannot be negative, or larger than input array shape")
        shape[i] -= length - 1
    return window.restrided([*shape, *lengths], [*strides, *(strides[i] for i in axes)])


def split(window: View, cuts: int | Sizes, axis: int, is_even: bool) -> list[View]:
    """`cuts` is the number of parts, or the positions between them."""
    axis = normalize_axis_index(axis, len(window.shape))
    if isinstance(cuts, tuple):
        pairs = zip((0, *cuts), (*cuts, None), strict=True)
        return [indexed(window, [*[slice(None)] * axis, slice(*pair)]) for pair in pairs]
    if cuts <= 0:
        raise ValueError("number sections must be larger than 0.")
    each, spare = divmod(window.shape[axis], cuts)
    if is_even:
        if spare:
            raise ValueError("array split does not result in an equal division")
        spare = 0
    starts = [i * each + least(i, spare) for i in range(cuts + 1)]
    return [window.sliced(axis, starts[i], starts[i + 1] - starts[i]) for i in range(cuts)]
