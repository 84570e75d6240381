"""ge.load_onnx."""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ge_core.compiler.options import Options
from ge_core.runtime.executor import Executor

if TYPE_CHECKING:
    from onnx import ModelProto

    Model = str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto


def load_onnx(
    model: Model, *, threads: int | None = 1, scheduler: str = "auto", optimize: bool = True
) -> Executor:
    """An Executor of an ONNX model, given as a path, as bytes or as a ModelProto."""
    if find_spec("onnx") is None:
        raise ImportError("loading a model needs the onnx package: pip install onnx")
    from ge_core.onnx.importer import import_model

    dag, outputs = import_model(model)
    return Executor(dag, Options(threads, scheduler, optimize), outputs)
