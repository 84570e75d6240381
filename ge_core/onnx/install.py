"""Makes `import onnxruntime` give this package."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from ge_core.errors import StateError
from ge_core.onnx.environment import INTERFACE_VERSION, get_build_info

_THEIRS, _OURS = "onnxruntime", "ge_core.onnx"


def _our_name(name: str) -> str:
    return _OURS + name.removeprefix(_THEIRS)


def _distribution() -> Any:
    from importlib.metadata import Distribution  # slow to import, and the caller has done so

    class StandIn(Distribution):
        def read_text(self, filename: str) -> str | None:
            text = f"Name: {_THEIRS}\nVersion: {INTERFACE_VERSION}\nSummary: {get_build_info()}\n"
            return f"Metadata-Version: 2.1\n{text}" if filename == "METADATA" else None

        def locate_file(self, path: Any) -> Any:
            return Path(__file__).parents[2] / path

    return StandIn()


class _Aliases:
    """A finder and loader for which `onnxruntime.x` is the very module `ge_core.onnx.x`.

    Python would otherwise run our files again under the new names, and make each class twice.
    """

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] != _THEIRS or (ours := find_spec(_our_name(name))) is None:
            return None
        loader: Any = self
        is_package = ours.submodule_search_locations is not None
        return ModuleSpec(name, loader, origin=ours.origin, is_package=is_package)

    def create_module(self, spec: ModuleSpec) -> None:
        """Leaves it to Python, whose empty module `exec_module` replaces."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_our_name(module.__name__))

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        """Answers `importlib.metadata` when it asks for onnxruntime by name, but not when it lists
        all packages."""
        if (getattr(context, "name", None) or "").lower() == _THEIRS:
            yield _distribution()


_ALIASES = _Aliases()


def install_as_onnxruntime() -> None:
    """From now on, importing `onnxruntime` in this process gives `ge_core.onnx`.

    Raises StateError, and changes nothing, if the real one has been imported already.
    """
    ours = sys.modules[_OURS]
    if sys.modules.get(_THEIRS) not in (None, ours):
        raise StateError(
            "onnxruntime is already imported, and whatever imported it would go on using it; "
            "call install_as_onnxruntime() before importing the packages that use it"
        )
    if _ALIASES not in sys.meta_path:
        sys.meta_path.insert(0, _ALIASES)
    sys.modules[_THEIRS] = ours
