"""ge.load_onnx."""

from __future__ import annotations

import sys
from collections.abc import Container, Mapping
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from ge_core import forks
from ge_core.compiler.collector import collector_paused
from ge_core.compiler.options import Options
from ge_core.engines.native.kernel import NativeKernel
from ge_core.runtime.executor import Executor

if TYPE_CHECKING:
    from ge_core.onnx.messages import ModelProto
    from ge_core.onnx.protos import Model

_MESSAGES = "ge_core.onnx.messages"  # once this is imported, onnx is known to be installed


@collector_paused()
def read_model(source: Model, options: Any = None) -> ModelProto:
    """The model, with any changes that a session's options ask for."""
    if _MESSAGES not in sys.modules and find_spec("onnx") is None:
        raise ImportError("loading a model needs the onnx package: pip install onnx")
    with forks.delayed:
        from ge_core.onnx.overrides import apply_overrides, has_overrides
        from ge_core.onnx.protos import parse

    return parse(source, partial(apply_overrides, options) if has_overrides(options) else None)


@collector_paused()
def compile_model(
    model: ModelProto,
    options: Options,
    fallback: bool,
    kernels: Mapping[str, Any] | None,
    overridden: Container[str] = (),
) -> Executor:
    with forks.delayed:
        from ge_core.onnx.importer import import_model
        from ge_core.onnx.protos import read_shape

    for title, kernel in (kernels or {}).items():
        if not (isinstance(title, str) and (callable(kernel) or isinstance(kernel, NativeKernel))):
            raise TypeError(
                f"kernels maps names to functions or NativeKernels, not {title!r} to {kernel!r}"
            )
    dag = import_model(model, fallback, kernels or {}, overridden)
    return Executor(dag, options, [read_shape(info.type) for info in model.graph.output])


def load_onnx(
    model: Model,
    *,
    threads: int | None = 1,
    scheduler: str = "auto",
    optimize: bool = True,
    codegen: str = "auto",
    fallback: bool = True,
    kernels: Mapping[str, Any] | None = None,
) -> Executor:
    """An Executor of an ONNX model, given as a path, bytes, a binary file or a ModelProto.

    An operator with no native kernel runs through onnx.reference, with a warning, or without
    `fallback` is a GraphError. `kernels` maps "domain.Operator" to a NativeKernel, or to a function
    of the inputs and, by name, the attributes.
    """
    return compile_model(
        read_model(model), Options(threads, scheduler, optimize, codegen), fallback, kernels
    )
