"""`out=` with many arrays."""

import math
import random

import numpy as np
import pytest

from ge_core.core._overlap import span_comparisons
from tests.support import assert_same, compile_function


def shifts(count):
    """Each output reads another input than the one at its own position."""
    return compile_function(
        lambda *xs: tuple(xs[i - 1] + i for i in range(count)), *np.zeros((count, 2))
    )


def test_the_check_for_overlap_is_a_sort():
    count = 2000
    exe, rows = shifts(count), [*np.zeros((2 * count, 2))]
    random.Random(0).shuffle(rows)
    before = span_comparisons()
    exe(*rows[:count], out=tuple(rows[count:]))
    assert count < span_comparisons() - before < 4 * count * math.log2(2 * count)
    assert_same(rows[-1], np.full(2, count - 1.0))


@pytest.mark.parametrize("seed", range(30))
def test_any_overlap_acts_as_if_out_were_written_last(seed):
    count, rng = 40, random.Random(seed)
    starts = rng.sample(range(2, 400, 2), 2 * count)
    moved, onto = rng.sample(range(2 * count), 2)
    starts[moved] = starts[onto] + rng.choice([-1, 0, 1])
    memory, expected = np.arange(402.0), np.arange(402.0)
    rows = [memory[start : start + 2] for start in starts]
    exe = shifts(count)
    for start, result in zip(starts[count:], exe(*rows[:count]), strict=True):
        expected[start : start + 2] = result
    exe(*rows[:count], out=tuple(rows[count:]))
    assert_same(memory, expected)
