"""Sorts NodeProtos, and adapts a function's nodes to the attributes and inputs of one call."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from ge_core.errors import GraphError
from ge_core.onnx.messages import NodeProto
from ge_core.onnx.protos import bodies_of, initializer_names


def with_arguments(node: NodeProto, arguments: Mapping[str, Any]) -> NodeProto:
    """The node, with each reference to a function's attribute replaced by the caller's value."""
    if not node.attribute or not any(attribute.ref_attr_name for attribute in node.attribute):
        return node
    bound = NodeProto()
    bound.CopyFrom(node)
    del bound.attribute[:]
    for attribute in node.attribute:
        source = arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
        if source is not None:
            bound.attribute.append(source)
            bound.attribute[-1].name = attribute.name
    return bound


def without_inputs(node: NodeProto, absent: set[str]) -> NodeProto:
    """The node, with the function inputs that the caller left out marked as absent."""
    if not absent or absent.isdisjoint(names_read(node)):
        return node
    copy = NodeProto()
    copy.CopyFrom(node)
    pending = [copy]
    for inner in pending:
        inner.input[:] = ["" if name in absent else name for name in inner.input]
        pending += (nested for body in bodies_of(inner) for nested in body.node)
    return copy


def names_read(node: NodeProto) -> set[str]:
    """The node's inputs, and the outer names that its bodies use."""
    names = {*node.input[:]}
    for body in bodies_of(node) if node.attribute else ():
        used = {info.name for info in body.output}.union(*map(names_read, body.node))
        own = {info.name for info in body.input} | initializer_names(body)
        names |= used - own.union(*(inner.output for inner in body.node))
    return names


def in_dependency_order(nodes: Sequence[NodeProto], defined: Container[str]) -> Iterator[NodeProto]:
    """The spec asks for sorted nodes, but graph-editing tools don't always leave them so.

    `defined` grows as the nodes are read. Sorting starts only if a node reads an undefined name.
    """
    for position, node in enumerate(nodes):
        for name in names_read(node):
            if name and name not in defined:
                yield from _sorted([*nodes[position:]])
                return
        yield node


def _sorted(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    producers = {name: i for i, node in enumerate(nodes) for name in node.output if name}
    awaited = [sorted(producers[x] for x in names_read(node) if x in producers) for node in nodes]
    if all(earlier < i for i, sources in enumerate(awaited) for earlier in sources):
        return iter(nodes)
    try:
        return map(nodes.__getitem__, [*TopologicalSorter(dict(enumerate(awaited))).static_order()])
    except CycleError as error:
        names = " -> ".join(repr(nodes[i].name or nodes[i].op_type) for i in error.args[1])
        raise GraphError(f"the model has a cycle: {names}") from None
