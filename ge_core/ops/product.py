"""Matrix products and convolution.

The optimiser may give any of them an "activation" attribute, and MatMul an addend as third input.
"""

from __future__ import annotations

from typing import NamedTuple

from ge_core.errors import GraphError
from ge_core.graph.operator import Attrs, Inputs, Operator
from ge_core.graph.types import Dim, Shape, format_shape, known_size
from ge_core.ops import rules
from ge_core.ops.composite import in_float32
from ge_core.ops.rules import ANY, FLOAT, equal_dims

# Strides, dilations, pads and windows, so that no byte offset overflows; and the taps of a filter,
# which are tabulated when planning.
MAX_STEP = MAX_TAPS = 1 << 20


def _matmul(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    a, b = inputs[0].dims, inputs[1].dims
    if not a or not b:
        raise GraphError("a matrix product takes no scalar")
    equal_dims(a[-1], b[-2] if len(b) > 1 else b[0], "the inner sizes")
    return [(*rules.broadcast([a[:-2], b[:-2]]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))]


def _gemm(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    a, b, c = inputs[0].dims, inputs[1].dims, inputs[2]
    if not a or len(b) != 2:
        raise GraphError("B must be a matrix, and A not a scalar")
    *rows, a_depth = (*a[:-2], *a[:-3:-1]) if attrs["transA"] else a
    b_depth, columns = b[::-1] if attrs["transB"] else b
    equal_dims(a_depth, b_depth, "the inner sizes")
    if c is not None and not rules.broadcasts_into(c.dims, (*rows, columns)):
        raise GraphError(f"C doesn't broadcast to {format_shape((*rows, columns))}")
    return [(*rows, columns)]


class Window(NamedTuple):
    """How a convolution's taps slide along one axis."""

    size: int  # of the input
    taps: int
    stride: int
    dilation: int
    before: int  # padding
    after: int
    positions: int  # of the output

    @property
    def overhang(self) -> int:
        """How far the last window reaches beyond the padding. Negative if it stops short."""
        reach = (self.positions - 1) * self.stride + (self.taps - 1) * self.dilation + 1
        return reach - self.before - self.size - self.after


def per_axis(attrs: Attrs, name: str, count: int, least: int) -> tuple[int, ...]:
    values: tuple[int, ...] = attrs[name] or (least,) * count
    if len(values) != count or min(values) < least or max(values) > MAX_STEP:
        span = f"from {least} up to {MAX_STEP}"
        raise GraphError(f"{name} must be {count} numbers {span}, not {list(values)}")
    return values


def conv_window(attrs: Attrs, rank: int, axis: int, size: int, taps: int) -> Window:
    """`rank` and `axis` count spatial axes only."""
    stride = per_axis(attrs, "strides", rank, 1)[axis]
    dilation = per_axis(attrs, "dilations", rank, 1)[axis]
    before, after = per_axis(attrs, "pads", 2 * rank, 0)[axis::rank]
    reach = (taps - 1) * dilation + 1
    if attrs["auto_pad"] == "VALID":
        before = after = 0
    elif attrs["auto_pad"] != "NOTSET":
        total = max((-(-size // stride) - 1) * stride + reach - size, 0)
        before = total // 2 if attrs["auto_pad"] == "SAME_UPPER" else total - total // 2
        after = total - before
    room = size + before + after - reach
    positions = room // stride + 1
    # Rounding up adds a window, unless that would start beyond the input.
    if attrs.get("ceil_mode") and room % stride and positions * stride < before + size:
        positions += attrs["auto_pad"] == "NOTSET"
    if taps < 1 or positions < 1:
        raise GraphError(
            f"a kernel that spans {reach} doesn't fit axis {axis + 2}, "
            f"whose size with padding is {size + before + after}"
        )
    return Window(size, taps, stride, dilation, before, after, positions)


def _conv(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    w, groups = inputs[1].dims, attrs["group"]
    x = (None,) * len(w) if inputs[0].shape is None else inputs[0].shape
    if len(x) < 3 or len(w) != len(x):
        raise GraphError("X and W must have one rank, of at least 3")
    if groups < 1 or (isinstance(w[0], int) and w[0] % groups):
        raise GraphError(f"{w[0]} filters don't divide into {groups} groups")
    if isinstance(w[1], int):
        equal_dims(x[1], w[1] * groups, "the channels of X and of W's groups")
    if inputs[2] is not None:
        if len(inputs[2].dims) != 1:
            raise GraphError("B must be a vector")
        equal_dims(inputs[2].dims[0], w[0], "the length of B and the number of filters")
    declared = attrs["kernel_shape"] or w[2:]
    if len(declared) != len(w) - 2:
        raise GraphError(f"kernel_shape {list(declared)} doesn't have {len(w) - 2} axes")
    if (known_size(w[2:]) or 0) > MAX_TAPS:
        raise GraphError(f"a filter has more than the limit of {MAX_TAPS} taps")
    positions: list[Dim] = []
    for axis, size in enumerate(x[2:]):
        taps = equal_dims(w[2 + axis], declared[axis], "W and kernel_shape")
        if isinstance(size, int) and isinstance(taps, int):
            positions.append(conv_window(attrs, len(x) - 2, axis, size, taps).positions)
        else:
            positions.append(None)
    return [(x[0], w[0], *positions)]


MATMUL = Operator("MatMul", ("A", "B"), rules.all_alike(ANY), _matmul, ("vector", "numpy"))
GEMM = Operator(
    "Gemm",
    ("A", "B", "C?"),
    rules.all_alike(FLOAT),
    _gemm,
    ("vector",),
    attributes={
        "alpha": (rules.real, 1.0),
        "beta": (rules.real, 1.0),
        "transA": (rules.flag, False),
        "transB": (rules.flag, False),
    },
    expand=in_float32,
)
SLIDING = {
    "auto_pad": (rules.one_of("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"), "NOTSET"),
    **dict.fromkeys(["dilations", "kernel_shape", "pads", "strides"], (rules.integers, None)),
}
CONV = Operator(
    "Conv",
    ("X", "W", "B?"),
    rules.all_alike(FLOAT),
    _conv,
    ("vector",),
    attributes={**SLIDING, "group": (rules.integer, 1)},
    expand=in_float32,
)

OPERATORS = [MATMUL, GEMM, CONV]
