import collections
import copy
import dataclasses
import functools
import gc
import math
import random
import sys
import types
import weakref
from concurrent.futures import ThreadPoolExecutor
from math import cos

import numpy as np
import pytest
from numpy import array, float32
from scipy import linalg, special, stats

import ge_core as ge
from ge_core import tuning
from tests.support import assert_same, compile_function, peak_bytes, sample
from tests.tracing.compare import assert_identical, check
from tests.tracing.python.twins import assert_alike

X = sample(3, float)
TABLE = sample((4, 3), float)
LAYERS = [{"w": TABLE}, {"w": TABLE.T}]
SETTINGS = types.SimpleNamespace(table=TABLE, gain=2)
RNG = np.random.default_rng(0)
Point = collections.namedtuple("Point", "x y")
counter = 0


def helper(v, offset=TABLE[0]):
    return array([cos(v), offset[(v > 0) * 1]])


def local_import(x):
    import numpy
    from numpy import zeros

    out = zeros(2)
    out[0] = numpy.array([x[0], 1]).sum()
    return out


@dataclasses.dataclass(frozen=True, eq=False)
class Layer:
    w: np.ndarray

    @property
    def first(self):
        return self.w[0]

    def __call__(self, x):
        return self.w.dot(x) + np.array([self.first[x.argmax()]])

    @ge.jit
    def jitted(self, x, scale=1):
        return self(x) * scale


LAYER = Layer(TABLE)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (np.array([x[0], x[1] * 2]), np.asarray(x), np.float32(x[0]), float32(x)),
        lambda x: (TABLE[x.argmax()], (TABLE * 2).T[0][x.argmin()], TABLE.dot(x), TABLE @ x),
        lambda x: (math.sin(x[0]), math.hypot(x[0], 2), math.pi * x, math.prod(x), sum(x)),
        lambda x: (np.sum([x[0], x[1]]), np.sqrt([x[0] ** 2, 4]), np.dot([x[0], 1], [2, x[1]])),
        lambda x: functools.reduce(lambda h, layer: layer["w"].dot(h), LAYERS, x),
        lambda x: SETTINGS.table[x.argmax()] * SETTINGS.gain,
        lambda x: (helper(x[0]), functools.partial(helper, offset=TABLE[1])(x[1]), LAYER(x)),
        local_import,
        # Arrays that depend on no input act as real ones.
        lambda x: x * (2 if TABLE[0, 0] > 0 else 3) + float(TABLE.sum()) + len(np.unique(TABLE)),
        lambda x: linalg.expm(TABLE[:3]) @ x + np.fft.fft(TABLE[0]).real + stats.norm.cdf(TABLE[1]),
        lambda x: (
            [x[i] for i in np.arange(2)] + [TABLE, np.zeros(2), np.float32(1), f"{TABLE[0, 0]:.1f}"]
        ),
        lambda x: x + np.random.default_rng(1).normal(size=3) + random.Random(1).random(),
        lambda x: (x.astype(np.float32), x.dtype == np.float64, np.finfo(np.float32).eps),
        lambda x: (
            x.dtype.type is np.float64,
            np.issubdtype(x.dtype, np.floating),
            np.result_type(x, 1),
        ),
        lambda x: (special.ndtr(x), special.xlogy(x, 2), special.logit(np.array([x[0] * 0 + 0.5]))),
        lambda x: (copy.copy(x), copy.deepcopy([x[0]])),
    ],
)
def test_everyday_idioms(function):
    assert check(function, X, ulps=4)


@pytest.mark.parametrize("value", [X, X[0], np.array(1), 2, 2.5, [1.0], np.int8(1)])
def test_questions_about_types_get_the_real_answers(value):
    def ask(v):
        kinds = [np.ndarray, float, int, np.floating, np.float64, list, collections.abc.Iterable]
        return (
            [isinstance(v, kind) for kind in kinds],
            [hasattr(v, name) for name in ("shape", "__len__", "__iter__", "real")],
            (np.isscalar(v), np.iterable(v), np.ndim(v), type(v) is float, type(v) is np.float64),
            (getattr(v, "ndim", None), type(v).__name__, v is None),
        )

    assert check(ask, value)


def test_arguments_of_every_form():
    def function(a, /, b, *rest, c=3, flag=False, **more):
        return {
            "sum": a.x + b[1]["k"] * c,
            "rest": [*rest, None],
            "flag": flag,
            "p": Point(a.y, more),
        }

    exe = ge.jit(function)
    for args, kwargs in [
        ((Point(X, 1), [0, {"k": 2.0}]), {}),
        ((Point(X, 1.5), (0, {"k": X}), "text", np.float32), {"flag": True, "c": 1j}),
        ((Point(2, X),), {"z": X, "b": [None, {"j": 1, "k": 2}]}),
        ((Point(2, X),), {"b": [None, {"k": 1, "j": 2}], "z": X}),
        ((Point(X, 1), [0, {"k": 2.0}], *range(200)), {}),
    ] * 2:
        assert_identical(exe(*args, **kwargs), function(*args, **kwargs))
    with pytest.raises(ge.InputError, match="'b'"):
        exe(X)


def test_arrays_of_any_layout():
    exe = ge.jit(lambda a: a * 2)
    unaligned = np.zeros(TABLE.nbytes + 1, np.uint8)[1:].view(float).reshape(4, 3)
    unaligned[...] = TABLE
    for given in (np.asfortranarray(TABLE), TABLE.astype(">f8"), unaligned, memoryview(TABLE)):
        assert_same(exe(given), TABLE * 2)


def test_static_arguments_retrace_by_value_and_type():
    traces = []

    @ge.jit(static_argnames=["n", "axis"])
    def function(x, n, axis=None):
        traces.append(n)
        return n, x.sum(axis)

    values = [1, 1.0, True, 0.0, -0.0, (1,), [1], (1.0,), np.int8(1), 2**70, -1, -2, slice(1)]
    for _ in range(2):
        assert [repr(function(X, value)[0]) for value in values[:-1]] == [*map(repr, values[:-1])]
    assert len(traces) == len(values) - 1
    assert_same(function(TABLE, n=1, axis=0)[1], TABLE.sum(0))
    assert_same(ge.jit(lambda x, s: x[s], static_argnames="s")(X, values[-1]), X[:1])
    with pytest.raises(ValueError, match="'m'"):
        ge.jit(lambda n: n, static_argnames="m")


def test_methods_have_a_trace_for_each_instance_and_do_not_keep_it():
    for scale in range(1, 6):
        layer = Layer(TABLE * scale)
        assert_same(layer.jitted(X, scale=2), layer(X) * 2, 1e-14)
        assert_same(Layer.jitted(layer, X), layer(X), 1e-14)
        alive = weakref.ref(layer)
        del layer
        gc.collect()
        assert alive() is None


def test_jitted_functions_and_executors_call_each_other():
    inner = ge.jit(lambda v, n: np.array([v[0], n]), static_argnames="n")
    plain = compile_function(lambda a, b: a * b, np.zeros(2), np.zeros(()))
    outer = ge.jit(lambda x, s: plain(inner(x, 3), s) + LAYER.jitted(x)[:2])
    assert_same(outer(X, 2), np.array([X[0], 3]) * 2 + LAYER(X)[:2], 1e-14)
    assert_same(compile_function(lambda x: inner(x, 1), X)(X), np.array([X[0], 1]))


def test_closed_over_values_are_captured_and_side_effects_happen_once():
    weights, calls, cache = np.ones(3), 0, {}

    def function(x):
        global counter
        nonlocal calls
        calls, counter = calls + 1, counter + 1
        return x * weights * cache.setdefault("ones", np.ones(3))

    exe, before = ge.jit(function), counter
    exe(X)
    weights[:] = 5
    with pytest.warns(RuntimeWarning, match=r"has changed since ge\.jit captured it"):
        assert_same(exe(X), X)
    assert (calls, counter - before, type(cache["ones"])) == (1, 1, np.ndarray)
    assert weights.flags.writeable and np.array is array


def test_call_runs_a_kernel_at_each_call():
    log = []

    @ge.jit
    def function(x):
        noise = ge.call(lambda: RNG.normal(size=3) + np.zeros(3), like=x)
        ge.call(log.append, noise)
        ge.call(lambda v: log.append(type(v)), x)
        return x + noise, ge.call(np.median, x, like=(np.float64, ()))

    first, second = function(X), function(X)
    assert_same([first[0], second[0], first[1]], [X + log[0], X + log[2], np.median(X)])
    assert log[1] is np.ndarray and not np.array_equal(log[0], log[2])
    assert ge.call(divmod, 7, 2) == (3, 1)


def add_in_place(x):
    x[1:] += 1


def write_table(x):
    TABLE[0] = x


def write_table_plainly(x):
    np.add(TABLE, 1, out=TABLE)


def swallow(x):
    try:
        return float(x[0])
    except Exception:
        return 0.0


def keep_state(x):
    SETTINGS.gain = x


def write_through_unknown_layout(x):
    y = (x * TABLE).T + 1
    y.reshape(-1)[0] = 0
    return y


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda x: iter(x), "make a list of it"),
        (lambda x: x + np.random.normal(), "pass them in"),
        (lambda x: x + RNG.normal(), "pass them in"),
        (lambda x: x + random.random(), "pass them in"),
        (lambda x: x + np.random.default_rng().random(), "pass them in"),
        (lambda x: x + stats.norm.rvs(), "pass them in"),
        (lambda x: x.view("i8"), r"\.view isn't supported"),
        (lambda x: np.sort(x, order="a"), "'order'"),
        (lambda x: LAYERS.append(x), "pass the state in"),
        (lambda x: ge.call(lambda: x), "closes over a Value"),
        (add_in_place, r"its argument x; use ge\.compile"),
        (write_table, "closed-over array"),
        (write_table_plainly, "closed-over array"),
        (keep_state, "pass the state in"),
        (write_through_unknown_layout, "may or may not share memory"),
    ],
)
def test_a_refusal_points_at_the_line_and_advises(function, advice):
    before = TABLE.copy()
    with pytest.raises(ge.GraphError, match=rf"(?s){advice}.*\n  at .*test_jit\.py:\d+: \S"):
        ge.jit(function, fallback=False)(X)
    assert_same(TABLE, before)
    assert len(LAYERS) == SETTINGS.gain == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x[0] > 0 else -x,
        lambda x: max(x[0], 0),
        lambda x: float(x[0]),
        lambda x: [*range(x.argmax())],
        lambda x: np.outer(x, x).sum(x.argmax() % 2),
        lambda x: np.zeros(x.argmax()),
        lambda x: x[: x.argmax()],
        lambda x: [0] * x.argmax().item(),
        lambda x: {0: 1}.get(x.argmax()),
        lambda x: f"{x[0]:.2f}",
        lambda x: str(x),
        swallow,
    ],
)
def test_python_may_use_an_inputs_data(function):
    exe = ge.jit(function, fallback=False)
    for x in X, -X, X[::-1]:
        assert_alike(exe(x), function(x))


def test_the_line_is_that_of_the_mistake():
    with pytest.raises(ge.GraphError, match=r"test_jit\.py:\d+: x\[1:\] \+= 1$"):
        ge.jit(lambda x: add_in_place(x))(X)


@pytest.mark.parametrize("given", [object(), np.array(["a"]), np.ma.array(X), {1, 2}, LAYER])
def test_an_argument_that_is_no_tensor(given):
    with pytest.raises(ge.GraphError, match=r"argument 'x' has .*static_argnames"):
        ge.jit(lambda x: x)([given])


def test_changing_a_list_argument_is_refused():
    with pytest.raises(ge.GraphError, match="copy it"):
        ge.jit(lambda items: items.append(1))([X])


def test_the_users_own_exception_passes_through():
    with pytest.raises(KeyError):
        ge.jit(lambda x: {}[x.shape])(X)


def test_it_is_an_executor():
    exe = ge.jit(lambda x, s: (x * s, x, x.sum()))
    assert isinstance(exe, ge.Executor) and exe.explain(X, 2.0).tasks[0].engine == "vector"
    assert [(info.name, info.shape) for info in exe.inputs] == [("x", (3,)), ("s", ())]
    assert not np.shares_memory(exe(X, 2.0)[1], X)
    out = X.copy(), np.empty(3), np.empty(())
    assert all(a is b for a, b in zip(exe(out[0], 2.0, out=out), out, strict=True))
    assert_same(out, [X * 2, X, X.sum()], 1e-15)


def test_a_warm_call_runs_no_bytecode_and_leaks_nothing():
    exe, events = ge.jit(lambda p, n: {"a": p[0] * n, "b": [p[1] + 1, p[0][0]]}), []
    arguments = [X, 1.5], 1000
    exe(*arguments)
    sys.setprofile(lambda frame, event, arg: events.append(event))
    exe(*arguments)
    sys.setprofile(None)
    assert "call" not in events
    references = sys.getrefcount(X)
    assert peak_bytes(lambda: exe(*arguments), 5000) < 4000 and sys.getrefcount(X) == references


def test_threads_trace_at_once_and_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(tuning, "PLAN_CACHE_BYTES", 100_000)
    exe = ge.jit(lambda x: np.array([x.sum(), len(x)]))
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: exe(np.ones(n % 60)).tolist(), range(300))
    assert [*results] == [[n % 60] * 2 for n in range(300)] and len(exe._cache.plans()) < 25


class Shape:
    TABLE, dtype = TABLE, np.float32
    registry = []  # noqa: RUF012

    def __init_subclass__(cls):
        cls.registry.append(cls)

    def corner(self, x):
        return np.array([x[0], math.sin(x[1])])

    @staticmethod
    def turn(angle):
        return np.array([math.cos(angle), type(angle) is float])


@dataclasses.dataclass(frozen=True, slots=True)
class Square(Shape):
    side: object

    @classmethod
    def around(cls, x):
        return cls(cls.TABLE[x.argmax()])

    def corner(self, x):
        return Shape.corner(self, x) * np.array([self.side[0], 1])


class Circle(Shape):
    def corner(self, x):
        return super().corner(x) + 1


@functools.cache
def cached_table(n):
    return TABLE[:n] * 2


@np.errstate(all="ignore")
def quiet(x):
    return np.array([x[0], 1 / x[1]])


def is_single(x, dtype=np.float32):
    return x.dtype.type is dtype


def stale_view(x):
    a = np.r_[0.0, 0, 0]
    same = np.asarray(a)
    before = x + same
    a[0] = x[1]
    noise = np.random.default_rng(0).random(3)
    noise += x
    return before, same, noise


def copies_in_numpy(x):
    a, b = x * TABLE, np.zeros_like((x * TABLE).T)
    a[:, x.argmax()].ravel()[0] = 9
    b.ravel()[1] = 5
    return a, b


CIRCLES = [Circle(), Circle()]
FIXED, GAINS = {CIRCLES[0]}, {helper: 2.0, CIRCLES[1]: 3.0}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (Shape.turn(x[0]), Shape.turn(x[0].item()), Shape.dtype is np.float32),
        lambda x: (Square.around(x).corner(x), CIRCLES[0].corner(x), Circle().corner(x)),
        lambda x: (
            isinstance(CIRCLES[0], Shape),
            type(CIRCLES[0]) is Circle,
            Circle in Shape.registry,
        ),
        lambda x: ([c in FIXED for c in CIRCLES], GAINS.get(helper), GAINS[CIRCLES[1]]),
        lambda x: (cached_table(3)[x.argmax()], quiet(x)),
        lambda x: (
            is_single(x.astype("f4")),
            is_single(x, np.float64),
            type(x) is list or np.int8(x[0]),
        ),
        lambda x: (np.r_[x, 1], np.r_[x.astype("f4"), 0.5], np.c_[x, x], np.mgrid[:3][x.argmax()]),
        lambda x: (np.tensordot(x, x, 1), np.broadcast_to(x[0], ()), np.asarray(x[0]).imag),
        lambda x: (np.einsum("i,i", x, x, optimize=True), np.power.accumulate(abs(x))),
        lambda x: (
            x.std(0, None, None, 1, True),
            np.sinc(x),
            np.trapezoid(x * TABLE, x),
            np.meshgrid(x, x[1:]),
        ),
        lambda x: [np.linalg.matrix_power(np.diag(x) + 3, n) for n in (0, 1, 5, -2)],
        stale_view,
    ],
)
def test_classes_wrappers_and_identity(function):
    registered = [*Shape.registry]
    assert check(function, X, ulps=64) and Shape.registry == registered


def test_writes_whose_effect_depends_on_layout_are_never_wrong():
    assert not check(copies_in_numpy, X, may_refuse=True)


class Clock:
    time, rng = 0.0, np.random.default_rng()

    def tick(self, x):
        self.time += 0.1
        return x * self.time


FROZEN = stats.norm()
FROZEN.random_state = 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + np.random.default_rng(RNG).normal(),
        lambda x: x + Clock.rng.normal(),
        lambda x: x + FROZEN.rvs(),
        lambda x: setattr(Clock, "last", x),
        lambda x: np.argmax(x * TABLE, (0, 1)),
        lambda x: x.astype(">f8"),
        lambda x: (x[0] * 0 + 2.0**63).astype("u8").item(),
        Clock().tick,
    ],
)
def test_more_refusals(function):
    with pytest.raises(ge.GraphError):
        ge.jit(function, fallback=False)(X)


def test_a_parameter_named_out_is_positional_only():
    exe = ge.jit(lambda x, out=None: x if out is None else x + out)
    assert_same(exe(X, X), X + X)
    with pytest.raises(ge.InputError, match="by position"):
        exe(X, out=np.ones(3))
