"""Seeded keys that mix traced indices with ints and slices, read and written through views."""

import random

import numpy as np
import pytest

import ge_core as ge
from tests.support import assert_same, sample

VIEWS = [
    lambda a: a,
    lambda a: a.T,
    lambda a: a[1:, ::-1],
    lambda a: a.transpose(1, 2, 0)[::2],
    lambda a: a[1],
    lambda a: a[..., 1:-1].swapaxes(0, 1),
]
BASIC = [0, -1, slice(None), slice(1, None), slice(None, None, -2), slice(1, -1), slice(0)]


def random_key(rng, rank):
    """A function of the traced indices: a scalar, a vector and a matrix."""
    items = rng.choices([*BASIC, "scalar", "vector", "matrix"], k=rng.randint(1, rank))
    items[rng.randrange(len(items))] = rng.choice(["scalar", "vector"])
    for extra in None, ...:
        if rng.random() < 0.25:
            items.insert(rng.randint(0, len(items)), extra)
    return lambda **indices: tuple(indices[x] if type(x) is str else x for x in items)


@pytest.mark.generated
@pytest.mark.parametrize("seed", range(100))
def test_random_keys(seed):
    rng = random.Random(seed)
    view, dtype = rng.choice(VIEWS), rng.choice(["i1", "f4", "f8", "c16"])
    read, write = (random_key(rng, view(np.ones((4, 4, 4))).ndim) for _ in range(2))
    start = rng.choice([np.copy, lambda a: a + 1, lambda a: np.zeros((5, 4, 6), dtype)])
    arrange = rng.choice([np.ascontiguousarray, np.asfortranarray])

    def program(a, **indices):
        b = start(a)
        before = view(b)[read(**indices)] * 1
        view(b)[write(**indices)] += a[0, 0, 0] + view(b)[write(**indices)][...]
        return view(a)[read(**indices)], before, b, view(b)[read(**indices)]

    function = ge.jit(program)
    for shape in (4, 5, 4), (6, 4, 7), (5, 9, 8):
        a = arrange(sample(shape, dtype))
        indices = {"scalar": -1, "vector": np.array([1, 0]), "matrix": np.array([[0], [-1]])}
        assert_same(function(a, **indices), program(a, **indices))
