"""TopK, and the encoders' kernels."""

from __future__ import annotations

import math

import numpy as np

from ge_core import tuning
from ge_core.engines.base import Kernel, TaskDef, params_of
from ge_core.engines.costs import cost_of
from ge_core.engines.recipes import Recipe, Recipes
from ge_core.engines.slices import cut
from ge_core.engines.steps import Steps
from ge_core.graph.ir import Node
from ge_core.graph.sizes import example
from ge_core.graph.types import FLOAT32, INT64
from ge_core.graph.view import View
from ge_core.kernels import _selection, _sorting
from ge_core.ops.reduce import TOP_K
from ge_core.ops.selection import COUNT_GRAMS, ENTRIES, ONE_HOTS

_TOP_K = Kernel("top_k", _selection.KERNELS["top_k"])
_ONE_HOTS = Kernel("one_hots", _selection.KERNELS["one_hots"])
_COUNT_GRAMS = Kernel("count_grams", _selection.KERNELS["count_grams"])
_ENTRIES = Kernel("entries", _selection.KERNELS["entries"])


def _fits_int64_or_floats(node: Node) -> bool:
    """Whether the TopK kernel takes this dtype. If not, the `numpy` engine sorts the rows."""
    return node.input(0).dtype != np.uint64


def _axis_innermost(node: Node) -> list[int]:
    axes = [*range(len(node.input(0).sizes))]
    axes.append(axes.pop(node.attrs["axis"]))
    return axes


def _top(node: Node, steps: Steps) -> None:
    """Adds TopK's tasks, on contiguous rows that are widened to a dtype that the kernel takes."""
    order = _axis_innermost(node)
    rows, values, places = (e.view.transposed(order) for e in (node.input(0), *node.outputs))
    wide = np.promote_types(rows.dtype, FLOAT32 if rows.dtype.kind == "f" else INT64)
    found = values if wide == values.dtype else View.allocate(wide, values.shape)
    views = steps.contiguous(steps.converted(rows, wide)), found, places
    source, *outputs = (
        view.flattened(view.size // view.shape[-1], view.shape[-1]) for view in views
    )
    cost = cost_of(tuning.NUMPY_ELEMENT_NS, source.size)
    count = values.shape[-1]
    is_few = example(count) <= tuning.MOST_INSERTED
    sort = 0 if is_few else _sorting.sort_address(wide, gives_order=False, stable=False)
    capacity = 2 * count + tuning.SPARE_CANDIDATES
    params = params_of(b"", [int(node.attrs["largest"]), sort, capacity])
    task = TaskDef(_TOP_K, [source], outputs, params, (), cost)
    steps.add_concurrent(
        part._replace(workspace=[View.workspace(8 * (count + capacity))] if sort else ())
        for part in cut(task, [0], steps.slice_count(cost))
    )
    if found is not values:
        steps.cast(found, values)


def _one_hots(node: Node, steps: Steps) -> None:
    count, out = node.input(0).view.size, node.outputs[0].view
    places = [steps.contiguous(edge.view).flattened(count) for edge in node.operands]
    out, params = out.flattened(count, out.shape[-1]), params_of(b"", node.attrs["widths"])
    cost = cost_of(tuning.ELEMENT_NS, out.size)
    steps.add_sliced(TaskDef(_ONE_HOTS, places, [out], params, (), cost), [0])


def _entries(node: Node, steps: Steps) -> None:
    operands, out = [steps.contiguous(edge.view) for edge in node.operands], node.outputs[0].view
    params, cost = params_of(b"", [node.attrs["lowest"]]), cost_of(tuning.ELEMENT_NS, out.size)
    steps.add(TaskDef(_ENTRIES, operands, [out], params, (), cost))


def _count_grams(node: Node, steps: Steps) -> None:
    codes, *tables = (steps.contiguous(edge.view) for edge in node.operands)
    rows = math.prod(codes.shape[:-1])
    codes, out = (view.flattened(rows, view.shape[-1]) for view in (codes, node.outputs[0].view))
    params = params_of(b"", [node.attrs[name] for name in ("unknown", "steps", "is_binary")])
    cost = cost_of(tuning.ELEMENT_NS, out.size + codes.size)
    steps.add(TaskDef(_COUNT_GRAMS, [codes, *tables], [out], params, (), cost))


RECIPES: Recipes = {
    COUNT_GRAMS: Recipe(_count_grams),
    ENTRIES: Recipe(_entries),
    TOP_K: Recipe(_top, _fits_int64_or_floats, _axis_innermost),
    ONE_HOTS: Recipe(_one_hots),
}
