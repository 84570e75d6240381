"""Code reads a gathered row where it lies, unless the table may change first."""

import random

import numpy as np
import pytest

import ge_core as ge
from tests.engines.llvm.compare import assert_same_bits, check_code
from tests.support import sample

# Each takes the table, a row that was read earlier, and the trip. It gives the next such row.
STATEMENTS = [
    lambda u, row, t: u[t] * 0.5 + row,
    lambda u, row, t: u[t - 1] - u[-t],
    lambda u, row, t: u[t].copy(),
    lambda u, row, t: (u * 0.5)[t] + row,
    lambda u, row, t: np.cumsum(u[t]) / 100 + u[t, 0],
    lambda u, row, t: u.__setitem__(t, row * 0.5) or row,
    lambda u, row, t: u.__setitem__((t + 1, slice(1, -1)), (u[t, 2:] + u[t, :-2]) / 2) or row,
    lambda u, row, t: (old := u[t].copy(), u.__setitem__(t, row), old + 1)[2],
    lambda u, row, t: (u.__isub__(u[t].copy() * 0.5), row)[1],
    lambda u, row, t: (u.__setitem__(..., (u + u[t]) * 0.5), row)[1],
]


@pytest.mark.parametrize("seed", range(25))
def test_random_reads_and_writes_of_rows(seed):
    rng = random.Random(seed)
    statements, dtype = rng.choices(STATEMENTS, k=4), rng.choice([np.float32, np.float64])

    def program(u, trips):
        u, row = u.copy(), u[0] * 2
        for t in range(trips):
            for statement in statements:
                row = statement(u, row, t)
        return u, row

    calls = [(sample((9 + grown, 70 + grown), dtype, seed), 8) for grown in (0, 3, 5)]
    assert_same_bits(check_code(program, *calls), program(*calls[-1]))


def summed(u, indices):
    return ge.scan(lambda total, i: (total + (u[i] * 2).sum(), None), 0.0, indices)[0]


def test_a_row_is_not_copied():
    plan = str(ge.jit(summed, codegen="always").explain(sample((4, 100), float), np.arange(4)))
    (line,) = (line for line in plan.splitlines() if "gather" in line)
    assert "llvm" in line.split()


@pytest.mark.parametrize("index", [4, -5])
def test_a_row_that_is_out_of_range(index):
    error = check_code(summed, (sample((4, 100), float), np.array([0, -4, index])))
    assert isinstance(error, IndexError)
