"""The exceptions of ge_core."""

from typing import Any

FAILED_ROW = "_failed_row"  # the attribute by which an exception carries its row of a batch
RAGGED_RESULT = (
    "the size of a result would differ by row; give it a fixed size, with np.where or by padding"
)


class Error(Exception):
    """Base of every exception that ge_core defines."""


class GraphError(Error):
    """A graph can't be built or planned, or uses something unsupported."""


class GraphIndexError(GraphError, IndexError):
    """An index is already wrong while tracing. NumPy raises IndexError for it."""


class GraphValueError(GraphError, ValueError):
    """An axis or shape is already wrong while tracing. NumPy raises ValueError for it."""


class NestingError(GraphError):
    """Bodies are nested past a limit. It counts even in a body that may never run."""


class Unsupported(GraphError):
    """A valid use of an operator that no native kernel covers."""


class Refusal(GraphError):
    """Traced code does something that no Python kernel could do in its place either."""


class WritesInBody(Refusal):
    """Only Python's own branches and loops can carry writes to objects from outside."""


class NeedsData(GraphError):
    """Code needs the data of a Value that depends on an input."""

    def __init__(self, message: str, value: object = None) -> None:
        super().__init__(message)
        self.value = value


class ForeignValueError(GraphError):
    """Values of two graphs met."""

    graphs: tuple[Any, ...] = ()


class InputError(Error):
    """An argument of a call isn't what the graph declared."""


class ArgumentsError(InputError, TypeError):
    """A call of a jitted function doesn't fit its parameters."""


class BatchError(InputError, ValueError):
    """An argument or a result of a batch doesn't have the axis, or the rows, that it needs."""


class KernelError(Error):
    """A kernel failed while running."""


class KernelIndexError(KernelError, IndexError):
    """A kernel met an index out of range, for which NumPy raises IndexError."""


class Cancelled(Error):
    """A run, or a wait for one, was stopped. The reason is its `__cause__`."""


class StateError(Error, RuntimeError):
    """An object was used after it was closed, while it runs, or before it was ready."""


def add_note(error: BaseException, note: str) -> None:
    """Works on users' exceptions that refuse new attributes, such as frozen dataclasses."""
    vars(error).setdefault("__notes__", []).append(note)


def name_row(error: BaseException, row: int) -> None:
    """Says which row of a batch failed. The message of an exception that isn't ours stays."""
    vars(error)[FAILED_ROW], place = row, f"in row {row} of the batch"
    if isinstance(error, Error) and len(error.args) == 1:
        error.args = (f"{error.args[0]}\n  {place}",)
    else:
        add_note(error, place)


def without_frames(error: GraphError) -> GraphError:
    """For an error that a plan stores: a traceback would keep every caller's variables alive."""
    link: BaseException | None = error
    while link is not None and link.__traceback__ is not None:
        link.__traceback__ = link.__context__ = None  # a caller may still be handling the context
        link = link.__cause__
    return error
