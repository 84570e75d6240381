"""onnxruntime's other name for onnxruntime_pybind11_state."""

from ge_core.onnx.capi.onnxruntime_pybind11_state import *  # noqa: F403
