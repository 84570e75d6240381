"""A replacement for onnxruntime's InferenceSession."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from ge_core import forks
from ge_core.compiler.options import Options
from ge_core.errors import Cancelled, InputError
from ge_core.onnx.environment import PROVIDER
from ge_core.onnx.load import compile_model, read_model
from ge_core.onnx.records import ModelMetadata, NodeArg
from ge_core.onnx.settings import RunOptions, SessionOptions
from ge_core.onnx.statuses import BINDING, COMPILING, READING, RUNNING, raise_widened
from ge_core.runtime.executor import Executor

if TYPE_CHECKING:
    from ge_core.onnx.binding import IOBinding
    from ge_core.onnx.messages import ModelProto
    from ge_core.onnx.protos import Model
    from ge_core.onnx.values import OrtValue
    from ge_core.runtime.profile import Profile

_T = TypeVar("_T")


def _stoppably(run_options: Any, function: Callable[[_T], Any], argument: _T) -> Any:
    """Calls the function so that `run_options.terminate` stops it."""
    if isinstance(run_options, RunOptions):
        return run_options._stop.call(function, argument)
    if getattr(run_options, "terminate", False):  # onnxruntime's own can only be read beforehand
        raise Cancelled("the run was cancelled")
    return function(argument)


class InferenceSession:
    """Runs a model on the CPU, whatever `providers` says.

    docs/onnxruntime.md lists what it reads of `sess_options`. `fallback` and `kernels` are as for
    `load_onnx`.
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
        self._options = options = SessionOptions() if sess_options is None else sess_options
        threads = max(getattr(options, "intra_op_num_threads", 0) or 1, 1)
        self._settings = Options(threads, "auto", True), fallback, kernels
        try:
            model = read_model(path_or_bytes, options)
        except Exception as error:
            raise_widened(error, READING)
        try:
            self._executor = compile_model(model, *self._settings)
        except Exception as error:
            raise_widened(error, COMPILING)
        self._describe(model)
        # Private in onnxruntime too, but programs read it to find the files beside a model.
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fspath(cast(str, path_or_bytes)) if is_path else None
        self._content = model.SerializeToString() if self._optional else b""
        self._overriding: dict[frozenset[str], Executor] = {}
        if path := getattr(options, "optimized_model_filepath", ""):
            # Programs load that file next time. A plan has no form in ONNX, so it gets the model.
            with forks.imported("ge_core.files").replacing(path) as file:
                file.write(model.SerializeToString())
        self._profile: Profile | None = None
        self._profile_path, self._profile_start = "", 0
        if getattr(options, "enable_profiling", False):
            moment = time.strftime("%Y-%m-%d_%H-%M-%S")
            self._profile_start = start = time.time_ns()
            self._profile_path = f"{options.profile_file_prefix}_{moment}_{start % 10**9:09}.json"
            self._profile = self._executor.profile().__enter__()

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the profile, and onnxruntime's own options, which can't be pickled."""
        options = self._options if isinstance(self._options, SessionOptions) else SessionOptions()
        return vars(self) | {"_options": options, "_profile": None}

    def _describe(self, model: ModelProto) -> None:
        with forks.delayed:
            from ge_core.onnx.declarations import metadata, node_arg, output_args
            from ge_core.onnx.protos import read_shape

        declared = [node_arg(info.name, info.type) for info in model.graph.input]
        needed = {info.name for info in self._executor.inputs}
        self._inputs = [arg for arg in declared if arg.name in needed]
        self._scalars = [info.name for info in model.graph.input if read_shape(info.type) == ()]
        # Before IR version 4, every initializer had to be listed as an input.
        self._optional = {
            x.name: x for x in declared if x.name not in needed and model.ir_version > 3
        }
        self._has_optional = bool(self._optional)  # free threads would contend for the dict
        self._outputs = output_args(model, self._executor.outputs)
        self._positions = {arg.name: position for position, arg in enumerate(self._outputs)}
        self._metadata = metadata(model)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The named outputs, or all of them for None."""
        try:
            if run_options is None and not self._has_optional:
                outputs = self._executor._run_feeds(input_feed, self)
            elif type(run_options) is RunOptions and not self._has_optional:  # saves two calls
                outputs = run_options._stop.call(self._executor._run_feeds, input_feed)
            else:
                run_feeds = self._executor_for(input_feed)._run_feeds
                outputs = _stoppably(run_options, run_feeds, input_feed)
            return self._chosen(output_names, outputs) if output_names else outputs
        except InputError as error:
            if (feeds := self._with_scalars(input_feed)) is input_feed:
                raise_widened(error, RUNNING)
        except Exception as error:
            raise_widened(error, RUNNING)
        return InferenceSession.run(self, output_names, feeds, run_options)

    def _with_scalars(self, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        """The feeds, with each array of one element for a scalar input reshaped to a scalar.

        onnxruntime doesn't check a scalar input's rank, so programs give it as `[value]`. If there
        are no such arrays, it returns `feeds` itself.
        """
        for name in self._scalars if isinstance(feeds, Mapping) else ():
            value = feeds.get(name)
            if isinstance(value, list | tuple):
                while isinstance(value, list | tuple) and len(value) == 1:
                    value = value[0]
                if np.isscalar(value):
                    feeds = {**feeds, name: value}
            elif hasattr(value, "__array__"):
                with suppress(InputError):  # an OrtValue may hold no tensor
                    if (array := np.asarray(value)).ndim and array.size == 1:
                        feeds = {**feeds, name: array.reshape(())}
        return feeds

    def _chosen(self, names: Sequence[str], outputs: Sequence[Any]) -> list[Any]:
        positions, chosen = self._positions, []
        try:
            for name in names:  # a comprehension would cost a call before Python 3.12
                chosen.append(outputs[positions[name]])
        except KeyError as error:
            known = ", ".join(map(repr, positions))
            raise InputError(f"unknown output {error}; the outputs are {known}") from None
        if len(chosen) > 1 and len(set(names)) < len(chosen):
            return [*map(forks.imported("ge_core.onnx.objects").copied, chosen)]
        return chosen

    def _executor_for(self, feeds: Mapping[str, Any]) -> Executor:
        """The Executor for these feeds. Initializers are constants, so each set of them that feeds
        override needs its own."""
        if not self._optional or not (names := frozenset(self._optional.keys() & feeds)):
            return self._executor
        if names not in self._overriding:
            self._overriding[names] = compile_model(
                read_model(self._content), *self._settings, names
            )
        return self._overriding[names]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Checks and copies the inputs. A worker then runs the model, and calls
        `callback(outputs, user_data, message)`. The message is empty unless the run failed."""
        if not callable(callback):
            raise TypeError(f"a callback is callable, not {type(callback).__name__}")
        names = [*(output_names or self._positions)]
        try:
            self._chosen(names, self._outputs)
            executor = self._executor_for(input_feed)
            call = partial(executor._run, *executor._take((), dict(self._with_scalars(input_feed))))
        except Exception as error:
            raise_widened(error, RUNNING)

        def work() -> None:
            try:
                results = _stoppably(run_options, call, None)
                outputs = [results] if len(self._outputs) == 1 else results or ()
                chosen, message = self._chosen(names, outputs), ""
            except Exception as error:
                chosen, message = [], str(error) or repr(error)
            try:
                callback(chosen, user_data, message)
            except Exception as error:  # nobody waits for it, so it is reported as a thread's is
                details = type(error), error, error.__traceback__, threading.current_thread()
                threading.excepthook(threading.ExceptHookArgs(details))

        forks.imported("ge_core.runtime.submissions").submit(self, executor._context.threads, work)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: Any = None,
    ) -> list[OrtValue]:
        values = forks.imported("ge_core.onnx.values")
        feeds = {name: values.content_of(x) for name, x in input_dict_ort_values.items()}
        return [*map(values.OrtValue, self.run(output_names, feeds, run_options))]

    def io_binding(self) -> IOBinding:
        binding: IOBinding = forks.imported("ge_core.onnx.binding").IOBinding(self)
        return binding

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        def run(names: Sequence[str], feeds: Mapping[str, Any]) -> list[Any]:
            try:
                feeds = self._with_scalars(feeds)
                outputs = _stoppably(run_options, self._executor_for(feeds)._run_feeds, feeds)
                return self._chosen(names, outputs)
            except Exception as error:
                raise_widened(error, BINDING)

        iobinding._run(run)

    def get_inputs(self) -> list[NodeArg]:
        return [*self._inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [*self._outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [*self._optional.values()]

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_session_options(self) -> Any:
        return self._options

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """Does nothing: there is one provider."""

    def enable_fallback(self) -> None:
        """Does nothing: this is about falling back to another provider, not about `fallback=`."""

    def disable_fallback(self) -> None:
        """Does nothing, as `enable_fallback`."""

    def end_profiling(self) -> str:
        """Writes a Chrome trace and returns its path, or "" if no profile is being taken."""
        profile, self._profile = self._profile, None
        if profile is None:
            return ""
        profile.__exit__()
        profile.export_chrome_trace(self._profile_path)
        return self._profile_path

    def get_profiling_start_time_ns(self) -> int:
        return self._profile_start
