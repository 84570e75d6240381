"""The memory behind a traced array and its views. Writes to it become pure nodes.

- While a buffer is *known*, its contents don't depend on any input, and it is a real array on
  which NumPy itself works. The first write of a traced value ends that.
- After that it has a *shadow*: a real int32 array of the same shape, with none of the data. To
  trace a view, NumPy takes that view of the shadow. The result is the view's *window*, whose offset
  and strides say which elements it covers. So NumPy decides what aliases what.
- A write is *pending* until a read needs more than that one write. For each element, the shadow
  holds the number of the last pending write to it, or 0.
"""

from __future__ import annotations

import weakref
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.operator import Attrs, Operator
from ge_core.graph.types import Array, fixed_sizes, is_static
from ge_core.ops.memory import CONTIGUOUS, UPDATE, WINDOW, Place
from ge_core.tracing.recorder import Recorder

CLOSED_OVER = "a closed-over array"
_UNSURE = (
    "two arrays here may or may not share memory, depending on their layout, and one was "
    "written to; take a .copy() where the second is made"
)


def _place(window: Array, whole: Array) -> Place:
    """Where a view lies within an array, in elements."""
    if not window.size:
        return Place(0, window.shape, (0,) * window.ndim)
    step, pairs = whole.itemsize, zip(window.shape, window.strides, strict=True)
    strides = tuple([0 if size == 1 else stride // step for size, stride in pairs])
    offset = window.__array_interface__["data"][0] - whole.__array_interface__["data"][0]
    return Place(offset // step, window.shape, strides)


class Origin(NamedTuple):
    """The array of which a buffer is `array[key]`, for a run-time key. NumPy would give a view,
    so writes must reach both. The functions are None for a buffer that only may be such a view."""

    parent: Buffer  # the indexed array's
    read: Callable[[], Edge] | None = None  # array[key]
    write: Callable[[Edge], None] | None = None  # array[key] = value


class Buffer:
    # Every result has a buffer, and few of them ever change these.
    is_known = False
    known: Array | None = None  # the real array, if the buffer began as one
    _shadow: Array | None = None
    _contiguous: Edge | None = None  # the contents in C order, once a view has needed that
    _version = 0
    _origin: Origin | None = None
    _origin_version = 0  # the parent's version when this buffer last agreed with it
    _writes_seen = 0  # falls behind `_shared_writes` when a possible alias is written
    _lent: tuple[weakref.ref[Array], ...] = ()

    def __init__(
        self, graph: Recorder, contents: Edge | Array, in_c_order: bool = True, owner: str = ""
    ) -> None:
        self.graph = graph
        self._home = graph._dag  # the body in which it was made
        self.shape: Any = contents.shape
        self.in_c_order = in_c_order  # whether NumPy would surely lay it out so
        self.owner = owner  # if it must not be written: what it is, in words for the error
        self._edge: Any = contents  # before the pending writes; the real array while known
        self._writes: list[tuple[Place, Edge]] = []  # pending
        self._shared_writes = [0]  # one count for all buffers that may alias each other
        if not isinstance(contents, Edge):
            self.known, self.is_known = contents, True

    def is_local(self) -> bool:
        """Whether the buffer was made in the body that is being traced, and not outside it."""
        return self._home is self.graph._dag

    def _emit(self, op: Operator, inputs: Sequence[Edge], attrs: Attrs) -> Edge:
        return self.graph._add_deferred(self._home, self.graph._emit, op, inputs, attrs)[0]

    def follow(self, origin: Origin) -> None:
        """Keeps this buffer in step with the array that it was indexed from."""
        self._origin, self._origin_version = origin, origin.parent.version()

    def may_share(self, other: Buffer) -> None:
        """Notes that NumPy might alias the two. A write to either makes the other unreadable."""
        self._shared_writes, self._writes_seen = other._shared_writes, other._writes_seen
        if other._origin is not None:
            self.follow(Origin(other._origin.parent))

    def lend(self, window: Array) -> Array:
        """A read-only view of known data, for code that tracing can't follow."""
        # Unlike a plain view, this stays alive while any view of it does, so `_lent` sees those.
        lent: Array = np.lib.stride_tricks.as_strided(window, writeable=False)
        self._lent = (*(ref for ref in self._lent if ref() is not None), weakref.ref(lent))
        return lent

    def version(self) -> int:
        """A number that changes with the contents. First takes in any write to the origin."""
        if self.is_known:
            return -1 if self.owner == CLOSED_OVER else -1 - zlib.crc32(self._edge.tobytes())
        if self._writes_seen != self._shared_writes[0]:
            raise GraphError(_UNSURE)
        if self._origin is not None:
            parent, read, _ = self._origin
            if parent.version() != self._origin_version:
                if read is None:
                    raise GraphError(_UNSURE)
                self._replace(self.graph._add_deferred(self._home, read))
                self._origin_version = parent.version()
        return self._version

    def make_traced(self) -> None:
        """Turns the known data into a constant, before the first write of a traced value."""
        if any(lent() is not None for lent in self._lent):
            raise GraphError(
                "this array is also held by code that tracing can't follow; write to a .copy()"
            )
        data = self._edge if self._edge.flags.c_contiguous else self._edge.ravel("K")
        self._edge, self.is_known = self.graph._constant(data), False
        self.shape = data.shape

    def shadow(self) -> Array:
        if self._shadow is None:
            self._shadow = np.zeros(fixed_sizes(self.shape), np.int32)
        return self._shadow

    def shadow_of(self, window: Array) -> Array:
        """The view of the shadow that covers the same elements as this view of the known data."""
        assert self.known is not None
        if window.dtype != self.known.dtype:
            raise GraphError("a view with another dtype can't follow a write; take a .copy()")
        offset, shape, strides = _place(window, self.known)
        shadow = self.shadow()
        step = shadow.itemsize
        byte_strides = [n * step for n in strides]
        moved: Array = np.ndarray(shape, shadow.dtype, shadow, offset * step, byte_strides)
        moved.flags.writeable = window.flags.writeable
        return moved

    def read(self, window: Array) -> Edge:
        """The edge of the elements that this view of the shadow selects."""
        if self._is_whole(window):
            return self.read_all()
        place = _place(window, self.shadow())
        if self._writes and (latest := int(window.max(initial=0))):
            written, edge = self._writes[latest - 1]
            if (
                window.min() == latest
                and edge.shape == window.shape
                and (written == place or not edge.shape)
            ):
                return edge
            self.read_all()
        if self.in_c_order or place.fits_any_layout(self.shape):
            return self._emit(WINDOW, [self._edge], {"place": place})
        if self._contiguous is None:
            self._contiguous = self._emit(CONTIGUOUS, [self._edge], {})
        return self._emit(WINDOW, [self._contiguous], {"place": place})

    def write(self, window: Array | None, value: Edge) -> None:
        """Broadcasts `value`, of the buffer's dtype, into a window or (None) the whole buffer."""
        self.version()  # raises if a possible alias was written
        is_whole = window is None or self._is_whole(window)
        if is_whole and (value.shape == self.shape or not is_static(self.shape)):
            self._replace(value)
        else:
            window = self.shadow() if window is None else window
            self._writes.append((_place(window, self.shadow()), value))
            window[...] = len(self._writes)
            self._version += 1
        self._shared_writes[0] = self._writes_seen = self._writes_seen + 1
        if self._origin is not None:
            parent, _, write = self._origin
            if write is None:
                raise GraphError(_UNSURE)
            write(self.read_all())
            self._origin_version = parent.version()

    def _is_whole(self, window: Array) -> bool:
        return bool(window.shape == self.shape and window.flags.c_contiguous)

    def _replace(self, edge: Edge) -> None:
        if self._writes:
            self.shadow()[...] = 0
        self._edge, self.shape, self._contiguous, self._writes = edge, edge.shape, None, []
        self._version += 1

    def read_all(self) -> Edge:
        """The edge of the whole contents. Any pending writes become one node first."""
        if self._writes:
            shadow, version = self.shadow(), self._version
            everything = [(_place(shadow, shadow), self._edge), *self._writes]
            visible = np.flatnonzero(np.bincount(shadow.ravel(), minlength=1)).tolist() or [0]
            places, values = zip(*map(everything.__getitem__, visible), strict=True)
            self._replace(self._emit(UPDATE, values, {"shape": shadow.shape, "places": places}))
            self._version = version
        edge: Edge = self._edge
        return edge
