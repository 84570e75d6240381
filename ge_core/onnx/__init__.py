"""The ONNX front end. The `onnx` package is imported only when a model is loaded."""

from typing import TYPE_CHECKING, Any

from ge_core import forks
from ge_core.onnx.load import load_onnx
from ge_core.onnx.session import InferenceSession

if TYPE_CHECKING:
    from ge_core.onnx import backend

__all__ = ["InferenceSession", "backend", "load_onnx"]


def __getattr__(name: str) -> Any:
    if name != "backend":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return forks.imported("ge_core.onnx.backend")
