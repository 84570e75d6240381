"""Where code keeps a tensor: in memory, or element by element in registers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ge_core.engines import tiers
from ge_core.engines.llvm.source import Lanes, Phi, Source, is_plain, literal, type_of
from ge_core.graph.types import Array, DType, Sizes
from ge_core.graph.view import contiguous_strides

_NARROWEST_VECTOR = 4  # packing fewer elements costs more than it saves


def lane_count(dtype: DType) -> int:
    return tiers.active.vector_bytes // max(dtype.itemsize, 4) if is_plain(dtype) else 1


def chunks(count: int, widest: int, first: int = 0) -> Iterator[tuple[int, int]]:
    """Covers [first, count) with vectors and then scalars: where each starts, and its width."""
    while first < count:
        width = min(widest, 1 << (count - first).bit_length() - 1)
        width = width if width >= min(_NARROWEST_VECTOR, widest) else 1
        yield first, width
        first += width


def packed(source: Source, elements: Sequence[tuple[Lanes, int]]) -> Lanes:
    """A vector, or a scalar, made of the given lanes of other values."""
    first, width = elements[0][0], len(elements)
    values = [*{value.name: value for value, _ in elements}.values()]
    if len(values) == 1 and first.number is not None:
        return first if first.width == width else literal(first.number, first.dtype, width)
    if len(values) == 1 and [lane for _, lane in elements] == [*range(first.width)]:
        return first
    kind = type_of(first.dtype, width)
    if width == 1:
        return Lanes(source.get(f"extractelement {first.typed}, i32 {elements[0][1]}"), first.dtype)
    if len(values) == 1 and first.width == 1:
        lone = source.get(f"insertelement {kind} poison, {first.typed}, i32 0")
        operands = f"{kind} {lone}, {kind} poison, <{width} x i32> zeroinitializer"
        return Lanes(source.get(f"shufflevector {operands}"), first.dtype, width)
    if len(values) <= 2 and all(value.width == first.width > 1 for value in values):
        mask = (f"i32 {lane + first.width * (v.name != first.name)}" for v, lane in elements)
        operands = f"{first.typed}, {values[-1].typed}, <{width} x i32> <{', '.join(mask)}>"
        return Lanes(source.get(f"shufflevector {operands}"), first.dtype, width)
    name = "poison"
    scalars = {(v.name, lane): (v, lane) for v, lane in elements}
    extracted = {key: packed(source, [element]) for key, element in scalars.items()}
    for position, (value, lane) in enumerate(elements):
        scalar = extracted[value.name, lane].typed
        name = source.get(f"insertelement {kind} {name}, {scalar}, i32 {position}")
    return Lanes(name, first.dtype, width)


class Memory(NamedTuple):
    """A place in memory, at a pointer. Offsets and steps are in bytes."""

    source: Source
    pointer: str

    def load(self, offset: int, dtype: DType, width: int = 1, step: int = 0) -> Lanes:
        if width > 1 and step != dtype.itemsize:
            offsets = [offset + lane * step for lane in range(width)]
            loaded = {at: self.load(at, dtype) for at in dict.fromkeys(offsets)}
            return packed(self.source, [(loaded[at], 0) for at in offsets])
        pointer = self.source.moved(self.pointer, offset)
        name = self.source.get(f"load {type_of(dtype, width)}, ptr {pointer}, align 1")
        return Lanes(name, dtype, width)

    def store(self, offset: int, value: Lanes) -> None:
        pointer = self.source.moved(self.pointer, offset)
        self.source.do(f"store {value.typed}, ptr {pointer}, align 1")


class Registers:
    """A small tensor, as the value and the lane that hold each element at this point of the code.

    A constant has `data` instead.
    """

    def __init__(self, source: Source, dtype: DType, count: int, data: Array | None = None) -> None:
        self.source, self.dtype, self.count, self._data = source, dtype, count, data
        self.elements: dict[int, tuple[Lanes, int]] = {}  # by offset

    def element(self, offset: int) -> tuple[Lanes, int]:
        if offset in self.elements:
            return self.elements[offset]
        data = 0 if self._data is None else np.frombuffer(self._data, self.dtype, 1, offset)[0]
        return literal(data, self.dtype), 0

    def load(self, offset: int, dtype: DType, width: int = 1, step: int = 0) -> Lanes:
        return packed(self.source, [self.element(offset + lane * step) for lane in range(width)])

    def store(self, offset: int, value: Lanes) -> None:
        for lane in range(value.width):
            self.elements[offset + lane * self.dtype.itemsize] = value, lane

    @property
    def is_set(self) -> bool:
        return bool(self.elements) or self._data is not None

    def whole(self) -> Tensor:
        return flat(self, self.dtype, self.count)

    def values(self) -> list[Lanes]:
        """All its elements, in the fewest values."""
        size, parts = self.dtype.itemsize, chunks(self.count, lane_count(self.dtype))
        return [self.load(first * size, self.dtype, width, size) for first, width in parts]

    def assign(self, names: Iterator[str]) -> None:
        """Replaces the contents with these LLVM names, one for each of `values()`."""
        for first, width in chunks(self.count, lane_count(self.dtype)):
            self.store(first * self.dtype.itemsize, Lanes(next(names), self.dtype, width))


class Tensor(NamedTuple):
    """An operand in its place. Loads and stores need the sizes that they use to be fixed."""

    place: Memory | Registers
    offset: int
    dtype: DType
    shape: Sizes
    strides: Sizes

    def offset_of(self, index: Sequence[int]) -> int:
        return self.offset + sum(i * step for i, step in zip(index, self.strides, strict=True) if i)

    def load(self, index: Sequence[int], width: int = 1, axis: int = -1) -> Lanes:
        step = self.strides[axis] if width > 1 else 0
        return self.place.load(self.offset_of(index), self.dtype, width, step)

    def store(self, index: Sequence[int], value: Lanes) -> None:
        """Stores a scalar, or a vector along the last axis, which must then be contiguous."""
        self.place.store(self.offset_of(index), value)

    def walk(self, widest: int) -> Iterator[tuple[Sizes, int]]:
        """The index and the width of each vector or scalar that `store` can take, in order."""
        *outer, inner = self.shape
        widest = widest if self.strides[-1] == self.dtype.itemsize else 1
        for index in itertools.product(*map(range, outer)):
            yield from (((*index, first), width) for first, width in chunks(inner, widest))


def flat(place: Memory | Registers, dtype: DType, count: int, offset: int = 0) -> Tensor:
    return Tensor(place, offset, dtype, (count,), contiguous_strides((count,), dtype.itemsize))


def copy(origin: Tensor, target: Tensor) -> None:
    if isinstance(origin.place, Registers) and isinstance(target.place, Registers):
        for index, _ in target.walk(1):  # which takes no instruction
            element = origin.place.element(origin.offset_of(index))
            target.place.elements[target.offset_of(index)] = element
    else:
        for index, width in target.walk(lane_count(target.dtype)):
            target.store(index, origin.load(index, width))


def values_of(held: Sequence[Registers]) -> list[Lanes]:
    return [value for registers in held for value in registers.values()]


class Meeting:
    """A block where paths join, with a phi for each register that they may change. Each path calls
    `arrive` at its end."""

    def __init__(self, source: Source, held: Sequence[Registers]) -> None:
        self._source, self._held = source, held
        self._phis: list[Phi] | None = None
        (self._block,) = source.new_blocks(1)

    def arrive(self) -> None:
        values = values_of(self._held)
        if self._phis is None:
            self._phis = [self._source.phi(value.type, value) for value in values]
        else:
            for phi, value in zip(self._phis, values, strict=True):
                phi.add(value)
        self._source.jump(self._block)

    def start(self, others: Sequence[Phi] = ()) -> None:
        """Starts the block, once some path has arrived. A loop's back edge may arrive later."""
        self._source.start(self._block)
        for phi in (*(self._phis or ()), *others):
            phi.place()
        names = (phi.name for phi in self._phis or ())
        for registers in self._held:
            registers.assign(names)


def alternatives(
    source: Source, held: Sequence[Registers], paths: Sequence[tuple[str, Callable[[], object]]]
) -> None:
    """Writes each path in its block. They all start from what `held` has now."""
    meeting, before = Meeting(source, held), [registers.elements for registers in held]
    for block, write in paths:
        for registers, elements in zip(held, before, strict=True):
            registers.elements = {**elements}
        source.start(block)
        write()
        meeting.arrive()
    meeting.start()
