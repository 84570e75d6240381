"""onnxruntime's options for a session and for a run. docs/onnxruntime.md says which apply."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ge_core.core._stopping import StopFlag

if TYPE_CHECKING:
    from ge_core.onnx.values import OrtValue


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class _Options:
    """What both kinds of options have. Slots make a misspelt option an AttributeError."""

    __slots__ = ("_entries", "log_severity_level", "log_verbosity_level", "logid")

    def __init__(self) -> None:
        self.log_severity_level, self.log_verbosity_level, self.logid = -1, 0, ""
        self._entries: dict[str, str] = {}

    def _add_entry(self, key: str, value: str) -> None:
        if not (isinstance(key, str) and isinstance(value, str)):
            raise TypeError(f"an entry's key and value are strings, not {key!r} and {value!r}")
        self._entries[key] = value

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"no entry {key!r} was added to these options")
        return self._entries[key]


class SessionOptions(_Options):
    """Read when a session is made."""

    __slots__ = (
        "_files", "_initializers", "_sizes_by_denotation", "_sizes_by_name", "enable_cpu_mem_arena",
        "enable_mem_pattern", "enable_mem_reuse", "enable_profiling", "execution_mode",
        "execution_order", "graph_optimization_level", "inter_op_num_threads",
        "intra_op_num_threads", "optimized_model_filepath", "profile_file_prefix",
        "use_deterministic_compute", "use_per_session_threads",
    )  # fmt: skip

    def __init__(self) -> None:
        super().__init__()
        self.intra_op_num_threads = self.inter_op_num_threads = 0
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.execution_order = ExecutionOrder.DEFAULT
        self.enable_cpu_mem_arena = self.enable_mem_pattern = self.enable_mem_reuse = True
        self.use_deterministic_compute, self.use_per_session_threads = False, True
        self.enable_profiling, self.profile_file_prefix = False, "onnxruntime_profile_"
        self.optimized_model_filepath = ""
        self._sizes_by_name: dict[str, int] = {}
        self._sizes_by_denotation: dict[str, int] = {}
        self._initializers: dict[str, OrtValue] = {}
        self._files: dict[str, bytes] = {}

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._add_entry(key, value)

    def get_session_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fixes the size of the inputs' axes that have this name."""
        self._sizes_by_name[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Fixes the size of the inputs' axes that have this denotation, such as DATA_BATCH."""
        self._sizes_by_denotation[denotation.lower()] = size

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Gives the data to use in place of an initializer's own."""
        self._initializers[name] = value

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        self._initializers.update(zip(names, values, strict=True))

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """Gives the contents of files of external data, by their locations in the model."""
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._files[name] = bytes(memoryview(buffer).cast("B")[:length])

    def register_custom_ops_library(self, path: str) -> None:
        """Does nothing. A model that needs such an operator is refused, unless `kernels` has it."""


class RunOptions(_Options):
    """Setting `terminate`, from any thread, stops the runs that were given these options."""

    __slots__ = ("_stop", "only_execute_path_to_fetches")

    def __init__(self) -> None:
        super().__init__()
        self.only_execute_path_to_fetches = False
        self._stop = StopFlag()

    @property
    def terminate(self) -> bool:
        return self._stop.is_set()

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop.set(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._add_entry(key, value)

    def get_run_config_entry(self, key: str) -> str:
        return self._entry(key)
