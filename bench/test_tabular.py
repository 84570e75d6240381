"""Tabular models through `session.run` on one thread, and the time to load them."""

import itertools
import statistics
import time
import timeit
from functools import cache

import numpy as np
import pytest

from ge_core.text import duration
from tests import assets, tabular
from tests.onnx.models import one_node
from tests.support import assert_same, assert_same_outputs, sample

ROWS = 1000


def _lightgbm(form=np.asarray, categories=(), **options):
    lightgbm, _ = map(pytest.importorskip, ["lightgbm", "onnxmltools"])
    estimator = lightgbm.LGBMRegressor(n_estimators=200, verbose=-1, n_jobs=1, **options)
    data = tabular.table(2000, ROWS, 0, form)
    return tabular.booster(estimator, *data, categorical_feature=[*categories])


def _xgboost():
    xgboost, _ = map(pytest.importorskip, ["xgboost", "onnxmltools"])
    estimator = xgboost.XGBClassifier(n_estimators=200, n_jobs=1)
    return tabular.booster(estimator, *tabular.table(2000, ROWS, 2))


BOOSTERS = {
    "LightGBM, 200 trees": _lightgbm,
    "LightGBM, categories": lambda: _lightgbm(tabular.with_categories, [0, 1, 2], cat_smooth=1),
    "XGBoost, 200 trees": _xgboost,
}


@cache
def exported(name):
    return BOOSTERS[name]() if name in BOOSTERS else tabular.ESTIMATORS[name](2000, ROWS)


def calls_for(run):
    """In about 10 ms."""
    return int(0.01 / min(timeit.repeat(run, number=1, repeat=2))) + 1


@pytest.mark.parametrize("count", [1, ROWS])
@pytest.mark.parametrize("name", [*tabular.ESTIMATORS, *BOOSTERS])
def test_model(compare, name, count):
    model, whole = exported(name).model, exported(name).feeds()
    ours, peer = assets.our_session(model), assets.onnxruntime_session(model)
    # Single rows differ, or the processor would learn each tree's branches.
    starts = range(0, min(50 * count, ROWS), count)
    feeds = [{key: x[i : i + count] for key, x in whole.items()} for i in starts]
    for feed in feeds:
        assert_same_outputs(ours.run(None, feed), peer.run(None, feed))
    compare(
        f"{name}, {count:,} row{'s' * (count > 1)}",
        "for feed in feeds: ours.run(None, feed)",
        {"onnxruntime": ("for feed in feeds: peer.run(None, feed)", 2 if count == 1 else 1)},
        locals(),
        calls_for(lambda: [peer.run(None, feed) for feed in feeds]),
        len(feeds),
        rounds=15,
    )


@pytest.mark.parametrize("name", [name for name in BOOSTERS if "LightGBM" in name])
def test_against_lleaves(compare, tmp_path, name):
    lleaves, (estimator, model, rows) = pytest.importorskip("lleaves"), exported(name)
    if not hasattr(pytest.importorskip("llvmlite.binding"), "PassManagerBuilder"):
        pytest.skip("lleaves needs an older llvmlite, such as 0.43")
    estimator.booster_.save_model(tmp_path / "model.txt")
    ours, peer = assets.our_session(model), lleaves.Model(str(tmp_path / "model.txt"))
    peer.compile()
    feeds, wide = {"X": rows}, rows.astype(float)  # lleaves would convert them at each call
    assert_same(ours.run(None, feeds)[0][:, 0], peer.predict(wide, n_jobs=1).astype("f"), 1e-5)
    peers = {"lleaves": ("peer.predict(wide, n_jobs=1)", 1)}
    compare(f"{name}, {ROWS:,} rows", "ours.run(None, feeds)", peers, locals(), 5, rounds=15)


@pytest.mark.parametrize(("count", "length"), [(5, 2000), (50, 50_000), (1000, 50_000)])
def test_top_k(compare, count, length):
    model, feeds = one_node("TopK", sample((20, length)), [count], outputs=2)
    model = model.SerializeToString()
    ours, peer = assets.our_session(model), assets.onnxruntime_session(model)
    assert_same(ours.run(None, feeds), peer.run(None, feeds))
    peers = {"onnxruntime": ("peer.run(None, feeds)", 1)}
    title, calls = f"TopK, {count:,} of {length:,}", calls_for(lambda: peer.run(None, feeds))
    compare(title, "ours.run(None, feeds)", peers, locals(), calls, 20, rounds=15)


def test_load_and_first_run(record):
    def seconds(make, name):
        model, feeds, start = exported(name).model, exported(name).feeds(1), time.perf_counter()
        (session := make(model)).run(None, feeds)
        return time.perf_counter() - start, session

    makers = assets.our_session, assets.onnxruntime_session
    times = {
        (name, make): min(seconds(make, name)[0] for _ in range(3))
        for name, make in itertools.product(tabular.ESTIMATORS, makers)
    }
    ours, peer = ([times[name, make] for name in tabular.ESTIMATORS] for make in makers)
    speed = statistics.median(np.divide(peer, ours))
    our_time, peer_time = (duration(statistics.median(side)) for side in (ours, peer))
    title = "Load and first run, median"
    record(title, our_time, "onnxruntime", peer_time, "0.7x", speed >= 0.7, speed)
