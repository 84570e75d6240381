"""Runs a small dataflow graph millions of times from Python, in one native call each."""

from ge_core.errors import Error, GraphError, InputError, KernelError, StateError
from ge_core.graph.op_desc import OpDesc
from ge_core.onnx import load_onnx
from ge_core.runtime.executor import Executor
from ge_core.runtime.kernel_context import KernelRunContextBuilder
from ge_core.runtime.subgraph_context import SubgraphContext
from ge_core.tracing.graph import Graph
from ge_core.tracing.value import Value

__all__ = [
    "Error",
    "Executor",
    "Graph",
    "GraphError",
    "InputError",
    "KernelError",
    "KernelRunContextBuilder",
    "OpDesc",
    "StateError",
    "SubgraphContext",
    "Value",
    "load_onnx",
]
