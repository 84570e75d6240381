"""LSTM, as one product for all the inputs and then a loop over time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.ir import Edge
from ge_core.onnx.control import Expansion, add_loop

if TYPE_CHECKING:
    from ge_core.onnx.importer import Scope

_DIRECTIONS = {b"forward": [False], b"reverse": [True], b"bidirectional": [False, True]}
_ACTIVATIONS = [b"Sigmoid", b"Tanh", b"Tanh"]


def _one_direction(
    scope: Scope, name: str, x: Edge, parts: Sequence[Any], reverse: bool
) -> Sequence[Edge]:
    """`parts` are this direction's W, R, B, first h and c, and P. Gives the last h and c, and Y."""
    w, r, bias, h, c, peepholes = parts
    gates = scope.op("MatMul", x, scope.op("Transpose", w))
    if bias is not None:
        gates = scope.op("Add", gates, scope.op("Add", *scope.op("Split", bias, num_outputs=2)))
    if h is None or c is None:
        shape = [scope.op("Shape", edge, start=1, end=2) for edge in (x, r)]
        zeros = scope.op(
            "ConstantOfShape", scope.op("Concat", *shape, axis=0), value=np.zeros((), x.dtype)
        )
        h, c = h or zeros, c or zeros

    def read(body: Scope, position: Edge, values: list[Edge]) -> Sequence[Edge]:
        (h, c, row), op = values, body.op
        total = op("Add", op("MatMul", h, op("Transpose", body.capture(r))), row)
        take, give, keep, new = op("Split", total, axis=-1, num_outputs=4)
        peeks = None if peepholes is None else op("Split", body.capture(peepholes), num_outputs=3)

        def gate(value: Edge, index: int, cell: Edge) -> Any:
            return op(
                "Sigmoid",
                value if peeks is None else op("Add", value, op("Mul", peeks[index], cell)),
            )

        c = op("Add", op("Mul", gate(keep, 2, c), c), op("Mul", gate(take, 0, c), op("Tanh", new)))
        h = op("Mul", gate(give, 1, c), op("Tanh", c))
        return [body.constant(True), h, c, h]

    return add_loop(scope, name, [h, c], [gates], read, reverse=reverse)


def _lstm(scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]) -> Sequence[Edge]:
    x, w, r, bias, lengths, h, c, peepholes = inputs + [None] * (8 - len(inputs))
    directions = _DIRECTIONS.get(attrs.pop("direction", b"forward"))
    if directions is None or None in (x, w, r) or lengths is not None:
        raise GraphError("it needs X, W, R and a known direction, and takes no sequence_lens")
    attrs.pop("hidden_size", None)  # R's shape says the same
    for key, default in [
        ("activations", _ACTIVATIONS * len(directions)),
        ("input_forget", 0),
        ("layout", 0),
    ]:
        if attrs.get(key) == default:
            del attrs[key]
    results = []
    for index, reverse in enumerate(directions):
        parts = [edge and scope.op("Gather", edge, index) for edge in (w, r, bias, h, c, peepholes)]
        results.append(_one_direction(scope, name, x, parts, reverse))

    def stacked(edges: Sequence[Edge], axis: int) -> Any:
        parts = [scope.op("Unsqueeze", edge, [axis]) for edge in edges]
        return parts[0] if len(parts) == 1 else scope.op("Concat", *parts, axis=axis)

    last_h, last_c, ys = zip(*results, strict=True)
    return [stacked(ys, 1), stacked(last_h, 0), stacked(last_c, 0)]


EXPANSIONS: dict[str, Expansion] = {"LSTM": _lstm}
