"""The random operators. Tests of their distributions have seeds, so they can't fail by chance."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ge_core as ge
from tests.onnx.models import parsed
from tests.onnx.nodes import Constant, natively, node_model, refuses, result_of
from tests.support import assert_same, sample


def loaded(text, **options):
    return ge.load_onnx(parsed(text), fallback=False, **options)


def test_a_seed_gives_numpys_numbers():
    normal = result_of("RandomNormal", shape=[7, 199], mean=2.0, scale=0.5, seed=3.0, dtype=11)
    assert_same(normal, np.random.RandomState(3).normal(2, 0.5, (7, 199)), 1e-14)
    uniform = result_of("RandomUniformLike", sample(999), low=-1.0, high=3.0, seed=4.0)
    assert_same(uniform, np.random.RandomState(4).uniform(-1, 3, 999).astype("f"))


def test_uniform_numbers_never_round_to_the_upper_bound():
    assert result_of("RandomUniform", shape=[50_000], dtype=10).max() < 1


def test_bernoulli():
    chances = np.tile(np.float32([0, 0.2, 1]), (10_000, 1))
    found = result_of("Bernoulli", chances, seed=1.0, dtype=9)
    assert found.dtype == bool and not found[:, 0].any() and found[:, 2].all()
    assert abs(found[:, 1].mean() - 0.2) < 0.02


def test_multinomial():
    chances = np.float32([[0.1, 0, 0.9, 0], [0, 0.5, 0.25, 0.25]])
    with np.errstate(divide="ignore"):
        found = result_of("Multinomial", np.log(chances) + 500, sample_size=10_000, seed=1.0)
    shares = np.array([np.bincount(row, minlength=4) for row in found]) / 10_000
    assert found.dtype == np.int32 and not shares[chances == 0].any()
    np.testing.assert_allclose(shares, chances, atol=0.02)
    assert_same(result_of("Multinomial", sample((2, 1)), dtype=7), np.zeros((2, 1), np.int64))
    assert 0 <= result_of("Multinomial", np.full((1, 3), np.nan, "f")).item() < 3


def test_dropout_in_training():
    x = sample(10_000)
    for mode in True, Constant(True):
        y, mask = natively(*node_model("Dropout", x, np.float32(0.75), mode, seed=1, outputs=2))
        assert abs(mask.mean() - 0.25) < 0.02
        assert_same(y, x * mask * 4)
    assert_same(result_of("Dropout", x, None, False), x)


@pytest.mark.parametrize("codegen", ["never", "auto"])
def test_nodes_are_neither_folded_nor_merged(codegen):
    nodes = "a = RandomUniform<shape=[4]>() b = RandomUniform<shape=[4]>() y = Sub(a, b)"
    exe = loaded(f"g () => (y) {{ {nodes} }}", codegen=codegen)
    assert len({exe().tobytes() for _ in range(100)}) == 100


def test_each_trip_of_a_loop_draws_again():
    body = "b (int64 i, bool c) => (c, r) { r = RandomUniform<shape=[1], seed=2.0, dtype=11>() }"
    exe = loaded(f'g (int64 n) => (y) {{ y = Loop<body={body}>(n, "") }}')
    assert_same(exe(500_000).ravel(), np.random.RandomState(2).rand(500_000))


def test_one_stream_serves_every_plan_and_sizes_that_depend_on_data():
    nodes = "k = Compress(x, m) y = RandomUniformLike<seed=5.0>(k)"
    exe = loaded(f"g (double[n] x, bool[n] m) => (y) {{ {nodes} }}")
    found = [exe(np.zeros(n), np.arange(n) % 3 == 1) for n in (9, 1, 30, 4, 900, 9)]
    assert_same(np.concatenate(found), np.random.RandomState(5).rand(sum(map(len, found))))


def test_threads_share_the_stream_and_no_number():
    exe = loaded("g () => (y) { y = RandomUniform<shape=[20000], seed=1.0, dtype=11>() }")
    with ThreadPoolExecutor(4) as pool:
        found = [*pool.map(lambda _: exe().tobytes(), range(40))]
    assert {*found} == {row.tobytes() for row in np.random.RandomState(1).rand(40, 20_000)}


@pytest.mark.parametrize("seed", ["", ", seed=1.0"])
def test_a_copy_repeats_the_numbers_only_with_a_seed(seed):
    exe = loaded(f"g () => (y) {{ y = RandomNormal<shape=[9]{seed}>() }}")
    exe()
    assert (pickle.loads(pickle.dumps(exe))() == exe()).all() == bool(seed)


def test_bad_nodes_are_refused():
    refuses("'shape' is missing", "RandomNormal")
    refuses("negative size", "RandomNormal", shape=[-1])
    refuses("can't give int64", "RandomUniformLike", [1, 2])
    refuses("NaN", "RandomNormal", shape=[1], seed=np.nan)
    refuses("rank 2", "Multinomial", sample(3))
    refuses("at least one class", "Multinomial", sample((1, 0)))
