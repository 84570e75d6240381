import io
import operator
import random
import subprocess
import sys
import weakref

import dask
import dask.array as da
import dask.bag as db
import numpy as np
import pytest
from dask._task_spec import Alias, DataNode, List, Task, TaskRef
from dask.callbacks import Callback
from dask.diagnostics import ProgressBar

import ge_core as ge
from ge_core.dask import get
from tests.support import assert_same, run_script


def test_arrays():
    x = da.random.default_rng(0).random((60, 60), chunks=17)
    lazy = [(x + x.T).mean(axis=0), x @ x, x[x > 0.5], x.rechunk(25).cumsum(1), da.ones(0)]
    assert_same(dask.compute(*lazy, scheduler=get), dask.compute(*lazy, scheduler="sync"))
    with dask.config.set(scheduler=get):
        assert_same(x.persist().sum().compute(num_workers=4), x.sum().compute(scheduler="sync"))
        da.store(x, target := np.zeros(x.shape))
    assert_same(target, x.compute(scheduler="sync"))


def test_bags_and_delayed_objects():
    bag = db.from_sequence(range(50), npartitions=7).filter(lambda n: n % 2).map(lambda n: n % 5)
    pair = dask.delayed(divmod, nout=2)(dask.delayed(sum)([dask.delayed(7), 4]), 3)
    lazy = [bag.frequencies(), bag.sum(), {"q": pair[0]}, dask.delayed(dict)(r=pair[1])]
    assert dask.compute(*lazy, scheduler=get) == dask.compute(*lazy, scheduler="sync")


@pytest.mark.parametrize("keys", ["x", "t", ["y"], [], [["z", "z"], [], "alias", ("k", 0)]])
def test_every_kind_of_task_and_nested_keys(keys):
    dsk = {
        "x": np.int8(1),
        "y": (operator.add, "x", (abs, -2)),
        "z": (sum, ["x", "y"]),
        "alias": "z",
        ("k", 0): ["x", ["y", "text"]],
        "d": DataNode("d", [3, 1]),
        "a": Alias("a", "d"),
        "t": Task("t", max, List(TaskRef("a"), [0]), key=len),
        "unused": (operator.truediv, 1, 0),
    }
    assert get(dsk, keys) == dask.get(dsk, keys)


@pytest.mark.parametrize("seed", range(20))
def test_random_graphs_run_each_task_once(seed):
    rng, fired = random.Random(seed), []

    def task(label, *inputs):
        fired.append(label)
        return hash((label, inputs))

    dsk = {
        f"k{n}": (task, n, *(f"k{m}" for m in rng.choices(range(n), k=min(n, rng.randint(0, 3)))))
        for n in rng.sample(range(80), 80)
    }
    keys = rng.sample(sorted(dsk), 10)
    results = get(dsk, keys)
    assert len(fired) == len(set(fired))
    assert results == dask.get(dsk, keys)


def test_chunks_that_two_reductions_share_are_released():
    alive, most = weakref.WeakSet(), []

    class Chunk:
        def __init__(self):
            alive.add(self)
            most.append(len(alive))

    dsk = {(name, i): (Chunk,) for name in "xy" for i in range(50)}
    for name, sources in zip("abcdefg", ["x", "y", "xy", *"xxxx"], strict=True):
        dsk |= {(name, i): (lambda *_: 1, *((s, i) for s in sources)) for i in range(50)}
        dsk[name] = (sum, [(name, i) for i in range(50)])
    assert get(dsk, [*"abcdefg"]) == (50,) * 7 and max(most) <= 6


def test_a_deep_chain():
    dsk = {("n", i): (int.__add__, ("n", i - 1), 1) if i else 0 for i in range(20_000)}
    assert get(dsk, ("n", 19_999)) == 19_999


def test_errors():
    with pytest.raises(ge.GraphError, match="cycle: 'b' -> 'c' -> 'b'"):
        get({"a": (abs, "b"), "b": (abs, "c"), "c": (abs, "b")}, "a")
    with pytest.raises(ge.GraphError, match="'a' needs 'gone'"):
        get({"a": Task("a", abs, TaskRef("gone"))}, "a")
    with pytest.raises(KeyError):
        get({}, "a")
    with pytest.raises(ZeroDivisionError, match=r"node \('a', 1\)"):
        get({("a", 1): (operator.truediv, 1, 0)}, ("a", 1))


def test_dask_and_numba_stay_optional():
    program = "import sys, ge_core; print({'dask', 'numba', 'cffi'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_a_cache_gives_values_and_takes_results():
    dsk = {"b": Task("b", operator.add, TaskRef("a"), 1)}
    ours, theirs = {"a": 1}, {"a": 1}
    assert get(dsk, "b", cache=ours) == dask.get(dsk, "b", cache=theirs) == 2 and ours == theirs
    with dask.config.set(cache={"a": 5}):
        assert get(dsk, ["b"]) == (6,)


@pytest.mark.parametrize("how", ["with", "option"])
def test_callbacks_see_what_they_would_in_dask(how):
    def events(scheduler):
        seen = []
        callback = Callback(
            start=lambda dsk: seen.append(len(dsk)),
            pretask=lambda key, dsk, state: seen.append(key),
            posttask=lambda key, result, dsk, state, worker: seen.append(result),
            finish=lambda dsk, state, failed: seen.append(failed),
        )
        dsk = {"a": (abs, -1), "b": (operator.neg, "a")}
        if how == "option":
            scheduler(dsk, "b", callbacks=[callback._callback])
        else:
            with callback:
                scheduler(dsk, "b")
        return seen

    assert events(get) == events(dask.get) == [2, "a", 1, "b", -1, False]


def test_a_progress_bar():
    with ProgressBar(out=(shown := io.StringIO()), dt=0.001):
        assert da.ones(100, chunks=10).sum().compute(scheduler=get, num_workers=2) == 100
    assert "100% Completed" in shown.getvalue()


def test_too_old_a_dask_is_named():
    run_script("""
        import dask, pytest
        dask.__version__ = "2024.12.0"
        with pytest.raises(ImportError, match="2024.12.1 or later, not 2024.12.0"):
            ge.dask
    """)
