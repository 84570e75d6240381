"""Loops update their state where it lies, and never what someone still reads."""

import numpy as np
import pytest

import ge_core as ge
from ge_core.engines.llvm.listing import Listing
from ge_core.graph.sizes import example
from tests.support import assert_same, peak_bytes, sample

pytestmark = pytest.mark.usefixtures("verified")


def written(array, index, value):
    array = array.copy()
    array[index] = value
    return array


def copied_elements(function, *arguments):
    """For the whole plan, and then for each body: the elements that each copy moves."""
    pending = [Listing(function._plan_of_call(arguments, {}).tables, None)]
    for listing in pending:
        pending += [body for task in listing.tasks for body in task.bodies]
    copies = ([t for t in listing.tasks if t.kernel.name == "copy"] for listing in pending)
    return [[sum(example(x.size) for x in task.outputs) for task in tasks] for tasks in copies]


DELAY_LINES = {
    "one written": lambda line, place, x: written(line, place, x),
    "none written": lambda line, place, x: line,
    "a fixed place": lambda line, place, x: written(line, 7, x),
    "in a branch": lambda line, place, x: ge.cond(
        x > 0, lambda: written(line, place, x), lambda: line
    ),
    "in an inner loop": lambda line, place, x: ge.scan(
        lambda line, k: (written(line, k, x), None), line, np.arange(3)
    )[0],
}


@pytest.mark.parametrize("update", DELAY_LINES.values(), ids=DELAY_LINES)
def test_a_trip_does_not_copy_a_delay_line(update):
    def echo(line, xs):
        def step(state, x):
            line, place = state
            return (update(line, place, x), (place + 1) % 5), x + line[place]

        return ge.scan(step, (line, 0), xs)

    line, xs, function = sample(1000, float), sample(12, float), ge.jit(echo, codegen="never")
    assert_same(function(line, xs), ge.jit(echo, optimize=False)(line, xs))
    assert_same(line, sample(1000, float))
    assert all(size < 10 for body in copied_elements(function, line, xs)[1:] for size in body)


EVERY = slice(None)
KEYS = {
    "a column": lambda i: (slice(3), EVERY, i),
    "a part of a row": lambda i: (i, 2, slice(1, -1)),
    "the inside of a plane": lambda i: (i, slice(1, -1), slice(1, -1)),
    "a line across rows": lambda i: (1, slice(None, None, -2), i),
    "two indices": lambda i: (i, i - 1, slice(3)),
    "several lines": lambda i: (slice(2), i + np.arange(2), 0),
}


@pytest.mark.generated
@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_an_index_beside_slices_copies_only_what_it_selects(key):
    def step(u, i):
        return written(u, key(i + 1), 0.5 * u[key(i)] + 1), u[:, 0][::-1][i].sum()

    function = ge.jit(lambda u, steps: ge.scan(step, u, steps))
    for shape in (300, 9, 8), (310, 10, 11), (350, 12, 9):
        u, steps = sample(shape, float), np.array([0, 1, 5, -3])
        last, sums = u, np.empty(len(steps))
        for trip, i in enumerate(steps):
            last, sums[trip] = step(last, i)
        assert_same(function(u, steps), (last, sums), 1e-12)
    assert all(size < 200 for size in copied_elements(function, u, steps)[1])


def test_writing_row_after_row_copies_each_once():
    def diffuse(u):
        u = u.copy()
        for t in range(len(u) - 1):
            u[t + 1, 1:-1] = 0.5 * (u[t, 2:] + u[t, :-2])
        return u

    u, function = sample((100, 50), float), ge.jit(diffuse)
    assert_same(function(u), diffuse(u))
    assert sum(copied_elements(function, u)[0]) <= 3 * u.size


def test_an_old_state_that_is_still_read_is_kept():
    def program(line, xs):
        def step(line, x):
            new = written(line, 3, x)
            return new, line - new

        last, changes = ge.scan(step, line * 2, xs)
        return last, changes, line * 2

    line, xs = sample(50, float), sample(4, float)
    assert_same(ge.jit(program)(line, xs), ge.jit(program, optimize=False)(line, xs))


@pytest.mark.parametrize("scheduler", ["auto", "topological", "parallel"])
@pytest.mark.parametrize(
    "check",
    [
        lambda line, i: written(line[line > 0], i, 0),
        lambda line, i: ge.cond(i > 0, lambda: (written(line, i, 0), None)[1], lambda: None),
    ],
)
def test_a_reader_with_no_results(check, scheduler):
    def step(line, i):
        check(line, i)
        return ge.cond(i > 0, lambda: written(line, 0, -1), lambda: line), None

    function = ge.jit(
        lambda *arguments: ge.scan(step, *arguments)[0], scheduler=scheduler, threads=2
    )
    assert function(np.ones(4), np.array([0, 3])).tolist() == [-1, 1, 1, 1]
    assert function.explain(np.ones(4), np.array([0, 3])).to_dot()
    with pytest.raises(IndexError):
        function(np.ones(4), np.array([3, 4]))


def test_a_stream_reuses_a_large_state_but_not_a_snapshot():
    stream = ge.Stream(lambda level, x: (level + x, x), np.zeros(100_000), codegen="never")
    assert peak_bytes(lambda: stream(1.0), 10) < 1000
    snapshot, twin = stream.state, stream.copy()
    for _ in range(4):
        stream(1.0)
    assert {*snapshot} == {*twin.state} == {20} and {*stream.state} == {24}
