"""The memory behind a traced array and its views. Writes to it become pure nodes.

- While a buffer is *known*, its contents don't depend on any input, and it is a real array on
  which NumPy itself works. The first write of a traced value ends that.
- After that each view of it has a *window* (windows.py), which says what elements the view covers.
- A write is *pending* (writes.py) until a read needs more than that one write.
"""

from __future__ import annotations

import math
import weakref
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ge_core.errors import GraphError, Refusal
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag
from ge_core.graph.operator import Attrs, Operator
from ge_core.graph.sizes import have_one_shape, is_surely
from ge_core.graph.types import Array, DType, fixed_sizes, is_static
from ge_core.graph.view import View
from ge_core.ops.memory import CONTIGUOUS, UPDATE, WINDOW
from ge_core.tracing import windows
from ge_core.tracing.recorder import Recorder
from ge_core.tracing.writes import PendingWrites

CLOSED_OVER = "a closed-over array"
_UNSURE = (
    "two arrays here may or may not share memory, depending on their layout, and one was "
    "written to; take a .copy() where the second is made"
)


class Origin(NamedTuple):
    """The array of which a buffer is `array[key]`, for a run-time key. NumPy would give a view,
    so writes must reach both. The functions are None for a buffer that only may be such a view."""

    parent: Buffer  # the indexed array's
    read: Callable[[], Edge] | None = None  # array[key]
    write: Callable[[Edge], None] | None = None  # array[key] = value
    array: Any = None
    key: Any = None
    is_exact: bool = False  # whether NumPy would give a view for that very key


class Loan(NamedTuple):
    """A buffer as it was before one of Python's branches or loops first wrote it."""

    home: Dag
    contents: Edge
    origin_version: int


class Buffer:
    # Every result has a buffer, and few of them ever change these.
    is_known = False
    known: Array | None = None  # the real array, if the buffer began as one
    _writes: PendingWrites | None = None
    _constants: dict[object, Edge] | None = None  # of the known data's views
    _checksum: int | None = None  # of the known data, unless it may have been written since
    _contiguous: Edge | None = None  # the contents in C order, once a view has needed that
    _version = 0
    origin: Origin | None = None
    _origin_version = 0  # the parent's version when this buffer last agreed with it
    _writes_seen = 0  # falls behind `_shared_writes` when a possible alias is written
    before_write: Callable[[], None] | None = None  # for a constant that must then be an input
    before_reordering: Callable[[], None] | None = None  # for an input that may avoid that copy
    _lent: tuple[weakref.ref[Array], ...] = ()

    def __init__(
        self, graph: Recorder, contents: Edge | Array, in_c_order: bool = True, owner: str = ""
    ) -> None:
        self.graph = graph
        self._home = graph._dag  # the body in which it was made
        self.birth = graph._clock
        self.shape: Any = contents.shape
        self.in_c_order = in_c_order  # whether NumPy would surely lay it out so
        self.owner = owner  # if it must not be written: what it is, in words for the error
        self._edge: Any = contents  # before the pending writes; the real array while known
        self._shared_writes = [0]  # one count for all buffers that may alias; then 1 if any may
        if not isinstance(contents, Edge):
            self.known, self.is_known = contents, True

    def is_local(self) -> bool:
        """Whether the buffer was made in the body that is being traced, and not outside it."""
        return self._home is self.graph._dag

    @property
    def dtype(self) -> DType:
        return self._edge.dtype  # type: ignore[no-any-return]

    @property
    def is_follower(self) -> bool:
        return self.origin is not None

    @property
    def is_written(self) -> bool:
        return self._version > 0

    @property
    def sharing(self) -> int | None:
        """The same for all the buffers that may alias each other, and None if no other may."""
        return id(self._shared_writes) if len(self._shared_writes) > 1 else None

    def may_alias(self, other: Buffer) -> bool:
        if self.origin is not None and (
            self.origin.parent is other or self.origin.parent.may_alias(other)
        ):
            return True
        return self._shared_writes is other._shared_writes

    def can_be_written_here(self) -> bool:
        """Whether only Python's own branches and loops lie between here and where it was made."""
        if self.is_local():
            return True
        scopes = self.graph._scopes
        inner = scopes[scopes.index(self._home) + 1 :] if self._home in scopes else [None]
        return all(dag in self.graph._loans for dag in inner)

    def borrow(self) -> None:
        """Makes it the present body's own, until that ends."""
        if self.is_known:
            self.make_traced()
        if not self.is_local():
            loan = Loan(self._home, self.read_all(), self._origin_version)
            self.graph._loans[self.graph._dag][self], self._home = loan, self.graph._dag

    def give_back(self, loan: Loan) -> None:
        self._home, self._origin_version = loan.home, loan.origin_version
        self._replace(loan.contents)

    def take(self, contents: Edge) -> None:
        """Gives it the contents that a branch or loop leaves it with."""
        self.borrow()
        self._replace(contents)

    def move_out(self) -> None:
        """For a known buffer that outlives the body in which it was made."""
        self._home = self.graph._dag

    def holds(self, edge: Edge | None) -> bool:
        return edge is self._edge

    def contents(self) -> Edge:
        if self.is_known:
            self.make_traced()
        self.version()
        return self.read_all()

    def agree_with_origin(self) -> None:
        if self.origin is not None:
            self.follow(self.origin)

    def _emit(self, op: Operator, inputs: Sequence[Edge], attrs: Attrs) -> Edge:
        return self.graph._add_deferred(self._home, self.graph._emit, op, inputs, attrs)[0]

    def follow(self, origin: Origin) -> None:
        """Keeps this buffer in step with the array that it was indexed from."""
        self.origin, self._origin_version = origin, origin.parent.version()
        self.graph._followers.add(self)

    def may_share(self, other: Buffer) -> None:
        """Notes that NumPy might alias the two. A write to either makes the other unreadable."""
        self._shared_writes, self._writes_seen = other._shared_writes, other._writes_seen
        self._shared_writes[1:] = [1]
        if other.origin is not None:
            self.follow(Origin(other.origin.parent))

    def lend(self, window: Array) -> Array:
        """A read-only view of known data, for code that tracing can't follow."""
        # Unlike a plain view, this stays alive while any view of it does, so `_lent` sees those.
        lent: Array = np.lib.stride_tricks.as_strided(window, writeable=False)
        self._lent = (*(ref for ref in self._lent if ref() is not None), weakref.ref(lent))
        return lent

    def version(self) -> int:
        """A number that changes with the contents. First takes in any write to the origin."""
        if self.is_known:
            if self.owner == CLOSED_OVER:
                return -1
            if self._checksum is None or self.owner:  # its owner may write it at any time
                self._checksum, old = zlib.crc32(self._edge.tobytes()), self._checksum
                self._constants = self._constants if self._checksum == old else None
            return -1 - self._checksum
        if self._writes_seen != self._shared_writes[0]:
            raise Refusal(_UNSURE)
        if self.origin is not None:
            parent, read = self.origin[:2]
            if parent.version() != self._origin_version:
                if read is None:
                    raise Refusal(_UNSURE)
                scopes = self.graph._scopes
                if (
                    parent._home in self.graph._loans
                    and self._home in scopes[: scopes.index(parent._home)]
                ):
                    self.graph._add_deferred(parent._home, self.borrow)
                self._replace(self.graph._add_deferred(self._home, read))
                self._origin_version = parent.version()
        return self._version

    def expect_write(self) -> None:
        """Notes that NumPy is being given the known data, and may write it."""
        self._checksum = None

    def constant_of(self, view: Array) -> Edge:
        """The edge of a view of the known data, which has not changed since `version` was asked."""
        key = view.dtype, view.__array_interface__["data"][0], view.shape, view.strides
        if self._constants is None:
            self._constants = {}
        if key not in self._constants:
            self._constants[key] = self.graph._constant(view)
        return self._constants[key]

    def make_traced(self) -> None:
        """Turns the known data into a constant, before the first write of a traced value."""
        if any(lent() is not None for lent in self._lent):
            raise GraphError(
                "this array is also held by code that tracing can't follow; write to a .copy()"
            )
        data = self._edge if self._edge.flags.c_contiguous else self._edge.ravel("K")
        self._edge, self.is_known = self.graph._constant(data), False
        self.shape = data.shape

    def whole(self) -> View:
        return windows.whole(fixed_sizes(self.shape))

    def window_of(self, view: Array) -> View:
        """The window that covers the same elements as this view of the known data."""
        assert self.known is not None
        if view.dtype != self.known.dtype:
            raise GraphError("a view with another dtype can't follow a write; take a .copy()")
        return windows.of_array(view, self.known)

    def read(self, window: View) -> Edge:
        """The edge of the elements in the window."""
        if self.is_whole(window):
            return self.read_all()
        place = windows.place_of(window)
        if self._writes and 0 not in place.shape and (latest := self._writes.latest_at(place)):
            if latest.gives(place):
                return latest.value
            self.read_all()
        if self.in_c_order or place.fits_any_layout(self.shape):
            edge = self._emit(WINDOW, [self._edge], {"place": place})
            if self.graph._loans:
                self.graph._windows[edge] = self, self._home.nodes[-1]
            return edge
        if self._contiguous is None:
            self._contiguous = self._emit(CONTIGUOUS, [self._edge], {})
        return self._emit(WINDOW, [self._contiguous], {"place": place})

    def write(self, window: View | None, value: Edge) -> None:
        """Broadcasts `value`, of the buffer's dtype, into a window or (None) the whole buffer."""
        self.version()  # raises if a possible alias was written
        is_whole = window is None or self.is_whole(window)
        if is_whole and (have_one_shape(value.shape, self.shape) or not is_static(self.shape)):
            self._replace(value)
        else:
            if is_whole or self._writes is None:
                self._writes = PendingWrites()
            self._writes.add(windows.place_of(window or self.whole()), value)
            self._version += 1
        self._shared_writes[0] = self._writes_seen = self._writes_seen + 1
        if self.origin is not None:
            parent, _, write = self.origin[:3]
            if write is None:
                raise Refusal(_UNSURE)
            write(self.read_all())
            self._origin_version = parent.version()

    def is_whole(self, window: View) -> bool:
        return (
            len(window.shape) == len(self.shape)
            and all(map(is_surely, window.shape, self.shape))
            and windows.is_c_order(window)
        )

    def _replace(self, edge: Edge) -> None:
        self._edge, self.shape, self._contiguous, self._writes = edge, edge.shape, None, None
        self._version += 1

    def read_all(self) -> Edge:
        """The edge of the whole contents. Any pending writes become one node first."""
        if self._writes and (pending := self._writes.in_order()):
            writes, version = [(write.place, write.value) for write in pending], self._version
            if not self._writes.cover(math.prod(self.shape)):
                writes.insert(0, (windows.place_of(self.whole()), self._edge))
            places, values = zip(*writes, strict=True)
            self._replace(self._emit(UPDATE, values, {"shape": self.shape, "places": places}))
            self._version = version
        edge: Edge = self._edge
        return edge
