"""Tree ensembles."""

from __future__ import annotations

from ge_core import tuning
from ge_core.engines import tiers
from ge_core.engines.base import Kernel, TaskDef, params_of
from ge_core.engines.costs import cost_of
from ge_core.engines.recipes import Recipe, Recipes
from ge_core.engines.slices import spans
from ge_core.engines.steps import Steps
from ge_core.graph.ir import Node
from ge_core.graph.view import View
from ge_core.ops.trees import SUM_TREES

_BLOCK_VECTORS = 8  # as in trees.hpp


def _sum_trees(node: Node, steps: Steps) -> None:
    rows, *tables = (steps.contiguous(edge.view) for edge in node.operands)
    out, columns, trees = node.outputs[0].view, tables[0].shape[0], tables[2].shape[0]
    kernel = Kernel("sum_trees", tiers.active.address("sum_trees", rows.dtype))
    params = params_of(b"", [node.attrs["extreme"], tuning.FEWEST_TREE_ROWS, tuning.SWEPT_FORKS])
    key_bytes = max(columns, 1) * _BLOCK_VECTORS * tiers.active.vector_bytes
    count, row_ns = out.shape[0], tuning.TREE_NS * trees
    steps.add_concurrent(
        TaskDef(
            kernel,
            [rows.sliced(0, start, length), *tables],
            [out.sliced(0, start, length)],
            params,
            [View.workspace(key_bytes)],
            cost_of(row_ns, length),
        )
        for start, length in spans(count, steps.slice_count(cost_of(row_ns, count)))
    )


RECIPES: Recipes = {SUM_TREES: Recipe(_sum_trees)}
