"""A node's attributes and declared inputs, in the form in which ge_kernel.h reads them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ge_core._chain import ATTRIBUTE_KINDS
from ge_core.errors import GraphError
from ge_core.graph.ir import Node
from ge_core.graph.op_desc import Spans, input_spans, is_variadic
from ge_core.graph.operator import Attrs, Kind

Record = tuple[str, int, int, bytes]  # name, kind, count, payload


def _records(name: str, value: Any) -> list[Record]:
    """The forms in which a kernel may read one attribute: as text, or as floats and perhaps
    ints."""
    if isinstance(value, str | bytes):
        text = value.encode("utf-8", "backslashreplace") if isinstance(value, str) else value
        return [(name, ATTRIBUTE_KINDS["string"], len(text), text + b"\0")]
    try:
        numbers = np.asarray(value)
    except ValueError:
        numbers = np.array(None)
    if numbers.dtype.kind not in "biuf":
        raise GraphError(
            f"attribute {name!r} is {value!r}, but a native kernel reads only text, "
            "real numbers and lists of them"
        )
    forms: dict[str, Any] = {"floats": numbers.astype(np.float64)}
    with np.errstate(invalid="ignore"):
        whole = numbers.astype(np.int64)
    if np.array_equal(whole, numbers):
        forms["ints"] = whole
    return [(name, ATTRIBUTE_KINDS[kind], a.size, a.tobytes()) for kind, a in forms.items()]


def encode(attrs: Attrs, spans: Spans) -> list[Record]:
    """The records of the attributes and declared inputs. An attribute that is None is left out."""
    records = []
    for name, value in attrs.items():
        if not isinstance(name, str):
            raise GraphError(f"attribute names are strings, not {name!r}")
        if value is not None:
            records += _records(name, value)
    for name, span in spans.items():
        records.append((name, ATTRIBUTE_KINDS["port"], 2, np.array(span, np.int64).tobytes()))
    return records


def node_spans(node: Node) -> Spans:
    if node.op.kind is Kind.CALL:
        return {}  # a call declares no inputs
    counts = {}
    for position, port in enumerate(node.op.inputs):
        given = node.inputs[position : None if is_variadic(port) else position + 1]
        counts[port] = sum(edge is not None for edge in given)
    return input_spans(counts)
