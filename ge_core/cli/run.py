"""`ge-core run`: runs a model once, and prints or saves its outputs."""

from __future__ import annotations

import argparse
import zipfile
from collections.abc import Sequence

import numpy as np

from ge_core.cli.feeds import described, open_session, read_feeds
from ge_core.cli.outputs import plain_arrays
from ge_core.errors import InputError
from ge_core.files import replacing
from ge_core.graph.types import Array
from ge_core.text import printable

Named = Sequence[tuple[str, Array]]


def _save_one(path: str, arrays: Named) -> None:
    if len(arrays) != 1:
        names = ", ".join(repr(name) for name, _ in arrays) or "none"
        raise InputError(f"a .npy file holds one array, not {names}; write a .npz, or use --only")
    with replacing(path) as file:
        np.save(file, arrays[0][1], allow_pickle=False)


def _save_all(path: str, arrays: Named) -> None:
    # np.savez would take an output named "file" for its own argument.
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays:
            if "\0" in name or f"{name}.npy" in archive.namelist():
                raise InputError(f"a .npz file can't hold {name!r}; use --only and a .npy file")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def main(options: argparse.Namespace) -> None:
    path = options.output
    if path is not None and not path.lower().endswith((".npy", ".npz")):
        raise InputError(f"the output must be a .npy or .npz file, not {path!r}")
    session = open_session(options)
    names = [*dict.fromkeys(options.only or (arg.name for arg in session.get_outputs()))]
    values = session.run(names, read_feeds(session, options.inputs))
    arrays = [pair for output in zip(names, values, strict=True) for pair in plain_arrays(*output)]
    if path is not None:
        (_save_one if path.lower().endswith(".npy") else _save_all)(path, arrays)
        return
    for name, array in arrays:
        print(printable(described({name: array})), np.array2string(array), sep="\n")
