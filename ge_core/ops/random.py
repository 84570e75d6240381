"""The one source of random numbers. ONNX's random operators are formulas of its result."""

from __future__ import annotations

from ge_core.graph.operator import Operator
from ge_core.graph.types import FLOAT64
from ge_core.ops.layout import CONSTANT_OF_SHAPE

# The next numbers of the RandomStream attrs["stream"]: standard normal ones if attrs["is_normal"],
# and else uniform in [0, 1).
DRAW = Operator(
    "draw",
    ("shape",),
    lambda inputs, attrs: [FLOAT64],
    CONSTANT_OF_SHAPE.shapes,
    ("vector",),
    has_effects=True,
)
