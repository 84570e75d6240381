"""Runs a small dataflow graph millions of times from Python, in one native call each."""

from ge_core._chain import BufferPool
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
from ge_core.runtime.single_op import run_op
from ge_core.runtime.subgraph_context import SubgraphContext
from ge_core.runtime.subscribers import Event
from ge_core.tracing.control import cond, scan, switch, while_loop
from ge_core.tracing.graph import Graph
from ge_core.tracing.jit import call, jit
from ge_core.tracing.stream import Stream
from ge_core.tracing.value import Value

__all__ = [
    "AllocType",
    "BufferPool",
    "Cancelled",
    "Chain",
    "Error",
    "Event",
    "Executor",
    "Graph",
    "GraphError",
    "InputError",
    "KernelContext",
    "KernelContextHolder",
    "KernelError",
    "KernelRunContextBuilder",
    "MemUtils",
    "Mode",
    "NativeKernel",
    "OpDesc",
    "OpsKernelBuilder",
    "Position",
    "RunContext",
    "StateError",
    "Stream",
    "SubgraphContext",
    "TBufConfig",
    "TQueConfig",
    "TaskDef",
    "TopologicalResourceGuard",
    "Value",
    "call",
    "cond",
    "get_include",
    "jit",
    "load_onnx",
    "register_engine",
    "register_op",
    "run_op",
    "scan",
    "switch",
    "while_loop",
]
