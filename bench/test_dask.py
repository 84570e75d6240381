"""ge_core.dask.get beside Dask's own synchronous scheduler."""

import dask
import dask.array as da
import pytest

from bench import dags
from ge_core.dask import get
from tests.support import peak_bytes

TASKS = 10_000


def count_inputs(*inputs):
    return len(inputs)


@pytest.mark.parametrize("shape", dags.SHAPES)
def test_trivial_tasks(compare, shape):
    parents = dags.SHAPES[shape](TASKS)
    dsk = {("t", i): (count_inputs, *(("t", j) for j in js)) for i, js in enumerate(parents)}
    keys = [("t", i) for i, children in enumerate(dags.children_of(parents)) if not children]
    assert get(dsk, keys) == dask.get(dsk, keys)
    scope = {"dsk": dsk, "keys": keys, "get": get, "dask": dask}
    peers = {"dask.get": ("dask.get(dsk, keys)", 3)}
    title = f"Dask tasks, {shape}; a task"
    compare(title, "get(dsk, keys)", peers, scope, 1, TASKS, 9, "import gc; gc.enable()")


def random_array(seed):
    return da.random.default_rng(seed).random((6000, 6000), chunks=500)


REDUCTIONS = {
    "sum": lambda x: (x + 1).sum(),
    "mean and std": lambda x: (x.mean(), x.std()),
    "six reductions": lambda x: (x.sum(), x.min(), x.max(), x.std(), x.mean(), x.prod()),
    "covariance": lambda x: (x * (y := random_array(1))).mean() - x.mean() * y.mean(),
    "x + x.T, by column": lambda x: (x + x.T).sum(axis=0),
}


@pytest.mark.parametrize("name", REDUCTIONS)
def test_peak_memory(record, name):
    result = REDUCTIONS[name](random_array(0))
    ours, theirs = (
        peak_bytes(lambda scheduler=scheduler: dask.compute(result, scheduler=scheduler), 1)
        for scheduler in (get, dask.get)
    )
    figures = f"{ours / 1e6:.1f} MB", "dask.get", f"{theirs / 1e6:.1f} MB"
    record(f"Dask {name}, peak memory", *figures, "within 2x", ours <= 2 * theirs)
