"""The standard ONNX backend interface, as `onnx.backend.test.BackendTest` takes it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, defs, helper
from onnx.backend.base import BackendRep, namedtupledict

from ge_core.onnx.load import load_onnx
from ge_core.runtime.executor import Executor

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_OPTIONS = ("threads", "scheduler", "optimize", "codegen", "fallback", "kernels")


class Prepared(BackendRep):
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._results = namedtupledict("Outputs", [info.name for info in executor.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` are a list, a mapping by name, or the one array."""
        if isinstance(inputs, Mapping):
            return self._results(*self._executor._run_feeds(inputs))
        results = self._executor(*(inputs if isinstance(inputs, list | tuple) else [inputs]))
        return self._results(*([results] if len(self._executor.outputs) == 1 else results or ()))


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def is_compatible(model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
    return supports_device(device)


def prepare(model: ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
    """Compiles the model. `kwargs` may hold the options of `load_onnx` that `_OPTIONS` lists."""
    if not supports_device(device):
        raise ValueError(f"ge_core runs on the CPU, not on {device!r}")
    return Prepared(load_onnx(model, **{key: kwargs[key] for key in _OPTIONS if key in kwargs}))


def run_model(
    model: ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
) -> tuple[Any, ...]:
    return prepare(model, device, **kwargs).run(inputs)


def run_node(
    node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
) -> tuple[Any, ...]:
    feeds = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
    given = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    made = [*map(helper.make_empty_tensor_value_info, filter(None, node.output))]
    opset = helper.make_opsetid(node.domain, kwargs.get("opset_version", defs.onnx_opset_version()))
    model = helper.make_model(helper.make_graph([node], "node", given, made), opset_imports=[opset])
    return run_model(model, feeds, device, **kwargs)
