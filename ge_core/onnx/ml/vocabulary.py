"""Finds the string inputs that can become codes as they enter a model.

That holds for an input whose strings are only moved about, and then looked up by encoders. A string
that is no encoder's key needs no identity of its own, so the keys are the whole vocabulary.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ge_core.graph.edge import Edge
from ge_core.graph.types import OBJECT, Array
from ge_core.onnx import objects
from ge_core.onnx.labels import MOVERS
from ge_core.onnx.nodes import names_read
from ge_core.onnx.protos import domain_of, initializer_names, read_shape
from ge_core.onnx.scope import Scope
from ge_core.onnx.strings import STRING
from ge_core.ops.labels import ENCODE, Vocabulary

if TYPE_CHECKING:
    from onnx import GraphProto, NodeProto, TypeProto, ValueInfoProto

ENCODERS = frozenset({"CategoryMapper", "LabelEncoder", "OneHotEncoder"})
_KEYS = frozenset({"cats_strings", "classes_strings", "keys_strings", "keys_tensor"})


def _keys(encoder: NodeProto) -> list[str]:
    lists = (a.strings[:] or a.t.string_data[:] for a in encoder.attribute if a.name in _KEYS)
    return [key.decode(errors="replace") for keys in lists for key in keys]


def _standard_kind(node: NodeProto, replaced: Container[str]) -> str:
    """The node's operator, or "" if it doesn't have that operator's usual meaning."""
    kind: str = node.op_type
    domain = "ai.onnx.ml" if kind in ENCODERS or kind == "ArrayFeatureExtractor" else ""
    is_replaced = kind in replaced or f"{domain}.{kind}" in replaced
    return kind if domain_of(node) == domain and not is_replaced else ""


def _follow(
    graph: GraphProto, inputs: set[str], replaced: Container[str]
) -> tuple[dict[str, list[int]], set[str]]:
    """Follows the strings of these inputs through the graph. Returns the encoders that each input
    reaches, and the inputs whose text is needed."""
    # For each value that holds codes, the inputs whose strings may be among them.
    origins = {x.name: set[str]() for x in graph.initializer if x.data_type == STRING}
    for info in graph.input:
        origins.pop(info.name, None)  # a call may override it
    origins |= {name: {name} for name in inputs}
    defined = {info.name for info in graph.input} | initializer_names(graph) | {""}
    encoders, needed = {name: list[int]() for name in inputs}, set[str]()
    for position, node in enumerate(graph.node):
        names, kind = names_read(node), _standard_kind(node, replaced)
        if not names <= defined:  # the nodes are out of order
            return encoders, inputs
        defined.update(node.output)
        reaching = set[str]().union(*(origins.get(name, ()) for name in names))
        moved = {*node.input[MOVERS.get(kind, slice(0))]}
        if kind in ENCODERS:
            for name in reaching:
                encoders[name].append(position)
            origins |= {name: set() for name in node.output}
        elif moved and moved == names & origins.keys():
            origins |= dict.fromkeys(node.output, reaching)
        else:
            needed |= reaching
    return encoders, needed.union(*(origins.get(info.name, ()) for info in graph.output))


def vocabularies(graph: GraphProto, replaced: Container[str]) -> dict[str, Array]:
    """A table for each input that can become codes. `replaced` are the names of the operators that
    a user's kernel or the model's function defines."""
    inputs = {info.name for info in graph.input if info.type.tensor_type.elem_type == STRING}
    inputs -= initializer_names(graph)
    while inputs:
        encoders, needed = _follow(graph, inputs, replaced)
        if not needed:
            tables = {}  # inputs that are joined share one
            for reached in {*map(tuple, encoders.values())}:
                keys = dict.fromkeys(key for i in reached for key in _keys(graph.node[i]))
                tables[reached] = np.array([*keys, None], OBJECT)
            return {name: tables[tuple(reached)] for name, reached in encoders.items()}
        inputs = inputs - needed
    return {}


def encoded(scope: Scope, texts: Edge, name: str, kind: TypeProto, known: Sequence[str]) -> Edge:
    """Checks strings of this type, and gives each one's position in `known`, or else its length."""
    codes = {text: code for code, text in enumerate(known)}
    words = Vocabulary(codes, read_shape(kind), objects.input_checker(name, kind))
    edge: Edge = scope.emit(ENCODE, texts, labels=words)
    return edge


def encoded_input(scope: Scope, texts: Edge, info: ValueInfoProto, table: Array) -> Edge:
    """The codes of an input, in its table from `vocabularies`."""
    edge = encoded(scope, texts, info.name, info.type, table[:-1].tolist())
    scope.labels.tables[edge] = table
    return edge
