"""Functions: a model's own, and those by which the spec defines operators."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ge_core.errors import GraphError
from ge_core.graph.ir import MAX_NODES
from ge_core.onnx.messages import FunctionProto, NodeProto, TypeProto, onnx
from ge_core.onnx.protos import bodies_of, domain_of
from ge_core.ops.control import MAX_NESTING

Key = tuple[str, str, str]


def key_of(item: NodeProto | FunctionProto) -> Key:
    return (
        domain_of(item),
        item.op_type if isinstance(item, NodeProto) else item.name,
        item.overload,
    )


def check_size(nodes: Iterable[NodeProto], functions: Mapping[Key, FunctionProto]) -> None:
    """Refuses a model that would have too many nodes once its functions are inlined. It counts
    without inlining, since the number can grow exponentially."""
    sizes: dict[Key, int] = {}

    def size(node: NodeProto, depth: int) -> int:
        if depth > MAX_NESTING:
            raise GraphError(f"functions are recursive, or graphs nested over {MAX_NESTING} deep")
        if (key := key_of(node)) in functions and key not in sizes:
            sizes[key] = sum(size(inner, depth + 1) for inner in functions[key].node)
        nested = (inner for body in bodies_of(node) for inner in body.node)
        return (sizes.get(key) or 1) + sum(size(inner, depth + 1) for inner in nested)

    if (total := sum(size(node, 0) for node in nodes)) > MAX_NODES:
        raise GraphError(f"the model has {total} nodes, above the limit of {MAX_NODES}")


def schema_of(node: NodeProto, opset: int) -> Any:
    try:
        return onnx.defs.get_schema(node.op_type, opset, domain_of(node))
    except (onnx.defs.SchemaError, TypeError):
        return None


def definition(
    node: NodeProto, schema: Any, opset: int, types: Sequence[TypeProto]
) -> FunctionProto | None:
    """The function by which the spec defines this node, with the operator's default attributes."""

    def nearest(versions: Sequence[int]) -> int:
        return max((v for v in versions if v <= opset), default=min(versions))

    if schema.has_function:
        content = schema.get_function_with_opset_version(nearest(schema.function_opset_versions))
    elif schema.has_context_dependent_function:
        content = schema.get_context_dependent_function_with_opset_version(
            nearest(schema.context_dependent_function_opset_versions),
            node.SerializeToString(),
            [kind.SerializeToString() for kind in types],
        )
    else:
        return None
    function = FunctionProto.FromString(content)
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.type)
    return function if function.node else None
