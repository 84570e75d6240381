"""Python's control flow on data, under both decorators."""

import traceback

import numpy as np
import pytest

import ge_core as ge
from tests.tracing.python.twins import Twins, tasks

BRANCHES = {
    "elif": "if x[0] > 1: y = x * 2\nelif x[1] > 0: y = -x\nelse: y = x + 1\nreturn y",
    "early": "if x[0] < 0: return None\nif x[1] < 0: return 'low', 1\nreturn x.sum()",
    "short": "return (x[0] > 0 and x[1]) or x[2] > 0.5 or 'no', not x[0] > 0",
    "guarded": "i = int(x[0] * 5)\nreturn x[i] if 0 <= i < 3 else -1.0",
    "both": "return x if x[0] > 0 and x[1] > 0 or x[2] > 1 else x * 0",
    "extremes": "return max(0, min(x[0], 1.0)), min(x), max(x, key=abs), max([], default=x[0])",
    "numbers": "return float(x[0]), int(x[1] * 9), bool(x[2] > 0), round(x[0]), complex(x[0], 1)",
    "elements": "return np.array([max(0, v) for v in x] + [min(v, 0.5) for v in x])",
    "shapes": "y = x[:2] if x[0] > 0 else np.ones(5)\nreturn y * 2, len(y)",
    "writes": "y = np.zeros(3)\nv = y[1:]\nif x[0] > 0: v += 1\nelse: y[0] = x[1]\nreturn y, v",
    "alias": "a, b = x + 1, x + 2\nc = a if x[0] > 0 else b\nc[0] = 9\nreturn a, b, c is a",
    "rows": "m = np.outer(x, x)\nr = m[x.argmax()]\nif x[0] > 0: m *= 2\nr[0] = 5\nreturn m, r",
    "lists": "out = []\nfor v in x:\n    if v > 0: out.append(v)\nreturn out, len(out), sum(out)",
    "dicts": "d = {}\nif x[0] > 0: d['a'] = x[0]\nd['b'] = 1\nif x[1] > 0: d['c'] = 'c'\n"
    "return d, 'a' in d",
    "filter": "return sum(v for v in x if v > 0), [v for v in x if v < 0], any(v > 1 for v in x)",
    "sorted": "return sorted(x), sorted(range(3), key=lambda i: -x[i])",
    "function": "g = np.sin if x[0] > 0 else (lambda v: v + x[1])\nreturn g(x)",
    "assert": "assert x[0] < 1, f'too high: {x[0]:.2f}'\nreturn x",
    "raise": "if x[0] > 0: raise KeyError(x[1])\nif x[1] > 0: raise StopIteration\nreturn 1",
    "caught": "try:\n    if x[0] > 0: raise ValueError(x[1])\n    y = 1\nexcept ValueError as e:\n"
    "    y = e.args\nfinally:\n    z = 2\nreturn y, z",
    "index": "try: return x[int(x[0] * 4)]\nexcept IndexError: return None",
    "zero": "try: return 1 / int(x[0] * 2) + math.sqrt(x[1])\nexcept ZeroDivisionError: return 0\n"
    "except ValueError as error: return str(error)[:4]",
    "singular": "m = np.diag(np.maximum(x, 0) + (x[0] > 0))\ntry: return np.linalg.inv(m)\n"
    "except np.linalg.LinAlgError: return m",
    "uncaught": "try: return x[int(x[0] * 4)]\nexcept KeyError: return None",
    "errstate": "try:\n    with np.errstate(invalid='raise'): return np.sqrt(x + 0.5)\n"
    "except FloatingPointError: return x * 0",
    "suppress": "y = 0.0\nwith contextlib.suppress(ValueError): y = math.log(x[0])\nreturn y",
    "manager": "log = []\n@contextlib.contextmanager\ndef m():\n    try: yield 2\n"
    "    except KeyError: log.append('k')\n    log.append('out')\n"
    "with m() as k:\n    if x[0] > 0: raise KeyError\n    log.append(k * x[1])\nreturn log",
    "match": "match int(x[0] > 0), x[1]:\n    case 0, np.float64() as v if v > 0: return v\n"
    "    case (1, _): return 'one'\nreturn None",
    "keys": "n = int(x.argmax())\n"
    "return {'b0': 1.0, 'b1': 2}.get(f'b{n}', 'none'), 'abc'[n], [1.5, 2.5, 3.5][n]",
    "sizes": "n = x.argmax()\n"
    "return np.zeros(n), x[:n], x[n:].sum(), [0] * int(n), np.eye(3).sum(n % 2)",
    "flag": "return (x[0] > 0.5) is True, (float(x[0]) > 0.5) is True, (x[0] > 0) is np.True_",
    "text": "return f'{x[0]:.2f} and {int(x[1])!r}', '%.1f' % x[2], str(x[0] > 0)",
    "recursion": "def depth(v): return 0 if abs(v) > 2 else 1 + depth(v * 3)\nreturn depth(x[0])",
    "unbound": "if x[0] > 0: y = 1\nreturn y",
    "types": "for v in x[0].item(), x:\n    try: float(v); v[x > 0] = 0\n"
    "    except TypeError: continue\nreturn 1",
}
LOOPS = {
    "while": "v, n = abs(x[0]) + 0.1, 0\nwhile v < 100:\n    v *= 1.5\n    n += 1\nreturn v, n",
    "newton": "v = x * x + 1\nfor i in range(200):\n    new = (v + 2 / v) / 2\n"
    "    if np.abs(new - v).max() < 1e-12: break\n    v = new\nelse: i = -1\nreturn v, i",
    "continue": "t = 0\nfor i in range(1000):\n    if x[i % 3] * i < 7: continue\n    t += i\n"
    "return t",
    "return": "for i in range(1000):\n    if x[0] * i > 50: return i, x * i\nreturn None",
    "count": "t = 0.0\nfor i in range(int(abs(x[0]) * 20)): t += x[1] * i\nreturn t",
    "backward": "t = 0.0\nfor i in reversed(range(2, int(abs(x[0]) * 20), 3)): t = t / 2 + i\n"
    "return t",
    "rows": "y, best = np.outer(np.arange(500.0), x), 0.0\n"
    "for i, (a, b) in enumerate(zip(y, y[::-1])):\n"
    "    best = max(best, a[0] * b[1] - i)\nreturn best",
    "fill": "y = np.zeros(900)\nfor i in range(1, 900): y[i] = 0.5 * y[i - 1] + x[i % 3]\nreturn y",
    "nested": "m = np.zeros((40, 40))\nfor i in range(40):\n    for j in range(i + 1):\n"
    "        m[i][j] = m[i - 1, j] + x[0] if (i + j) % 2 else x[1]\nreturn m",
    "window": "y, out = np.arange(400.0) * x[0], np.empty(397)\nfor i in range(397):\n"
    "    out[i] = y[i : i + 3] @ x\nreturn out",
    "swap": "u, v = x + 0, x * 0\nfor _ in range(301):\n    v[:] = u[::-1] * 0.99\n"
    "    u, v = v, u\nreturn u, v",
    "norm": "v = x + 0\nfor _ in range(300):\n    v = v * 1.1 + 0.01\n    if v @ v > 4: v = v / 3\n"
    "return v",
    "object": "s = {'a': 0.0, 'm': None}\nfor i in range(400):\n    s['a'] += x[i % 3]\n"
    "    if s['a'] > 5: s['m'], s['a'] = i, 0.0\nreturn s",
    "sum": "return sum(x[i % 3] * i for i in range(1000))",
    "assert": "t = x[0]\nfor i in range(900):\n    t += x[1]\n    assert t < 300, t\nreturn t",
    "collatz": "n, k = int(abs(x[0]) * 99) + 1, 0\nwhile n != 1:\n"
    "    n = n // 2 if n % 2 == 0 else 3 * n + 1\n    k += 1\nreturn k",
    "try": "t = 0.0\nfor i in range(600):\n    try: t += 1 / int(x[0] * (i - 9))\n"
    "    except ZeroDivisionError: t -= 1\nreturn t",
}
UNROLLED = {
    "append": "out, v = [], abs(x[0]) + 0.3\nwhile v < 3:\n    out.append(v)\n    v *= 2\n"
    "return out",
    "listed": "return [x[0] * i for i in range(int(abs(x[1]) * 4))]",
    "growing": "y = x\nfor _ in range(150): y = np.append(y, y[-1] * 0.5)\nreturn y",
    "triangle": "y = np.arange(150.0) * x[0]\nreturn sum([y[:i].sum() for i in range(150)])",
    "names": "d = {f'k{i}': i for i in range(300)}\nt = 0\n"
    "for i in range(300): t = t + x[0] * d[f'k{i}']\nreturn t",
}


def twins_of(body, decorator, **options):
    lines = "".join(f"\n    {line}" for line in body.splitlines())
    return Twins(f"def f(x):{lines}", decorator, 1e-12, **options)


def inputs(count):
    return np.random.default_rng(0).normal(size=(count, 3))


@pytest.mark.parametrize("decorator", [ge.compile, ge.jit])
@pytest.mark.parametrize("body", (BRANCHES | UNROLLED).values(), ids=BRANCHES | UNROLLED)
def test_branches(body, decorator):
    twins = twins_of(body, decorator)
    for x in inputs(25):
        twins(x)


@pytest.mark.generated
@pytest.mark.parametrize("body", LOOPS.values(), ids=LOOPS)
def test_loops_are_loops_in_the_graph(body):
    twins = twins_of(body, ge.compile)
    for x in inputs(12):
        twins(x)
    assert twins.plan_count == 1 and tasks(twins.exe, x) < 150


@pytest.mark.parametrize(
    "line",
    [
        "if x[{i}] > 0: t = t + x[{i}]",
        "if x[{i}] > 2: return {i}",
        "if x[{i}] > 0 and x[0] > 0 or x[1] > 1: t = t * 0.5\n    else: t = t + 1",
        "if x[{i}] > 0:\n        if x[{i}] > 2: return 'far'\n        t = t - 1",
        "if x[{i}] > 0: log.append({i})",
        "mode[{i}] = 'on' if x[{i}] > 0 else None",
        "if x[{i}] > 0: v = v + 1",
    ],
)
def test_many_branches_take_one_trace_of_linear_size(line):
    sizes = []
    for count in 40, 80:
        body = "".join(f"\n    {line.format(i=i)}" for i in range(count))
        twins = Twins(
            f"log, mode = [], {{}}\ndef f(x):\n    t, v = x[0], x * 2{body}\n    return t, v"
        )
        for x in np.random.default_rng(1).normal(size=(10, count)):
            twins(x)
        sizes.append(tasks(twins.exe, x))
        assert twins.plan_count <= 2
    assert sizes[1] < 2.6 * sizes[0]


def test_a_loop_over_an_open_size_needs_no_trace_for_each():
    twins = Twins("def f(x):\n    for i in range(1, len(x)): x[i] += 0.5 * x[i - 1]")
    for n in range(40):
        twins(np.arange(float(n)))
    assert twins.plan_count <= 4


def test_what_is_refused_on_a_path_matters_only_there():
    twins = Twins("def f(x): return x.flags if x[0] > 0 else 1")
    assert twins(-np.ones(1)) == 1
    with pytest.raises(ge.GraphError, match=r"(?s)\.flags.*at <twin>:\d"):
        twins.exe(np.ones(1))


def test_an_exception_shows_the_users_lines():
    def inner(x):
        return {}[x.shape]

    with pytest.raises(KeyError) as caught:
        ge.compile(lambda x: inner(x))(np.ones(1))
    assert [entry.name for entry in traceback.extract_tb(caught.tb)][-2:] == ["<lambda>", "inner"]


def test_a_kernel_fires_once_even_if_the_call_is_traced_again():
    log = []

    def record(x):
        log.append(float(x[0]))
        if x[0] == 2:
            raise OSError

    @ge.jit
    def function(x):
        try:
            ge.call(record, x)
        except OSError:
            return None
        return np.zeros(int(x[0]))

    results = [function(np.array([float(n)])) for n in range(4)]
    assert log == [0, 1, 2, 3] and [x if x is None else len(x) for x in results] == [0, 1, None, 3]
