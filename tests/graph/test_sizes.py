"""Open sizes act as ints, and their program passes just the calls that give the same answers."""

import operator
import random

import numpy as np
import pytest

import ge_core as ge
from ge_core.graph.sizes import example, greatest, highest, least, lowest
from ge_core.graph.symbols import Symbols

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt]


def calculate(seed, sizes):
    """Random arithmetic, which doesn't depend on the sizes. Gives its values and its answers."""
    rng, values, answers = random.Random(seed), [*sizes, 1, 2, 3, 8, -3, 64], []
    for _ in range(12):
        function, a, b = rng.choice([*ARITHMETIC, least, greatest]), *rng.choices(values, k=2)
        values.append(function(a, b if function not in ARITHMETIC[3:] else b * b + 1))
    for _ in range(2):
        answers.append(rng.choice(COMPARISONS)(*rng.choices(values, k=2)))
    return values, answers


@pytest.mark.parametrize("seed", range(150))
def test_random_expressions(seed):
    rng = random.Random(seed)
    first = [rng.randint(2, 12) for _ in range(3)]
    symbols = Symbols(first, range(3))
    values, answers = calculate(seed, symbols.sizes)
    assert ([*map(example, values)], answers) == calculate(seed, first)
    for _ in range(20):
        sizes = [rng.randint(2, 12) for _ in range(3)]
        value_of = symbols.evaluator(sizes)
        signs = {"IS_ZERO": [0], "IS_NOT_ZERO": [-1, 1], "IS_NOT_NEGATIVE": [0, 1]}
        if all(np.sign(value_of(size)) in signs[code.name] for code, size in symbols.guards):
            assert ([*map(value_of, values)], answers) == calculate(seed, sizes)
            assert all(lowest(size) <= value_of(size) <= highest(size) for size in values)


@pytest.mark.parametrize("seed", range(20))
def test_the_native_program_agrees(seed):
    g, rng = ge.Graph(), random.Random(seed)
    values = [g.op("Shape", g.input(name, np.uint8, (None,))) for name in "ab"]
    values += [g.op("Identity", [number]) for number in (3, -7)]
    for _ in range(8):
        op, (a, b) = (
            rng.choice(["Add", "Sub", "Mul", "Div", "Min", "Max"]),
            rng.choices(values, k=2),
        )
        values.append(g.op(op, a, b * b + 1 if op == "Div" else b))
        g.output(values[-1])
    exe = g.compile()
    for _ in range(8):
        inputs = [np.zeros(rng.randint(2, 30), np.uint8) for _ in "ab"]
        assert np.array_equal(exe(*inputs), g.compile()(*inputs))


def test_exact_divisions_simplify():
    a, b = Symbols([6, 5], [0, 1]).sizes
    assert 4 * a * (b + 1) // (2 * b + 2) is 2 * a
    assert (a * 128) % 64 == 0 and (2 * a + 1) // 2 is a
    assert not a.symbols.guards


@pytest.mark.parametrize(
    "use", [int, str, range, np.zeros, lambda n: n * 0.5, lambda n: 1 << n, lambda n: f"{n:3}"]
)
def test_any_other_use_pins(use):
    symbols = Symbols([6], [0])
    assert np.array_equal(use(symbols.sizes[0]), use(6))
    assert symbols.is_pinned() and [*map(symbols.guard_text, symbols.pins())] == ["size0 == 6"]
