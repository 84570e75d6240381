"""Tree ensembles."""

from __future__ import annotations

from ge_core import tuning
from ge_core.engines.base import Kernel, TaskDef, params_of
from ge_core.engines.costs import cost_of
from ge_core.engines.recipes import Recipe, Recipes
from ge_core.engines.slices import spans
from ge_core.engines.steps import Steps
from ge_core.graph.ir import Node
from ge_core.kernels import _trees
from ge_core.ops.trees import SUM_TREES

_SUM_TREES = Kernel("sum_trees", _trees.KERNELS["sum_trees"])


def _sum_trees(node: Node, steps: Steps) -> None:
    rows, *tables = (steps.contiguous(edge.view) for edge in node.operands)
    out, trees = node.outputs[0].view, node.attrs["trees"]
    count, row_ns = out.shape[0], tuning.TREE_NS * trees
    steps.add_concurrent(
        TaskDef(
            _SUM_TREES,
            [rows.sliced(0, start, length), *tables],
            [out.sliced(0, start, length)],
            params_of(b"", [trees, node.attrs["extreme"]]),
            cost=cost_of(row_ns, length),
        )
        for start, length in spans(count, steps.slice_count(cost_of(row_ns, count)))
    )


RECIPES: Recipes = {SUM_TREES: Recipe(_sum_trees)}
