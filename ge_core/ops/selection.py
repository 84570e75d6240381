"""Operators that pick, place, repeat or count elements, and are made of gathers and views."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ge_core.errors import GraphError, Unsupported
from ge_core.graph.edge import Edge, NotKnownYet
from ge_core.graph.operator import REQUIRED, Attrs, Inputs, Operator
from ge_core.graph.types import BOOL, FLOAT32, FLOAT64, INT64, DType, Shape, Sizes, format_shape
from ge_core.kernels.ufuncs import _ufuncs
from ge_core.ops import rules
from ge_core.ops.batching import on_stack
from ge_core.ops.composite import Builder, composite, sizes
from ge_core.ops.elementwise import ufunc_operator
from ge_core.ops.indexing import POSITIONS
from ge_core.ops.memory import PUT
from ge_core.ops.rules import ANY, REAL, like_first, normalise_axis

# An index counted from the start of its axis. One out of range is a KernelError.
FROM_START = replace(ufunc_operator(_ufuncs.checked_index), follows_numpy=False, made_by=None)
_COMBINATIONS = {
    "none": None,
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}
_LONGEST = 1 << 62  # keeps a length within int64, until it is refused as too large
_FIRST_AXIS = {"axis": (rules.integer, 0)}


def _reduction(value: Any) -> str:
    if (name := rules.one_of(*_COMBINATIONS, "mean")(value)) == "mean":
        raise Unsupported("no kernel averages what it scatters")
    return name


_REDUCTION = {"reduction": (_reduction, "none")}


def _checked(b: Builder, indices: Edge, size: int) -> Any:
    rules.check_kind(indices.dtype, "i")
    return b.emit(FROM_START, b.cast(indices, INT64), b.constant(size, INT64))


def _element_positions(b: Builder, shape: Sizes, indices: Edge, axis: int) -> Any:
    """Flat positions: along `axis` those that `indices` holds, and elsewhere their own."""
    own, rank = sizes(indices), len(shape)
    axis = normalise_axis(axis, rank)
    if len(own) != rank or any(own[i] > shape[i] for i in range(rank) if i != axis):
        raise GraphError(f"indices of shape {format_shape(own)} don't fit the data")
    total = b.Mul(_checked(b, indices, shape[axis]), math.prod(shape[axis + 1 :]))
    for i in range(rank):
        if i != axis and own[i] > 1:
            total = b.Add(
                total, b.along(b.Mul(b.count(own[i]), math.prod(shape[i + 1 :])), i, rank)
            )
    return total


def _rows(b: Builder, data: Edge, indices: Edge, batch_rank: int = 0) -> tuple[Any, Any]:
    """The data with its batch and indexed axes merged, and the positions in that axis."""
    shape, (*outer, depth) = sizes(data), sizes(indices) or (-1,)
    end = batch_rank + depth
    if not 0 <= batch_rank <= len(outer) or not batch_rank <= end <= len(shape):
        raise GraphError("the last axis of the indices must name some of the data's axes")
    if shape[:batch_rank] != tuple(outer[:batch_rank]):
        raise GraphError("the batch axes of the data and the indices differ")
    batches = b.count(math.prod(shape[:batch_rank]))
    total = b.reshape(batches, *outer[:batch_rank], *[1] * (len(outer) - batch_rank))
    if not depth:  # each empty tuple names the whole of its batch
        rules.check_kind(indices.dtype, "i")
        total = b.Expand(total, outer)
    for i, size in enumerate(shape[batch_rank:end]):
        total = b.Add(b.Mul(total, size), _checked(b, b.Gather(indices, i, axis=-1), size))
    return b.reshape(data, math.prod(shape[:end]), *shape[end:]), total


def _gathered_rows(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    *outer, depth = inputs[1].dims or (None,)
    if not isinstance(depth, int):
        raise NotKnownYet
    return [(*outer, *inputs[0].dims[attrs["batch_dims"] + depth :])]


def _flat(b: Builder, x: Edge) -> Any:
    return b.reshape(x, math.prod(sizes(x)))


def _gather_elements(b: Builder, data: Edge, indices: Edge, axis: int) -> Any:
    return b.Gather(_flat(b, data), _element_positions(b, sizes(data), indices, axis))


def _scatter(b: Builder, data: Edge, rows: Edge, positions: Edge, new: Edge, reduction: str) -> Any:
    rules.common_dtype([data, new], ANY)
    combine = _COMBINATIONS[reduction]
    return b.reshape(b.emit(PUT, rows, positions, new, combine=combine), *sizes(data))


def _scatter_elements(b: Builder, data: Edge, indices: Edge, new: Edge, **attrs: Any) -> Any:
    positions = _element_positions(b, sizes(data), indices, attrs["axis"])
    return _scatter(b, data, _flat(b, data), positions, new, attrs["reduction"])


def _range_between_variables(b: Builder, first: Edge, last: Edge, step: float) -> Any:
    """Nodes work out the length. A plan can leave that integer open, but not a float bound."""
    start, limit = (b.cast(b.reshape(edge), FLOAT64) for edge in (first, last))
    span = b.Sub(limit, start)
    length = b.Ceil(b.Clip(b.Div(span, step), 0, float(_LONGEST)))
    length = b.Where(b.Less(b.Abs(span), math.inf), length, -1)  # which is then refused
    return b.Add(b.Mul(b.cast(b.count(b.cast(length, INT64)), FLOAT64), step), start)


def _range(b: Builder, *bounds: Edge, stash_type: DType) -> Any:
    dtype, delta = bounds[0].dtype, bounds[2].values()
    is_float = dtype.kind == "f"
    are_known = all(edge.is_constant for edge in bounds)
    if is_float and not are_known and len(delta) == 1 and 0 < abs(delta[0]) < math.inf:
        return b.cast(_range_between_variables(b, bounds[0], bounds[1], delta[0]), dtype)
    numbers = [number for edge in bounds for number in edge.values()]
    if len(numbers) != 3 or not numbers[2] or (is_float and not all(map(math.isfinite, numbers))):
        raise GraphError(f"it takes a start, a limit and a step that isn't 0, not {numbers}")
    start, limit, step = numbers
    if is_float:
        length = math.ceil(min(max((limit - start) / step, 0), _LONGEST))
        counted = b.cast(b.count(length), FLOAT64)
    else:
        counted = b.count(min(max(-((start - limit) // step), 0), _LONGEST))
    return b.cast(b.Add(b.Mul(counted, step), start), dtype)


def _tiled(inputs: Inputs, attrs: Attrs) -> list[Shape | None]:
    return [(None,) * len(inputs[0].dims) or None]


def _tile(b: Builder, x: Edge, repeats: Edge) -> Any:
    shape, counts = sizes(x), repeats.integers()
    if len(counts) != len(shape) or any(count < 0 for count in counts):
        raise GraphError(f"repeats must be {len(shape)} counts, not {counts}")
    pairs = [*zip(counts, shape, strict=True)]
    spread = b.reshape(x, *(n for _, size in pairs for n in (1, size)))
    return b.reshape(b.Expand(spread, [n for pair in pairs for n in pair]), *map(math.prod, pairs))


def _trilu(b: Builder, x: Edge, diagonal: Edge | None, upper: bool) -> Any:
    if len(sizes(x)) < 2:
        raise GraphError("it takes matrices")
    rows, columns = map(b.count, x.sizes[-2:])
    offsets, k = b.Sub(columns, b.along(rows, 0, 2)), 0 if diagonal is None else b.reshape(diagonal)
    keep = (b.GreaterOrEqual if upper else b.LessOrEqual)(offsets, k)
    return b.Where(keep, x, np.zeros((), x.dtype))


def _one_hot(b: Builder, indices: Edge, depth: Edge, pair: Edge, axis: int) -> Any:
    if len(counts := depth.values()) != 1 or not 0 <= counts[0] < _LONGEST:
        raise GraphError(f"depth must be one count, not {counts}")
    rank, count = len(indices.dims) + 1, counts[0] if depth.dtype.kind == "i" else int(counts[0])
    axis = normalise_axis(axis, rank)
    wanted = b.Unsqueeze(b.cast(indices, INT64), [axis])
    wanted = b.Where(b.Less(wanted, 0), b.Add(wanted, count), wanted)
    off, on = b.Split(b.reshape(pair, 2), num_outputs=2)
    return b.Where(b.Equal(wanted, b.along(b.count(count), axis, rank)), on, off)


def _marked_rows(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    dims = inputs[0].dims
    for edge in inputs[1:]:
        if len(edge.dims) != len(dims):
            raise GraphError("its inputs differ in rank")
        pairs = zip(dims, edge.dims, strict=True)
        dims = tuple(rules.equal_dims(*pair, "the sizes of its inputs") for pair in pairs)
    return [(*dims, sum(attrs["widths"]))]


# Side by side along a new last axis: for each int64 input, rows of its own of attrs["widths"], with
# a one at the input's place, if that is in the row.
ONE_HOTS = Operator(
    "one_hots",
    ("places+",),
    lambda *_: [FLOAT32],
    _marked_rows,
    ("vector",),
    batch=lambda b, node: b.again(node, *map(b.stacked, node.operands)),
)


# For each int64 key, the entry of a vector whose first is for the key attrs["lowest"], and whose
# last is for every key that is out of range.
ENTRIES = Operator(
    "entries",
    ("keys", "table"),
    lambda inputs, _: [inputs[1].dtype],
    rules.same_shape,
    ("vector",),
    batch=on_stack,
)


def _gram_counts(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    if len(dims := inputs[0].dims) not in (1, 2):
        raise GraphError(f"it takes a tensor of rank 1 or 2, not {len(dims)}")
    return [(*dims[:-1], *inputs[3].dims)]


# For rows of int64 codes from 0 to attrs["unknown"], the sum of a column's weight over its n-grams,
# or with attrs["is_binary"] the weight once. An n-gram's items are up to attrs["steps"] apart. The
# n-grams form a trie, whose first nodes are the codes. `branches` has sorted pairs of
# node * (unknown + 1) + code and the node that it leads to, and `columns` each node's column or -1.
COUNT_GRAMS = Operator(
    "count_grams",
    ("codes", "branches", "columns", "weights"),
    lambda *_: [FLOAT32],
    _gram_counts,
    ("vector",),
)


def _compress(b: Builder, x: Edge, condition: Edge, axis: int | None) -> Any:
    positions = b.emit(POSITIONS, condition)
    return b.Gather(_flat(b, x) if axis is None else x, positions, axis=axis or 0)


def _blocks(b: Builder, x: Edge, side: int, mode: str, to_space: bool) -> Any:
    if len(sizes(x)) != 4 or side < 1:
        raise GraphError("it takes a tensor of rank 4, and a positive blocksize")
    batch, channels, height, width = x.sizes
    # The place of each of [batch, channel, row, row in block, column, column in block] in depth.
    order = [0, 3, 4, 1, 5, 2] if mode == "DCR" else [0, 1, 4, 2, 5, 3]
    if to_space:
        channels //= side * side
        depth = (side, side, channels) if mode == "DCR" else (channels, side, side)
        blocks = b.Transpose(b.reshape(x, batch, *depth, height, width), perm=order)
        return b.reshape(blocks, batch, channels, height * side, width * side)
    blocks = b.reshape(x, batch, channels, height // side, side, width // side, side)
    blocks = b.Transpose(blocks, perm=np.argsort(order))
    return b.reshape(blocks, batch, channels * side * side, height // side, width // side)


def _block_operator(name: str, to_space: bool) -> Operator:
    return composite(
        name,
        "input",
        lambda b, x, blocksize, mode: _blocks(b, x, blocksize, mode, to_space),
        like_first(),
        {"blocksize": (rules.integer, REQUIRED), "mode": (rules.one_of("DCR", "CRD"), "DCR")},
        outline=rules.keeping_axes(1),
    )


def _mask_dtype(x: Edge, attrs: Attrs) -> DType:
    return BOOL if attrs["bool_mask"] else x.dtype


def _upgrade_dropout(opset: int, attrs: dict[str, Any]) -> None:
    attrs["bool_mask"] = opset >= 10


def _dropout(b: Builder, x: Edge, *_: Edge | None, num_outputs: int, **attrs: Any) -> Any:
    kept = np.ones((), _mask_dtype(x, attrs))
    return [x, *([b.ConstantOfShape(b.Shape(x), value=kept)] if num_outputs > 1 else [])]


def _dropout_dtypes(inputs: Inputs, attrs: Attrs) -> list[DType]:
    if (mode := inputs[2]) is not None and (mode.data is None or mode.data.any()):
        raise Unsupported("training is not supported")
    return [inputs[0].dtype, _mask_dtype(inputs[0], attrs)][: max(attrs["num_outputs"], 1)]


OPERATORS = [
    composite(
        "GatherElements",
        "data indices",
        _gather_elements,
        like_first(),
        _FIRST_AXIS,
        outline=lambda inputs, attrs: [inputs[1].dims],
    ),
    composite(
        "GatherND",
        "data indices",
        lambda b, data, indices, batch_dims: b.Gather(*_rows(b, data, indices, batch_dims)),
        like_first(),
        {"batch_dims": (rules.integer, 0)},
        outline=_gathered_rows,
    ),
    *(
        composite(
            name,
            "data indices updates",
            _scatter_elements,
            like_first(),
            _FIRST_AXIS | _REDUCTION,
            outline=rules.same_shape,
        )
        for name in ("ScatterElements", "Scatter")
    ),
    composite(
        "ScatterND",
        "data indices updates",
        lambda b, x, indices, new, reduction: _scatter(b, x, *_rows(b, x, indices), new, reduction),
        like_first(),
        _REDUCTION,
        outline=rules.same_shape,
    ),
    composite(
        "Range",
        "start limit delta",
        _range,
        rules.all_alike(REAL),
        {"stash_type": (rules.element_type, FLOAT64)},
        outline=lambda inputs, attrs: [(None,)],
    ),
    composite("Tile", "input repeats", _tile, like_first(), outline=_tiled),
    composite(
        "Trilu",
        "input diagonal?",
        _trilu,
        like_first(),
        {"upper": (rules.flag, True)},
        outline=rules.same_shape,
    ),
    composite(
        "OneHot",
        "indices depth values",
        _one_hot,
        lambda inputs, attrs: [inputs[2].dtype],
        {"axis": (rules.integer, -1)},
    ),
    composite(
        "Compress", "input condition", _compress, like_first(), {"axis": (rules.integer, None)}
    ),
    _block_operator("DepthToSpace", to_space=True),
    _block_operator("SpaceToDepth", to_space=False),
    composite(
        "Dropout",
        "data ratio? training_mode?",
        _dropout,
        _dropout_dtypes,
        {
            "ratio": (rules.real, 0.5),
            "seed": (rules.integer, 0),
            "num_outputs": (rules.integer, 1),
            "bool_mask": (rules.flag, True),
        },
        upgrade=_upgrade_dropout,
    ),
]
