"""The engines, by name, from initialize to finalize."""

from __future__ import annotations

import atexit
import warnings
from collections.abc import Mapping
from typing import Any

from ge_core import forks
from ge_core.engines.base import OpsKernelBuilder
from ge_core.errors import GraphError
from ge_core.graph.ir import Node, rejection

ENGINES: dict[str, OpsKernelBuilder] = {}
_registering = forks.new_lock()


def register_engine(
    name: str, engine: OpsKernelBuilder, options: Mapping[str, Any] | None = None
) -> None:
    """Initializes the engine with `options`. If that raises, the name stays free."""
    if not isinstance(name, str) or not isinstance(engine, OpsKernelBuilder):
        raise TypeError(f"expected a name and an OpsKernelBuilder, got {name!r} and {engine!r}")
    with _registering:
        if name in ENGINES:
            raise GraphError(f"engine {name!r} is already registered")
        engine.initialize(dict(options or {}))
        ENGINES[name] = engine


@atexit.register
def _finalize_engines() -> None:
    failures = []
    for name, engine in sorted(ENGINES.items()):
        try:
            engine.finalize()
        except Exception as error:
            failures.append(f"engine {name!r} failed to finalize: {error!r}")
    if failures:
        warnings.warn("; ".join(failures), RuntimeWarning, stacklevel=1)


def engine_for(node: Node) -> OpsKernelBuilder:
    """The first of the operator's engines that supports the node, unless it already has one."""
    if node.engine is not None:
        return ENGINES[node.engine]
    for name in node.op.engines:
        engine = ENGINES.get(name)
        if engine is None:
            raise rejection(node, f"its engine, {name!r}, is not registered")
        if engine.supports(node):
            node.engine = name
            return engine
    raise rejection(node, "no engine has a kernel for these dtypes")
