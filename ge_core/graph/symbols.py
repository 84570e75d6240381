"""The symbols of one plan: their algebra, the guards on them, and the program that checks those.

An expression is a polynomial in *atoms*. An atom is a symbol, or a quotient, minimum or maximum
that doesn't simplify.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ge_core.core._program import Code, Program
from ge_core.errors import GraphError
from ge_core.graph import polynomials
from ge_core.graph.polynomials import Polynomial
from ge_core.graph.sizes import Size, example, forget_open_sizes, greatest, highest, least, lowest
from ge_core.graph.types import MAX_TENSOR_BYTES

# A size of 0 or 1 changes what broadcasting and reductions mean, so it gets a plan of its own.
LEAST_OPEN = 2
_FUNCTIONS: dict[Code, Callable[[int, int], int]] = {
    Code.DIVIDE: operator.floordiv,
    Code.MIN: least,
    Code.MAX: greatest,
}
_RELATIONS = {Code.IS_ZERO: "==", Code.IS_NOT_ZERO: "!=", Code.IS_NOT_NEGATIVE: ">="}
_LONGEST_ATOM_TEXT = 120


class _Atom(NamedTuple):
    code: Code | None  # None for a symbol, whose `a` is its position among the call's sizes
    a: int
    b: int
    example: int
    low: int
    high: int


class Guard(NamedTuple):
    """`size` is zero, isn't zero, or isn't negative."""

    code: Code
    size: Size


def _terms(size: int) -> Polynomial:
    return size.terms if type(size) is Size else polynomials.constant(size)


class Symbols:
    """The open sizes of one plan, the guards on them, and the program that evaluates both.

    `sizes` are those of a call. For each size, `leaders` has None if the plan is for that value
    alone, or else a number that it shares with the sizes that it is assumed to equal. Only a
    segment has negative sizes: they are values that decide shapes, such as a slice's start.
    """

    def __init__(self, sizes: Sequence[int], leaders: Sequence[int | None]) -> None:
        self.examples = tuple(sizes)
        self.names: dict[int, str] = {}  # of the symbols, by position, for `text`
        self.reader: object = None  # the node or the line that any new guard is for
        self.guards: dict[Guard, str] = {}  # each with its reader
        self._atoms: list[_Atom] = []
        self._numbers: dict[tuple[Code | None, int, int], int] = {}  # of the atoms
        self._sizes: dict[frozenset[Any], Size] = {}
        self._ranges: dict[polynomials.Monomial, tuple[int, int, int]] = {}
        self._forced: set[Guard] = set()  # by `pin`
        # Register i holds size i. Each instruction then fills the next register.
        self._registers: dict[tuple[Code, int, int], int] = {}
        self._is_closed = False
        self._texts: list[str] = []  # of the atoms, as far as they have been asked for
        self.sizes = [*sizes]  # with a Size for each that is open
        firsts: dict[int, int] = {}
        for position, (size, leader) in enumerate(zip(sizes, leaders, strict=True)):
            if leader is None or not LEAST_OPEN <= abs(size) <= MAX_TENSOR_BYTES:
                self._emit(Code.EQUAL, position, self._register_of(size))
            elif (first := firsts.setdefault(leader, position)) != position:
                self._emit(Code.EQUAL, position, first)
                self.sizes[position] = self.sizes[first]
            else:
                sign = 1 if size > 0 else -1
                low, high = sorted([sign * LEAST_OPEN, sign * MAX_TENSOR_BYTES])
                self._emit(Code.AT_MOST, self._register_of(low), position)
                self._emit(Code.AT_MOST, position, self._register_of(high))
                self.sizes[position] = self._atom(None, position, 0, low, high)

    # The algebra.

    def calculate(self, function: Callable[..., Any], a: int, b: int) -> Any:
        """Applies an operator, min or max to two sizes. A comparison records a guard, unless the
        sizes' ranges settle it."""
        if type(a) is Size and type(b) is Size:
            assert a.symbols is b.symbols, "sizes of two plans have met"
        if function is operator.add or function is operator.sub:
            return self._size(polynomials.added(_terms(a), _terms(b), function(0, 1)))
        if function is operator.mul:
            return self._size(polynomials.multiplied(_terms(a), _terms(b)))
        if function is operator.floordiv:
            return self._quotient(a, b)
        if function is operator.mod:
            return a - a // b * b
        if function is divmod:
            return a // b, a % b
        if lowest(a) > highest(b) or highest(a) < lowest(b):  # which settles any comparison
            answer = function(example(a), example(b))
            return answer if type(answer) is bool else a if answer == example(a) else b
        if function is operator.ge or function is operator.gt:
            return self._is_not_negative(a - b if function is operator.ge else a - b - 1)
        if function is operator.eq or function is operator.ne:
            return self._is_zero(a - b) == (function is operator.eq)
        return self._extreme(function, a, b)

    def total(self, sizes: Iterable[int]) -> int:
        """As `sum`, without making a Size of each partial sum."""
        terms: Counter[polynomials.Monomial] = Counter()
        for size in sizes:
            terms.update(_terms(size))
        return self._size({monomial: c for monomial, c in terms.items() if c})

    def between(self, size: int, low: int, high: int) -> int:
        """The same number, where more is known of its range than the algebra could tell."""
        if not low <= size <= high:  # which also guards it
            return size
        return self._atom(Code.MAX, size, low, low, high)

    def _size(self, terms: Polynomial) -> int:
        if len(terms) == (() in terms):
            return terms.get((), 0)
        if (size := self._sizes.get(key := frozenset(terms.items()))) is None:
            value = low = high = 0
            for monomial, coefficient in terms.items():
                own, fewest, most = self._ranges.get(monomial) or self._range_of(monomial)
                value += coefficient * own
                low += coefficient * (fewest if coefficient > 0 else most)
                high += coefficient * (most if coefficient > 0 else fewest)
            size = self._sizes[key] = Size(self, terms, value, low, high)
        return size

    def _range_of(self, monomial: polynomials.Monomial) -> tuple[int, int, int]:
        """The monomial's value in the example, its lowest value and its highest."""
        value = low = high = 1
        for atom in map(self._atoms.__getitem__, monomial):
            ends = low * atom.low, low * atom.high, high * atom.low, high * atom.high
            value, low, high = value * atom.example, min(ends), max(ends)
        return self._ranges.setdefault(monomial, (value, low, high))

    def _atom(self, code: Code | None, a: int, b: int, low: int, high: int) -> int:
        if low == high:
            return low
        number = self._numbers.setdefault((code, a, b), len(self._atoms))
        if number == len(self._atoms):
            value = self.examples[a] if code is None else _FUNCTIONS[code](example(a), example(b))
            self._atoms.append(_Atom(code, a, b, value, low, high))
        return self._size({(number,): 1})

    def _quotient(self, a: int, b: int) -> int:
        if b <= 0:
            return -a // -b if b else example(a) // 0
        whole: Polynomial = {}
        if type(b) is Size:
            if (exact := polynomials.exact_quotient(_terms(a), b.terms)) is not None:
                return self._size(exact)
        else:
            whole, rest = polynomials.split_by(_terms(a), b)
            if len(rest) == (() in rest):
                return self._size(whole)
            common = math.gcd(b, *(c for monomial, c in rest.items() if monomial))
            a, b = self._size(polynomials.split_by(rest, common)[0]), b // common
        ends = [x // y for x in (lowest(a), highest(a)) for y in (max(lowest(b), 1), highest(b))]
        return self._size(whole) + self._atom(Code.DIVIDE, a, b, min(ends), max(ends))

    def _extreme(self, function: Callable[..., int], a: int, b: int) -> int:
        if lowest(a - b) >= 0 or highest(a - b) <= 0:
            return a if (lowest(a - b) >= 0) == (function is max) else b
        low, high = function(lowest(a), lowest(b)), function(highest(a), highest(b))
        return self._atom(Code.MAX if function is max else Code.MIN, a, b, low, high)

    def rounds(self, size: Size) -> bool:
        """Whether the size contains a quotient, a minimum or a maximum."""
        return any(self._atoms[n].code is not None for monomial in size.terms for n in monomial)

    # Guards.

    def _is_not_negative(self, size: int) -> bool:
        holds = example(size) >= 0
        if type(size) is Size and size.low < 0 <= size.high:
            self._guard(Code.IS_NOT_NEGATIVE, size if holds else -1 - size)
        return holds

    def _is_zero(self, size: int) -> bool:
        holds = example(size) == 0
        if type(size) is Size and size.low <= 0 <= size.high:
            step = math.gcd(*(c for monomial, c in size.terms.items() if monomial))
            if not size.terms.get((), 0) % step:
                self._guard(Code.IS_ZERO if holds else Code.IS_NOT_ZERO, size)
        return holds

    def _guard(self, code: Code, size: Any) -> None:
        """Records that the size is zero, isn't zero or isn't negative, and adds that check to the
        program."""
        assert not self._is_closed, "a size is used after its plan was made"
        step = math.gcd(*(c for monomial, c in size.terms.items() if monomial))
        if code is not Code.IS_NOT_NEGATIVE and size.terms[max(size.terms)] < 0:
            size = -size
        if (guard := Guard(code, size // step)) not in self.guards:
            self.guards[guard] = "" if self.reader is None else str(self.reader)
            if guard.size.register < 0:
                self._work_out_atoms(guard.size)
            self._emit(code, self._register_of(guard.size), 0)
            # Two bounds that meet are a pin. A Python loop up to a size ends so.
            is_tight = code is Code.IS_NOT_NEGATIVE and not guard.size.example
            if is_tight and Guard(code, -guard.size) in self.guards:  # type: ignore[arg-type]
                self._guard(Code.IS_ZERO, guard.size)

    def pin(self, size: Size) -> int:
        count = len(self.guards)
        self._is_zero(size - size.example)
        self._forced.update(itertools.islice(self.guards, count, None))
        return size.example

    def pins(self) -> list[Guard]:
        """The guards that `pin` made, and any other that allows a symbol only one value."""
        return [
            g for g in self.guards if g in self._forced or self._symbol_pinned_by(g) is not None
        ]

    def _symbol_pinned_by(self, guard: Guard) -> int | None:
        numbers = {number for monomial in guard.size.terms for number in monomial}
        if guard.code is Code.IS_ZERO and len(numbers) == 1 and len(guard.size.terms) == 2:
            (number,) = numbers
            return number if self._atoms[number].code is None else None
        return None

    def is_pinned(self) -> bool:
        """Whether the guards allow no call but the example."""
        pinned = {*map(self._symbol_pinned_by, self.guards)}
        return all(n in pinned for n, atom in enumerate(self._atoms) if atom.code is None)

    # The program.

    def _emit(self, code: Code, a: int, b: int) -> int:
        return self._registers.setdefault((code, a, b), len(self.examples) + len(self._registers))

    def _register_of(self, size: int) -> int:
        if type(size) is not Size:
            return self._emit(Code.CONSTANT, size, 0)
        if size.register < 0:
            terms = []
            for monomial, coefficient in sorted(size.terms.items(), reverse=True):
                factors = [self._atom_register(self._atoms[number]) for number in monomial]
                if coefficient != 1 or not monomial:
                    factors.append(self._register_of(coefficient))
                terms.append(self._folded(Code.MULTIPLY, factors))
            size.register = self._folded(Code.ADD, terms)
        return size.register

    def _atom_register(self, atom: _Atom) -> int:
        if atom.code is None:
            return atom.a
        return self._emit(atom.code, self._register_of(atom.a), self._register_of(atom.b))

    def _folded(self, code: Code, registers: list[int]) -> int:
        result = registers[0]
        for register in registers[1:]:
            result = self._emit(code, result, register)
        return result

    def work_out(self, sizes: Iterable[object]) -> None:
        """Adds each Size among these to the program, which gives it a register."""
        for size in sizes:
            if type(size) is Size:
                if size.example.bit_length() > 63:
                    raise GraphError(f"{self.text(size)} is {size.example}, which overflows int64")
                if size.register < 0:
                    self._work_out_atoms(size)
                    self._register_of(size)

    def _work_out_atoms(self, size: Size) -> None:
        # Offsets in the arena nest as deep as it has blocks, which is too deep for recursion.
        order, pending = dict[int, _Atom](), [size]
        while pending:
            for number in {n for monomial in pending.pop().terms for n in monomial} - order.keys():
                order[number] = atom = self._atoms[number]
                pending += (x for x in (atom.a, atom.b) if type(x) is Size and x.register < 0)
        for number in sorted(order):
            self._atom_register(order[number])

    def close(self) -> Program:
        """The program. Afterwards the sizes can only be evaluated and described."""
        self._is_closed, self.reader = True, None
        for size in self._sizes.values():
            size.results.clear()
        forget_open_sizes()
        with contextlib.suppress(OverflowError):
            program = Program(len(self.examples), [*self._registers], self.is_pinned())
            if program.passes(self.examples):
                return program
        return self._program_for_example()

    def _program_for_example(self) -> Program:
        """A program that accepts only the example, for a call whose guards overflow int64.
        `work_out` has checked that the sizes in the plan itself fit."""
        count, limits = len(self.examples), np.iinfo(np.int64)
        values = {size.register: size.example for size in self._sizes.values()}
        constants = [values.get(count + i, 0) for i in range(len(self._registers))]
        constants = [n * (limits.min <= n <= limits.max) for n in [*constants, *self.examples]]
        instructions = [(Code.CONSTANT, n, 0) for n in constants]
        instructions += [(Code.EQUAL, i, len(constants) + i) for i in range(count)]
        return Program(count, instructions, True)

    def evaluator(self, sizes: Sequence[int] | Mapping[int, int]) -> Callable[[Any], Any]:
        """Gives a function from a Size to its value in a call that passes the guards. The call's
        sizes, which are by position, may themselves be those of other Symbols."""
        values: list[int] = []  # of the atoms

        def value_of(size: Any) -> Any:
            if type(size) is not Size:
                return size
            for code, a, b, *_ in self._atoms[
                len(values) : max(map(max, filter(None, size.terms))) + 1
            ]:
                values.append(
                    sizes[a] if code is None else _FUNCTIONS[code](value_of(a), value_of(b))
                )
            return sum(c * math.prod(map(values.__getitem__, m)) for m, c in size.terms.items())

        return value_of

    # For people.

    def open_names(self) -> list[tuple[int, str]]:
        """The position and the name of each symbol."""
        return [(atom.a, self._name(atom.a)) for atom in self._atoms if atom.code is None]

    def _name(self, position: int) -> str:
        return self.names.get(position, f"size{position}")

    def guard_texts(self) -> list[str]:
        """The guards as text, with those that the example came nearest to failing first."""
        texts = [
            f"{name} >= {LEAST_OPEN}" if self.examples[position] > 0 else f"{name} <= -{LEAST_OPEN}"
            for position, name in self.open_names()
        ]
        for position, size in enumerate(self.sizes):
            if type(size) is Size and (name := self.names.get(position)) != self.text(size):
                texts.append(f"{name} == {self.text(size)}")
        guards = sorted(self.guards, key=lambda guard: abs(guard.size.example))
        return [*texts, *map(self.guard_text, guards)]

    def text(self, size: int) -> str:
        if type(size) is not Size:
            return str(size)
        terms: list[str] = []
        for monomial, coefficient in sorted(size.terms.items(), key=lambda t: (t[1] < 0, not t[0])):
            factors = [*map(self._atom_text, monomial)]
            factors[:0] = [str(abs(coefficient))] * (abs(coefficient) != 1 or not monomial)
            terms += "-" if coefficient < 0 else "+", "*".join(factors)
        return " ".join(terms).removeprefix("+ ")

    def _atom_text(self, number: int) -> str:
        """An atom as text. A long text becomes "...", since nested atoms would multiply its
        length."""
        if self._atoms[number].code is None:
            return self._name(self._atoms[number].a)
        for earlier in range(len(self._texts), number + 1):
            text = self._function_text(self._atoms[earlier])
            self._texts[earlier : earlier + 1] = ["..." if len(text) > _LONGEST_ATOM_TEXT else text]
        return self._texts[number]

    def _function_text(self, atom: _Atom) -> str:
        if atom.code is None:
            return ""
        a, b = self.text(atom.a), self.text(atom.b)
        if atom.code is not Code.DIVIDE:
            return f"{atom.code.name.lower()}({a}, {b})"
        return f"({f'({a})' if ' ' in a else a} // {b if b.isalnum() else f'({b})'})"

    def guard_text(self, guard: Guard) -> str:
        terms, relation = guard.size.terms, _RELATIONS[guard.code]
        sides = [{m: c * sign for m, c in terms.items() if c * sign > 0} for sign in (1, -1)]
        if not sides[0].keys() - {()}:
            sides, relation = sides[::-1], relation.replace(">", "<")
        left, right = (self.text(self._size(side)) for side in sides)
        return f"{left} {relation} {right}"
