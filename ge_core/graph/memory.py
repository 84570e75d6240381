"""The memory planner's vocabulary: queues, buffers and merge scopes, and what they say of a tensor.

Tensors bound to one queue or buffer take turns in its block. Those that also share a merge scope
lie side by side in it.
"""

from __future__ import annotations

import enum
import itertools
import operator
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from ge_core import forks

UNSET = -1


class Position(enum.Enum):
    GM = enum.auto()
    VEC_IN = enum.auto()
    VEC_OUT = enum.auto()
    VEC_CALC = enum.auto()
    INVALID = enum.auto()


class AllocType(enum.Enum):
    GLOBAL = enum.auto()
    L1 = enum.auto()
    L2 = enum.auto()
    BUFFER = enum.auto()
    QUEUE = enum.auto()
    INVALID = enum.auto()


class MemAttr(NamedTuple):
    position: Position = Position.GM
    alloc_type: AllocType = AllocType.GLOBAL


class QueAttr(NamedTuple):
    id: int = UNSET
    depth: int = UNSET
    buf_num: int = UNSET


class BufAttr(NamedTuple):
    id: int = UNSET


class OptAttr(NamedTuple):
    merge_scope: int = UNSET


class Binding(NamedTuple):
    """All that MemUtils has said of one tensor."""

    mem: MemAttr = MemAttr()
    que: QueAttr = QueAttr()
    buf: BufAttr = BufAttr()
    opt: OptAttr = OptAttr()

    @property
    def container(self) -> str:
        """What owns its block, in words. A scope with no queue or buffer has a block of its own."""
        if self.que.id != UNSET:
            return f"TQue {self.que.id}"
        return f"TBuf {self.buf.id}" if self.buf.id != UNSET else f"scope {self.opt.merge_scope}"

    def lies_beside(self, other: Binding) -> bool:
        return self.opt.merge_scope == other.opt.merge_scope != UNSET

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, tuple(self)


UNBOUND = Binding()

_container_ids, _scope_ids = itertools.count(), itertools.count()
_rebinding = forks.new_lock()


def _received(mem: MemAttr, que: QueAttr, buf: BufAttr, opt: OptAttr) -> Binding:
    """Unpickles a binding. Its ids are from another process, so our counters skip past them."""
    for counter, taken in ((_container_ids, max(que.id, buf.id)), (_scope_ids, opt.merge_scope)):
        while next(counter) < taken:
            pass
    return Binding(mem, que, buf, opt)


def renumbered(bindings: Iterable[Binding]) -> Iterator[Binding]:
    """Copies of the bindings with new ids: they share blocks with each other and nothing else."""
    containers = defaultdict(_container_ids.__next__, {UNSET: UNSET})
    scopes = defaultdict(_scope_ids.__next__, {UNSET: UNSET})
    for mem, que, buf, opt in bindings:
        que, buf = que._replace(id=containers[que.id]), BufAttr(containers[buf.id])
        yield Binding(mem, que, buf, OptAttr(scopes[opt.merge_scope]))


def _rebind(tensors: Sequence[Any], change: Callable[[Binding], Binding]) -> None:
    """Applies `change` to each tensor's binding. A tensor is a Value or, in the compiler, a
    Storage."""
    with _rebinding:
        for tensor in tensors:
            if not hasattr(type(tensor), "_binding"):
                raise TypeError(f"only Values can be bound, not {type(tensor).__name__}")
        changed = [change(tensor._binding) for tensor in tensors]
        for tensor, binding in zip(tensors, changed, strict=True):
            tensor._binding = binding


@dataclass(frozen=True)
class _Config(ABC):
    id: int
    position: Position

    @abstractmethod
    def _bound(self, opt: OptAttr) -> Binding: ...

    def bind_tensors(self, *tensors: Any) -> Self:
        """Binds the tensors to this block, in place of any earlier one. Their merge scopes stay."""
        _rebind(tensors, lambda old: self._bound(old.opt))
        return self


@dataclass(frozen=True)
class TQueConfig(_Config):
    """In `map`, a ring of `buf_num` blocks, of which `depth` may wait for their first reader."""

    depth: int
    buf_num: int

    def _bound(self, opt: OptAttr) -> Binding:
        que = QueAttr(self.id, self.depth, self.buf_num)
        return Binding(MemAttr(self.position, AllocType.QUEUE), que=que, opt=opt)


@dataclass(frozen=True)
class TBufConfig(_Config):
    """One block."""

    def _bound(self, opt: OptAttr) -> Binding:
        return Binding(MemAttr(self.position, AllocType.BUFFER), buf=BufAttr(self.id), opt=opt)


def _check_position(position: Position, what: str, *allowed: Position) -> None:
    if position not in allowed:
        names = ", ".join(known.name for known in allowed)
        raise ValueError(f"a {what}'s position is one of {names}, not {position!r}")


class MemUtils:
    """Says which tensors share memory. Any thread may use it."""

    @staticmethod
    def create_tque_config(position: Position, depth: int = 2, buf_num: int = 2) -> TQueConfig:
        _check_position(position, "queue", Position.VEC_IN, Position.VEC_OUT)
        depth, buf_num = operator.index(depth), operator.index(buf_num)
        if depth < 0 or buf_num < 1:
            raise ValueError(f"a queue needs depth >= 0 and buf_num >= 1, not {depth}, {buf_num}")
        return TQueConfig(next(_container_ids), position, depth, buf_num)

    @staticmethod
    def create_tbuf_config(position: Position) -> TBufConfig:
        _check_position(position, "buffer", Position.VEC_IN, Position.VEC_OUT, Position.VEC_CALC)
        return TBufConfig(next(_container_ids), position)

    @staticmethod
    def merge_scope(*tensors: Any) -> None:
        """Puts the tensors in one new merge scope, in place of any that they had."""
        opt = OptAttr(next(_scope_ids))
        _rebind(tensors, lambda old: old._replace(opt=opt))
