"""The ONNX front end, with the interface of the `onnxruntime` module.

Protobuf is imported only when a model is loaded, and the `onnx` package only if the model needs it.
"""

from typing import TYPE_CHECKING, Any

from ge_core import forks
from ge_core.onnx.environment import (
    INTERFACE_VERSION,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_version_string,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from ge_core.onnx.install import install_as_onnxruntime
from ge_core.onnx.load import load_onnx
from ge_core.onnx.records import ModelMetadata, NodeArg
from ge_core.onnx.session import InferenceSession
from ge_core.onnx.settings import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)

__version__ = INTERFACE_VERSION
__all__ = [
    "ExecutionMode", "ExecutionOrder", "GraphOptimizationLevel", "IOBinding", "InferenceSession",
    "ModelMetadata", "NodeArg", "OrtValue", "RunOptions", "SessionOptions", "backend", "capi",
    "disable_telemetry_events", "enable_telemetry_events", "get_all_providers",
    "get_available_providers", "get_build_info", "get_device", "get_version_string",
    "install_as_onnxruntime", "load_onnx", "preload_dlls", "set_default_logger_severity",
    "set_default_logger_verbosity", "set_seed",
]  # fmt: skip

if TYPE_CHECKING:
    from ge_core.onnx import backend, capi
    from ge_core.onnx.binding import IOBinding
    from ge_core.onnx.values import OrtValue

# Few programs need these, and most of them import protobuf, so each is loaded at its first use.
_HOMES = {"IOBinding": "binding", "OrtValue": "values", "backend": "backend", "capi": "capi"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = forks.imported(f"{__name__}.{_HOMES[name]}")
    return globals().setdefault(name, module if name == _HOMES[name] else getattr(module, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
