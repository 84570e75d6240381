"""Writes and views inside traced code."""

import operator
import random

import numpy as np
import pytest

import ge_core as ge
from tests.support import sample
from tests.tracing.compare import assert_identical, check

SHAPE = (4, 4)
VIEWS = [
    "{0}.T", "{0}[::-1]", "{0}[1:]", "{0}[..., :2]", "{0}[..., ::2]", "{0}[0, ...]", "{0}[None]",
    "{0}[i]", "{0}[..., i]", "{0}.reshape(-1)", "{0}.ravel()", "{0}.reshape(2, -1)",
    "{0}.squeeze()",
    "{0}.copy()", "{0}.flatten()", "{0} + 1", "{0}[[1, 0]]", "{0}[..., [1, 0]]", "np.asarray({0})",
    "np.array({0})", "np.zeros_like({0})", "np.roll({0}, 0)", "{0}.astype(float, copy=False)",
    "np.ascontiguousarray({0})", "np.einsum('...->...', {0})", "np.sort({0})", "{0}.real",
    "np.concatenate([{0}, {0}])", "np.where({0} > 0, {0}, 0)", "{0}.cumsum(0)", "{0}[0]",
]  # fmt: skip
WRITES = [
    "{0} += 1", "{0} *= s", "{0}[...] = {1}.max()", "{0}[0] = s", "{0}[-1] -= {1}.min()",
    "{0}[1:] = {0}[:-1]", "{0}[:-1] += {0}[1:]", "{0}[i] = 7", "{0}[i] += s", "{0}[..., i] *= 2",
    "{0}[{0} > 0] = s", "{0}[[0, 0, 1]] += s", "{0}[..., [i, 0]] = [s, 3]", "{0}[0] = 5",
    "np.negative({0}, out={0})", "np.add({0}, s, out={0}[::-1])", "{0}.fill(s)", "{0}.sort()",
    "np.multiply({0}, 2, {0}, where={0} < s)", "np.clip({0}, 0, 1, out={0})", "{0} -= {1}",
    "{0}[:, {0}[0] < 0] = 1", "np.copyto({0}, s, where={0} > 1)", "np.fill_diagonal({0}, s)",
]  # fmt: skip


def random_program(rng, arguments):
    """Grows a program line by line, keeping those that NumPy runs."""
    lines = ["a = x * 2", "b = np.arange(16.0).reshape(4, 4).T + 0", "c = np.zeros((4, 4))"]
    names = ["a", "b", "c"]
    while len(lines) < 12:
        operands, name = rng.choices(names[-4:], k=2), f"v{len(lines)}"
        is_write = rng.random() < 0.5
        line = (rng.choice(WRITES) if is_write else f"{name} = {rng.choice(VIEWS)}").format(
            *operands
        )
        grown = names if is_write else [*names, name]
        source = "def program(x, s, i):\n    " + "\n    ".join(
            [*lines, line, f"return {', '.join(grown)}"]
        )
        scope = {"np": np}
        exec(source, scope)
        try:
            scope["program"](*arguments)
        except (ValueError, IndexError, TypeError):
            continue
        lines, names, program = [*lines, line], grown, (scope["program"], source)
    return program


@pytest.mark.parametrize("batch", range(10))
@pytest.mark.generated
def test_random_programs_of_views_and_writes(batch):
    compared = 0
    for seed in range(30 * batch, 30 * batch + 30):
        rng = random.Random(seed)
        arguments = np.array(sample(SHAPE, float), order=rng.choice("CCF")), 0.5, 1
        program, source = random_program(rng, arguments)
        try:
            compared += check(program, *arguments, may_refuse=True)
        except Exception as error:
            error.add_note(source)
            raise
    assert compared >= 20


AXES = [None, 0, 1, -1, 3, (0, 1), (1, 1), ()]
ODD_VIEWS = {
    "squeeze": [(axis,) for axis in AXES],
    "flip": [(axis,) for axis in AXES],
    "expand_dims": [(axis,) for axis in AXES],
    "fliplr": [()],
    "flipud": [()],
    "rot90": [(k, axes) for k in (-1, 2, 4) for axes in [(0, 1), (2, 0), (1, 1), (0,)]],
    "diagonal": [(k, *axes) for k in (-5, -1, 0, 2) for axes in [(0, 1), (-1, 0), (0, 0)]],
    "broadcast_to": [(shape,) for shape in [(), 4, (0,), (2, 4), (2, 1, 4), (-1, 4), (5, 3, 4)]],
    "reshape": [(shape,) for shape in [(), -1, (-1, -1), (0, -1), (2, -1), (1, 4), (-2, 2)]],
    "split": [(cuts, axis) for cuts in (0, 2, 3, [1, 9], [3, -2], []) for axis in (0, -1)],
    "array_split": [(cuts,) for cuts in (-1, 3, 9, np.array([1, 2]))],
    "hsplit": [(2,)],
    "vsplit": [(1,)],
    "lib.stride_tricks.sliding_window_view": [
        (n, axis) for n in (0, 2, 5, -1, (2, 2)) for axis in (None, -1, (0, 0))
    ],
}


@pytest.mark.parametrize("name", ODD_VIEWS)
def test_views_take_and_refuse_what_numpys_do(name):
    function = operator.attrgetter(name)(np)
    for args in ODD_VIEWS[name]:
        for shape in [(), (0,), (1,), (4,), (1, 4), (3, 4), (2, 0), (2, 1, 4)]:
            try:
                check(lambda x, args=args: function(x, *args), np.asarray(sample(shape, float)))
            except BaseException as error:
                error.add_note(f"{shape} {args}")
                raise


def recurrence(x, decay):
    y = np.empty(len(x))
    y[0] = x[0]
    for i in range(1, len(x)):
        y[i] = decay * y[i - 1] + x[i]
    return y


def test_a_recurrence_copies_its_array_once():
    x = sample(50, float)
    assert check(recurrence, x, 0.9)
    assert [task.op for task in ge.jit(recurrence).explain(x, 0.9).tasks].count("update") == 1


def test_columns_are_filled_with_no_copy_between_them():
    def columns(x):
        y = np.zeros_like(x)
        for j in range(x.shape[1]):
            y[:, j] += x[:, j]
        return y

    x = sample((3, 100), float)
    assert check(columns, x)
    assert [task.op for task in ge.jit(columns).explain(x).tasks].count("update") == 1


def test_reads_see_the_writes_that_overlap_them():
    for seed in range(150):
        rng = random.Random(seed)

        def item(rng=rng):
            ends = [rng.choice([None, *range(-4, 5)]) for _ in "ab"]
            return rng.choice([rng.randrange(-2, 2), slice(*ends, rng.choice([1, 1, 2, -1, -3]))])

        keys = [(item(), item()) if rng.random() < 0.8 else item() for _ in range(12)]

        def program(x, keys=keys):
            y, seen = x + 1, []
            for number, key in enumerate(keys):
                if number % 4 < 3:
                    y[key] = x[0, 0] + number if number % 2 else x[key] * 2
                else:
                    seen.append(y[key].copy())
            return y, seen

        exe = ge.jit(program)
        for shape in [(5, 6), (7, 6), (2, 6), (9, 6), (6, 4), (3, 9), (8, 11)]:
            assert_identical(exe(x := sample(shape, float)), program(x))


def everyday_writes(x, i):
    m = np.eye(3)
    m[0, 1], m[2] = x[0], x
    m.ravel()[::4] += x[1]
    for row in m:
        row /= 2
    m[i][0] = 9
    m @= m
    counts = np.zeros(3, int)
    counts[i] += 1
    counts[0] = x[2] * 10
    total = x[0]
    total += 1
    return m, counts, total, np.sum(m, 0, out=np.empty(3)), np.divmod(x, 2, out=(m[0], None))


def test_everyday_writes():
    assert check(everyday_writes, np.array([1.0, 2.0, 4.0]), 2)


def assigning(dtype, key):
    def function(value):
        target = np.zeros(2, dtype)
        target[key] = value
        return target

    return function


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "f4", "c8"])
@pytest.mark.parametrize("key", [0, slice(None)])
def test_what_an_element_accepts(dtype, key):
    for value in (3, -1, 300, 2.7, float("nan"), 1j, np.int64(300), np.float64(2.7), [1, 300]):
        check(assigning(dtype, key), value, may_refuse=type(value) is list and key == 0)
    for value in (np.array([1, 300]), np.ones((1, 1, 2)), np.ones(3), [2.5, np.int8(1)]):
        check(assigning(dtype, key), value, may_refuse=key == 0)


def test_an_in_place_operation_keeps_numpys_casting_rule():
    def add(x, y):
        total = x.copy()
        total += y
        return total

    assert check(add, np.ones(2, "f4"), sample(2, "f8"))
    assert not check(add, np.ones(2, "i4"), 0.5)
    assert not check(add, np.ones(2), np.ones((1, 2)))
