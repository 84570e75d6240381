"""Traced code means what Python means, or is refused."""

import dataclasses

import numpy as np
import pytest

import ge_core as ge
from tests.support import sample
from tests.tracing.compare import assert_identical
from tests.tracing.python.twins import Twins

X = sample(3, float)
PROGRAMS = [
    "def h(v: float) -> int: pass\ndef f(x): return type(float) is type, list(h.__annotations__)",
    "G = 2.0\ndef f(x):\n    class C:\n        k = G\n        def m(self): return x * self.k\n"
    "    return C().m()",
    "G = 2.0\ndef f(x): return eval('x * G'), str(type[float])",
    "def f(x):\n    a = np.outer(x, x)\n"
    "    return np.r_[a, a], np.r_[[x[0], x[1]], [0]], np.c_[a, x], np.r_[0:2, x]",
    "def f(x):\n    b = np.ndarray(4)\n    b[:] = x[0]\n    b.shape = 2, 2\n    b.flat[1] = 7\n"
    "    return b, list(b.flat)",
    "def f(x): return np.linspace(x[0], 9, 4, dtype=int), x[True], x[False], x[x[0] > 0]",
    "def f(x):\n    a, *rest, (b, c) = *x, x[:2]\n"
    "    return a, rest, {**{'b': b}, 'c': c}, {1, 2} | {3}",
    "def g(a, /, b=2, *c, d, e=5, **k): return a, b, c, d, e, k\n"
    "def f(x): return g(*x, d=1, **{'z': x}), g(1, d=x)",
    "def g(a): pass\ndef f(x): return g(x, x)",
    "def g(x):\n    k = yield x\n    r = yield from (v * k for v in x)\n    return r\n"
    "def f(x):\n    it = g(x)\n    return next(it), it.send(2), list(it), next(it, 'end')",
    "def f(x): return list(map(operator.mul, x, itertools.count(1))), dict(zip('abc', x)), "
    "[*filter(None, [0, 1])]",
    "def f(x): return list(itertools.accumulate(x)), list(itertools.product(x[:2], 'ab')), "
    "list(itertools.chain(x, [1]))",
    "class V:\n    def __init__(self, v): self.v = v\n"
    "    def __add__(self, o): return V(self.v + o.v)\n"
    "    def __rmul__(self, k): return V(k * self.v)\n"
    "    def __getitem__(self, i): return self.v[i]\n"
    "    def __lt__(self, o): return self.v[0] < o.v[0]\n    def __len__(self): return 3\n"
    "w = V(np.ones(3))\n"
    "def f(x): return (2 * V(x) + w)[1], list(V(x)), min(V(x), w).v, bool(w)",
    "class A:\n    def __getattr__(self, n): return len(n)\n    @classmethod\n"
    "    def c(cls): return cls.__name__\n"
    "class B(A):\n    def __init__(self):\n        super().__init__()\n        self.me = self\n"
    "    @classmethod\n    def c(cls): return super().c() * 2\n"
    "def f(x): return B().four * x, B.c(), B().me.c()",
    "class M(enum.Enum):\n    A = 0\n    B = 1\n    def k(self): return self.value + 1\nm = M.B\n"
    "def f(x): return x * m.k(), M(int(x[0] > 0)), m is M.B, [k.name for k in M]",
    "@dataclasses.dataclass(slots=True, order=True)\nclass P:\n    a: float\n"
    "    b: list = dataclasses.field(default_factory=list)\n"
    "p = P(1.0)\n"
    "def f(x): return dataclasses.replace(p, a=x[0]), "
    "P(x[0]) == p, P(x[0]) < p, dataclasses.astuple(P(x[1]))",
    "N = collections.namedtuple('N', 'a b')\n"
    "def f(x): return N(x, b=1)._replace(b=x[0]), N(*x[:2])._asdict()",
    "class D(dict):\n    def __getattr__(self, k): return self[k]\nd = D(g=2.0)\n"
    "def f(x): return x * d.g, D(v=x).v",
    "def twice(g):\n    @functools.wraps(g)\n    def w(*a): return g(g(*a))\n    return w\n"
    "def f(x):\n    @twice\n    def h(v): return v + 1\n    return h(x), h.__name__",
    "@functools.singledispatch\ndef h(v): return 1\n@h.register\ndef _(v: np.ndarray): return v\n"
    "def f(x): return h(x), h('a')",
    "def f(x):\n    l = [x[2], x[0], x[1]]\n    l.sort()\n    l.insert(1, 0.0)\n    l.reverse()\n"
    "    del l[0]\n    return l, l.index(0.0), x[0] in l",
    "import fractions, cmath\n"
    "def f(x): return x * float(fractions.Fraction(1, 4)), cmath.sqrt(-4), divmod(x[0], 1), "
    "round(float(x[0]), 2)",
    "def f(x):\n    from numpy.linalg import norm\n    import os.path\n"
    "    return norm(x), os.path.basename('a/b')",
]


@pytest.mark.filterwarnings("ignore:.*Python kernel")
@pytest.mark.parametrize("decorator", [ge.compile, ge.jit])
@pytest.mark.parametrize("source", PROGRAMS, ids=range(len(PROGRAMS)))
def test_programs(source, decorator):
    twins = Twins(source, decorator, 1e-14)
    for x in X, -X, X[::-1] + 1:
        twins(x)


@pytest.mark.parametrize("decorator", [ge.compile, ge.jit])
def test_one_array_passed_twice(decorator):
    exe = decorator(lambda a, b: a is b)
    assert [exe(X, X), exe(X, X.copy()), exe(X, X)] == [True, False, True]


@pytest.mark.parametrize("decorator", [ge.compile, ge.jit])
def test_static_arguments_that_are_only_equal(decorator):
    @dataclasses.dataclass(frozen=True)
    class Settings:
        gain: float

    def function(x, settings):
        return 1 / (x * settings.gain + 0 * settings.gain), x * settings.gain

    exe = decorator(function, static_argnames="settings")
    for gain in 2, 2.0, 0.0, -0.0:
        with np.errstate(divide="ignore"):
            expected = function(np.uint8([200]), Settings(gain))
        assert_identical(exe(np.uint8([200]), Settings(gain)), expected)


@pytest.mark.parametrize("decorator", [ge.compile, ge.jit])
@pytest.mark.parametrize(
    "source",
    [
        "import pandas as pd\ns = pd.Series([1.0, 2, 4])\ndef f(x): return (x - s).std()",
        "p = np.poly1d([1.0, 2])\ndef f(x): return (p * x[0]).coeffs, p(x)",
        "m = np.ma.array([1.0, 2, 4], mask=[0, 1, 0])\ndef f(x): return (x * m).sum()",
        "import pandas as pd\ndef f(x): return isinstance(x, pd.DatetimeIndex), np.unique(x)",
    ],
)
def test_other_libraries_arrays_keep_their_own_meaning(source, decorator):
    twins = Twins(source, decorator, 1e-14)
    with pytest.warns(RuntimeWarning, match="Python kernel"):
        for x in X, -X:
            assert_identical(twins.exe(x), twins.plain(x))


def test_like_takes_a_list():
    with pytest.raises(ge.GraphError, match="list"):
        ge.jit(lambda a, b: ge.call(divmod, a, b, like=(a, b)))(X, X)


def test_printing_happens_only_while_tracing_and_not_on_a_path_that_depends_on_data(capsys):
    @ge.compile
    def function(x):
        print("always", x)
        if x[0] > 99:
            print("never")

    function(X), function(X)
    assert capsys.readouterr().out == "always <Value float64[3]>\n"


SUBCLASS = """
class Unit(np.ndarray):
    def __new__(kind, x):
        made = np.array(x).view(kind)
        made.first = np.asarray(made)[:1]
        return made
    def __array_wrap__(self, *given):  # with which only Python kernels handle it
        return super().__array_wrap__(*given)
"""


@pytest.mark.filterwarnings("ignore:.*Python kernel")
def test_an_object_that_kernels_change_is_changed_once_however_often_the_call_is_traced():
    twins = Twins(SUBCLASS + "def f(x):\n u = Unit(x)\n u += 1\n u *= u.sum()\n return u.max()")
    for x in X, -X:
        twins(x)


@pytest.mark.filterwarnings("ignore:.*Python kernel")
def test_a_write_to_a_part_of_such_an_object_is_not_lost_in_silence():
    twins = Twins(SUBCLASS + "def f(x):\n u = Unit(x)\n u.first[0] = 9\n return u.sum()")
    with pytest.raises(ge.GraphError, match="only Python kernels handle"):
        twins.exe(X)
