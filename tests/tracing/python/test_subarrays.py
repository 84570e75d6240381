"""Users' subclasses of ndarray keep their class, their attributes and their methods."""

import numpy as np
import pytest

import ge_core as ge
from tests.tracing.python.twins import Twins

CLASSES = """
class Tagged(np.ndarray):
    def __new__(cls, values, unit="m"):
        made = np.asarray(values).view(cls)
        made.unit = unit
        return made
    def __array_finalize__(self, parent):
        self.unit, self.depth = getattr(parent, "unit", None), getattr(parent, "depth", 0) + 1
    @property
    def first(self):
        return self[0]
    @first.setter
    def first(self, value):
        self[0] = value
class Turn(np.ndarray):
    def __new__(cls, values):
        values = np.array(values, float)
        made = super().__new__(cls, values.shape, float, values)
        made.values = values
        return made
    def __mul__(self, other):
        return Turn(self.values + other)
    def __rsub__(self, other):
        return "reflected"
    def __neg__(self):
        return super().__neg__()[::-1]
    def sum(self, *args, **kwargs):
        return 7
kept = Tagged(np.arange(3.0), "s")
"""
NATIVE = [
    "t + 1, 2 * t, x - t, t @ t, -t, t > 0, np.sin(t), abs(t), t.T, t.copy()",
    "t[0], t[1:], t[None], t[[0, 2]], t.reshape(3, 1), t.astype(np.float32)",
    "t.sum(), t.mean(), np.sum(t), t.max(), np.dot(t, x), np.linalg.norm(t), float(t[0])",
    "np.asarray(t), np.array(t), t.view(np.ndarray), np.asanyarray(t) is t, np.cumsum(t)",
    "t.shape, t.ndim, t.dtype, len(t), t.unit, t.first, [*t], hasattr(t, 'no'), vars(t)['unit']",
    "type(t).__name__, isinstance(t, Tagged), isinstance(t, np.ndarray), t.__class__ is Tagged",
    "(t if x[0] > 0 else t * 2) + 1, (t if x[1] > 0 else x) + 1",
    "Turn(x) * 2, 2 * Turn(x), x - Turn(x), -Turn(x), Turn(x).sum(), Turn(x) / 2",
    "kept + x, kept.unit, kept[1:] * t[1:]",
]


def checked(body, **options):
    source = f"{CLASSES}def f(x):\n    global kept\n    t = Tagged(x)\n    {body}"
    twins, rng = Twins(source, tolerance=1e-12, **options), np.random.default_rng(0)
    for _ in range(6):
        twins(rng.normal(size=3))
        twins.do("kept[0] += 1; kept.unit = 'h'")
    return twins


@pytest.mark.parametrize("results", NATIVE)
def test_results(results):
    checked(f"return {results}", fallback=False)


@pytest.mark.parametrize(
    "body",
    [
        "t += 1; t.first = 5; t[1:] *= 2; t.unit = 'km'; return t.unit",
        "x += t; return x",
        "kept += x; kept.first = x[0]; kept.count = x[1]",
        "kept = kept * 0.5 + x",
        "q = Turn(x); q /= 2; kept = q",
        "np.add(x, 1, out=x); return t[0]",
    ],
)
def test_writes(body):
    assert checked(body, fallback=False).plan_count < 5


@pytest.mark.filterwarnings("ignore:.*Python kernel")
@pytest.mark.parametrize(
    "results",
    [
        "np.sum(Turn(x))",
        "str(t)",
        "copy.copy(t), copy.deepcopy(t)",
        "np.stack([t, t])",
        "np.modf(t)",
    ],
)
def test_what_takes_a_python_kernel(results):
    checked(f"return {results}")


OTHERS = """
class Bare(np.ndarray):
    pass
class Doubled(np.ndarray):
    def __getitem__(self, key):
        return super().__getitem__(key) * 2
class Coy(np.ndarray):
    def __add__(self, other):
        return NotImplemented
    def __rmul__(self, other):
        return "reflected"
class Shaped(np.ndarray):
    def __array_finalize__(self, parent):
        self.was = getattr(parent, "shape", None)
"""


def with_others(body):
    source = f"{CLASSES}{OTHERS}whole = np.arange(4.0)\npart = whole[1:].view(Bare)\n"
    twins = Twins(f"{source}def f(x):\n    t = Tagged(x * 2)\n    {body}", tolerance=1e-12)
    for x in [1.0, -2.0, 3.0], [-1.0, 2.0, -3.0], [2.0, 1.0, 3.0]:
        twins(np.array(x))


@pytest.mark.filterwarnings("ignore:.*Python kernel")
@pytest.mark.parametrize(
    "body",
    [
        "part[0] = x[0]; return whole.sum()",
        "whole[1] = x[0]; return part + 0",
        "return [*reversed(x.view(Doubled))]",
        "c = x.view(Coy); return c + x, c * c, x[0] * c, t * c, x * c, 2 * c",
        "return np.add(t, 1, out=t) is t, np.add(x, 1, out=t) is t, np.sum(a=t)",
        "return np.tile(x.view(Shaped), 2)",
        "return np.linalg.matrix_power(Tagged(np.eye(2)), int(x[0] > 0) + 1)",
        "q = Turn(x); q += t; return q.values",
        "p, q = [1], [1]; p += t; q += x; return p, q",
        "return hash(t)",
        "return kept.flags.c_contiguous, kept.strides",
        "return kept.strides if x[0] < 0 else None",
        "return [v for v in x[x > 0]]",
    ],
)
def test_it_agrees_with_numpy_and_python(body):
    with_others(body)


@pytest.mark.filterwarnings("ignore:.*Python kernel")
def test_a_write_through_a_kernels_view_is_refused():
    with pytest.raises(ge.GraphError, match="write to the array itself"):
        with_others("np.split(t, 3)[0][0] = 5; return t")


def test_a_python_kernel_needs_fallback():
    with pytest.raises(ge.GraphError, match="no native form"):
        checked("return np.modf(t)", fallback=False)
