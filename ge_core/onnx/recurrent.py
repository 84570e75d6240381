"""RNN, GRU and LSTM, each as one product for all the inputs and then a loop over time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Node
from ge_core.graph.types import INT64, Shape, TensorInfo, is_static, shapes_agree
from ge_core.onnx.control import add_loop
from ge_core.onnx.scope import Expansion, Scope
from ge_core.ops.layout import REQUIRE_SHAPE
from ge_core.ops.quantised import scaled_product

Activation = Callable[[Scope, Edge], Any]

_DIRECTIONS = {b"forward": [False], b"reverse": [True], b"bidirectional": [False, True]}
# An activation's name -> the defaults of its alpha and beta, if it takes them.
_ACTIVATIONS: dict[str, tuple[float, ...]] = {
    "Relu": (), "Tanh": (), "Sigmoid": (), "Softsign": (), "Softplus": (), "LeakyRelu": (0.01,),
    "ThresholdedRelu": (1.0,), "Elu": (1.0,), "HardSigmoid": (0.2, 0.5), "Affine": (1.0, 0.0),
    "ScaledTanh": (1.0, 1.0),
}  # fmt: skip
_SPELLINGS = {name.lower().encode(): name for name in _ACTIVATIONS}


class _Cell(NamedTuple):
    """The weights and settings of one direction, which the loop's body uses."""

    recurrence: Edge  # R, transposed
    extra: Edge | None  # a GRU's recurrent bias, or an LSTM's peepholes
    activations: Sequence[Activation]
    is_variant: bool  # linear_before_reset, or input_forget
    terms: Sequence[Edge] = ()  # R's scale and zero point, if it is quantised


def _product(b: Scope, x: Edge, weights: Edge, terms: Sequence[Edge]) -> Any:
    if not terms:
        return b.MatMul(x, weights)
    return scaled_product(b, *b.DynamicQuantizeLinear(x), weights, *terms)


def _activate(name: str, numbers: Sequence[float], clip: float | None, b: Scope, x: Edge) -> Any:
    x = x if clip is None else b.Clip(x, -clip, clip)
    if name == "Affine":
        return b.Add(b.Mul(x, numbers[0]), numbers[1])
    if name == "ScaledTanh":
        return b.Mul(b.Tanh(b.Mul(x, numbers[1])), numbers[0])
    return getattr(b, name)(x, **dict(zip(("alpha", "beta"), numbers, strict=False)))


def _activations(attrs: dict[str, Any], defaults: list[str], count: int) -> Iterator[Activation]:
    """The activations, `count` for each direction. `clip` doesn't apply to an LSTM's third."""
    names = [_SPELLINGS.get(name.lower()) for name in attrs.pop("activations", [])] or defaults
    if None in names or len(names) < len(defaults):
        raise GraphError(f"it needs {len(defaults)} activations, among {', '.join(_ACTIVATIONS)}")
    given = [iter(attrs.pop(f"activation_{which}", [])) for which in ("alpha", "beta")]
    clip = attrs.pop("clip", None)
    for position, name in enumerate(map(str, names)):
        numbers = [*map(next, given, _ACTIVATIONS[name])]
        yield partial(_activate, name, numbers, None if position % count == 2 else clip)


def _rnn(b: Scope, cell: _Cell, row: Edge, h: Edge) -> list[Edge]:
    return [cell.activations[0](b, b.Add(b.MatMul(h, cell.recurrence), row))]


def _gru(b: Scope, cell: _Cell, row: Edge, h: Edge) -> list[Edge]:
    """Adds one time step of a GRU, and returns its new state."""
    (gate, squash), thirds = cell.activations, partial(b.Split, axis=-1, num_outputs=3)
    given = thirds(row)

    def recurrent(state: Edge, weights: Edge, bias: Edge | None) -> Any:
        return b.MatMul(state, weights) if bias is None else b.Add(b.MatMul(state, weights), bias)

    if cell.is_variant:
        fed = thirds(recurrent(h, cell.recurrence, cell.extra))
    else:
        weights = thirds(cell.recurrence)
        biases = [None] * 3 if cell.extra is None else thirds(cell.extra)
        fed = [recurrent(h, weights[i], biases[i]) for i in range(2)]
    keep, reset = (gate(b, b.Add(fed[i], given[i])) for i in range(2))
    if cell.is_variant:
        past = b.Mul(reset, fed[2])
    else:
        past = recurrent(b.Mul(reset, h), weights[2], biases[2])
    new = squash(b, b.Add(past, given[2]))
    return [b.Add(b.Mul(b.Sub(1, keep), new), b.Mul(keep, h))]


def _lstm(b: Scope, cell: _Cell, row: Edge, h: Edge, c: Edge) -> list[Edge]:
    gate, squash_input, squash_output = cell.activations
    totals = b.Split(
        b.Add(_product(b, h, cell.recurrence, cell.terms), row), axis=-1, num_outputs=4
    )
    peepholes = cell.extra and b.Split(cell.extra, num_outputs=3)

    def opening(index: int, memory: Edge) -> Any:
        total = totals[index]
        return gate(b, b.Add(total, b.Mul(peepholes[index], memory)) if peepholes else total)

    take = opening(0, c)
    keep = b.Sub(1, take) if cell.is_variant else opening(2, c)
    c = b.Add(b.Mul(keep, c), b.Mul(take, squash_input(b, totals[3])))
    return [b.Mul(opening(1, c), squash_output(b, c)), c]


# Adds the nodes of one time step: (scope, cell, input row, *state) -> new state.
CellRule = Callable[..., list[Edge]]
_DEFAULTS: dict[CellRule, list[str]] = {
    _rnn: ["Tanh"],
    _gru: ["Sigmoid", "Tanh"],
    _lstm: ["Sigmoid", "Tanh", "Tanh"],
}
_GATES: dict[CellRule, int] = {_rnn: 1, _gru: 3, _lstm: 4}


def _declared_shapes(step: CellRule, count: int, size: Any, batch_first: bool) -> dict[str, Shape]:
    """The shapes of the inputs after X, for `count` directions and a hidden_size or None."""
    if size is not None and not (isinstance(size, int) and size > 0):
        raise GraphError(f"hidden_size must be a positive integer, not {size!r}")
    rows = size and size * _GATES[step]
    state = (None, count, size) if batch_first else (count, None, size)
    return {
        "W": (count, rows, None),
        "R": (count, rows, size),
        "B": (count, rows and 2 * rows),
        "sequence_lens": (None,),
        "initial_h": state,
        "initial_c": state,
        "P": (count, size and 3 * size),
    }


def _checked(scope: Scope, name: str, edge: Any, port: str, shape: Shape, reason: str) -> Any:
    """The edge, through a node that checks its shape unless that is already known to fit."""
    if edge is None or (is_static(edge.shape) and shapes_agree(edge.shape, shape)):
        return edge
    attrs = {"input": TensorInfo(port, edge.dtype, shape), "reason": reason}
    return scope.dag.add(Node(REQUIRE_SHAPE, [edge], attrs, f"{name}/{port}")).outputs[0]


def _transposed(scope: Scope, weights: Edge, direction: int) -> Any:
    """One direction's weights, transposed. Constants are sliced here, since folding nodes takes
    much of the time to load a model."""
    if weights.data is not None:
        return scope.constant(weights.data[direction].T)
    return scope.Transpose(scope.Gather(weights, direction))


def _halves(scope: Scope, bias: Edge, direction: int) -> Any:
    if bias.data is not None:
        return [*map(scope.constant, np.split(bias.data[direction], 2))]
    return scope.Split(scope.Gather(bias, direction), num_outputs=2)


def _one_direction(
    scope: Scope,
    name: str,
    step: CellRule,
    cell: _Cell,
    rows: Edge,
    state: list[Edge],
    lengths: Edge | None,
    reverse: bool,
) -> Sequence[Edge]:
    """Adds the loop of one direction, and returns the last state, then every h. A sequence that has
    ended keeps its state and gives 0."""

    def read(body: Scope, position: Edge, values: list[Edge]) -> Sequence[Edge]:
        *old, row = values
        inner = cell._replace(
            recurrence=body.capture(cell.recurrence),
            extra=cell.extra and body.capture(cell.extra),
            terms=[*map(body.capture, cell.terms)],
        )
        new = step(body, inner, row, *old)
        if lengths is None:
            return [body.constant(True), *new, new[0]]
        is_live = body.Less(position, body.capture(lengths))
        kept = map(partial(body.Where, is_live), new, old)
        return [body.constant(True), *kept, body.Where(is_live, new[0], 0)]

    return add_loop(scope, name, state, [rows], read, reverse=reverse)


def _recurrent(
    step: CellRule,
    scope: Scope,
    name: str,
    inputs: list[Any],
    attrs: dict[str, Any],
    terms: Sequence[Edge] = (),
) -> Sequence[Edge]:
    """Expands an RNN, GRU or LSTM, whose time step is `step`. `terms` are the scales and zero
    points of W and then R, if those are quantised."""
    x, *others = inputs + [None] * (8 - len(inputs))
    directions = _DIRECTIONS.get(attrs.pop("direction", b"forward"))
    if directions is None or None in (x, *others[:2]) or len(inputs) > (8 if step is _lstm else 6):
        raise GraphError("it needs X, W, R and a known direction")
    is_variant = attrs.pop("input_forget" if step is _lstm else "linear_before_reset", 0)
    count, batch_first = len(_DEFAULTS[step]), attrs.pop("layout", 0)
    activations = [*_activations(attrs, _DEFAULTS[step] * len(directions), count)]
    size = attrs.pop("hidden_size", None)
    shapes = _declared_shapes(step, len(directions), size, batch_first)
    reason = " for its direction" + (f" and a hidden_size of {size}" if size else "")
    w, r, bias, lengths, h, c, peepholes = (
        _checked(scope, name, edge, port, shape, reason)
        for edge, (port, shape) in zip(others, shapes.items(), strict=True)
    )
    if batch_first:
        x, h, c = (edge and scope.Transpose(edge, perm=[1, 0, 2]) for edge in (x, h, c))
    lengths = lengths and scope.Unsqueeze(scope.cast(lengths, INT64), [1])
    starts, zeros = [h, c][: 1 + (step is _lstm)], None
    if None in starts:
        shape = scope.Concat(scope.Shape(x, start=1, end=2), scope.Shape(r, start=2), axis=0)
        zeros = scope.ConstantOfShape(shape, value=np.zeros((), x.dtype))

    results = []
    for index, reverse in enumerate(directions):
        own_terms = [scope.Gather(edge, index) for edge in terms]
        rows = _product(scope, x, _transposed(scope, w, index), own_terms[:2])
        extra = peepholes and scope.Gather(peepholes, index)
        if bias is not None:
            first, second = _halves(scope, bias, index)
            rows = scope.Add(rows, first if step is _gru else scope.Add(first, second))
            extra = second if step is _gru else extra
        state: list[Any] = [scope.Gather(edge, index) if edge else zeros for edge in starts]
        cell = _Cell(
            _transposed(scope, r, index),
            extra,
            activations[index * count :][:count],
            is_variant,
            own_terms[2:],
        )
        results.append(_one_direction(scope, name, step, cell, rows, state, lengths, reverse))

    def stacked(edges: Sequence[Edge], axis: int) -> Any:
        parts = [scope.Unsqueeze(edge, [axis]) for edge in edges]
        return parts[0] if len(parts) == 1 else scope.Concat(*parts, axis=axis)

    *last, ys = zip(*results, strict=True)
    if lengths is not None:  # an empty sequence has no last state
        last = [
            tuple(scope.Where(scope.Greater(lengths, 0), x, 0) for x in edges) for edges in last
        ]
    y = scope.Transpose(stacked(ys, 1), perm=[2, 0, 1, 3]) if batch_first else stacked(ys, 1)
    return [y, *(stacked(edges, int(bool(batch_first))) for edges in last)]


quantised_lstm = partial(_recurrent, _lstm)
EXPANSIONS: dict[str, Expansion] = {
    "RNN": partial(_recurrent, _rnn),
    "GRU": partial(_recurrent, _gru),
    "LSTM": partial(_recurrent, _lstm),
}
