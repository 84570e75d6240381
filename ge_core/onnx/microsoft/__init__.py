"""The operators of com.microsoft that onnxruntime's optimiser and other exporters write."""

from ge_core.onnx.microsoft import (
    activations,
    attention,
    grouped,
    norms,
    products,
    quantised,
    rotary,
    tokenizer,
)
from ge_core.onnx.scope import Expansion

EXPANSIONS: dict[str, Expansion] = {
    **activations.EXPANSIONS,
    **attention.EXPANSIONS,
    **grouped.EXPANSIONS,
    **norms.EXPANSIONS,
    **products.EXPANSIONS,
    **quantised.EXPANSIONS,
    **rotary.EXPANSIONS,
    **tokenizer.EXPANSIONS,
}
