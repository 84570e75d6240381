"""Runs a small dataflow graph millions of times from Python, in one native call each.

Each name is imported when it is first used, so a program loads only the parts that it needs. The
inner packages import nothing themselves: with such a cycle, a thread could find a module half made.
"""

import importlib
import os
import sys
from typing import TYPE_CHECKING

from ge_core import forks
from ge_core.version import VERSION


def _is_command() -> bool:
    """Whether this import is the start of `ge-core` or of `python -m ge_core`."""
    program = sys.argv[0] if sys.argv else ""
    if program == "-m":  # Python is still looking for the module
        return any(word in ("ge_core", "-mge_core") for word in sys.orig_argv)
    return os.path.basename(program) == "ge-core"


# The command imports it later, where it can turn a wrong GE_CORE_ISA into a one-line error.
if not _is_command():
    importlib.import_module("ge_core.isa")

__version__ = VERSION
__all__ = [
    "AllocType", "BufferPool", "Cancelled", "Chain", "Error", "Event", "Executor", "Explanation",
    "Graph", "GraphError", "InputError", "KernelContext", "KernelContextHolder", "KernelError",
    "KernelRunContextBuilder", "MemUtils", "Mode", "NativeKernel", "OpDesc", "OpsKernelBuilder",
    "Position", "Profile", "RunContext", "StateError", "Stream", "StreamBatch", "SubgraphContext",
    "TBufConfig", "TQueConfig", "TaskDef", "TopologicalResourceGuard", "Value", "call", "compile",
    "cond", "get_include", "jit", "load_onnx", "register_engine", "register_op", "run_op", "scan",
    "switch", "vmap", "while_loop",
]  # fmt: skip

_HOMES = {
    name: home
    for home, names in {
        "_chain": "BufferPool",
        "compiler.explanation": "Explanation",
        "engines.base": "Mode OpsKernelBuilder RunContext TaskDef",
        "engines.native.kernel": "NativeKernel get_include",
        "engines.built_in": "register_engine",
        "errors": "Cancelled Error GraphError InputError KernelError StateError",
        "graph.memory": "AllocType MemUtils Position TBufConfig TQueConfig",
        "graph.op_desc": "OpDesc",
        "onnx": "load_onnx",
        "ops.custom": "register_op",
        "runtime.chains": "Chain TopologicalResourceGuard",
        "runtime.executor": "Executor",
        "runtime.kernel_context": "KernelContext KernelContextHolder KernelRunContextBuilder",
        "runtime.profile": "Profile",
        "runtime.single_op": "run_op",
        "runtime.subgraph_context": "SubgraphContext",
        "runtime.subscribers": "Event",
        "tracing.control": "cond scan switch while_loop",
        "tracing.graph": "Graph",
        "tracing.decorators": "compile jit vmap",
        "tracing.kernel_calls": "call",
        "tracing.stream": "Stream",
        "tracing.stream_batch": "StreamBatch",
        "tracing.value": "Value",
    }.items()
    for name in names.split()
}

if TYPE_CHECKING:
    from ge_core import isa as isa
    from ge_core import onnx as onnx
    from ge_core._chain import BufferPool
    from ge_core.compiler.explanation import Explanation
    from ge_core.engines.base import Mode, OpsKernelBuilder, RunContext, TaskDef
    from ge_core.engines.native.kernel import NativeKernel, get_include
    from ge_core.engines.registry import register_engine
    from ge_core.errors import Cancelled, Error, GraphError, InputError, KernelError, StateError
    from ge_core.graph.memory import AllocType, MemUtils, Position, TBufConfig, TQueConfig
    from ge_core.graph.op_desc import OpDesc
    from ge_core.onnx import load_onnx
    from ge_core.ops.custom import register_op
    from ge_core.runtime.chains import Chain, TopologicalResourceGuard
    from ge_core.runtime.executor import Executor
    from ge_core.runtime.kernel_context import (
        KernelContext,
        KernelContextHolder,
        KernelRunContextBuilder,
    )
    from ge_core.runtime.profile import Profile
    from ge_core.runtime.single_op import run_op
    from ge_core.runtime.subgraph_context import SubgraphContext
    from ge_core.runtime.subscribers import Event
    from ge_core.tracing.control import cond, scan, switch, while_loop
    from ge_core.tracing.decorators import compile, jit, vmap
    from ge_core.tracing.graph import Graph
    from ge_core.tracing.kernel_calls import call
    from ge_core.tracing.stream import Stream
    from ge_core.tracing.stream_batch import StreamBatch
    from ge_core.tracing.value import Value
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES and name not in ("dask", "onnx"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = forks.imported(f"{__name__}.{_HOMES.get(name, name)}")
        return globals().setdefault(name, getattr(module, name) if name in _HOMES else module)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
