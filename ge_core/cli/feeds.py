"""A session, and the inputs for it: from files, or else made up."""

from __future__ import annotations

import argparse
import io
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from ge_core.cli.pb_files import Serialised, input_files
from ge_core.errors import Error, InputError
from ge_core.graph.types import Array, Sizes, TensorInfo, check_limits, describe, is_static
from ge_core.onnx.records import NodeArg
from ge_core.onnx.session import InferenceSession

Feeds = dict[str, Any]
# np.save stores Python's floats as float64, so such a file is rounded for these inputs.
_NARROWER_FLOATS = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


def open_session(options: argparse.Namespace) -> InferenceSession:
    settings = SimpleNamespace(intra_op_num_threads=options.threads)
    return InferenceSession(options.model, settings, fallback=not options.no_fallback)


def _load(path: str) -> Array | Feeds | Serialised:
    with open(path, "rb") as file:
        if path.lower().endswith(".pb"):
            return Serialised(path, file.read())
        try:
            content = np.load(io.BytesIO(file.read()), allow_pickle=False)  # a pipe can't seek
            if isinstance(content, np.ndarray):
                return content
            return {name: np.asarray(array) for name, array in content.items()}
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
            raise InputError(
                f"{path!r} is not a whole .npy or .npz file of numbers or strings"
            ) from None


def _named_arrays(word: str, names: Sequence[str]) -> list[tuple[str | None, Any]]:
    """The arrays that one command-line argument gives, each with its input's name, or with None if
    it goes by position."""
    if os.path.isdir(word):
        return [pair for path in input_files(word) for pair in _named_arrays(path, names)]
    name, path = None, word
    if "=" in word and not os.path.exists(word):
        known = (name for name in names if word.startswith(f"{name}="))
        name = max(known, key=len, default=word.partition("=")[0])
        path = word[len(name) + 1 :]
    content = _load(path)
    if name is None and isinstance(content, Serialised) and content.tensor_name() in names:
        name = content.tensor_name()
    if not isinstance(content, dict):
        return [(name, content)]
    if name is not None and len(content) != 1:
        raise InputError(f"{path!r} has {len(content)} arrays, but input {name!r} takes one")
    # np.savez numbers the arrays that it is given without names.
    unnamed = {f"arr_{position}" for position in range(len(content))}.difference(names)
    return [(name or (None if key in unnamed else key), array) for key, array in content.items()]


def _as_input(arg: NodeArg, content: Array | Serialised) -> Any:
    value = content.value(arg.type) if isinstance(content, Serialised) else content
    dtype = _NARROWER_FLOATS.get(arg.type)
    if dtype is None or value.dtype.newbyteorder("=") != np.float64:
        return value
    try:
        with np.errstate(all="ignore", over="raise"):
            return value.astype(dtype)
    except FloatingPointError:
        raise InputError(
            f"input {arg.name!r} has a number too large for {dtype.__name__}"
        ) from None


def read_feeds(session: InferenceSession, words: Sequence[str]) -> Feeds:
    needed = [arg.name for arg in session.get_inputs()]
    args = {x.name: x for x in (*session.get_inputs(), *session.get_overridable_initializers())}
    names = [*args]
    arrays = [pair for word in words for pair in _named_arrays(word, names)]
    unnamed = (name for name in needed if name not in dict(arrays))
    feeds: Feeds = {}
    for name, array in arrays:
        name = next(unnamed, None) if name is None else name
        if name is None or name not in args:
            problem = "too many arrays" if name is None else f"unknown input {name!r}"
            raise InputError(f"{problem}; the inputs are {', '.join(map(repr, needed)) or 'none'}")
        if name in feeds:
            raise InputError(f"input {name!r} is given twice")
        feeds[name] = _as_input(args[name], array)
    return feeds


def _made_up(info: TensorInfo, shape: Sizes | None, is_run: bool) -> Array:
    if info.dtype.hasobject or (shape is None and info.shape is None):
        need = "a file" if info.dtype.hasobject else "a file or --shape"
        raise InputError(f"input {info.name!r} can't be made up, so it needs {need}")
    if shape is None:
        shape = tuple(size if isinstance(size, int) else 1 for size in info.shape or ())
    check_limits(info.dtype, shape)
    if not is_run:
        return np.zeros(shape, info.dtype)  # which takes no memory until it is read
    if info.dtype.kind in "fc":
        return np.asarray(np.random.default_rng(0).standard_normal(shape), info.dtype)
    return np.ones(shape, info.dtype)  # 1 suits a mask, a length and most indices


@contextmanager
def sample_feeds(session: InferenceSession, options: argparse.Namespace) -> Iterator[Feeds]:
    """Yields the inputs from files, with the rest made up. An error in the block says what was made
    up."""
    feeds, executor = read_feeds(session, options.inputs), session._executor
    infos = [x for x in executor.inputs if x.name in feeds or x.name not in executor._optional]
    shapes: Mapping[str, Sizes] = dict(options.shape)
    absent = {info.name: info for info in infos if info.name not in feeds}
    if unknown := shapes.keys() - absent.keys():
        raise InputError(f"--shape names {min(unknown)!r}, which is no input, or has a file")
    is_run = options.command != "inspect"
    made = {name: _made_up(info, shapes.get(name), is_run) for name, info in absent.items()}
    try:
        yield {info.name: (feeds | made)[info.name] for info in infos} | feeds
    except Error as error:
        if made:
            is_open = any(not is_static(absent[name].shape) for name in made.keys() - shapes.keys())
            advice = "give files or --shape" if is_open else "give files"
            error.add_note(f"with made-up inputs {described(made)}; {advice}")
        raise


def _kind_of(value: Any) -> str:
    is_array = isinstance(value, np.ndarray)
    return describe(value.dtype, value.shape) if is_array else type(value).__name__


def described(feeds: Feeds) -> str:
    return ", ".join(f"{name}: {_kind_of(value)}" for name, value in feeds.items()) or "none"
