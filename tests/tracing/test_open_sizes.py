"""Traces that serve every size: the same results as a trace for one size, and few of them."""

import contextlib
import copy
import json
import math
import pickle
import queue
import random
import tracemalloc
import zlib
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest

import ge_core as ge
from ge_core import tuning
from ge_core.tracing import recorder
from ge_core.tracing.jit import JitFunction
from tests.support import sample
from tests.tracing import test_functions
from tests.tracing.compare import assert_identical
from tests.tracing.test_functions import cases
from tests.tracing.test_writes import random_program

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
TABLE = sample((400, 3), float)


@pytest.fixture
def traces(monkeypatch):
    """The Executor of each trace so far."""
    made, trace = [], JitFunction._traced
    monkeypatch.setattr(
        JitFunction, "_traced", lambda self, *args: made.append(self) or trace(self, *args)
    )
    return made


def agree(exe, reference, args, ulps=0):
    try:
        expected = reference(*args)
    except Exception as error:
        with pytest.raises((type(error), ge.GraphError)):
            exe(*args)
    else:
        assert_identical(exe(*args), expected, ulps)


def lengths(seed, count=24):
    rng = random.Random(seed)
    return [7, 9, 0, 1, 2, *(rng.randrange(rng.choice([6, 300])) for _ in range(count))]


def table(test):
    return test.pytestmark[0].args[1]


@cases(
    *table(test_functions.test_exact_on_every_dtype),
    *table(test_functions.test_exact_on_real_dtypes),
    *table(test_functions.test_within_rounding),
)
def test_every_function_gives_the_bits_of_a_fresh_executor(f):
    rng, exe = random.Random(f.__code__.co_firstlineno), ge.jit(f)
    dtype = rng.choice(["f4", "f8", "i8"])
    shapes = [(4, 6, 8), (3, 3, 4), (2, 3, 4), (5, 6, 4), (2, 3, 6)]
    for k, m, n in shapes + [[rng.randrange(high) for _ in "kmn"] for high in (2, 3, 12, 20)]:
        agree(exe, ge.jit(f), (sample((m, n), dtype), sample(n, dtype), sample((k, m, n), dtype)))


def writes(x):
    n = len(x)
    y = np.zeros(n + 2, x.dtype)
    y[1:-1] = x
    y[0], y[n + 1] = y[1:].max(), n
    y[: n // 2] *= 2
    y[::2] += 1
    pairs = np.empty((n, 2))
    pairs[:, 0], pairs[:, 1] = x, pairs.shape[0]
    return y, pairs, pairs[:, 0]


def into_known(x):
    padded = np.ones(400)
    head = padded[:5]
    padded[: len(x)] = x
    return padded, head


@cases(
    lambda x: (x / len(x), x * x.size, x - x.shape[0], len(x) + x, x > len(x), x * (1 / len(x))),
    lambda x: (len(x), x.shape, np.shape(x), np.size(x) * 2 - 1, x.nbytes, -len(x), len(x) ** 2),
    lambda x: (len(x) * 0.5, len(x) / 3, math.sqrt(len(x)), np.sqrt(len(x)), x / np.sqrt(x.size)),
    lambda x: (np.float32(2) * len(x), np.float32(len(x)), np.array(x.shape), 2.5 % len(x)),
    lambda x: (math.log(len(x)), math.prod(x.shape), divmod(len(x), 3), math.ceil(len(x) / 4)),
    lambda x: (x[: len(x) // 2], x[len(x) - 1], x[-3:], x[::-2], x[len(x) // 3 :: 2], x[None, 1:]),
    lambda x: (x[: len(x) // 2 * 2].reshape(-1, 2), x.reshape(len(x), 1), np.array_split(x, 3)),
    lambda x: (np.zeros(len(x)), np.ones((2, len(x)), "i1"), np.full(x.shape, 2.5), np.eye(len(x))),
    lambda x: (np.zeros_like(x), np.full_like(x, len(x)), np.full(3, len(x)), np.eye(3, len(x), 1)),
    lambda x: (np.arange(len(x)), np.arange(1, x.size, 3), np.arange(len(x), -2, -2, dtype="f4")),
    lambda x: (np.linspace(0, 1, len(x)), np.linspace(-3, len(x), len(x), endpoint=False)),
    lambda x: (np.linspace(0.1, 7, len(x), dtype="f4"), np.linspace(0, len(x), 5, dtype=int)),
    lambda x: (x * np.hanning(len(x)), np.hamming(len(x)), np.linspace(np.float32(1), 2, x.size)),
    lambda x: (TABLE[: len(x)] * x[:, None], TABLE[len(x)], np.broadcast_to(2.0, x.shape)),
    lambda x: (np.diff(x), np.roll(x, len(x) // 2), np.tile(x, 2), x.repeat(3), np.diag(x)),
    lambda x: (np.pad(x, (0, len(x) % 4)), np.pad(x, 3, "reflect"), np.pad(x, 2, "symmetric")),
    lambda x: (np.where(x > 0, len(x), x), np.clip(x, 0, len(x)), np.minimum(len(x), 5)),
    lambda x: (np.sort(x[x > 0]), np.cumsum(x[x > 0]), x[x > 0].size / len(x), np.median(x)),
    lambda x: x[: min(len(x), 100)] if len(x) > 1e1 and x.shape != () else -x,
    lambda x: (type(len(x)) is int, isinstance(x.size, int), len(x) is None, x.size == "all"),
    lambda x: ge.scan(lambda s, v: (s + v / len(x), s), 0.0, x),
    lambda x: ge.scan(lambda n, _: (n - 1, n), len(x), None, len(x)),
    lambda x: ge.cond(x.sum() > 0, lambda n: (x[1:] * n, n), lambda n: (x[:-1], 0), len(x)),
    lambda x: (
        x / np.prod(x.shape),
        np.isscalar(len(x)),
        np.result_type(x, len(x)),
        np.ndim(x.size),
    ),
    lambda x: (np.repeat(0.5, len(x)), np.pad(np.ones(2), (1, len(x))), np.tile([1, 2], len(x))),
    lambda x: x[x > 0][: len(x) // 3],
    lambda x: (len(x) >> 1, x.size << 3, x / max(len(x) - 1, 1e-9), len(x) == 4.5, len(x) ** -0.5),
    lambda x: [
        np.delete(x, i) for i in (0, -1, len(x) // 2, slice(2), slice(-2, None), slice(3, 1))
    ],
    writes,
    into_known,
)
@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_sizes_stay_open(f, dtype, traces):
    exe = ge.jit(f)
    for n in lengths(f.__code__.co_firstlineno):
        x = sample(n, dtype)
        # An empty median is refused, and NumPy's control flow is ours.
        agree(exe, f if n else ge.jit(f), (x,))
    before = traces.count(exe)
    for n in range(101, 301, 7):
        exe(sample(n, dtype))
    assert traces.count(exe) - before <= 4


def test_long_ranges():
    def f(x):
        return np.arange(len(x)), np.linspace(0, 1, len(x)), np.hanning(len(x))

    exe = ge.jit(f)
    for n in (3, 4096, 4097, 10_000):
        agree(exe, f, (np.ones(n),))


def boxed(x):
    box = SimpleNamespace(n=len(x), share=None)
    return ge.call(lambda v, box: v * box.n, x, box, like=x)


def boxed_float(x):
    box = SimpleNamespace(share=1 / len(x))
    return ge.call(lambda v, box: v * box.share, x, box, like=x)


def caught(x):
    try:
        return math.log(1 / (len(x) * 0.5 - 2.5))
    except (ZeroDivisionError, ValueError):
        return None


def caught_later(x):
    half = len(x) / 2
    try:
        return x * math.log(half - 2)
    except ValueError:
        return x


def suppressed(x):
    with contextlib.suppress(ZeroDivisionError):
        return 1 / (len(x) - 5)


def in_another_trace(x):
    n = len(x)
    return ge.jit(lambda k: k * n + 1 / n + np.ones_like(x).sum())(2.0)


@cases(
    lambda x: [x[i] for i in range(len(x))],
    lambda x: (
        {3: 1, 5: 2}.get(len(x)),
        len(x) in {4, 6},
        {len(x): 1},
        [1] * len(x),
        "ab"[: x.size],
    ),
    lambda x: (f"{len(x)} {x.shape} {x.size:03}", str(len(x) / 2), f"{1 / len(x)}"),
    lambda x: (str(np.arange(len(x))), json.dumps(x.shape)),
    lambda x: (len(x).bit_length(), len(x).real, len(x) << 2, len(x) & 1, 2 ** len(x), hex(x.size)),
    lambda x: (int(len(x) * 0.7), float(len(x)), x[: int(np.sqrt(len(x)))], len(x) / 2 > 2),
    lambda x: (float(Fraction(len(x), 3)), pickle.loads(pickle.dumps(x.shape)), copy.copy(x.size)),
    lambda x: (len(x) ** 30 // 10**20, pow(len(x), 2, 3), round(len(x), -1), len(x) > 4.5),
    lambda x: (np.blackman(len(x)), np.fft.fftfreq(len(x)), np.arange(0, len(x), 0.5)),
    lambda x: (np.arange(len(x)).tolist(), np.zeros(len(x), "f4", "F"), np.prod(x.shape)),
    lambda x: (x ** len(x), np.ones(3, "i1") * (len(x) * 20)),
    boxed,
    boxed_float,
    caught,
    caught_later,
    suppressed,
    lambda x: ge.call(lambda v, w: v * round(w) * (type(w) is float), x, len(x) / 2, like=x),
    lambda x: (len(x) - 4) ** 0.5,
    lambda x: 10 ** (math.floor(len(x) / 2) - 2),
    lambda x: (len(x) / 2 > 2) is True,
    in_another_trace,
)
def test_any_other_use_gives_what_a_plain_int_gives(f):
    exe = ge.jit(f)
    for n in (3, 4, 5, 6, 2, 8, 1, 4):
        agree(exe, f, (sample(n, "f8"),))


@cases(
    lambda x: len(x) ** 4,
    lambda x: x[0] / len(x) ** 4,
    lambda x: len(x) * (len(x) ** 3 + 1) / 7,
    lambda x: np.full(2, len(x) ** 4, float),
    lambda x: np.linspace(0, len(x) ** 4, 3, dtype=float) if len(x) < 9 else len(x) ** 4 % 1000,
)
def test_arithmetic_on_sizes_may_outgrow_int64(f):
    exe = ge.jit(f)
    for n in (5, 7, 20_001, 60_000, 8):
        agree(exe, f, (np.ones(n),))


def test_a_mask_made_of_sizes_leaves_a_sums_bits_alone():
    def f(x):
        return np.tril(x).sum(0)

    exe = ge.jit(f)
    for shape in (3, 4), (20, 31), (257, 50), (32, 398):
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        assert_identical(exe(x), ge.jit(f)(x))


def test_the_plans_of_unrelated_masks_dont_multiply():
    def f(x, labels):
        return np.stack([x[labels == k].sum() for k in range(8)])

    exe, rng = ge.jit(f), np.random.default_rng(0)
    for _ in range(200):
        x, labels = rng.integers(0, 8, (2, 12))
        assert_identical(exe(x, labels), f(x, labels))
    assert len(exe._cache.plans()) <= 1 + 4 * 3**2


def test_many_plans_that_pin_nothing_give_one_warning(monkeypatch):
    monkeypatch.setattr(tuning, "OPEN_PLANS", 4)
    exe, rng = ge.jit(np.concatenate), np.random.default_rng(0)
    with pytest.warns(RuntimeWarning, match="many sizes are small") as caught:
        for _ in range(60):
            exe([np.ones(n) for n in rng.integers(0, 4, 5)])
    assert len(caught) == 1


def test_a_size_that_is_kept_is_a_plain_int():
    state, kept = SimpleNamespace(sizes=[]), queue.SimpleQueue()

    def keep(x):
        state.sizes.append(x.shape)
        return x

    exe, other = ge.jit(keep), ge.jit(lambda x: kept.put(len(x)) or x)
    for n in (3, 4, 5):
        exe(np.ones(n)), other(np.ones(n))
        while not kept.empty():
            size = kept.get()
            assert (size + 1, size / 2, {n: 1}[size], np.ones(size).size) == (n + 1, n / 2, 1, n)
            assert_identical(ge.jit(lambda k: k * np.float32(2))(size), np.float32(2 * n))
        assert type(size) is int
    assert state.sizes == [(3,), (4,), (5,)] and type(state.sizes[-1][0]) is int


@cases(
    lambda x: x[: int(len(x) / 2)],
    lambda x: x * len(str(len(x))),
    lambda x: x * next(i for i in range(99) if i >= len(x)),
)
def test_the_line_that_pins_a_size_is_named(f):
    exe, line = ge.jit(f), f"test_open_sizes.py:{f.__code__.co_firstlineno}"
    with pytest.warns(RuntimeWarning, match=rf"x.shape\[0\] == \d+, for .*{line}") as caught:
        for n in range(2, 80):
            exe(np.ones(n))
    assert len(caught) == 1 and line in str(exe.explain(np.ones(90)))


def test_what_an_executor_shows_has_plain_ints():
    exe = ge.jit(lambda x, k: (x[1:] * k, np.ones(len(x))))
    for n in (3, 4, 9, 5):
        out = np.empty(n - 1), np.empty(n)
        assert exe(np.ones(2 * n)[::2], 2, out=out)[0] is out[0] and (out[0] == 2).all()
        shapes = [info.shape for info in (*exe.inputs, *exe.outputs)]
        assert shapes == [(n,), (), (n - 1,), (n,)] and type(shapes[2][0]) is int
        run = ge.SubgraphContext(exe)
        run.init(), run.set_input(0, np.ones(n)), run.set_input(1, 2), run.run()
        assert_identical(run.get_outputs(), [*out])


def test_a_returned_size_is_no_output():
    def f(x):
        return len(x), x + 1, np.sqrt(x.size), 1 / len(x), x.sum()

    exe = ge.jit(f)
    for n in (3, 4, 5):
        got = exe(np.ones(n), out=(np.empty(n), total := np.empty(())))
        assert_identical(got[:4], f(np.ones(n))[:4])
        assert got[4] is total and [info.name for info in exe.outputs] == ["output0", "output1"]
    with pytest.raises(ge.InputError, match="each of the 2 outputs"):
        exe(np.ones(6), out=np.empty(6))


def test_an_inlined_executor_keeps_sizes_open(traces):
    graph = ge.Graph()
    graph.output(graph.op("Softmax", graph.input("x", float, ("n",))))
    inner, scale = graph.compile(), ge.jit(lambda x: x / len(x))
    exe = ge.jit(lambda x: scale(inner(x)))
    for n in range(2, 20):
        assert_identical(exe(x := sample(n, float)), inner(x) / n)
    assert traces.count(exe) == 2


@pytest.mark.parametrize("batch", range(4))
@pytest.mark.generated
def test_random_programs_of_views_and_writes(batch):
    for seed in range(10 * batch, 10 * batch + 10):
        rng = random.Random(seed)
        order = rng.choice("CCF")
        _, source = random_program(rng, (np.array(sample((4, 4), float), order=order), 0.5, 1))
        source = source.replace("16.0", "x.size, dtype=float").replace("4, 4", "*x.shape,")
        exec(source, scope := {"np": np})
        exe, program = ge.jit(scope["program"]), scope["program"]
        for shape in [(6, 6), (4, 4), (8, 8), (2, 2), (5, 5), (4, 6)]:
            args = np.array(sample(shape, float), order=order), 0.5, 1
            try:
                expected = ge.jit(program)(*args)
            except (ge.GraphError, IndexError, ValueError):
                continue
            assert_identical(exe(*args), expected)


def test_a_streams_growing_state_needs_few_traces(traces):
    stream = ge.Stream(
        lambda seen, x: (np.append(seen, x), seen.sum() / (len(seen) + 1)), np.ones(0)
    )
    assert [stream(1.0) for _ in range(50)] == [n / (n + 1) for n in range(50)]
    assert len(traces) <= 4


def test_tracing_a_view_reserves_nothing_for_each_element():
    def tail(x):
        y = x + 1
        y[0] = 0
        return x[-4:].sum(), y[1]

    x = np.zeros(1 << 26, np.uint8)
    tracemalloc.start()
    try:
        ge.jit(tail)._traced((x,), {})
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("is_closed_over", [True, False])
def test_look_ups_read_their_table_once(is_closed_over, monkeypatch):
    read = []
    for module, name in (recorder, "shared_array"), (zlib, "crc32"):
        real = getattr(module, name)
        monkeypatch.setattr(
            module,
            name,
            lambda x, *rest, real=real: (
                read.append(np.size(x) if type(x) is not bytes else len(x)) or real(x, *rest)
            ),
        )

    def look_up(k):
        table = TABLE if is_closed_over else TABLE * 2
        return [(table[k[i]], table[k[i], 1:]) for i in range(len(k))]

    totals = []
    for count in (2, 50):
        read.clear()
        assert_identical(ge.jit(look_up)(k := np.arange(count)), look_up(k))
        totals.append(sum(size for size in read if size >= len(TABLE)))
    assert totals[1] <= totals[0]
