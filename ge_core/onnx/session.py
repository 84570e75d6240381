"""A replacement for onnxruntime's InferenceSession."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ge_core.compiler.options import Options
from ge_core.errors import InputError
from ge_core.onnx.load import compile_model, read_model
from ge_core.runtime.executor import Executor

if TYPE_CHECKING:
    from onnx import ValueInfoProto

    from ge_core.onnx.protos import Model

_PROVIDER = "CPUExecutionProvider"


class NodeArg(NamedTuple):
    """An input or output, as the model declares it."""

    name: str
    type: str  # such as "tensor(float)"
    shape: list[int | str | None]


def _node_arg(info: ValueInfoProto) -> NodeArg:
    from ge_core.onnx.protos import read_shape, type_name

    held = info.type.optional_type.elem_type if info.type.HasField("optional_type") else info.type
    return NodeArg(info.name, type_name(info.type), [*(read_shape(held) or ())])


class ModelMetadata(NamedTuple):
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """Runs a model on the CPU, whatever `providers` says.

    Of `sess_options` it reads `intra_op_num_threads`, where 0 means one thread. `fallback` and
    `kernels` are as for `load_onnx`.
    """

    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        *,
        fallback: bool = True,
        kernels: Mapping[str, Any] | None = None,
        **ignored: Any,
    ):
        model = read_model(path_or_bytes)
        threads = getattr(sess_options, "intra_op_num_threads", 0) or 1
        self._settings = Options(threads, "auto", True), fallback, kernels
        self._executor = compile_model(model, *self._settings)
        graph = model.graph
        declared, self._outputs = ([*map(_node_arg, side)] for side in (graph.input, graph.output))
        needed = {info.name for info in self._executor.inputs}
        self._inputs = [arg for arg in declared if arg.name in needed]
        # Before IR version 4, every initializer had to be listed as an input.
        self._optional = {
            x.name: x for x in declared if x.name not in needed and model.ir_version > 3
        }
        self._content = model.SerializeToString() if self._optional else b""
        self._overriding: dict[frozenset[str], Executor] = {}
        self._positions = {arg.name: position for position, arg in enumerate(self._outputs)}
        self._metadata = ModelMetadata(
            model.producer_name,
            graph.name,
            graph.doc_string,
            model.domain,
            model.doc_string,
            model.model_version,
            {entry.key: entry.value for entry in model.metadata_props},
        )

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The named outputs, or all of them for None."""
        executor = self._executor_for(input_feed) if self._optional else self._executor
        outputs = executor._run_feeds(input_feed)
        if not output_names:
            return outputs
        try:
            chosen = [outputs[self._positions[name]] for name in output_names]
        except KeyError as error:
            known = ", ".join(map(repr, self._positions))
            raise InputError(f"unknown output {error}; the outputs are {known}") from None
        if len(set(output_names)) < len(chosen):
            from ge_core.onnx.objects import copied

            return [*map(copied, chosen)]
        return chosen

    def _executor_for(self, feeds: Mapping[str, Any]) -> Executor:
        """Initializers are constants, so each set that feeds override needs its own Executor."""
        names = frozenset(self._optional.keys() & feeds)
        if names and names not in self._overriding:
            self._overriding[names] = compile_model(
                read_model(self._content), *self._settings, names
            )
        return self._overriding[names] if names else self._executor

    def get_inputs(self) -> list[NodeArg]:
        return [*self._inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [*self._outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [*self._optional.values()]

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_providers(self) -> list[str]:
        return [_PROVIDER]
