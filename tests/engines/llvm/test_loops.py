"""Loops and branches in machine code, against the ordinary engines."""

import math
import random
import re

import numpy as np
import pytest

import ge_core as ge
from tests.engines.llvm.compare import assert_same_bits, check_code, described, has_code, leaves
from tests.support import sample


def random_step(rng, depth=0):
    """A function that changes the state (scalar, scalar, vector, line, place), given an input."""
    i, k, weight = rng.randrange(3), rng.randrange(1, 4), rng.choice([0.5, -0.25, 0.9])

    def write(array, index, value):
        array = array.copy()
        array[index] = value
        return array

    steps = [
        lambda a, b, v, line, n, x: (b, a, v, line, n),
        lambda a, b, v, line, n, x: (weight * a + x, b - a * weight, v, line, n),
        lambda a, b, v, line, n, x: (np.clip(a + b, -2, 2), np.tanh(b + x), v, line, n),
        lambda a, b, v, line, n, x: (np.sin(v @ v), b, v * weight + a, line, n),
        lambda a, b, v, line, n, x: (v[i], b, write(v, i, x), line, n),
        lambda a, b, v, line, n, x: (a, v[n % 3], write(v, n % 3, a), line, n),
        lambda a, b, v, line, n, x: (a, b, np.concatenate([a[None], v[:-1]]), line, n),
        lambda a, b, v, line, n, x: (a, b, v[::-1], line[::-1], n),
        lambda a, b, v, line, n, x: (line[n], b, v, write(line, n, x), (n + k) % len(line)),
        lambda a, b, v, line, n, x: (a, write(line, i, b)[0] + line[i], v, line, n),
        lambda a, b, v, line, n, x: (a, b, v, line * weight + x, n),
        lambda a, b, v, line, n, x: (a, line.mean(), np.sort(v), line, n),
        lambda a, b, v, line, n, x: (a, b, v, write(line, slice(1, None), line[:-1]), n),
        lambda a, b, v, line, n, x: (a, b, np.where(v > x, v - 1, line[0]), line, n),
    ]
    if depth < 2 and rng.random() < 0.3:
        first, second = (random_block(rng, depth + 1) for _ in range(2))

        def counted(s, x):
            def body(pair):
                return pair[0] + 1, first(pair[1], x)

            return ge.while_loop(lambda pair: pair[0] < s[4] % 3, body, (0, s))[1]

        chosen = rng.choice(
            [
                lambda s, x: ge.cond(x > s[0], lambda: first(s, x), lambda: second(s, x)),
                lambda s, x: ge.cond(x > 0, lambda: first(s, x), lambda: s),
                lambda s, x: ge.switch(s[4] % 3, [first, second, lambda s, x: s], s, x),
                lambda s, x: ge.scan(lambda s, _: (first(s, x), None), s, None, k)[0],
                lambda s, x: ge.scan(lambda s, y: (first(s, y), y), s, s[2][:3], reverse=k > 1)[0],
                counted,
            ]
        )
        return lambda *values: chosen(values[:-1], values[-1])
    return rng.choice(steps)


def random_block(rng, depth):
    steps = [random_step(rng, depth) for _ in range(rng.randrange(1, 7 - 2 * depth))]

    def block(state, x):
        for step in steps:
            state = step(*state, x)
        return state

    return block


@pytest.mark.parametrize("seed", range(80))
@pytest.mark.usefixtures("verified")
def test_random_loops(seed):
    rng = random.Random(seed)
    block, dtype = random_block(rng, 0), rng.choice([np.float32, np.float64])
    width, length = rng.choice([3, 4, 9, 40]), rng.choice([3, 20, 70])

    def program(v, line, xs, scan=ge.scan):
        def step(state, x):
            state = block(state, x)
            return state, (state[0], state[2])

        return scan(step, (xs[0], xs[1], v, line, np.int64(1)), xs)

    calls = [
        (sample(width, dtype), sample(length + grown, dtype), sample(12 + grown, dtype, seed))
        for grown in (0, 0, 5, 9)
    ]
    got = check_code(program, *calls)
    assert_same_bits(got, ge.jit(program, optimize=False)(*calls[-1]))


def averaged(xs):
    return ge.scan(lambda level, x: (level := level + 0.1 * (x - level), level), 0.0, xs)[1]


def test_open_sizes_share_one_piece_of_code():
    def smooth(frames):
        step = lambda level, frame: (level := 0.9 * level + np.abs(frame), level.sum())  # noqa: E731
        return ge.scan(step, np.zeros(frames.shape[1]), frames)

    shapes = [(3, 5), (4, 9), (0, 7), (6, 200), (2, 33), (5, 64), (9, 1), (3, 0), (7, 67)]
    check_code(smooth, *((sample(shape, float),) for shape in shapes))


def test_one_odd_node_leaves_the_loop_in_code():
    def program(xs):
        def step(total, x):
            total = total + np.linalg.det(np.eye(2) * x) + ge.call(lambda x: 2 * x, x, like=x)
            return total, total

        return ge.scan(step, np.float64(0), xs)

    check_code(program, (sample(20, float),))


def failing_programs():
    def by_index(table, positions):
        return ge.scan(lambda total, i: (total + table[i], total), table[0], positions)

    def by_write(table, positions):
        def step(table, i):
            table = table.copy()
            table[i] = 1
            return table, i

        return ge.scan(step, table, positions)

    def in_a_branch(table, positions):
        def step(total, i):
            return ge.cond(i > 0, lambda: total + table[i], lambda: total), total

        return ge.scan(step, table[0], positions)

    def by_math(table, positions):
        return ge.scan(lambda total, i: (total + math.log(9 - i), total), 0.0, positions)

    return by_index, by_write, in_a_branch, by_math


@pytest.mark.parametrize("program", failing_programs())
@pytest.mark.parametrize("length", [4, 9])
def test_an_error_names_its_node_and_line(program, length):
    table, good, bad = sample(length, float), np.array([0, 3, -1]), np.array([1, 9, 2])
    error = check_code(program, (table, bad), (table, good), (table, bad))
    kind, text = described(error)
    assert issubclass(kind, IndexError | ValueError)
    assert re.search(r"raised by node .* at .*test_loops.py:\d+", text)


def test_a_stream_has_code():
    def step(state, x):
        return (x, state[0]), 0.5 * x + 0.25 * state[0] + 0.25 * state[1]

    xs = sample(30, float)
    compiled, plain = (
        ge.Stream(step, (np.float64(0),) * 2, codegen=way) for way in ("always", "never")
    )
    assert_same_bits([*map(compiled, xs)], [*map(plain, xs)])
    assert_same_bits(compiled.scan(xs), plain.scan(xs))
    assert_same_bits(leaves(compiled.state), leaves(plain.state))


def test_a_graph_has_code():
    graph = ge.Graph()
    graph.output(averaged(graph.input("xs", np.float64, [None])))
    compiled, xs = graph.compile(codegen="always"), sample(50, float)
    assert has_code(compiled, xs)
    assert_same_bits(compiled(xs), graph.compile(codegen="never")(xs))
    assert not has_code(graph.compile(codegen="always", optimize=False), xs)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.usefixtures("tiny_slices")
def test_tiles_have_code(isa, threads):
    def chain(a, b):
        return np.sqrt(np.abs(a * b + 1)) - np.maximum(a, b[0]), (a * a - b).sum(0)

    compiled, plain = (ge.jit(chain, threads=threads, codegen=way) for way in ("always", "never"))
    for shape in (40, 70), (41, 93), (300, 5):
        a, b = sample(shape, seed=1), sample(shape, seed=2)
        assert_same_bits(compiled(a, b), plain(a, b))
        assert has_code(compiled, a, b)


def smoothed(grid, lowest, shift):
    grid = grid.copy()
    for i in range(1, len(grid)):
        for j in range(grid.shape[1]):
            assert grid[i][j] > lowest, f"too low at {i}"
            grid[i][j] = grid[i - 1, j - 1] / grid[i, j - shift] * 0.0 + grid[i - 1][j]
    return grid


def test_index_loops_with_checks_are_one_region_and_fail_alike():
    grid = sample((30, 40), float)
    good, too_low, too_far = (grid, -99.0, 40), (grid, grid[1:].min(), 1), (grid, -99.0, 41)
    assert isinstance(check_code(smoothed, good, too_far), IndexError)
    exe = ge.jit(smoothed, codegen="always")
    with pytest.raises(AssertionError, match="too low at"):
        exe(*too_low)
    assert_same_bits(exe(*good), smoothed(*good))
    rows = [line.split() for line in str(exe.explain(*good)).splitlines()]
    switches = [row[1] for row in rows if "switch" in row]
    assert switches[-1] == "llvm"
    assert not any("float64[40]" in row for row in rows), "no row is copied"
