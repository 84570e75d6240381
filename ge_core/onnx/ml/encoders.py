"""Operators that look each element up among some keys."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ge_core import tuning
from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag, Node
from ge_core.graph.types import FLOAT32, FLOAT64, INT64, OBJECT, Array, DType
from ge_core.kernels.ufuncs import _ufuncs
from ge_core.onnx.ml.parts import (
    Attrs,
    label_at,
    numbers_of,
    texts_of,
)
from ge_core.onnx.ml.vocabulary import encoded
from ge_core.onnx.protos import read_shape, tensor_type
from ge_core.onnx.scope import Expansion, Scope
from ge_core.ops.composite import Builder
from ge_core.ops.gufunc import gufunc_operator
from ge_core.ops.layout import CONCAT
from ge_core.ops.selection import ENTRIES, FROM_START, ONE_HOTS

_SUFFIXES: dict[str, DType] = {"int64": INT64, "float": FLOAT32, "string": OBJECT}
_DEFAULTS = {"i": -1, "f": -0.0, "O": "_Unused"}


def _holds_text(scope: Scope, x: Edge) -> bool:
    return x.dtype == OBJECT or x in scope.labels.tables


def _searched(scope: Scope, x: Edge, keys: Array) -> Any:
    """The position of each number among the keys, or else the keys' count."""
    wide = FLOAT64 if keys.dtype.kind == "f" else INT64
    x, (distinct, firsts) = scope.cast(x, wide), np.unique(keys.astype(wide), return_index=True)
    place = scope.emit(gufunc_operator(_ufuncs.search_left), scope.constant(distinct[:-1]), x)
    is_found = scope.Equal(scope.Gather(distinct, place), x)
    if np.isnan(distinct[-1]):
        is_found = scope.Or(is_found, scope.IsNaN(x))
    return scope.Where(is_found, scope.Gather(firsts, place), len(keys))


def _located(scope: Scope, name: str, x: Edge, keys: Array) -> tuple[Any, Array, int]:
    """Prepares a look-up of each element's position among the keys, or the keys' count if it is
    none of them. Returns the operands of ENTRIES, and its lowest key. Of equal keys, the first
    counts."""
    if _holds_text(scope, x) != (keys.dtype == OBJECT) or not len(keys):
        raise GraphError("it needs keys of its input's type")
    each = np.arange(len(keys) + 1)
    if keys.dtype.kind == "i":
        lowest, highest = int(keys.min()), int(keys.max())
        if highest - lowest < tuning.KEY_TABLE_SPREAD * len(keys):
            table = np.full(highest - lowest + 2, len(keys))
            np.minimum.at(table, keys.astype(INT64) - lowest, each[:-1])
            return scope.cast(x, INT64), table, lowest
    if keys.dtype != OBJECT:
        return _searched(scope, x, keys), each, 0
    positions = {key: position for position, key in reversed([*enumerate(keys.tolist())])}
    if x in scope.labels.tables:
        texts = scope.labels.tables[x].tolist()
    else:
        texts = [*positions]
        x = encoded(scope, x, name, tensor_type(OBJECT, read_shape(scope.model.type_of(x))), texts)
    return x, np.array([*map(positions.get, texts, itertools.repeat(len(keys))), len(keys)]), 0


def looked_up(scope: Scope, name: str, x: Edge, keys: Array, choices: Array) -> Any:
    """Maps each element to the choice for its key. The last choice is for elements that are no
    key."""
    found, table, lowest = _located(scope, name, x, keys)
    return scope.emit(ENTRIES, found, scope.constant(choices[table]), lowest=lowest)


def _mapped(scope: Scope, name: str, x: Edge, keys: Array, values: Array, default: Any) -> Any:
    if len(keys) != len(values):
        raise GraphError(f"it has {len(keys)} keys, but {len(values)} values")
    choices = np.append(values, np.array(default, values.dtype))
    if choices.dtype != OBJECT:
        return looked_up(scope, name, x, keys, choices)
    return label_at(scope, choices, looked_up(scope, name, x, keys, np.arange(len(choices))))


def _listed(attrs: Attrs, prefix: str) -> Array:
    """The keys or values, from whichever of the attributes with this prefix the node has."""
    found = [np.ravel(attrs.pop(f"{prefix}_tensor", [])), texts_of(attrs, f"{prefix}_strings")]
    found += (numbers_of(attrs, f"{prefix}_{x}s", _SUFFIXES[x]) for x in ("int64", "float"))
    return max(found, key=len)


def _defaults(attrs: Attrs) -> dict[str, Any]:
    """The encoder's default value for each kind of dtype."""
    given = {dtype.kind: attrs.pop(f"default_{x}", None) for x, dtype in _SUFFIXES.items()}
    given["O"] = None if given["O"] is None else given["O"].decode()
    if "default_tensor" in attrs:
        given = dict.fromkeys(given, attrs.pop("default_tensor").item())
    return _DEFAULTS | {kind: value for kind, value in given.items() if value is not None}


def _either_way(scope: Scope, name: str, x: Edge, texts: Array, codes: Array, attrs: Attrs) -> Any:
    keys, values = (texts, codes) if _holds_text(scope, x) else (codes, texts)
    return _mapped(scope, name, x, keys, values, _defaults(attrs)[values.dtype.kind])


def _label_encoder(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    (x,) = inputs
    if len(classes := texts_of(attrs, "classes_strings")):  # its first version
        return [_either_way(scope, name, x, classes, np.arange(len(classes)), attrs)]
    keys, values = _listed(attrs, "keys"), _listed(attrs, "values")
    return [_mapped(scope, name, x, keys, values, _defaults(attrs).get(values.dtype.kind, 0))]


def _category_mapper(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    (x,), texts = inputs, texts_of(attrs, "cats_strings")
    codes = numbers_of(attrs, "cats_int64s", INT64)
    return [_either_way(scope, name, x, texts, codes, attrs)]


def _one_hot_encoder(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    (x,), keys, allows_unknown = inputs, _listed(attrs, "cats"), attrs.pop("zeros", 1)
    places = looked_up(scope, name, x, keys, np.arange(len(keys) + 1))
    if not allows_unknown:
        checker = Builder(scope.dag, f"{name}: check for an unknown category")
        places = checker.emit(FROM_START, places, scope.constant(len(keys), INT64))
    return [scope.emit(ONE_HOTS, places, widths=(len(keys),))]


def _joins_last_axis(node: Node) -> bool:
    return node.op is CONCAT and node.attrs["axis"] in (-1, len(node.outputs[0].shape or ()) - 1)


def join_one_hots(dag: Dag) -> None:
    """Replaces a Concat of several one-hot encoders with one node that writes the joined rows."""
    makers: dict[Edge | None, Node] = {}
    for position, node in enumerate(dag.nodes):
        if node.op is ONE_HOTS:
            makers[node.outputs[0]] = node
        elif makers and _joins_last_axis(node) and all(edge in makers for edge in node.inputs):
            parts = [makers[edge] for edge in node.inputs]
            places = [edge for part in parts for edge in part.inputs]
            widths = tuple(width for part in parts for width in part.attrs["widths"])
            dag.nodes[position] = Node(ONE_HOTS, places, {"widths": widths}, node.name)
            dag.nodes[position].outputs = node.outputs


EXPANSIONS: dict[str, Expansion] = {
    "CategoryMapper": _category_mapper,
    "LabelEncoder": _label_encoder,
    "OneHotEncoder": _one_hot_encoder,
}
