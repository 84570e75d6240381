"""The operators of com.microsoft that onnxruntime's optimiser writes."""

from ge_core.onnx.scope import Expansion

EXPANSIONS: dict[str, Expansion] = {}
