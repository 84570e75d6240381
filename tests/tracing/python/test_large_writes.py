"""Writes to large arrays from outside: they cost what they write, and a failed call undoes them."""

import random
import tracemalloc
import warnings
import weakref

import numpy as np
import pytest

import ge_core as ge
from tests.tracing.python.twins import Twins, assert_alike

WRITES = [
    "a[i, j] = x",
    "a[i][j] += x",
    "a[i] = a[j] + x",
    "a[:, j] -= x",
    "a[2, 1:5] = a[3, :4] * x",
    "a[-1, j] = a[i, -1]",
    "a[i : i + 2, 0] = x",
    "a[[i, j, 0], [1, j, 2]] += x",
    "a.T[j, i] = x",
    "a[::2][i // 2, j] = x",
    "np.add.at(a, (np.array([i, i, 3]), np.array([j, j, 1])), x)",
    "row = a[i]; a[i, j] += 1; row[2] = row[j] + x; b[0] = row.sum()",
    "np.maximum.at(b, np.array([i, j, i]), x)",
    "b[i] = a[i, j]",
    "b[i], b[j] = b[j], b[i] + x",
]
WHOLE_WRITES = [
    "a += 1",
    "b[:] = b[::-1]",
    "b[1:] = b[:-1]",
    "b[b > x] = 0",
    "old = b.copy(); b[i] = x; a[0, 0] = old[i]",
    "other = b.copy(); other[i] = x; b[:] = j; a[0, 1] = other.sum()",
]
LAYOUTS = {
    "C": "np.zeros((rows, 8))",
    "Fortran": "np.zeros((rows, 8), order='F')",
    "gaps": "np.zeros((rows, 16))[:, ::2]",
    "reversed": "np.zeros((rows, 8))[::-1]",
}


def program(lines, rows, layout="C"):
    """Its last step fails unless `last` is an index of `b`."""
    body = "".join(f"    {line}\n" for line in lines)
    return (
        f"rows = {rows}\nA, B = {LAYOUTS[layout]}, np.arange(rows, dtype=float)\n"
        "A[:] = np.arange(A.size).reshape(A.shape) % 11\n"
        f"def f(i, j, x, last):\n    a, b = A, B\n{body}    return a[i, j] + b[last]\n"
    )


def check_calls(twins, seed, calls=6):
    rng, space = random.Random(seed), twins.spaces[1]
    for _ in range(calls):
        given = rng.randrange(7), rng.randrange(7), float(rng.randrange(9))
        twins(*given, 0)
        before = space["A"].copy(), space["B"].copy()
        with pytest.raises(IndexError):
            twins.exe(*given[:2], 13.0, 10**9)
        assert_alike((space["A"], space["B"]), before)


def random_lines(rng, depth):
    lines = []
    for _ in range(rng.randint(1, 3)):
        heads = [f"if x > {rng.randrange(9)}:", f"for k{depth} in range(j * {rng.choice([1, 9])}):"]
        if depth and rng.random() < 0.5:
            lines += [rng.choice(heads), *(f"    {x}" for x in random_lines(rng, depth - 1))]
            lines.append("    i = (i + 1) % 7")
        else:
            lines.append(rng.choice(WRITES + WHOLE_WRITES))
    return lines


@pytest.mark.generated
@pytest.mark.parametrize("seed", range(40))
def test_generated_writes_happen_whole_or_not_at_all(seed):
    rng = random.Random(seed)
    rows, layout = rng.choice([200, 3000]), rng.choice(["C", "C", *LAYOUTS])
    check_calls(Twins(program(random_lines(rng, 2), rows, layout)), seed)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("line", WRITES[:3] + WRITES[4:])
def test_a_call_takes_memory_for_what_it_writes(line, layout):
    twins = Twins(program([line], 20_000, layout))
    check_calls(twins, 0, 2)
    tracemalloc.start()
    twins.exe(1, 2, 3.0, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + twins.exe.explain(1, 2, 3.0, 0).arena_bytes < 20_000


@pytest.mark.parametrize(
    "options", [{"optimize": False}, {"threads": 2}, {"scheduler": "parallel"}]
)
def test_under_other_options(options):
    check_calls(Twins(program(WRITES + WHOLE_WRITES, 50_000), **options), 0, 2)


def test_a_loop_that_writes_much_saves_the_array_once():
    twins = Twins(program(["for k in range(j * 2000): b[k % rows] += x"], 1000))
    check_calls(twins, 0)
    twins(0, 6, 1.0, 0)
    (log,) = twins.exe._latest()[0].logs
    assert 8000 < log.saved_bytes < 9000


def test_an_argument_of_any_size_and_form_is_written():
    def add_one(counts, bin_):
        counts[bin_] += 1
        return counts[-1]

    exe = ge.compile(add_one)
    unaligned = np.zeros(8 * 500 + 1, np.uint8)[1:].view(float)
    for counts in *map(np.zeros, (500, 3, 700, 900)), np.zeros(500, ">f8"), unaligned:
        assert exe(counts, -1) == 1 and exe(counts, 2) >= 1 and counts.sum() == 2


def test_views_whose_sizes_vary_share_plans():
    exe, image = ge.compile(lambda x: x.__setitem__((0, 0), x[1, 1] + 1)), np.zeros((300, 300))
    for width in range(200, 220):
        image[1, 1] = width
        exe(image[:, :width])
        assert image[0, 0] == width + 1
    assert len(exe._cache.plans()) <= 4


def test_explain_and_out_leave_no_other_write():
    table = np.zeros(1000)

    @ge.compile
    def mark(i):
        table[i] += 1
        return table[:3] * 2

    mark.explain(1)
    out = np.empty(3)
    assert not table.any() and mark(1, out=out) is out
    assert out.tolist() == [0, 2, 0] and table.sum() == 1


def test_a_run_that_is_traced_again_writes_once():
    twins = Twins("""
        counts, names = np.zeros(1000), ["a", "b", "c"]
        def f(i):
            counts[i] += 1
            return names[int(counts[i]) % 3].upper()
    """)
    assert [twins(5) for _ in range(4)] == ["B", "C", "A", "B"]


@pytest.mark.parametrize("ufunc", [np.add, np.subtract, np.multiply, np.minimum, np.power])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
@pytest.mark.parametrize("value", [2, np.array([1, 2, 3], np.int8)])
def test_at_combines_repeated_indices(ufunc, dtype, value):
    twins = Twins(f"def f(a, at, value): np.{ufunc.__name__}.at(a, at, value)")
    with warnings.catch_warnings(action="ignore"):
        twins(np.arange(6, dtype=dtype), np.array([4, -2, 1]), value)


def test_a_replaced_array_is_used_again_only_if_nobody_can_see_it():
    twins = Twins("state = np.zeros(3)\ndef f(x):\n    global state\n    state = state + x")
    space, kept = twins.spaces[1], []
    for _ in range(4):
        twins(1.0)
        kept.append(space["state"][:2])
    assert [view[0] for view in kept] == [1, 2, 3, 4]
    twins(1.0)
    reference = weakref.ref(space["state"])
    twins(1.0)
    assert reference() is None


@pytest.mark.parametrize("width", [3, 70, 20_000])
def test_machine_code_for_nested_loops_writes_everything_or_nothing(width):
    def running_sums(grid, limit):
        for i in range(len(grid)):
            for j in range(1, grid.shape[1]):
                grid[i, j] += grid[i, j - 1] if i else 2
        return grid[limit, -1]

    exe, rows = ge.compile(running_sums, codegen="always"), 100_000 // width
    ours, expected = np.ones((rows, width)), np.ones((rows, width))
    with pytest.raises(IndexError):
        exe(ours, rows)
    assert (ours == 1).all()
    assert exe(ours, 2) == running_sums(expected, 2)
    assert (ours == expected).all()
