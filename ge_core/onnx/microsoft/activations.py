"""The GELUs, and the activations that a fused product names in its attributes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.onnx.operands import number, unpacked
from ge_core.onnx.scope import Expansion, Scope

# An activation's name -> the names of its parameters, in order.
PARAMETERS: dict[str, tuple[str, ...]] = {
    "Relu": (), "Tanh": (), "Sigmoid": (), "Softplus": (), "Softsign": (), "HardSwish": (),
    "LeakyRelu": ("alpha",), "Elu": ("alpha",), "ThresholdedRelu": ("alpha",), "Celu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"), "Selu": ("alpha", "gamma"), "Clip": ("min", "max"),
    "ScaledTanh": ("alpha", "beta"), "ParametricSoftplus": ("alpha", "beta"),
}  # fmt: skip


def activation_name(attrs: dict[str, Any]) -> str:
    """Pops the name of the node's activation, which is empty if it has none."""
    name: str = attrs.pop("activation", b"").decode()
    if name and name not in PARAMETERS:
        raise GraphError(f"its activation {name!r} is none of {', '.join(PARAMETERS)}")
    return name


def activated(scope: Scope, x: Edge, name: str, parameters: dict[str, float]) -> Any:
    if name == "Clip":
        return scope.Clip(x, parameters.get("min"), parameters.get("max"))
    if name in ("ScaledTanh", "ParametricSoftplus"):
        curve = scope.Tanh if name == "ScaledTanh" else scope.Softplus
        alpha, beta = (parameters.get(key, 1.0) for key in ("alpha", "beta"))
        return scope.Mul(curve(scope.Mul(x, beta)), alpha)
    return getattr(scope, name)(x, **parameters) if name else x


def _gelu(
    ports: str, approximate: str, scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]
) -> Sequence[Edge]:
    x, *bias = filter(None, unpacked(inputs, ports))
    return [scope.Gelu(scope.Add(x, *bias) if bias else x, approximate=approximate)]


def _quick_gelu(
    scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]
) -> Sequence[Edge]:
    (x,), alpha = unpacked(inputs, "X"), number(attrs, "alpha", 1.702)
    return [scope.Mul(x, scope.Sigmoid(x if alpha == 1 else scope.Mul(x, alpha)))]


EXPANSIONS: dict[str, Expansion] = {
    "Gelu": partial(_gelu, "X", "none"),
    "BiasGelu": partial(_gelu, "A B", "none"),
    "FastGelu": partial(_gelu, "X bias?", "tanh"),
    "QuickGelu": _quick_gelu,
}
