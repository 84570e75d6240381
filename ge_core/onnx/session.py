"""A stand-in for onnxruntime's InferenceSession."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ge_core.errors import InputError
from ge_core.graph.types import Array
from ge_core.onnx.load import load_onnx
from ge_core.runtime.executor import Executor

if TYPE_CHECKING:
    from ge_core.onnx.load import Model


class InferenceSession:
    """Runs a model on the CPU. Of the options, it reads `intra_op_num_threads`; 0 is one."""

    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
    ):
        executor = load_onnx(
            path_or_bytes, threads=getattr(sess_options, "intra_op_num_threads", 0) or 1
        )
        self.__setstate__(executor)

    def __getstate__(self) -> Executor:
        return self._executor

    def __setstate__(self, executor: Executor) -> None:
        self._executor, self._run = executor, executor._run_feeds
        self._positions = {info.name: position for position, info in enumerate(executor.outputs)}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Array]:
        """The named outputs, or all of them for None."""
        outputs = self._run(input_feed)
        if not output_names:
            return outputs
        try:
            chosen = [outputs[self._positions[name]] for name in output_names]
        except KeyError as error:
            known = ", ".join(map(repr, self._positions))
            raise InputError(f"unknown output {error}; the outputs are {known}") from None
        if len(set(output_names)) < len(chosen):
            return [output.copy() for output in chosen]
        return chosen
