"""Containers that take a new form at nearly every call stop being traced anew, and stay right."""

import textwrap

import numpy as np
import pytest

from ge_core import tuning
from tests.tracing.python.twins import Twins, assert_alike

CALLS = 2 * tuning.MOST_CASES + 20


def program(start, body):
    """Its `f` fails for a negative argument, after all its changes."""
    lines = f"global i\ni += 1\n{body}\nassert x >= 0\nreturn y"
    return f"h, i, w = {start}, 0, np.arange(50.0)\ndef f(x):\n{textwrap.indent(lines, '    ')}"


PROGRAMS = {
    "sum": program("[]", "h.append(x)\ny = sum(h) / len(h), max(h), h[0], h[-1]"),
    "filling": program("collections.deque(maxlen=40)", "h.append(x)\ny = np.mean(h), np.std(h)"),
    "leftward": program("collections.deque(maxlen=40)", "h.appendleft(x)\ny = w[: len(h)] @ h"),
    "window": program("[]", "h.append(x)\nif len(h) > 45:\n    h.pop(0)\ny = np.var(h)"),
    "ring": program("[0.0] * 50", "y, h[i % 50] = h[i % 50], x"),
    "delay": program("[0.0] * 600", "y, h[i * 7 % 600] = h[(i - 3) * 7 % 600], x"),
    "table": program("[*range(500)]", "y = h[int(x * 400)]"),
    "new key": program("{}", "h[i] = x\ny = h.get(i - 2, 0.0), i in h"),
    "old key": program("{-1: 0.0}", "h[i] = x\nh.pop(i - 30, None)\ny = sum(h.values())"),
    "counts": program("collections.defaultdict(int)", "h[int(x * 1e3)] += 1\ny = len(h)"),
    "counter": program("collections.Counter()", "h[int(x * 1e3)] += 1\ny = h[7]"),
    "seen": program("set()", "y = int(x * 1e3) in h\nh.add(int(x * 1e3))"),
    "loop": program("[]", "h.append(x)\ny = 0.0\nfor v in h:\n    y = y / 2 + v"),
    "squares": program("[]", "h.append(np.float32(x))\ny = sum(v * v for v in h)"),
    "queue": program(
        "collections.deque()", "h.append(x)\ny = min(h)\nif i % 3 == 0 and h:\n    h.popleft()"
    ),
    "reversed": program("[]", "h.append(x)\ny = 0.0\nfor v in reversed(h):\n    y = y / 2 + v"),
    "pairs": program("{}", "h[i, 0] = i, x\ny = h[i, 0][1]"),
}


def called(source, count=CALLS):
    twins, rng = Twins(source, tolerance=1e-12), np.random.default_rng(0)
    for _ in range(count):
        twins(rng.random())
    return twins


@pytest.mark.parametrize("source", PROGRAMS.values(), ids=PROGRAMS)
def test_it_settles_and_a_failed_call_changes_nothing(source):
    twins = called(source)
    plans = twins.exe._cache.plans()
    for x in np.linspace(0.1, 0.9, 6).tolist():
        twins(x)
    assert {*twins.exe._cache.plans()} == {*plans}
    for x in 0.5, 0.25, 0.125:
        with pytest.raises(AssertionError):
            twins.exe(-x)
        assert_alike(twins.state(1), twins.state(0), 1e-12)
        twins(x)


@pytest.mark.filterwarnings("ignore:.*again and again")
@pytest.mark.parametrize(
    ("start", "body", "change"),
    [
        ("{}", "h[i] = x\ny = h.get(-1)\nif y:\n    y.append(x)\ny = 0", "h[-1] = [1.0]"),
        ("[]", "h.append(x)\ny = 0\nfor v in h:\n    y = v", "h[0] = 'text'"),
        ("[]", "h.append(x if i < 60 else w)\ny = len([*h])", ""),
        ("[]", "h.append(x)\ny = f'{h}', h + [x]", ""),
        ("[]", "h.append(1)\nfor v in h:\n    y = v\n    if len(h) % 2:\n        h.append(i)", ""),
        ("[]", "h.append(x)\ny = sum(h), len(w), w[-1]", "w = h"),
        ("[]", "g = h if x > 0.5 else []\ng.append(x)\nh.append(x)\ny = sum(h)", ""),
    ],
)
def test_any_other_use_has_its_plain_meaning(start, body, change):
    twins = called(program(start, body), tuning.MOST_CASES + 8)
    twins.do(f"i += 30; {change}")
    for x in 0.2, 0.7, 0.4:
        twins(x)


@pytest.mark.filterwarnings("ignore:.*again and again", "ignore:.*Python kernel")
@pytest.mark.parametrize(
    ("start", "body"),
    [
        ("[]", "h.append(x)\ny = [v * 2 for v in h]"),
        ("[]", "h.append(x)\ny = [b - a for a, b in zip(h, h[1:])]"),
        ("[]", "h.append(x)\ny = w * sum(h)\ny[: len(h)] = h"),
        ("[]", "h.append(i if i % 2 else x)\ny = len(h), np.array(h, dtype=object)[0]"),
        ("[]", "h.append(x)\ny = len(h), np.array(h)"),  # the length is no item
        ("collections.defaultdict(list)", "h[i].append(x)\ny = len(h)"),
    ],
)
def test_it_agrees_before_and_after_it_is_restless(start, body):
    called(program(start, body), tuning.MOST_CASES + 8)


def test_a_new_list_keeps_what_only_one_path_appends():
    called(program("{}", "y = h.setdefault(int(x * 4), [])\ny.append(x)"), 12)
