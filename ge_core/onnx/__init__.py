"""The ONNX front end. The `onnx` package is imported only when a model is loaded."""

from ge_core.onnx.load import load_onnx
from ge_core.onnx.session import InferenceSession

__all__ = ["InferenceSession", "load_onnx"]
