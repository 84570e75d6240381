"""Operators that make a tensor of a map. They read dicts, so they are Python kernels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.types import FLOAT32, INT64, OBJECT, Array, DType, Shape
from ge_core.onnx.ml.parts import Attrs, numbers_of, texts_of
from ge_core.onnx.protos import tensor_type
from ge_core.onnx.scope import Expansion, Scope
from ge_core.onnx.strings import STRING
from ge_core.ops.custom import PythonCall, TensorCall, python_tensor_call
from ge_core.ops.rules import element_type

_CASTS: dict[bytes, DType] = {b"TO_FLOAT": FLOAT32, b"TO_INT64": INT64, b"TO_STRING": OBJECT}


def _call(scope: Scope, name: str, kernel: Any, x: Edge, dtype: DType, shape: Shape) -> Edge:
    if dtype == OBJECT:
        edge = scope.dag.add(PythonCall(kernel, [x], name)).outputs[0]
        return scope.model.note_type(edge, tensor_type(OBJECT, shape))
    op = python_tensor_call([(dtype, shape)])
    return scope.dag.add(TensorCall(kernel, [x], name, op, False)).outputs[0]


def _value_dtype(scope: Scope, x: Edge) -> DType:
    code = scope.model.type_of(x).map_type.value_type.tensor_type.elem_type
    if not code:
        raise GraphError("it takes a map whose values are numbers or strings")
    return OBJECT if code == STRING else element_type(code)


def _vectorised(columns: Mapping[Any, list[int]], width: int, dtype: DType, given: Any) -> Array:
    maps = given if isinstance(given, list) else [given]
    rows = np.full((len(maps), width), "" if dtype == OBJECT else 0, dtype)
    for row, entries in zip(rows, maps, strict=True):
        for key, value in entries.items():
            for column in columns.get(key, ()):
                row[column] = value
    return rows


def _dict_vectorizer(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    (x,), columns = inputs, dict[Any, list[int]]()
    lists = texts_of(attrs, "string_vocabulary"), numbers_of(attrs, "int64_vocabulary", INT64)
    keys, dtype = max(lists, key=len).tolist(), _value_dtype(scope, x)
    for column, key in enumerate(keys):
        columns.setdefault(key, []).append(column)
    kernel = partial(_vectorised, columns, len(keys), dtype)
    return [_call(scope, name, kernel, x, dtype, (None, len(keys)))]


def _in_key_order(width: int | None, dtype: DType, entries: Mapping[int, Any]) -> Array:
    """A row of the map's values, in the order of their keys. With a width, each key is its value's
    position."""
    if width is not None and min(entries, default=0) < 0:
        raise ValueError("the keys must not be negative")
    keys = sorted(entries) if width is None else range(width)
    if dtype == OBJECT:
        texts = (entries.get(key, "0.f") for key in keys)  # as onnxruntime pads
        return np.array([[x if isinstance(x, str) else f"{x:f}" for x in texts]], OBJECT)
    number = int if dtype == INT64 else float
    return np.array([[number(entries.get(key, 0)) for key in keys]], dtype)


def _cast_map(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    (x,), dtype = inputs, _CASTS.get(attrs.pop("cast_to", b"TO_FLOAT"))
    form, width = attrs.pop("map_form", b"DENSE"), attrs.pop("max_map", 1)
    _value_dtype(scope, x)
    if dtype is None or form not in (b"DENSE", b"SPARSE") or type(width) is not int or width < 1:
        raise GraphError("its cast_to, map_form or max_map is not valid")
    width = width if form == b"SPARSE" else None
    return [_call(scope, name, partial(_in_key_order, width, dtype), x, dtype, (1, width))]


EXPANSIONS: dict[str, Expansion] = {"CastMap": _cast_map, "DictVectorizer": _dict_vectorizer}
