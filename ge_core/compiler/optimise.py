"""Passes over a specialised graph. Each edits it in place, and can be left out."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence, Set
from typing import Any

import numpy as np

from ge_core import tuning
from ge_core.compiler.epilogues import fuse_epilogues
from ge_core.compiler.fusion import fuse_groups
from ge_core.compiler.patterns import replace_patterns
from ge_core.compiler.weights import fold_into_weights
from ge_core.engines.tiers import has_simd_dtype
from ge_core.graph.edge import Edge, constant_of_sizes
from ge_core.graph.ir import Dag, Node
from ge_core.graph.operator import NO_ATTRS, Kind
from ge_core.graph.sizes import key_of
from ge_core.graph.types import INT64
from ge_core.graph.verifier import Level, verify
from ge_core.kernels.ufuncs import _ufuncs
from ge_core.ops.control import must_run
from ge_core.ops.elementwise import ufunc_operator
from ge_core.ops.indexing import TAKE


def prepare(dag: Dag) -> None:
    """Runs the passes that don't depend on input shapes, once for all plans."""
    fold_into_weights(dag, _fixed_nodes(dag))
    verify(dag, Level.BUILT, "fold_into_weights")


def optimise(dag: Dag, passes: Sequence[Callable[[Dag, Set[Node]], None]]) -> None:
    if all(node.op.has_effects for node in dag.nodes):
        return
    fixed = _fixed_nodes(dag)
    for run_pass in passes:
        run_pass(dag, fixed)
        verify(dag, Level.OPTIMISED, run_pass.__name__)


def _fixed_nodes(dag: Dag) -> Set[Node]:
    """The nodes that no pass may move or merge: those that touch bound or watched values."""
    bound, kept = dag.bound.keys(), {*dag.kept.values()}
    return {
        node
        for node in (dag.nodes if bound or kept else ())
        if not (kept.isdisjoint(node.outputs) and bound.isdisjoint((*node.inputs, *node.outputs)))
    }


def _operand_key(edge: Edge | None) -> Hashable:
    if edge is None or not edge.is_constant:
        return edge
    if edge.data is None:
        return edge.dtype, edge.shape, *edge.values()
    is_small = edge.data.nbytes <= tuning.SMALL_CONSTANT_BYTES
    return (edge.dtype, edge.shape, edge.data.tobytes()) if is_small else id(edge.data)


def merge_common_subexpressions(dag: Dag, fixed: Set[Node]) -> None:
    """Where several nodes compute the same result from the same inputs, keeps only the first."""
    firsts: dict[Hashable, Node] = {}
    replaced: dict[Any, Any] = {}
    nodes = []
    for node in dag.nodes:
        if replaced and not node.is_shared:
            node.inputs = [*map(replaced.get, node.inputs, node.inputs)]
            node.after = [*map(replaced.get, node.after, node.after)]
        first, op = node, node.op
        if not (op.from_user or op.has_effects or node.bodies or node.after or node in fixed):
            key = [op, node.group, node.priority, *map(_operand_key, node.inputs)]
            for name, value in node.attrs.items():
                key += name, key_of(value)
            first = firsts.setdefault(tuple(key), node)
        if first is node:
            nodes.append(node)
        else:
            replaced.update(zip(node.outputs, first.outputs, strict=True))
    dag.nodes = nodes
    dag.outputs = [(name, replaced.get(edge, edge)) for name, edge in dag.outputs]


def _is_scalar(edge: Edge, value: float) -> bool:
    return edge.data is not None and edge.data.size == 1 and edge.data.item() == value


def square_powers(dag: Dag, fixed: Set[Node]) -> None:
    for node in dag.nodes:
        if node.op.ufunc is np.power and node.op.kind is Kind.ELEMENTWISE and has_simd_dtype(node):
            (base, exponent), (result,) = node.operands, node.outputs
            if (
                _is_scalar(exponent, 2)
                and (base.dtype, base.shape) == (result.dtype, result.shape)
                and result.is_fixed
            ):
                node.op, node.inputs = ufunc_operator(np.square), [base]


def _index_check(take: Node) -> Node:
    """A node that only checks the indices, in place of a gather whose result nothing reads."""
    data, index = take.operands
    if index.dtype != INT64 or index.is_constant:
        return take
    length = constant_of_sizes([data.sizes[take.attrs["axis"]]], ())
    check = take.rewired([index, length], (), take.name)
    check.op, check.attrs = ufunc_operator(_ufuncs.checked_index), NO_ATTRS
    check.outputs = [Edge(INT64, index.shape)]
    return check


def drop_dead_nodes(dag: Dag, fixed: Set[Node] = frozenset()) -> None:
    needed: set[Edge | None] = {*dag.results(), *dag.bound}
    kept = []
    for node in reversed(dag.nodes):
        is_read = not needed.isdisjoint(node.outputs)
        if node.op is TAKE and not is_read and node.has_fixed_operands and not node.after:
            node = _index_check(node)
        if is_read or must_run(node):
            needed.update(node.inputs, node.after)
            kept.append(node)
    dag.nodes = kept[::-1]


SIMPLIFYING = replace_patterns, square_powers, drop_dead_nodes, merge_common_subexpressions
# These come after segments are cut, since a segment's nodes are specialised again.
FUSING = fuse_epilogues, fuse_groups
