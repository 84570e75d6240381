"""State that is reached indirectly is followed or refused, and never silently missed."""

import threading

import numpy as np
import pytest

import ge_core as ge
from ge_core import tuning
from tests.tracing.python.test_state import BOX
from tests.tracing.python.twins import Twins

pytestmark = pytest.mark.filterwarnings("ignore:.*Python kernel")
HEAD = BOX + "import weakref\nm = np.arange(16.0).reshape(4, 4)\nb = Box(n=0, g=1.0)\n"


@pytest.mark.parametrize(
    "source",
    [
        "log = []; emit = log.append\ndef f(x): emit(2 * x)",
        "log = []; hooks = [functools.partial(log.append)]\ndef f(x): hooks[0](x)",
        "q = collections.deque(range(9)); take = q.popleft\ndef f(x): return take() * x",
        "d = {}; put = d.__setitem__\ndef f(x): put('a', x)",
        "d = {}; put = d.update\ndef f(x): put(a=x)",
        "s = set(); add = s.add\ndef f(x): add(len(s))",
        "put = m.__setitem__\ndef f(x): put(0, x)",
        "def f(x): np.einsum('ii->i', m)[:] += x",
        "def f(x): np.einsum('ij->ji', m)[0] = x",
        "def f(x): np.float64(m)[0] = x",
        "def f(x): np.asfortranarray(m.T)[0] += x",
        "def f(x): np.asfortranarray(m * x)[0] += x",
        "from scipy.linalg import blas\ndef f(x): blas.daxpy(np.ones(4), m[0])",
        "from scipy.linalg import blas\ndef f(x): blas.dger(x, +m[0], +m[1], a=m.T, overwrite_a=1)",
        "w = np.lib.stride_tricks.sliding_window_view(m[0], 2, writeable=True)\n"
        "def f(x): w[1, 1] = x",
        "def f(x, p=weakref.proxy(b)): b.g = x; p.n += 1; return p.g",
        "def f(x, r=weakref.ref(b)): b.g = x; r().n += 1; return r().g",
        "def f(x): i = int(x); m[i : i + 2, i : i + 3] += x",
        "def f(x): i = int(x); m[i + 1 :, i + 1 :] -= x",
        "def f(x): i = int(x); m[0, i : 2 * i] *= x",
        "w = np.ones((64, 4))\ndef f(x):\n    for row in w: row[3] -= w[int(x), 3]",
        "def f(x): return (m * x).ravel('K')",
    ],
)
def test_it_is_followed(source):
    twins = Twins(HEAD + source)
    for x in (1.0, 2.0, 0.5, 3.0, 1.5):
        twins(x)


@pytest.mark.parametrize(
    ("source", "change"),
    [
        ("a = np.array([m[0], m[1, :2]], object)\ndef f(x): return a[0] * x", "m[0] += 1"),
        ("g = functools.cache(lambda k: b.g)\ndef f(x): return g(k=1) * x", "b.g += 1"),
        ("g = functools.cache(lambda: b.g)\ndef f(x): return g() * x", "b.g += 1; g.cache_clear()"),
        ("def f(x, r=weakref.ref(b)): return r() and r().g * x", "b = Box()"),
    ],
)
def test_a_change_is_seen(source, change):
    twins = Twins(HEAD + source)
    twins.state = lambda side: {}
    for _ in range(3):
        twins(2.0)
        twins.do(change)


COUNTING = "def g(y):\n    b.n += 1\n    return y * y - 2\n"
ROOT = "from scipy.optimize import brentq\ndef f(x):\n    global k\n    {}\n    return {}\nk = 0.0"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (COUNTING + "it = map(g, range(9))\ndef f(x): return next(it) * b.n", "changed b.n"),
        (COUNTING + "def f(x): return ge.call(g, x, like=m[0, 0]) * b.n", "changed b.n"),
        (
            COUNTING + "from scipy.optimize import brentq\ndef f(x): return brentq(g, 0, x), b.n",
            "changed b.n",
        ),
        ("def f(x): m.view(np.int64)[0] = x", "share memory"),
        ("def f(x):\n    for v in np.nditer(m * x, op_flags=['readwrite']): v += x", "write to"),
        ("d = {'a': 1.0}; v = d.values()\ndef f(x): d['a'] = x; return sum(v)", "view of a dict"),
        ("flat = m.flat\ndef f(x): m[0] = x; return flat[1]", "already written"),
        (ROOT.format("m[0, 0] += x", "brentq(lambda z: z - m[0, 0], -9, 9)"), "already written"),
        (ROOT.format("k += x", "brentq(lambda z: z - k, -9, 9)"), "already written"),
        (ROOT.format("m[0, 0] += x", "ge.call(lambda: m[0, 0], like=m[0, 0])"), "already written"),
        (ROOT.format("b.g += x", "ge.call(getattr, b, 'g', like=m[0, 0])"), "already written"),
        ("def f(x): return (m.T * x).ravel('K')", "layout"),
        ("import heapq\nh = []\ndef f(x): heapq.heappush(h, x)", "can't change a list"),
        ("s = np.zeros(2, 'f8,f8')\ndef f(x): s['f0'] += x", "structured"),
    ],
)
def test_it_is_refused(source, message, monkeypatch):
    monkeypatch.setattr(threading, "active_count", lambda: 1)
    twins = Twins(HEAD + source)
    with pytest.raises(ge.GraphError, match=message):
        twins(3.0)
        twins(4.0)
    assert twins.spaces[1]["m"].ravel().tolist() == [*range(16)]


@pytest.mark.parametrize("is_mapped", [False, True])
@pytest.mark.parametrize("is_warm", [False, True])
def test_an_argument_that_a_kernel_also_reaches_cannot_be_written(is_mapped, is_warm):
    table = np.zeros((1, 2))

    def peek():
        return table[0, 0]

    def f(a):
        a += 1
        return ge.call(peek, like=(np.float64, ()))

    compiled = ge.vmap(ge.compile(f)) if is_mapped else ge.compile(f)
    for _ in range(2 * is_warm):
        assert compiled(other := np.zeros((1, 2))) == 0 and other.all()
    with pytest.raises(ge.GraphError, match="already written"):
        compiled(table[:])
    assert not table.any()


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_a_write_through_a_matrix_is_refused():
    with pytest.raises(ge.GraphError, match="write to the array itself"):
        Twins("def f(a): np.asmatrix(a)[0, 0] = 1")(np.zeros((2, 2)))


@pytest.mark.parametrize("size", [4, 4000])
def test_out_is_written_after_the_state(size):
    state = np.zeros(size)

    def f(x):
        state[3] = x
        return np.array([2.0]) * x

    ge.compile(f)(1.0, out=state[1:2])
    assert state[:4].tolist() == [0, 2, 0, 1]


@pytest.mark.parametrize(("kind", "pop"), [("list", "pop(0)"), ("collections.deque", "popleft()")])
def test_what_another_thread_appends_during_a_call_stays(kind, pop):
    twins = Twins(f"q = {kind}([1.0])\ndef f(x): return ge.call(wait, x, like=x) + q.{pop}")
    queue, barrier = twins.spaces[1]["q"], threading.Barrier(2, timeout=30)

    def produce():
        barrier.wait()
        queue.append(2.0)
        barrier.wait()

    twins.spaces[1]["wait"] = lambda x: (barrier.wait(), barrier.wait(), x)[2]
    (producer := threading.Thread(target=produce)).start()
    with pytest.warns(RuntimeWarning, match="or another thread, has changed q"):
        assert twins.exe(np.float64(0)) == 1
    producer.join()
    assert [*queue] == [2.0]


@pytest.mark.parametrize(
    "source",
    [
        "h = []\ndef f(x): h.append([x]); assert x >= 0; return h + []",
        "h = {}; i = 0\ndef f(x):\n    global i\n    h[i] = [x]\n    i += 1\n    assert x >= 0",
    ],
)
def test_state_that_never_settles_is_named_and_a_failed_call_still_writes_nothing(source):
    twins = Twins(source)
    with pytest.warns(RuntimeWarning, match="again and again, since [hi] keeps changing"):
        for i in range(count := tuning.TRACES_BEFORE_WARNING + 9):
            twins(float(i))
    with pytest.raises(AssertionError):
        twins.exe(-1.0)
    assert len(twins.spaces[1]["h"]) == count


@pytest.mark.parametrize("start", ["d", "{**d}"])
def test_a_view_of_a_dict_sees_later_changes(start):
    twins = Twins(f"""
        d = {{"a": 1.0}}
        def f(x):
            e = {start}
            keys, values, items = e.keys(), e.values(), e.items()
            e["a"] = x
            if x > 0:
                e["b"] = 2 * x
            return sum(values), [*items], len(keys), "b" in keys, max(values)
    """)
    for x in -1.0, 2.0, 3.0, -4.0:
        twins(x)
