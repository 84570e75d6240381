"""Chooses an expansion by what a node is given: strings, or a definition from before opset 7."""

from __future__ import annotations

from functools import partial
from typing import Any

from ge_core.onnx import functions, strings
from ge_core.onnx.microsoft import tokenizer
from ge_core.onnx.protos import domain_of
from ge_core.onnx.scope import Expansion, Scope
from ge_core.onnx.standard import legacy, reshaping, text
from ge_core.ops.registry import OLDEST_OPSET

_OF_STRINGS = {"": reshaping.OF_STRINGS | text.EXPANSIONS, "com.microsoft": tokenizer.EXPANSIONS}


def variant_of(scope: Scope, node: Any, inputs: list[Any]) -> Expansion | None:
    """The expansion for this node, or None if its ordinary operator or expansion applies."""
    if (opset := scope.opsets.get("", OLDEST_OPSET)) < OLDEST_OPSET and not domain_of(node):
        old, known = (functions.schema_of(node, version) for version in (opset, OLDEST_OPSET))
        if old and known and old.since_version != known.since_version:
            return partial(legacy.upgraded, node.op_type)
    if inputs and strings.holds_strings(scope, inputs[0]):
        return _OF_STRINGS.get(domain_of(node), {}).get(node.op_type)
    return None
