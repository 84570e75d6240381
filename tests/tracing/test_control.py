import functools
import random
import signal
import sys
import weakref

import numpy as np
import pytest

import ge_core as ge
from tests.support import assert_same, peak_bytes, sample
from tests.tracing.compare import assert_identical

X = sample((6, 3), float)


class Plain:
    """What the four functions mean, in Python."""

    def cond(pred, if_true, if_false, *operands):
        return (if_true if pred else if_false)(*operands)

    def switch(index, branches, *operands):
        return branches[index if 0 <= index < len(branches) else -1](*operands)

    def while_loop(keep_going, body, state):
        while keep_going(state):
            state = body(state)
        return state

    def scan(step, state, xs, length=None, reverse=False):
        ys = []
        for x in [None] * length if xs is None else xs[:: -1 if reverse else 1]:
            state, y = step(state, x)
            ys.append(y)
        return state, np.stack(ys[:: -1 if reverse else 1])


def grow(flow, x, n):
    step = lambda s: (s[0] + 1, np.concatenate([s[1], s[1][-1] + x[:1, 0]]))  # noqa: E731
    return flow.while_loop(lambda s: s[0] < n, step, (0, x[0]))


def fibonacci(flow, x, n):
    return flow.while_loop(lambda s: s[2] < n, lambda s: (s[1], s[0] + s[1], s[2] + 1), (x, x, 0))


def nested(flow, x, n):
    unused_outside = x[0] * 3

    def step(total, row):
        def inner(i):
            return flow.cond(row[0] > 0, lambda: i + 1, lambda: i + 2)

        count = flow.while_loop(lambda i: i < n, inner, 0)
        return total + flow.switch(
            count, [lambda: row, lambda: unused_outside, lambda: x[1]]
        ), count

    return flow.scan(step, np.zeros(3), x)


PROGRAMS = [
    lambda flow, x, n: flow.cond(n, lambda a: a + 1, lambda a: x, x),
    lambda flow, x, n: flow.cond(
        x[n % 6, :1], lambda: {"a": 1.0, "b": None}, lambda: {"b": None, "a": 2.0}
    ),
    lambda flow, x, n: flow.cond(n > 1, lambda: x[0], lambda: x) * 2,
    lambda flow, x, n: flow.cond(n > 1, lambda: x[0], lambda: x[:, 0])[-1],
    lambda flow, x, n: flow.cond(n < 99, lambda: x @ x.T, lambda: x @ x),
    lambda flow, x, n: flow.switch(n - 1, [np.sin, np.negative, np.copy], x),
    lambda flow, x, n: flow.cond(True, lambda: x, lambda: 1 / 0),
    lambda flow, x, n: flow.while_loop(
        lambda s: s[0] < n, lambda s: (s[0] + 1, s[2], s[1], s[1], x), (0, x, -x, x * 0, x + 1)
    ),
    lambda flow, x, n: flow.while_loop(lambda v: v.size > n, lambda v: v[v > v.min()], x.ravel()),
    lambda flow, x, n: flow.while_loop(
        lambda v: np.size(v) < n, lambda v: np.sort(np.concatenate([v, -v])), x[0, :1]
    ),
    lambda flow, x, n: flow.scan(lambda s, row: (s * 0.5 + row, s.sum()), np.zeros(3), x),
    lambda flow, x, n: flow.scan(lambda s, row: (s + row[0], row), 0, x.T, reverse=True),
    lambda flow, x, n: flow.scan(lambda s, _: (s * 2, s), x[0], None, n + 1),
    lambda flow, x, n: flow.scan(lambda s, v: (s + v, s), np.float64(n), x[x > 0], reverse=True),
    lambda flow, x, n: flow.scan(lambda s, row: (s, row[x[0] > 0]), None, x, reverse=True),
    lambda flow, x, n: flow.scan(lambda s, row: (s + row.sum(), row), x[0, 0], x[:, x[0] > 0]),
    grow,
    fibonacci,
    nested,
]


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda f: f"line {f.__code__.co_firstlineno}")
def test_against_plain_python(program, optimize):
    exe = ge.jit(lambda x, n: program(ge, x, n), optimize=optimize)
    for n in (0, 1, 2, 5, 4, 0):
        assert_identical(exe(X, n), program(Plain, X, n), ulps=4)


@pytest.mark.parametrize("program", PROGRAMS[:3] + PROGRAMS[-3:])
def test_outside_traced_code_they_run_at_once(program):
    assert_identical(program(ge, X, 2), program(Plain, X, 2), ulps=4)


def random_block(rng, depth):
    """A function from (flow, a, b, n) to a new a and b."""
    if depth == 0:
        return rng.choice(
            [
                lambda flow, a, b, n: (b, a),
                lambda flow, a, b, n: (a, a),
                lambda flow, a, b, n: (a * 0.5 + n, b[::-1]),
                lambda flow, a, b, n: (np.tanh(a - b.sum()), a),
                lambda flow, a, b, n: (np.concatenate([a[a > a.min()], b.max(keepdims=True)]), b),
                lambda flow, a, b, n: (a, np.concatenate([b, a[:1]])),
            ]
        )
    first, second = random_block(rng, depth - 1), random_block(rng, rng.randrange(depth))
    return rng.choice(
        [
            lambda flow, a, b, n: second(flow, *first(flow, a, b, n), n),
            lambda flow, a, b, n: flow.cond(
                a[0] > b[-1], lambda: first(flow, a, b, n), lambda: second(flow, b, a, n)
            ),
            lambda flow, a, b, n: flow.while_loop(
                lambda s: s[0] < n, lambda s: (s[0] + 1, first(flow, *s[1], n)), (0, (a, b))
            )[1],
            lambda flow, a, b, n: flow.scan(
                lambda s, x: (first(flow, s[0], s[1] + x, n), x), (a, b), X[0, :2]
            )[0],
        ]
    )


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.generated
def test_random_nestings(seed):
    program = random_block(random.Random(seed), 3)
    exe = ge.jit(lambda a, b, n: program(ge, a, b, n), scheduler=["auto", "topological"][seed % 2])
    for n in (2, 0, 1):
        assert_identical(exe(X[n], X[3], n), program(Plain, X[n], X[3], n), ulps=1000)


def test_in_a_graph_with_open_sizes():
    graph = ge.Graph()
    xs = graph.input("xs", float, ["time", 3])
    scale = graph.input("scale", float, ())
    graph.output(ge.scan(lambda s, x: (s + x, s + x * scale), np.zeros(3), xs)[1])
    graph.output(ge.while_loop(functools.partial(np.greater, scale), lambda n: n + 1, 0))
    exe = graph.compile()
    for length in (6, 0, 1):
        assert_same(exe(X[:length], 1.0), [X[:length].cumsum(0), np.array(1)])


def test_calls_fire_with_their_branch_or_trip():
    log = []

    def logged(label, result):
        return lambda *state: (ge.call(log.append, label), result(*state))[1]

    loop = ge.jit(
        lambda n: ge.while_loop(logged("?", lambda i: i < n), logged("!", lambda i: i + 1), 0)
    )
    assert loop(3) == 3 and "".join(log) == "?!?!?!?"
    log.clear()
    unread = ge.jit(lambda i: [ge.switch(i, [logged(c, tuple) for c in "abc"])][:0])
    for index in (7, -1, 1):
        unread(index)
    assert log == [*"ccb"]


def test_objects_pass_through_and_are_released():
    class Thing:
        def __init__(self, *earlier):
            alive.add(self)
            most.append(len(alive))

    alive, most, graph = weakref.WeakSet(), [], ge.Graph()
    start, n = graph.input("start"), graph.input("n", int, ())

    def body(state):
        thing = ge.cond(state[0] % 2, lambda: ge.call(Thing, state[1]), lambda: state[1])
        ge.call(lambda i: 1 // int(i - 30), state[0])
        return state[0] + 1, thing

    graph.output(ge.while_loop(lambda s: s[0] < n, body, (0, start))[1])
    exe, job = graph.compile(), object()
    references = sys.getrefcount(job)
    assert exe(job, 0) is exe(job, 1) is job and type(exe(job, 20)) is Thing
    with pytest.raises(ZeroDivisionError, match=r"(?s)raised by node 'call.*inside node 'loop"):
        exe(job, 40)
    assert max(most) == 2 and not alive and sys.getrefcount(job) == references


def test_an_invalid_branch_fails_only_when_taken():
    exe = ge.jit(lambda x, flag: ge.cond(flag, lambda: x @ x, lambda: x))
    for _ in range(2):
        with pytest.raises(ge.GraphError, match="inner sizes"):
            exe(X, 1)
        assert_same(exe(X, 0), X)


def test_trips_allocate_nothing_and_boxes_do_not_leak():
    exe, growing = ge.jit(lambda x, n: fibonacci(ge, x, n)), ge.jit(lambda x, n: grow(ge, x, n))
    assert peak_bytes(lambda: exe(X, 500), 5) < 3000
    assert peak_bytes(lambda: growing(X, 50), 500) < 5000


@pytest.mark.parametrize("with_python", [False, True])
def test_ctrl_c_stops_an_endless_loop(with_python):
    def body(n):
        if with_python:
            ge.call(int)
        return ge.while_loop(lambda m: m < n + 2, lambda m: m + 1, n)

    exe = ge.jit(lambda n: ge.while_loop(lambda n: n != 7, body, n))
    assert exe(1) == 7
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    with pytest.raises(KeyboardInterrupt):
        exe(0)
    signal.signal(signal.SIGALRM, before)
    assert exe(3) == 7


def write_outside(x):
    out = np.zeros(2)
    return ge.cond(x[0, 0], lambda: out.fill(1), lambda: None)


def leak(x):
    found = []
    ge.cond(x[0, 0], lambda: found.append(x + 1), lambda: None)
    return found[0] * 2


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: ge.cond(x, tuple, tuple), "exactly one"),
        (lambda x: ge.switch(x[0, 0], [tuple]), "exactly one integer"),
        (lambda x: ge.cond(x[0, 0], lambda: (x,), lambda: x), "nested"),
        (lambda x: ge.cond(x[0, 0], lambda: x, lambda: x.astype("f4")), "keep its dtype"),
        (lambda x: ge.scan(lambda s, r: (s + r, None), np.zeros(3, "f4"), x), "keep its dtype"),
        (lambda x: ge.scan(lambda s, r: s, 0, x), r"returns \(state, y\)"),
        (lambda x: ge.scan(lambda s, r: (s, r), 0, (x, x.T)), "lengths differ"),
        (lambda x: ge.scan(lambda s, r: (s, r), 0, None), "xs or a length"),
        (lambda x: ge.while_loop(lambda v: x[0, 0], lambda v: v.fill(0), x), "can't write"),
        (write_outside, "outside this branch"),
        (leak, "can't be used after"),
    ],
)
def test_mistakes(function, cause):
    with pytest.raises(ge.GraphError, match=rf"(?s){cause}.*test_control\.py"):
        ge.jit(function)(X)
