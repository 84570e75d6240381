"""Folds a scale or shift by channel, such as a batch normalisation, into a convolution's weights.

It runs once, before shapes are known, so that all plans share the result.
"""

from __future__ import annotations

from collections.abc import Set

import numpy as np

from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag, Node
from ge_core.graph.types import FLOAT64, Array, frozen_array
from ge_core.ops.conv import CONV
from ge_core.ops.elementwise import ADD, MUL


def _by_channel(edge: Edge, weights: Array) -> Array | None:
    """A finite constant as a vector, if it varies along the result's channels at most."""
    data, rank = edge.data, weights.ndim
    if data is None or data.ndim > rank or not np.isfinite(data).all():
        return None
    channels = (*[1] * rank, *data.shape)[1 - rank]
    fits = data.size == channels and channels in (1, len(weights))
    return np.broadcast_to(data.ravel(), len(weights)).astype(FLOAT64) if fits else None


def _absorb(dag: Dag, conv: Node, node: Node, other: Edge) -> bool:
    x, w, bias = conv.input(0), conv.input(1), conv.inputs[2]
    if w.data is None or (bias is not None and bias.data is None):
        return False
    vector = _by_channel(other, w.data)
    if vector is None or node.after or (node.priority, node.group) != (conv.priority, conv.group):
        return False
    shift = np.zeros(len(vector)) if bias is None else bias.data
    with np.errstate(all="ignore"):
        if node.op is MUL:
            w = dag.constant(frozen_array((w.data.T * vector).T, w.dtype))
        shift = shift * vector if node.op is MUL else shift + vector
        conv.inputs = [x, w, dag.constant(frozen_array(shift, w.dtype))]
    conv.absorb(node)
    return True


def fold_into_weights(dag: Dag, fixed: Set[Node]) -> None:
    """Folds each Mul or Add by channel into the convolution before it. It changes only
    convolutions, which `simplified` always copies from the user's graph."""
    convs = {node.outputs[0]: node for node in dag.nodes if node.op is CONV and node not in fixed}
    if not convs:
        return
    readers = dag.count_uses()
    absorbed = set()
    for node in dag.nodes:
        if node.op in (MUL, ADD) and node not in fixed:
            for edge, other in (node.operands, node.operands[::-1]):
                if edge in convs and readers[edge] == 1 and _absorb(dag, convs[edge], node, other):
                    convs[node.outputs[0]] = convs.pop(edge)
                    absorbed.add(node)
                    break
    dag.nodes = [node for node in dag.nodes if node not in absorbed]
