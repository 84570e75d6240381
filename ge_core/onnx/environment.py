"""onnxruntime's functions about the whole process: its providers, its log and its telemetry."""

from __future__ import annotations

from ge_core.version import VERSION

PROVIDER = "CPUExecutionProvider"
# The release of onnxruntime whose interface this follows. Programs compare it with their minimum.
INTERFACE_VERSION = "1.32.0"


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_all_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return INTERFACE_VERSION


def get_build_info() -> str:
    return f"ge_core {VERSION}, with the interface of onnxruntime {INTERFACE_VERSION}"


def set_default_logger_severity(severity: int) -> None:
    """Does nothing: there is no log. Problems are exceptions or Python warnings."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Does nothing: there is no log."""


def enable_telemetry_events() -> None:
    """Does nothing: there is no telemetry."""


def disable_telemetry_events() -> None:
    """Does nothing: there is no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Does nothing: no GPU libraries are used."""


def set_seed(seed: int) -> None:
    """Does nothing: only a random operator's own `seed` attribute fixes its numbers."""
