"""Checks what users bound with MemUtils, and orders the tensors that take turns in a block.

The order of writing decides whose turn it is, so a binding means the same to every scheduler.
"""

from __future__ import annotations

from collections import defaultdict

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag, Node
from ge_core.graph.memory import UNSET
from ge_core.graph.source import located
from ge_core.graph.types import describe


def overwrite_error(container: str, live: str, writer: str, reader: Node) -> GraphError:
    reason = f"{writer} would overwrite {live} in {container}, but {reader} still reads that"
    return located(GraphError(f"{reason}; put them in one merge scope, or apart"), reader.source)


def check_ends(dag: Dag, outer: frozenset[Edge] = frozenset()) -> None:
    """Refuses a binding of an input, a constant or an output, whose memory the plan doesn't own."""
    for edge in dag.bound:
        if edge.data is not None:
            raise GraphError(f"a constant, {describe(edge.dtype, edge.shape)}, can't be bound")
        if edge.dtype.hasobject:
            raise GraphError("a Python object can't be bound; give like= to the call that makes it")
    for kind, ends in (("input", dag.inputs.items()), ("output", dag.outputs)):
        for name, edge in ends:
            if edge in dag.bound and edge not in outer:
                label = f"an {kind} of a branch or loop body" if outer else f"{kind} {name!r}"
                raise GraphError(f"{label} can't be bound to {dag.bound[edge].container}")
    made = outer.union(*(node.outputs for node in dag.nodes))
    for node in dag.nodes:
        for body in node.bodies:
            check_ends(body, made)


def check_fixed_shapes(dag: Dag) -> None:
    for node in dag.nodes:
        for edge in node.outputs:
            if edge in dag.bound and not edge.is_fixed:
                raise GraphError(f"{node.label_of(edge)} can't be bound: its shape depends on data")


def turns(dag: Dag) -> dict[Node, list[Edge]]:
    """For each node that writes a bound tensor, the values that it must wait for: the results of
    the nodes that read what the block held before."""
    readers: dict[Edge, list[int]] = defaultdict(list)
    for position, node in enumerate(dag.nodes):
        for edge in node.inputs:
            if edge in dag.bound:
                readers[edge].append(position)
    waits: dict[Node, list[Edge]] = defaultdict(list)
    makers: dict[Edge, Node] = {}
    scopes: dict[int, Edge] = {}
    # For each block: the tensors in it now, and the tensors that those replaced.
    tenants: dict[str, tuple[list[Edge], list[Edge]]] = {}
    for position, node in enumerate(dag.nodes):
        for edge in filter(dag.bound.__contains__, node.outputs):
            binding, makers[edge] = dag.bound[edge], node
            first = scopes.setdefault(binding.opt.merge_scope, edge)
            if binding.opt.merge_scope != UNSET and dag.bound[first].mem[0] != binding.mem[0]:
                raise GraphError(
                    f"{makers[first].label_of(first)} and {node.label_of(edge)} are in one merge "
                    "scope, so they must have one position"
                )
            present, replaced = tenants.get(binding.container, ([], []))
            if not (present and binding.lies_beside(dag.bound[present[0]])):
                present, replaced = tenants[binding.container] = [], present
            present.append(edge)
            for old in replaced:
                users = [makers[old], *map(dag.nodes.__getitem__, readers[old])]
                # Whether a node can overwrite its own input is known once it has tasks.
                if makers[old] is node or max(readers[old], default=0) > position:
                    labels = makers[old].label_of(old), node.label_of(edge)
                    raise overwrite_error(binding.container, *labels, users[-1])
                waits[node] += [user.outputs[0] for user in users if user is not node]
    return waits


def order_turns(dag: Dag) -> None:
    for node, awaited in turns(dag).items():
        node.after = [*node.after, *awaited]
