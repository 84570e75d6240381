"""ONNX's message classes, without the rest of the `onnx` package.

Importing any part of `onnx` first runs its `__init__`, which can take a second, mostly for
`ml_dtypes`. The generated protobuf module needs none of that, so it is run here by itself, and
stays out of `sys.modules`. Protobuf keeps one class for each message type, so these are the very
classes that `onnx` has, whichever is imported first.

Modules that loading a model imports must take their names from here, never from `onnx`. `onnx` and
`helper` stand for those modules, and import them at the first use of an attribute.
"""

from __future__ import annotations

import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import TYPE_CHECKING, Any

from ge_core import forks

__all__ = [
    "AttributeProto", "FunctionProto", "GraphProto", "ModelProto", "NodeProto", "SparseTensorProto",
    "TensorProto", "TypeProto", "ValueInfoProto", "helper", "onnx",
]  # fmt: skip


class _Deferred:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # tools that look over a module's globals ask for such names
            raise AttributeError(name)
        return getattr(forks.imported(self._module), name)


def _generated_module() -> Any:
    """The module that protoc wrote, or else all of `onnx`, which has the same classes."""
    package = None if "onnx" in sys.modules else find_spec("onnx")
    folders = package.submodule_search_locations if package else None
    spec = PathFinder.find_spec("onnx.onnx_ml_pb2", folders or [])
    if spec is None or spec.loader is None:
        return forks.imported("onnx")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    import onnx
    from onnx import (
        AttributeProto,
        FunctionProto,
        GraphProto,
        ModelProto,
        NodeProto,
        SparseTensorProto,
        TensorProto,
        TypeProto,
        ValueInfoProto,
        helper,
    )
else:
    onnx, helper = _Deferred("onnx"), _Deferred("onnx.helper")
    _generated = _generated_module()
    globals().update({name: getattr(_generated, name) for name in __all__ if "Proto" in name})
