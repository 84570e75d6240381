"""Steps that prepare numeric features, or name the scores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.types import FLOAT32, FLOAT64, INT64
from ge_core.onnx.ml.parts import (
    Attrs,
    class_labels,
    numbers_of,
)
from ge_core.onnx.scope import Expansion, Scope
from ge_core.ops.labels import ZIP_MAP
from ge_core.ops.statistics import divided_by_norm


def _scaler(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    (x,), offset, scale = inputs, numbers_of(attrs, "offset"), numbers_of(attrs, "scale")
    wide = scope.cast(x, FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
    scaled = scope.Mul(scope.Sub(wide, offset.astype(wide.dtype)), scale.astype(wide.dtype))
    return [scope.cast(scaled, FLOAT32)]


def _normalizer(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    (x,), norm = inputs, attrs.pop("norm", b"MAX")
    if norm not in (b"MAX", b"L1", b"L2"):
        raise GraphError(f"its norm is MAX, L1 or L2, not {norm!r}")
    x = scope.cast(x, FLOAT32)
    measure = getattr(scope, "ReduceMax" if norm == b"MAX" else f"Reduce{norm.decode()}")
    return [divided_by_norm(scope, x, measure(x, [-1]))]


def _imputer(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    (x,), values = inputs, {}
    for suffix, dtype in ("float", FLOAT32), ("int64", INT64):
        missing = np.array(attrs.pop(f"replaced_value_{suffix}", 0), dtype)
        values[dtype.kind] = missing, numbers_of(attrs, f"imputed_value_{suffix}s", dtype)
    missing, fills = (
        array.astype(x.dtype) for array in values["f" if x.dtype.kind == "f" else "i"]
    )
    if not len(fills):
        raise GraphError(f"it has no values to impute for {x.dtype}")
    return [scope.Where(scope.IsNaN(x) if np.isnan(missing) else scope.Equal(x, missing), fills, x)]


def _binarizer(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    (x,), threshold = inputs, attrs.pop("threshold", 0.0)
    return [scope.cast(scope.Greater(scope.widened(x), threshold), x.dtype)]


def _feature_vectorizer(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    """Joins the inputs, each cut or padded with zeros to its width."""
    widths, parts = numbers_of(attrs, "inputdimensions", INT64).tolist(), []
    for x, width in zip(inputs, widths, strict=True):
        x = scope.cast(x, FLOAT32)
        rows = scope.Unsqueeze(x, [0]) if x.shape and len(x.shape) == 1 else scope.Flatten(x)
        if not rows.shape or rows.shape[1] != width:
            rows = scope.Slice(scope.Pad(rows, [0, width], None, [1]), [0], [width], [1])
        parts.append(rows)
    return [scope.Concat(*parts, axis=1)]


def _zip_map(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    (scores,), labels = inputs, class_labels(attrs, "classlabels_int64s")
    if len(keys := dict.fromkeys(labels.tolist())) < len(labels):
        raise GraphError("its labels must differ")
    return [scope.emit(ZIP_MAP, scope.cast(scores, FLOAT32), labels=keys)]


EXPANSIONS: dict[str, Expansion] = {
    "Binarizer": _binarizer,
    "FeatureVectorizer": _feature_vectorizer,
    "Imputer": _imputer,
    "Normalizer": _normalizer,
    "Scaler": _scaler,
    "ZipMap": _zip_map,
}
