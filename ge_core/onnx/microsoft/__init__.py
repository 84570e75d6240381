"""The operators of com.microsoft that onnxruntime's optimiser writes."""

from ge_core.onnx.microsoft import activations, attention, norms, products, rotary
from ge_core.onnx.scope import Expansion

EXPANSIONS: dict[str, Expansion] = {
    **activations.EXPANSIONS,
    **attention.EXPANSIONS,
    **norms.EXPANSIONS,
    **products.EXPANSIONS,
    **rotary.EXPANSIONS,
}
