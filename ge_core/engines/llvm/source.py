"""Writes the LLVM source of one kernel. Its names are numbers, so no user's text reaches it."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ge_core.graph.sizes import Size
from ge_core.graph.types import BOOL, INT64, DType

KERNEL = "kernel"
CONTEXT = "%context"
_AS_WRITTEN = "round.dynamic", "fpexcept.ignore"  # so LLVM folds no 0/0 to a NaN of its own
_FLOATS = {"f": "float", "d": "double"}
_GROWING = {"add": operator.add, "mul": operator.mul}
# A number of bytes or elements: known now, or the name of an i64.
Amount = int | str


def is_plain(dtype: DType) -> bool:
    """Whether the processor has arithmetic for it. Code only moves the other dtypes."""
    return dtype.kind in "biu" or dtype.char in _FLOATS


def type_of(dtype: DType | None, width: int = 1) -> str:
    scalar = "i1" if dtype is None else _FLOATS.get(dtype.char) or f"i{8 * dtype.itemsize}"
    return scalar if width == 1 else f"<{width} x {scalar}>"


class Lanes(NamedTuple):
    """A scalar or a vector, in a register. It formats as its name."""

    name: str
    dtype: Any  # None for the flags that a comparison gives; a NumPy bool is a byte
    width: int = 1
    number: Any = None  # of a literal, which has it in every lane

    def __str__(self) -> str:
        return self.name

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.width)

    @property
    def typed(self) -> str:
        return f"{self.type} {self.name}"


def literal(number: Any, dtype: DType, width: int = 1) -> Lanes:
    array, scalar = np.asarray(number, dtype), type_of(dtype)
    text = str(int.from_bytes(array.tobytes(), "little", signed=True))
    if dtype.char in _FLOATS:
        text = f"bitcast (i{8 * dtype.itemsize} {text} to {scalar})"
    if width > 1:
        text = f"<{', '.join([f'{scalar} {text}'] * width)}>"
    return Lanes(text, dtype, width, array[()])


def address(number: int) -> str:
    return f"inttoptr (i64 {number} to ptr)"


class Source:
    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._globals: dict[str, None] = {}
        self._entry: list[str] = []  # runs first, so its results may be used anywhere
        self._lines: list[str] = []
        self._sizes: dict[int, str] = {}
        self._scratch_bytes = 0
        self.ceilings: dict[str, int] = {}  # of the i64 values that are known not to be negative
        self.checks_indices = False
        self.block = "start"
        self.registers = ""  # the pointer to the values of the plan's open sizes

    def text(self) -> str:
        return "\n".join(
            [
                *self._globals,
                f"define i32 @{KERNEL}(ptr {CONTEXT}) nounwind strictfp {{",
                f"%scratch = alloca [{self._scratch_bytes} x i8], align 64",
                *self._entry,
                "br label %start\nstart:",
                *self._lines,
                '}\n!0 = !{!"branch_weights", i32 1, i32 10000}',
            ]
        )

    def new_name(self) -> str:
        return f"%v{next(self._numbers)}"

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def get(self, instruction: str, at_entry: bool = False) -> str:
        name = self.new_name()
        (self._entry if at_entry else self._lines).append(f"{name} = {instruction}")
        return name

    # Memory and sizes.

    def stack(self, nbytes: int) -> str:
        return self.get(f"alloca [{nbytes} x i8], align 32", at_entry=True)

    def scratch(self, start: int, nbytes: int) -> str:
        """A pointer into stack memory that all calls of other functions share, one after
        another."""
        self._scratch_bytes = max(self._scratch_bytes, start + nbytes)
        return self.moved("%scratch", start)

    def table(self, kind: str, numbers: Sequence[int]) -> str:
        name, items = f"@t{next(self._numbers)}", ", ".join(f"{kind} {n}" for n in numbers)
        self._globals[f"{name} = private constant [{len(numbers)} x {kind}] [{items}]"] = None
        return name

    def moved(self, pointer: str, nbytes: Amount, at_entry: bool = False) -> str:
        if nbytes == 0:
            return pointer
        return self.get(f"getelementptr i8, ptr {pointer}, i64 {nbytes}", at_entry)

    def field(self, pointer: str, offset: int, kind: str = "ptr") -> str:
        """Loads a struct's field, once, when the kernel starts."""
        return self.get(f"load {kind}, ptr {self.moved(pointer, offset, True)}", True)

    def size(self, size: int) -> Amount:
        if type(size) is not Size:
            return size
        assert size.register >= 0, "the plan's program doesn't work out this size"
        if size.register not in self._sizes:
            self._sizes[size.register] = self.field(self.registers, 8 * size.register, "i64")
        return self._sizes[size.register]

    def plus(self, a: Amount, b: Amount) -> Amount:
        if isinstance(a, int) and isinstance(b, int):
            return a + b
        return b if a == 0 else a if b == 0 else self.get(f"add i64 {a}, {b}")

    def times(self, a: Amount, b: Amount) -> Amount:
        if isinstance(a, int) and isinstance(b, int):
            return a * b
        return 0 if 0 in (a, b) else b if a == 1 else a if b == 1 else self.get(f"mul i64 {a}, {b}")

    # Arithmetic.

    def ceiling(self, x: Lanes) -> float:
        """The most that an integer can be. It is infinite if that, or its sign, isn't known."""
        if x.number is not None:
            return int(x.number) if x.number >= 0 else math.inf
        return self.ceilings.get(x.name, math.inf)

    def apply(self, instruction: str, a: Lanes, b: Lanes) -> Lanes:
        if a.dtype is None or a.dtype.kind != "f":
            result = Lanes(self.get(f"{instruction} {a.typed}, {b}"), a.dtype, a.width)
            if (
                instruction in _GROWING
                and a.dtype is not None
                and a.dtype == INT64
                and a.width == 1
            ):
                ceiling = _GROWING[instruction](self.ceiling(a), self.ceiling(b))
                self.ceilings |= {result.name: int(ceiling)} if ceiling < 1 << 63 else {}
            return result
        # LLVM rewrites plain instructions in ways that change the sign of a NaN.
        return self.intrinsic(f"experimental.constrained.{instruction}", a, b, notes=_AS_WRITTEN)

    def compare(self, relation: str, a: Lanes, b: Lanes | float) -> Lanes:
        """`relation` is eq, ne, lt, le, gt or ge, as in NumPy."""
        other = b if isinstance(b, Lanes) else literal(b, a.dtype, a.width)
        if a.dtype.kind == "f":
            test = "fcmp une" if relation == "ne" else f"fcmp o{relation}"
        else:
            sign = "" if relation in ("eq", "ne") else "s" if a.dtype.kind == "i" else "u"
            test = f"icmp {sign}{relation}"
        return Lanes(self.get(f"{test} {a.typed}, {other}"), None, a.width)

    def negated(self, flags: Lanes) -> Lanes:
        return Lanes(self.get(f"icmp eq {flags.typed}, zeroinitializer"), None, flags.width)

    def select(self, flags: Lanes, a: Lanes, b: Lanes) -> Lanes:
        return Lanes(self.get(f"select {flags.typed}, {a.typed}, {b.typed}"), a.dtype, a.width)

    def convert(self, instruction: str, x: Lanes, dtype: DType) -> Lanes:
        name = self.get(f"{instruction} {x.typed} to {type_of(dtype, x.width)}")
        return Lanes(name, dtype, x.width)

    def as_bools(self, flags: Lanes) -> Lanes:
        return self.convert("zext", flags, BOOL)

    def intrinsic(
        self, name: str, *operands: Lanes, result: str = "", notes: Sequence[str] = ()
    ) -> Lanes:
        first = operands[0]
        suffix = f"{'f' if first.dtype.kind == 'f' else 'i'}{8 * first.dtype.itemsize}"
        name = f"@llvm.{name}.{f'v{first.width}' * (first.width > 1)}{suffix}"
        head = f"{result or first.type} {name}"
        types = [*(x.type for x in operands), *["metadata"] * len(notes)]
        arguments = [*(x.typed for x in operands), *(f'metadata !"{note}"' for note in notes)]
        self._globals[f"declare {head}({', '.join(types)})"] = None
        value = self.get(f"call {head}({', '.join(arguments)})")
        return Lanes(value, first.dtype, first.width)

    def move_bytes(self, target: str, origin: str, nbytes: Amount) -> None:
        head = "void @llvm.memmove.p0.p0.i64"
        self._globals[f"declare {head}(ptr, ptr, i64, i1)"] = None
        self.do(f"call {head}(ptr {target}, ptr {origin}, i64 {nbytes}, i1 false)")

    def prefetch(self, pointer: str) -> None:
        head = "void @llvm.prefetch.p0"
        self._globals[f"declare {head}(ptr, i32, i32, i32)"] = None
        self.do(f"call {head}(ptr {pointer}, i32 0, i32 3, i32 1)")

    # Control.

    def new_blocks(self, count: int) -> list[str]:
        return [f"b{next(self._numbers)}" for _ in range(count)]

    def start(self, block: str) -> None:
        self.block = block
        self.do(f"{block}:")

    def jump(self, block: str) -> None:
        self.do(f"br label %{block}")

    def branch(self, flag: object, yes: str, no: str, is_rare: bool = False) -> None:
        self.do(f"br i1 {flag}, label %{yes}, label %{no}{', !prof !0' * is_rare}")

    def phi(self, kind: str, name: object) -> Phi:
        """The value starts as `name`, at the end of the present block. See Phi."""
        return Phi(self, kind, name)

    @contextmanager
    def counting(self, first: Amount, end: Amount, step: int) -> Iterator[str]:
        """Writes a counted loop, and yields its index. No value made inside may be used after
        it."""
        head, body, after = self.new_blocks(3)
        index = self.phi("i64", first)
        self.jump(head)
        self.start(head)
        index.place()
        self.branch(self.get(f"icmp slt i64 {index.name}, {end}"), body, after)
        self.start(body)
        yield index.name
        index.add(self.plus(index.name, step))
        self.jump(head)
        self.start(after)


class Phi:
    """A value that depends on the block that control came from. `add` gives its value at the end of
    the present block, and `place` starts the block where they meet. They may come in any order."""

    def __init__(self, source: Source, kind: str, first: object) -> None:
        self._source, self.name = source, source.new_name()
        self._text = f"{self.name} = phi {kind} [{first}, %{source.block}]"
        self._line: int | None = None

    def add(self, value: object) -> None:
        self._text += f", [{value}, %{self._source.block}]"
        if self._line is not None:
            self._source._lines[self._line] = self._text

    def place(self) -> None:
        self._line = len(self._source._lines)
        self._source.do(self._text)
