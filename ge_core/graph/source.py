"""Finds the user's line behind a node or an error."""

from __future__ import annotations

import linecache
import sys
from contextvars import ContextVar
from functools import lru_cache
from types import FrameType
from typing import NamedTuple, Protocol

from ge_core import contexts
from ge_core.errors import GraphError

_LIBRARIES = frozenset({"ge_core", "numpy", "scipy", "numba", *sys.stdlib_module_names})


class Source(NamedTuple):
    file: str
    line: int

    @staticmethod
    def of_exception(error: BaseException) -> Source | None:
        source, entry = vars(error).get("_source"), error.__traceback__
        while entry is not None and "_source" not in vars(error):
            if not is_library(entry.tb_frame.f_globals.get("__name__")):
                source = Source(entry.tb_frame.f_code.co_filename, entry.tb_lineno)
            entry = entry.tb_next
        return source

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" + (f": {self.text}" if self.text else "")


class TriedSource(Source):
    """A line inside a `try`. `site` tells a later trace which operation has failed."""

    site: object

    @classmethod
    def at(cls, source: Source, site: object) -> TriedSource:
        tried = cls(*source)
        tried.site = site
        return tried


class Running(Protocol):
    """The tracer, whose frames aren't Python's."""

    @property
    def is_live(self) -> bool: ...
    def source(self) -> Source | None: ...
    def is_in_try(self) -> bool: ...


RUNNING: ContextVar[Running | None] = contexts.new_variable("tracer")
FAILED_SITE = "_failed_site"  # the attribute by which an exception carries a TriedSource's site
source_at = lru_cache(maxsize=1024)(Source)  # for all the nodes that one line makes


@lru_cache(maxsize=1024)
def is_library(module: object) -> bool:
    """Whether the module of this name is one whose code tracing leaves alone."""
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


def current_source(skipped: int = 0) -> Source | None:
    """The innermost line outside the libraries. It passes over `skipped` frames, which the caller
    knows to be ours."""
    if (tracer := RUNNING.get()) is not None:
        return tracer.source()
    frame: FrameType | None = sys._getframe(1 + skipped)
    while frame is not None and is_library(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return None if frame is None else source_at(frame.f_code.co_filename, frame.f_lineno)


def current_depth() -> int:
    """The `stacklevel` at which the caller's warning names the user's line."""
    frame: FrameType | None = sys._getframe(1)
    depth = 1
    while frame is not None and is_library(frame.f_globals.get("__name__")):
        frame, depth = frame.f_back, depth + 1
    return depth


def located(error: GraphError, source: Source | None) -> GraphError:
    """Adds the line to the error's message, unless it has one."""
    if source is not None and "\n  at " not in str(error):
        error.args, vars(error)["_source"] = (f"{error}\n  at {source}",), source
    return error
