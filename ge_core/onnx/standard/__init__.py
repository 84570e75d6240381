"""Operators of ai.onnx that are written in terms of others."""

from ge_core.onnx.scope import Expansion

EXPANSIONS: dict[str, Expansion] = {}
