"""Seeded random programs must equal NumPy under every scheduler, optimised or not."""

import random

import numpy as np
import pytest

from tests.support import assert_same, compile_function, sample


def random_slice(rng, size):
    bound = [None, *range(-size - 1, size + 2)]
    return rng.choice([slice(None)] * 2 + [slice(*rng.choices(bound, k=2), rng.choice([1, 2, -1]))])


def random_step(rng, values):
    """A function of the list of values so far. Whole numbers keep every result exact."""
    i = rng.randrange(len(values))
    shape = values[i].shape
    j = rng.choice([n for n, v in enumerate(values) if v.shape in (shape, shape[1:], ())])
    twin = rng.choice([n for n, v in enumerate(values) if v.shape == shape])
    steps = [
        lambda v: v[i] + v[j],
        lambda v: v[j] - v[i],
        lambda v: (v[i] * v[j]) % 7,
        lambda v: np.maximum(v[i], 0),
        lambda v: (v[i] > v[j]).astype(np.float32),
        lambda v: v[i].reshape(-1),
        lambda v: v[i][None],
    ]
    if shape and values[i].size:
        axis, order = rng.randrange(len(shape)), rng.sample(range(len(shape)), len(shape))
        key = tuple(random_slice(rng, size) for size in shape)
        weights = sample((shape[-1], rng.choice([1, 3, 18])), np.int8).astype(np.float32)
        rows = rng.choice([n for n in range(1, 7) if values[i].size % n == 0])
        steps += [
            lambda v: v[i].transpose(order),
            lambda v: v[i][key],
            lambda v: v[i][-1],
            lambda v: v[i].reshape(rows, -1),
            lambda v: v[i].sum(axis) % 11,
            lambda v: v[i].max(axis, keepdims=True),
            lambda v: np.concatenate([v[i], v[twin]], axis),
            lambda v: (v[i] @ weights + 1) % 13,
            lambda v: (v[i].reshape(rows, -1) @ v[twin].reshape(rows, -1).T) % 5,
        ]
    return rng.choice(steps)


@pytest.mark.generated
@pytest.mark.parametrize("seed", range(60))
@pytest.mark.usefixtures("verified", "tiny_slices")
def test_random_program(isa, seed):
    rng = random.Random(seed)
    inputs = [sample(shape, np.int8, seed).astype("f") for shape in [(2, 3, 20), (3, 20), ()]]
    values, steps = list(inputs), []
    for _ in range(40):
        steps.append(random_step(rng, values))
        values.append(np.asarray(steps[-1](values)))
    kept = rng.choices(range(len(values)), k=8)

    def program(*traced):
        traced = list(traced)
        for step in steps:
            traced.append(step(traced))
        return tuple(traced[i] for i in kept)

    for scheduler in ("auto", "sequential", "topological", "parallel"):
        options = {"scheduler": scheduler, "threads": 2, "optimize": rng.random() < 0.7}
        exe = compile_function(program, *inputs, **options)
        exe(*(x + 1 for x in inputs))  # stale results must not show through
        assert_same(exe(*inputs), [values[i] for i in kept])
