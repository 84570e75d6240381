"""The paths from which programs import onnxruntime's classes, other than its top level."""

from typing import Any

from ge_core import forks

_MODULES = "_pybind_state", "onnxruntime_inference_collection", "onnxruntime_pybind11_state"


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return forks.imported(f"{__name__}.{name}")
