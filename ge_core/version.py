"""The release, and the check that a pickle comes from the same one."""

from __future__ import annotations

import pickle
from typing import Any

VERSION = "0.2.0"


def _check(version: str) -> None:
    if version != VERSION:
        raise pickle.UnpicklingError(
            f"this was pickled by ge_core {version}, and this is {VERSION}; pickles are only for "
            "transport between equal versions"
        )


class Stamp:
    """Goes first in a pickle, so that it is checked before the rest is read."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _check, (VERSION,)
