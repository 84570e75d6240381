"""BatchNormalization's rarer forms: in training, and with statistics for each position."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.onnx.operands import number, unpacked
from ge_core.onnx.scope import Expansion, Scope
from ge_core.ops import registry
from ge_core.ops.composite import Builder


def _channel_means(b: Builder, x: Edge) -> Any:
    return b.ReduceMean(x, [0, *range(2, len(x.dims))], keepdims=False)


def _channel_variances(b: Builder, x: Edge, mean: Edge) -> Any:
    centred = b.Sub(x, b.along(mean, 1, max(len(x.dims), 2)))
    return _channel_means(b, b.Mul(centred, centred))


def _in_training(scope: Scope, operands: list[Edge], attrs: dict[str, Any]) -> Sequence[Edge]:
    x, scale, bias, *running = operands
    wide, momentum = scope.widened(x), number(attrs, "momentum", 0.9)
    mean = scope.defer(_channel_means, wide)
    own = mean, scope.defer(_channel_variances, wide, mean)
    updated = (
        scope.Add(scope.Mul(old, momentum), scope.cast(scope.Mul(new, 1 - momentum), old.dtype))
        for old, new in zip(running, own, strict=True)
    )
    epsilon = number(attrs, "epsilon", 1e-5)
    return [scope.BatchNormalization(x, scale, bias, *own, epsilon=epsilon), *updated]


def _batch_norm(
    scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]
) -> Sequence[Edge]:
    operands = unpacked(inputs, "X scale B input_mean input_var")
    if attrs.pop("training_mode", 0):
        return _in_training(scope, operands, attrs)
    is_spatial, given = attrs.pop("spatial", 1), attrs.copy()
    attrs.clear()
    if is_spatial:
        op = registry.built_in("BatchNormalization")
        return registry.add_operation(scope.dag, op, operands, given, name=name).outputs
    if scope.opsets[""] >= 9:
        raise GraphError("it has no attribute 'spatial' from opset 9 on")
    x, *parameters = operands  # each position of each channel is then a channel of its own
    y = scope.BatchNormalization(scope.Flatten(x), *parameters, **given)
    return [scope.Reshape(y, scope.Shape(x), allowzero=True)]


EXPANSIONS: dict[str, Expansion] = {"BatchNormalization": _batch_norm}
