"""The engines, by name."""

from __future__ import annotations

from ge_core.engines.base import OpsKernelBuilder
from ge_core.errors import GraphError
from ge_core.graph.ir import Node, rejection

_ENGINES: dict[str, OpsKernelBuilder] = {}


def register_engine(name: str, engine: OpsKernelBuilder) -> None:
    if name in _ENGINES:
        raise GraphError(f"engine {name!r} is already registered")
    engine.initialize({})
    _ENGINES[name] = engine


def engine_for(node: Node) -> tuple[str, OpsKernelBuilder]:
    for name in node.op.engines:
        engine = _ENGINES[name]
        if engine.supports(node):
            return name, engine
    raise rejection(node, "no engine has a kernel for these dtypes")
