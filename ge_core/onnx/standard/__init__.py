"""Operators of ai.onnx that are written in terms of others."""

from ge_core.onnx.microsoft.norms import simplified_norm
from ge_core.onnx.scope import Expansion
from ge_core.onnx.standard import attention, batch_norm, random, text

EXPANSIONS: dict[str, Expansion] = {
    **attention.EXPANSIONS,
    **batch_norm.EXPANSIONS,
    **random.EXPANSIONS,
    **text.EXPANSIONS,
    "SimplifiedLayerNormalization": simplified_norm,
}
