"""onnxruntime's exception classes, and errors that are of those types as well as of ours."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn

from ge_core import errors
from ge_core.errors import Cancelled, Error, GraphError, InputError, KernelError


class Fail(Error):
    """A model couldn't be loaded or run."""


class InvalidArgument(Error):
    """A model, an input or an output's name is wrong."""


class InvalidGraph(Error):
    """A model's graph is malformed."""


class InvalidProtobuf(Error):
    """What was given as a model isn't one."""


class NoSuchFile(Error):
    """There is no file at a model's path."""


class NotImplemented(Error):
    """An operator has no kernel."""


class RuntimeException(Error):
    """A kernel failed."""


# Programs name these in `except` clauses. They are about devices and compiled providers, so
# nothing here raises them.
class DeviceReset(Error): ...


class EngineError(Error): ...


class EPFail(Error): ...


class ModelLoadCanceled(Error): ...


class ModelLoaded(Error): ...


class ModelRequiresCompilation(Error): ...


class NoModel(Error): ...


class NotFound(Error): ...


Kinds = tuple[type[Exception], ...]
# For a type of error, the types that it gains. For one kind of mistake, onnxruntime's choice
# depends on which operator or pass notices, so an error has each type that it might have chosen.
Additions = Mapping[type[Exception], Kinds]

READING: Additions = {
    FileNotFoundError: (NoSuchFile,),
    IsADirectoryError: (InvalidProtobuf,),
    GraphError: (InvalidProtobuf, InvalidArgument, Fail),
}
COMPILING: Additions = {GraphError: (InvalidGraph, NotImplemented, InvalidArgument, Fail)}
_NODE_FAILURE = (RuntimeException, InvalidArgument, Fail)
RUNNING: Additions = {
    InputError: (InvalidArgument, ValueError),
    GraphError: _NODE_FAILURE,  # from planning for a call's shapes
    KernelError: _NODE_FAILURE,
    Cancelled: (Fail,),
}
BINDING: Additions = {kind: (*added, RuntimeError) for kind, added in RUNNING.items()}

_joint_types: dict[Kinds, type[Exception]] = {}


def _arguments(kind: type[Exception], error: Exception) -> Any:
    """The arguments from which to copy the error. An OSError's `args` would lack its file's
    name."""
    return kind.__reduce__(error)[1]


def _joint_type(kinds: Kinds) -> type[Exception]:
    """A subclass of all of them, with the name of the first."""

    def reduce(error: Exception) -> tuple[Any, ...]:
        return _new_error, (kinds, _arguments(kinds[0], error)), vars(error)

    members = {"__module__": kinds[0].__module__, "__reduce__": reduce}
    return type(kinds[0].__name__, kinds, members)


def _new_error(kinds: Kinds, arguments: tuple[Any, ...]) -> Exception:
    kind = _joint_types.get(kinds) or _joint_types.setdefault(kinds, _joint_type(kinds))
    return kind(*arguments)


def raise_widened(error: Exception, additions: Additions) -> NoReturn:
    """Raises a copy of the error that has the added types. A user's own type stays as it is."""
    own = type(error)
    added = next((kinds for kind, kinds in additions.items() if issubclass(own, kind)), ())
    copy = error
    if added and (own in additions or vars(errors).get(own.__name__) is own):
        kinds = own, *(kind for kind in added if not issubclass(own, kind))
        copy = _new_error(kinds, _arguments(own, error)).with_traceback(error.__traceback__)
        vars(copy).update(vars(error))
        copy.__cause__ = error.__cause__  # which also hides the original from the traceback
    try:
        raise copy
    finally:
        del copy, error  # the traceback holds this frame, and a cycle would keep the inputs alive
