"""Where onnxruntime keeps its session, and the values that it takes."""

from ge_core.onnx.binding import IOBinding
from ge_core.onnx.session import InferenceSession
from ge_core.onnx.values import OrtValue

__all__ = ["IOBinding", "InferenceSession", "OrtValue"]
