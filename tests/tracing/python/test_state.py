"""ge.compile sees what has changed, and makes the function's writes."""

import gc
import pickle
import sys
import threading
import weakref

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import ge_core as ge
from tests.support import peak_bytes, sample
from tests.tracing.python.twins import Twins

X = sample(3, float)
BOX = "class Box:\n    def __init__(self, **named): vars(self).update(named)\n"


@pytest.mark.parametrize(
    ("source", "change"),
    [
        ("g = 2.0\ndef f(x): return x * g", "g += 1"),
        ("g = 2\ndef f(x): return x * g", "g = g + 1 if type(g) is float else 0.5"),
        ("w = np.ones(3)\ndef f(x): return x * w", "w[1] += 1"),
        ("w = np.ones((40, 40))\ndef f(x): return w[:3, :3] @ x", "w[1] += 1"),
        ("w = np.ones(3)\ndef f(x): return x.sum() * w", "w = np.append(w, 2)"),
        ("w = np.ones(3)\nv = w[:]\nv.flags.writeable = False\ndef f(x): return x * v", "w += 1"),
        ("def h(x): return x\ndef f(x): return h(x)", "h = (lambda h: lambda x: h(x) + 1)(h)"),
        ("def f(x): return x * len(x)", "len = lambda x: 7"),
        ("d = {'a': 1}\nview = d.values()\ndef f(x): return x * sum(view)", "d['a'] += 1"),
        ("def f(x): return x * globals().get('g', 1.0)", "g = globals().get('g', 1.0) + 1"),
        (BOX + "b = Box(g=1.0)\ndef f(x): return x * b.g", "b.g += 1"),
        (BOX + "b = Box(g=1.0)\ndef f(x): return x * b.g", "b = Box(g=b.g * 2)"),
        (BOX + "b = Box(); Box.g = 1.0\ndef f(x): return x * b.g", "Box.g += 1"),
        (BOX + "b = Box(); Box.g = 1.0\ndef f(x): return x * b.g", "b.g = b.g + 1"),
        (BOX + "b = Box(m='a')\ndef f(x): return x if b.m == 'a' else -x", "b.m += 'a'"),
        ("d = {'a': 1.0}\ndef f(x): return x * sum(d.values())", "d[len(d)] = 2.0"),
        ("d = {'a': [1.0]}\ndef f(x): return x * d['a'][-1]", "d['a'].append(len(d['a']))"),
        ("s = {1}\ndef f(x): return x * (3 in s)", "s.add(len(s) + 1)"),
        ("t = (1.0, 2)\ndef f(x): return x * t[0] + t[1]", "t = (t[0] + 1, t[1] * 2)"),
        ("def h(x, k=1.0): return x * k\ndef f(x): return h(x)", "h.__defaults__ = (h(2.0),)"),
        ("n = 1\ndef f(x): return np.zeros(n) + x[0]", "n += 1"),
        ("n = 1\ndef f(x): return x + float(f'{n}.5')", "n += 1"),
        (
            "p = functools.partial(np.multiply, 2.0)\ndef f(x): return p(x)",
            "p = functools.partial(np.add, p(3))",
        ),
    ],
)
def test_reads_are_live(source, change):
    twins = Twins(source)
    for _ in range(6):
        twins(X), twins(X)
        twins.do(change)


def test_what_keeps_changing_becomes_an_input():
    twins = Twins("g, n, w = 1.0, 0, np.ones(3)\ndef f(x): return x.sum() * w * g + n")
    for i in range(40):
        twins(X)
        twins.do(f"g += 1; n += 1; w = np.arange({2 + i}.0)")
    assert twins.plan_count <= 5


WRITERS = {
    "nonlocal": """
        def make():
            phase = 0.0
            def f(x):
                nonlocal phase
                phase += 0.5
                return x * phase
            return f
        f = make()
    """,
    "global": "t = 0\ndef f(x):\n    global t, last\n    t += 1\n    last = x * t",
    "dict": "s = {'t': 0}\ndef f(x):\n    s['t'] += 1\n    s[s['t'] % 3] = x[0]\n    s.pop(7, 0)",
    "mode": BOX
    + "b = Box(m='idle')\ndef f(x):\n    if b.m == 'idle':\n        b.m = 'run'\n        return 0\n"
    "    return x",
    "iterator": "c = itertools.cycle([1, 2.5, 'a'])\ndef f(x): return next(c), x",
    "generator": "c = (i * 0.5 for i in range(5))\ndef f(x): return x * next(c, -1)",
    "dataclass": BOX + "@dataclasses.dataclass(frozen=True)\nclass Level:\n    value: object\n"
    "b = Box(level=Level(0.0))\ndef f(x):\n    b.level = Level(b.level.value + x)\n"
    "    return b.level",
    "slots": "class S:\n    __slots__ = ('v',)\ns = S(); s.v = 0.0\ndef f(x): s.v += x[0]",
    "class": "class C:\n    n = 0\ndef f(x):\n    C.n += 1\n    return x * C().n",
    "property": "class C:\n    _v = 0.0\n    @property\n    def v(self): return self._v\n"
    "    @v.setter\n"
    "    def v(self, v): self._v = min(v, 1.0)\nc = C()\ndef f(x): c.v += x[0]",
    "log": "log = []\ndef f(x):\n    log.append((len(log), x[0]))\n    return log[-1], log[-3:]",
    "events": "log = []\ndef f(x):\n    for v in x:\n        if v > 0: log.append(v)\n"
    "    return len(log)",
    "window": "w = []\ndef f(x):\n    w.append(x[0])\n    if len(w) > 4: w.pop(0)\n"
    "    return np.mean(w)",
    "deque": "q = collections.deque(maxlen=3)\ndef f(x):\n    q.append(x * 2)\n    return sum(q)",
    "delay": "q = collections.deque([0.0] * 5)\ndef f(x):\n    q.appendleft(x[0])\n"
    "    return q.pop()",
    "items": "z = [0.0, 0.0]\ndef f(x):\n    z[1], z[0] = z[0], x[0] + z[1]\n    return z[0]",
    "default": "c = collections.defaultdict(int)\ndef f(x): c[int(x.argmax())] += 1",
    "ordered": "c = collections.OrderedDict(a=1, b=2)\ndef f(x):\n"
    "    c.move_to_end(next(iter(c)))\n    c['a'] += 1",
    "array": "w = np.zeros(3)\ndef f(x):\n    w[1:] += x[:2]\n    return w",
    "ring": "w, i = np.zeros(500), 0\ndef f(x):\n    global i\n    w[i] = x[0]\n"
    "    i = (i + 7) % 500\n    return w[i - 7]",
    "block": "w, i = np.zeros(12), 0\ndef f(x):\n    global i\n    w[i : i + 3] = x\n"
    "    i = (i + 3) % 12\n    return w[i : i + 3] * 1",
    "function": "def h(): pass\ndef f(x):\n    h.n = getattr(h, 'n', 0) + 1\n    return h.n",
    "argument": "def f(x):\n    x *= 2\n    x[0] = 1",
    "rebinding": BOX
    + "b = Box(v=np.zeros(3)); old = []\ndef f(x):\n    old.append(b.v)\n    b.v = b.v + x",
    "aliases": BOX
    + "b = Box()\ndef f(x):\n    b.u = b.v = x + 1\n    b.x = x\n    b.l = b.m = [b.u]",
    "views": BOX
    + "b = Box(v=np.zeros(2), u=np.zeros(3))\ndef f(x):\n    b.v += 1\n    r = b.u.sum()\n"
    "    b.u = x + 1\n    b.v = b.u[1:]\n    return r",
    "conditional": BOX + "b = Box(v=np.ones(3), n=None); same = b.v\ndef f(x):\n"
    "    if x[0] > 1: b.v = b.v * 2\n    if x[1] > 0: b.n = 0 if b.n is None else b.n + 1\n"
    "    return b.v + 1",
    "delete": BOX + "b = Box()\ndef f(x):\n    if hasattr(b, 'v'): del b.v\n    else: b.v = x[0]",
    "draws": "rng = np.random.default_rng(0)\ndef f(x):\n    y = x + rng.normal(size=3)\n"
    "    return y, rng.integers(9) if y[0] > 0 else None",
    "copy": BOX + "b = Box(v=[np.ones(2)], d={'a': 1})\ndef f(x):\n    b.c = copy.deepcopy(b.v)\n"
    "    b.e = copy.copy(b.d)\n    b.v[0] += x[0]",
    "cached": "class C:\n    @functools.cached_property\n    def w(self): return np.arange(3.0)\n"
    "c = C()\ndef f(x): return x * c.w",
}


@pytest.mark.parametrize("source", WRITERS.values(), ids=WRITERS)
def test_writes_happen(source):
    twins = Twins(source, tolerance=1e-14)
    for seed in range(12):
        twins(np.random.default_rng(seed).normal(size=3))
    assert twins.plan_count <= 8


@pytest.mark.parametrize(
    "arguments",
    ["a, a", "a[1:], a[:-1]", "a[::2], a[1::2]", "a[::-1], a", "a, w", "w, a", "w[:4], a[:4]"],
)
def test_arrays_that_overlap(arguments):
    twins = Twins("""
        a, w = np.arange(6.0), np.ones(6)
        def f(x, y):
            x += 1
            y[0] = x[1] + w[0]
            return x + y
    """)
    for _ in range(2):
        twins.call("a.copy(), a.copy()")
        twins.call(arguments)


def write_three_cells(a):
    a[0, 1] += 1
    a[1, 0] += 2
    a[2, 1] += a[0, 1]
    return a[1, 1] + a[0, 2]


def test_an_array_that_overlaps_itself():
    compiled, strides = ge.compile(write_three_cells), np.mgrid[-3:4, 0:4].reshape(2, -1).T
    for row_and_column in [(8, 2), *np.random.default_rng(0).permutation(strides)]:
        memories = np.tile(np.arange(40.0), (2, 1))
        views = [as_strided(x[10:], (3, 3), np.multiply(row_and_column, 8)) for x in memories]
        assert compiled(views[0]) == write_three_cells(views[1])
        np.testing.assert_array_equal(*memories)


def test_a_byte_swapped_array_that_overlaps_itself_cannot_be_written():
    memory = np.zeros(5, ">f8")
    with pytest.raises(ge.GraphError, match="elements overlap"):
        ge.compile(write_three_cells)(as_strided(memory, (3, 3), (8, 8)))
    assert not memory.any()


def test_objects_as_arguments_share_a_trace_and_are_not_kept():
    class Body:
        def __init__(self, mass):
            self.mass, self.speed = mass, np.zeros(3)

        @ge.compile
        def push(self, other, force):
            self.speed += force / self.mass
            other.speed = other.speed - force / other.mass
            return self

    bodies = [Body(1.0 + i) for i in range(20)]
    for a, b in zip(bodies[::2], bodies[1::2], strict=True):
        assert a.push(b, X) is a
        np.testing.assert_array_equal([a.speed, b.speed], [X / a.mass, -X / b.mass])
    assert len(Body.push._cache.plans()) <= 3
    a.push(a, X)
    np.testing.assert_array_equal(a.speed, X / a.mass * 2 - X / a.mass)
    alive = weakref.ref(a)
    del a, b, bodies
    gc.collect()
    assert alive() is None


def test_a_failed_call_writes_nothing():
    state, table = {"n": 0, "log": []}, np.zeros(50_000)

    @ge.compile
    def step(x, i):
        state["n"] += 1
        state["log"].append(i)
        table[i % 7] += 1
        x[0] = table[i]

    x = X.copy()
    step(x, 3)
    before = x.copy(), table.copy()
    for _ in range(2):
        with pytest.raises(IndexError):
            step(x, 10**6)
    assert state == {"n": 1, "log": [3]}
    np.testing.assert_equal((x, table), before)


class Integrator:
    def __init__(self):
        self.total, self.count, self.gain = np.zeros(3), 0, 0.5

    def step(self, x):
        self.total = self.total + self.gain * x
        self.count += 1
        return self.total if x[0] > 0 else -self.total


def test_a_warm_call_runs_no_bytecode_and_leaks_nothing():
    step, events = ge.compile(Integrator().step), []
    for _ in range(3):
        step(X)
    sys.setprofile(lambda frame, event, arg: events.append(event))
    step(X)
    sys.setprofile(None)
    assert "call" not in events
    references = sys.getrefcount(X)
    assert peak_bytes(lambda: step(X), 3000) < 4000 and sys.getrefcount(X) == references


def test_calls_that_write_take_turns():
    model = Integrator()
    step = ge.compile(model.step)
    threads = [threading.Thread(target=lambda: [step(X) for _ in range(500)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert model.count == 2000


def test_submit_and_map_write_in_order_and_explain_writes_nothing():
    model, twin, items = Integrator(), Integrator(), [X * i for i in range(6)]
    step = ge.compile(model.step, threads=2)
    assert step.explain(X).tasks and model.count == 0
    got = [future.result() for future in [step.submit(x) for x in items]] + [*step.map(items)]
    np.testing.assert_array_equal(got, [twin.step(x) for x in items * 2])
    doubling = ge.compile(lambda x: np.multiply(x, 2, out=x))
    for run in (lambda: doubling.submit(X).result(), lambda: [*doubling.map([X])]):
        with pytest.raises(ge.GraphError, match="writes to an array argument"):
            run()


def test_a_pickled_function_acts_on_the_receivers_copies():
    model = Integrator()
    step = ge.compile(model.step)
    step(X)
    other = pickle.loads(pickle.dumps(step))
    other(X)
    assert (model.count, other.__wrapped__.__self__.count) == (1, 2)


def test_it_keeps_its_meaning_inside_others():
    model, gain = Integrator(), np.ones(3)
    step, scaled = ge.compile(model.step), ge.compile(lambda x: x * gain)
    stream = ge.Stream(lambda total, x: (total + step(x), scaled(x)), np.zeros(3))
    graph = ge.Graph()
    graph.output(scaled(graph.input("x", float, ("n", 3))))
    exe = graph.compile()
    users = [stream, ge.jit(lambda x: scaled(x)), lambda x: exe(x[None])[0]]
    for i in range(4):
        gain[:] = i
        np.testing.assert_array_equal([user(X) for user in users], [X * i] * 3)
    np.testing.assert_array_equal(stream.scan(np.ones((5, 3))), np.full((5, 3), 3.0))
    assert model.count == 9
    with pytest.raises(ge.GraphError, match="writes"):
        step(ge.Graph().input("x", float, (3,)))
    run = ge.SubgraphContext(step)
    run.init()
    run.set_input(0, X)
    with pytest.raises(ge.GraphError, match="writes"):
        run.run()


@pytest.mark.parametrize(
    "source",
    [
        "def f(x):\n    s['n'] = ge.cond(x[0] > 0, lambda: bump(2), lambda: bump(3)) + 1",
        "def f(x): return ge.switch(x.argmax(), [lambda k=k: bump(k) for k in (1, 2)])",
        "def f(x): return ge.scan(lambda c, v: (c + v, (bump(1), v)), 0.0, x, reverse=True)",
        "def f(x): return ge.while_loop(lambda c: c < 2, lambda c: c + bump(1) * 0 + 1, x[0])",
    ],
)
def test_writes_in_the_bodies_of_cond_and_scan(source):
    plain = """
        def cond(c, a, b): return a() if c else b()
        def switch(i, fs): return fs[min(i, len(fs) - 1)]()
        def while_loop(test, body, c):
            while test(c): c = body(c)
            return c
        def scan(step, c, xs, reverse):
            ys = [None] * len(xs)
            for i in reversed(range(len(xs))): c, ys[i] = step(c, xs[i])
            return c, tuple(map(np.array, zip(*ys)))
    """
    twins = Twins("s = {'n': 0}\ndef bump(k):\n    s['n'] += k\n    return s['n']\n" + source)
    twins.spaces[0]["ge"] = module = type(ge)("ge")
    exec(__import__("textwrap").dedent(plain), vars(module).setdefault("np", np) and vars(module))
    for seed in range(5):
        twins(np.random.default_rng(seed).normal(size=3))


@pytest.mark.parametrize(
    ("source", "change", "name"),
    [
        ("g = 2.0\ndef f(x): return x * g", "g = 3.0", "g"),
        ("w = np.ones(3000)\ndef f(x): return x * w[:3]", "w[1] = 2", "w"),
        (BOX + "b = Box(g=[1.0])\ndef f(x): return x * b.g[0]", "b.g[0] = 2.0", r"b\.g\[0\]"),
        ("s = {'t': 0}\ndef f(x):\n    s['t'] += 1\n    return x * s['t']", "", r"s\['t'\]"),
        ("c = itertools.count(1)\ndef f(x): return x * next(c)", "", "c"),
    ],
)
def test_jit_keeps_what_it_captured_and_warns_once(source, change, name):
    twins = Twins(source, ge.jit)
    first = twins.exe(X)
    twins.do(change)
    with pytest.warns(RuntimeWarning, match=rf"^{name} has changed.*ge\.compile") as caught:
        results = [twins.exe(X) for _ in range(20)]
    assert len(caught) == 1
    np.testing.assert_array_equal(results, [first] * 20)


def test_a_new_stream_sees_a_changed_closure_at_every_shape():
    gain = [1.0]

    def step(state, x):
        return state, x * (gain[0] if x.ndim == 2 else 1.0)

    old = ge.Stream(step, 0.0)
    old(X), old(X[None])
    gain[0] = 2.0
    np.testing.assert_array_equal(ge.Stream(step, 0.0)(X[None]), 2 * X[None])


def test_a_setting_in_the_standard_library_is_live(monkeypatch):
    exe = ge.compile(lambda x: x * sys.dont_write_bytecode)
    for setting in False, True:
        monkeypatch.setattr(sys, "dont_write_bytecode", setting)
        assert exe(3.0) == 3 * setting


@pytest.mark.filterwarnings("ignore:.*Python kernel")
def test_a_method_of_another_librarys_array_sees_its_changes():
    twins = Twins("import pandas as pd\ns = pd.Series([1.0, 2])\ndef f(x): return x * s.sum()")
    for _ in range(3):
        np.testing.assert_array_equal(twins.exe(X), twins.plain(X))
        twins.do("s.iloc[0] += 1")


def test_each_way_to_change_a_dict_is_seen():
    twins = Twins("table = {'gain': 'up'}\ndef f(x): return x if table.get('gain') == 'up' else -x")
    changes = "table.update(gain='down')", "table.pop('gain')", "table.clear()", "table = {}"
    for change in changes:
        twins.do("table['gain'] = 'up'")
        assert [twins(1.0), twins(1.0)] == [1, 1]
        twins.do(change)
        assert twins(1.0) == -1


def test_the_body_of_a_cond_writes_to_a_closed_over_array():
    totals = np.zeros(2)

    def add(side, x):
        totals[side] += x

    compiled = ge.compile(lambda x: ge.cond(x > 0, lambda: add(0, x), lambda: add(1, x)))
    for x in (1.0, -2.0, 3.0):
        compiled(x)
    assert totals.tolist() == [4, -2]
