import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ge_core as ge
from tests.support import PATIENCE, assert_same, compile_function, sample

X = sample((4, 3))


@pytest.fixture
def run():
    exe = compile_function(lambda x, i: (x * 2, x.graph.op("Gather", x, i)), X, np.array(0))
    context = ge.SubgraphContext(exe)
    context.init()
    return context


def test_set_run_read_reset_and_run_again(run):
    x = X.copy()
    run.set_input(0, x)
    x[:] = 0
    run.set_input(1, 2)
    run.run()
    first = run.get_outputs()
    run.reset()
    assert run.get_input(0) is None
    run.set_input(0, -X)
    run.set_input(1, 0)
    run.run()
    assert_same(first, [X * 2, X[2]])
    assert_same(run.get_outputs(), [X * -2, -X[0]])
    assert_same(run.get_input(0), -X)


def test_a_failed_run_has_no_outputs_until_it_is_reset(run):
    run.set_input(0, X)
    run.set_input(1, 9)
    with pytest.raises(ge.KernelError) as failure:
        run.run()
    with pytest.raises(ge.StateError):
        run.get_outputs()
    with pytest.raises(ge.Cancelled) as cancelled:
        run.run()
    assert cancelled.value.__cause__ is failure.value is run.execution_context.error
    run.reset()
    run.set_input(0, X)
    run.set_input(1, 1)
    run.run()
    assert_same(run.get_outputs()[1], X[1])


def test_misuse_is_refused(run):
    for index in (-1, 2):
        with pytest.raises(IndexError):
            run.set_input(index, X)
    with pytest.raises(ge.InputError, match="'x0' must be"):
        run.set_input(0, X.T)
    with pytest.raises(ge.InputError, match="'x0' is not set"):
        run.run()
    with pytest.raises(ge.StateError, match="init"):
        ge.SubgraphContext(ge.Graph().compile()).run()


W = sample((3, 20))


def ready(exe, *inputs, **options):
    run = ge.SubgraphContext(exe, **options)
    run.init()
    for index, value in enumerate(inputs):
        run.set_input(index, value)
    return run


def stages(**options):
    """Groups 5, 5 and 9, with fixed tensors, a view, a tensor of run-time size and an object."""
    graph, log = ge.Graph(), []
    x = graph.input("x", np.float32, [None, 3])
    with graph.group(5):
        product = graph.op("MatMul", x, W, name="product")
        flipped = graph.op("Transpose", graph.op("Relu", product, name="relu"), name="flip")
        large = flipped[flipped > 1]
        note = graph.call(lambda: log.append("note") or "computed", name="note")
    with graph.group(9):
        graph.output(graph.op("Neg", flipped, name="last"))
        graph.output(graph.call(lambda text, items: (text, len(items)), note, large))
    return graph.compile(**options), log, large


RELU = np.maximum(X @ W, 0)


@pytest.mark.parametrize("scheduler", ["auto", "topological"])
def test_groups_run_in_turn_and_every_intermediate_can_be_read(scheduler):
    exe, log, large = stages(scheduler=scheduler)
    run = ready(exe, X)
    with pytest.raises(ge.StateError, match="hasn't run"):
        run.run(1)
    run.run(0)
    assert run.get_output("last") is None and not run.get_node_state("last").done
    run.run(1)
    run.run()
    assert_same([run.get_output("product"), run.get_output("flip")], [X @ W, RELU.T], 1e-5)
    assert_same(run.get_output(large), RELU.T[RELU.T > 1], 1e-5)
    assert run.get_outputs()[1] == exe(X)[1] and log == ["note"] * 2
    state = run.get_node_state("relu")
    assert (state.done, state.group, state.activation_count) == (True, 0, 1)
    assert_same([*state.inputs, *state.outputs], [X @ W, RELU], 1e-5)


@pytest.mark.parametrize("when", ["before", "between"])
def test_outputs_can_be_supplied(when):
    exe, log, large = stages()
    run = ready(exe, X)
    if when == "between":
        run.run(0)
    for node, value in [("flip", np.ones((20, 4), "f4")), ("note", "given"), (large, [1, 2])]:
        run.set_output(node, 0, value)
        run.node_done(node)
    run.run()
    assert_same(run.get_outputs()[0], -np.ones((20, 4), "f4"))
    assert run.get_outputs()[1] == ("given", 2) and len(log) == (when == "between")


def test_one_nodes_input_can_be_replaced_and_the_node_run_again():
    run = ready(stages()[0], X)
    run.run()
    run.reset_context("last")
    run.set_node_input("last", 0, np.ones((20, 1), "f4"))
    run.run()
    assert_same(run.get_outputs()[0], -np.ones((20, 1), "f4"))
    assert_same(run.get_output("flip"), RELU.T, 1e-5)
    assert run.get_outputs()[1][0] == "computed"
    assert [run.get_node_state(name).activation_count for name in ("last", "flip")] == [2, 1]


def test_mistakes_about_nodes():
    exe = stages()[0]
    run = ready(exe, X)
    for misuse in (lambda: run.set_output("flip", 1, X), lambda: run.set_node_input("flip", -1, X)):
        with pytest.raises(IndexError):
            misuse()
    with pytest.raises(ge.GraphError, match="not a node"):
        run.get_node_state("foreign")
    with pytest.raises(ge.InputError, match="'flip'"):
        run.set_output("flip", 0, X)
    run.node_done("flip")
    with pytest.raises(ge.StateError, match="its output was not set"):
        run.run()
    with pytest.raises(ge.GraphError, match="watch="):
        ready(exe, X, watch=["relu"]).await_node("product")


def test_nodes_that_are_not_watched_may_fuse():
    exe, names = stages()[0], []
    exe.subscribe(lambda event, node, error: names.append(node))
    run = ready(exe, X, watch=["last"])
    run.run()
    assert "product+relu" in names
    assert_same(run.get_outputs()[0], -RELU.T, 1e-5)


def test_group_numbers():
    run = ready(stages()[0])
    assert run.schedule_group("last") == -1
    run.set_group(0)
    run.reset()
    assert [run.schedule_group(name) for name in ("product", "relu", "last")] == [0, 0, 1]
    graph = ge.Graph()
    for label in (5, 9, 5):
        with graph.group(label):
            graph.call(list)
    with pytest.raises(ge.GraphError, match="group 5 reappears"):
        graph.compile()


def test_latches():
    run = ready(stages()[0])
    run.on_error(KeyError())
    run.node_done("relu")
    with pytest.raises(ge.Cancelled):
        run.await_node("relu")
    run.reset()
    run.node_done("relu")
    run.await_node("relu")
    run.await_node("relu")
    run.reset_context("relu")
    with pytest.raises(TimeoutError):
        run.await_node("relu", 0.01)


def test_a_node_is_awaited_while_the_rest_runs():
    graph, gate = ge.Graph(), threading.Event()
    first = graph.op("Neg", graph.input("x", X.dtype, X.shape))
    graph.call(gate.wait, after=first, name="slow")
    run = ready(graph.compile(), X)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run.run)
        run.await_node(first, 10)
        seen, was_done = run.get_output(first), run.get_node_state("slow").done
        gate.set()
        running.result()
    assert_same(seen, -X)
    assert not was_done


@pytest.mark.parametrize("at_end", [False, True])
def test_an_error_stops_an_endless_loop_and_wakes_every_waiter(at_end):
    graph, cause = ge.Graph(), KeyError("why")
    count = ge.while_loop(lambda n: n != 7, lambda n: n + 2, graph.input("n", np.int64, ()))
    graph.output(count)
    exe = graph.compile()
    run = ready(exe, 0)
    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(run.run), *(pool.submit(run.await_node, count) for _ in "ab")]
        while not run.get_node_state(count).iteration_count:
            time.sleep(0.001)
        with pytest.raises(ge.StateError, match="running"):
            run.reset()
        run.execution_context.end_of_sequence = at_end
        run.on_error(cause)
        for error in (future.exception(10) for future in futures):
            assert type(error) is ge.Cancelled and error.__cause__ is cause
            assert ("end of sequence" in str(error)) == at_end
    run.reset()
    run.set_input(0, 1)
    run.run()
    assert run.get_node_state(count)[-2:] == (1, 3) and exe(3) == run.get_outputs()[0] == 7


def test_a_jitted_function():
    exe = ge.jit(lambda x, scale: np.exp(x * scale))
    run, task = ready(exe, X, 2), exe.explain(X, 2).tasks[-1]
    run.run()
    assert_same(
        [run.get_output(task.fused[0]), run.get_output(task.name), *run.get_outputs()],
        [X * 2, np.exp(X * 2), np.exp(X * 2)],
    )


def test_a_node_marked_done_during_the_run_needs_its_output():
    graph = ge.Graph()
    x = graph.input("x", X.dtype, X.shape)
    marked = graph.call(lambda v: run.node_done("found") or v, x, like=x)
    graph.output(graph.op("NonZero", marked, name="found") + 1)
    run = ready(graph.compile(), X)
    with pytest.raises(ge.StateError, match="its output was not set"):
        run.run()


def test_a_value_is_unreadable_while_it_is_made_again():
    graph, seen = ge.Graph(), []
    graph.call(lambda: seen.append(run.get_output("list")) or [1], name="list")
    run = ready(graph.compile())
    run.run()
    run.reset_context("list")
    run.run()
    run.await_node("list", float("inf"))
    assert seen == [None, None] and run.get_output("list") == [1]


def test_an_error_stops_a_loop_in_a_segment_at_its_next_trip():
    trips = []

    def step(state, row):
        ge.call(lambda: trips.append(run.on_error(KeyError())))
        return state, None

    run = ready(ge.jit(lambda x: ge.scan(step, 0, x[:, x[0] > 0])[0]), np.ones((50, 2)))
    with pytest.raises(ge.Cancelled):
        run.run()
    assert len(trips) == 1


def test_new_shapes_for_a_jitted_function_need_a_reset():
    run = ready(ge.jit(lambda x: -x), X)
    run.run()
    run.set_input(0, X[0])
    with pytest.raises(ge.StateError, match="reset"):
        run.run()
    run.reset()
    run.set_input(0, X[0])
    run.run()
    assert_same(run.get_outputs(), [-X[0]])


def test_like_is_no_input():
    graph = ge.Graph()
    x = graph.input("x", X.dtype, X.shape)
    graph.output(graph.call(np.negative, x, like=x, name="call"))
    run = ready(graph.compile(), X)
    with pytest.raises(IndexError, match="there are 1 inputs"):
        run.set_node_input("call", 1, X)
    run.set_node_input("call", 0, X + 1)
    run.run()
    assert_same(run.get_node_state("call").inputs, [X + 1])
    assert_same(run.get_outputs(), [-(X + 1)])


def python_calls(action):
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        action()
    finally:
        sys.setprofile(None)
    return names[1:]


@pytest.mark.parametrize("watch", [None, []])
@pytest.mark.parametrize("kind", ["graph", "groups", "jit"])
def test_a_warm_run_calls_no_python(kind, watch):
    graph = ge.Graph()
    first = graph.input("x", X.dtype, ["rows", 3]) + 1
    with graph.group(kind == "groups"):
        graph.output(first * 2)
    run = ready(ge.jit(lambda x: (x + 1) * 2) if kind == "jit" else graph.compile(), X, watch=watch)
    run.run()

    def again():
        run.reset(), run.set_input(0, X), run.run(0), run.run(), run.get_outputs()

    assert python_calls(again) == []
    assert_same(run.get_outputs(), [(X + 1) * 2])


def test_contexts_that_watch_the_same_nodes_share_their_plans():
    exe = stages()[0]
    first, second = ready(exe, X, watch=["last", "flip"]), ready(exe, -X, watch=["flip", "last"])
    first.run()
    assert "specialise" not in python_calls(second.run)
    assert_same([first.get_output("flip")], [RELU.T], 1e-5)
    assert_same([second.get_output("flip")], [np.maximum(-X @ W, 0).T], 1e-5)


def test_a_staged_run_uses_the_threads():
    graph, both = ge.Graph(), threading.Barrier(2, timeout=PATIENCE)
    for group in range(2):
        with graph.group(group):
            graph.output(graph.call(max, graph.call(both.wait), graph.call(both.wait)))
    run = ready(graph.compile(threads=2, scheduler="parallel"), watch=[])
    run.run(0)
    run.run(1)
    assert run.get_outputs() == [1, 1]


@pytest.mark.parametrize("scheduler", ["auto", "parallel"])
def test_a_node_in_slices_is_done_once_and_can_be_supplied(scheduler):
    graph, x = ge.Graph(), sample((600, 600))
    graph.output(graph.op("Tanh", graph.input("x", x.dtype, x.shape), name="tanh") @ x)
    exe = graph.compile(threads=2, scheduler=scheduler)
    run = ready(exe, x)
    for count in range(1, 9):
        run.run()
        assert run.get_node_state("tanh").activation_count == count
        run.reset_context("tanh")
    assert_same(run.get_outputs(), [exe(x)])
    run.reset(), run.set_input(0, x), run.set_output("tanh", 0, np.eye(600, dtype=x.dtype))
    run.node_done("tanh"), run.run()
    assert_same(run.get_outputs(), [x])


def test_an_error_stops_a_parallel_run():
    graph, log = ge.Graph(), []
    stop = graph.call(lambda: run.on_error(KeyError()))
    for _ in range(3):
        graph.call(log.append, stop)
    exe = graph.compile(threads=2, scheduler="parallel")
    run = ready(exe)
    for _ in range(2):
        with pytest.raises(ge.Cancelled, match="KeyError"):
            run.run()
        run.reset()
    assert not log


def test_a_profile_times_the_groups_that_run_inside_it():
    exe = stages()[0]
    run = ready(exe, X)
    run.run(0)
    with exe.profile() as profile:
        run.run(1)
    firings = {node.name: node.calls for node in profile.nodes}
    assert profile.calls == firings["last"] == 1 and "relu" not in firings
    run.reset_context("last")
    run.run()
    assert_same(run.get_outputs()[0], -RELU.T, 1e-5)
    assert run.get_node_state("last").activation_count == 2


@pytest.mark.parametrize("x", [-X, X[:2]], ids=["same plan", "another plan"])
def test_new_inputs_reach_only_the_nodes_that_run_again(x):
    graph = ge.Graph()
    note = graph.call(object, name="note")
    negated = graph.op("Neg", graph.input("x", X.dtype, [None, 3]))
    with graph.group(1):
        graph.output(last := negated * 2)
    run = ready(graph.compile(), X)
    run.run()
    kept = run.get_output(note)
    run.set_input(0, x), run.reset_context(negated), run.reset_context(last)
    run.run(0)
    assert run.get_output(last) is None and run.get_output(note) is kept
    run.run(1)
    assert_same(run.get_outputs(), [x * -2])


@pytest.mark.parametrize("fails", [False, True])
def test_a_reset_does_not_hide_what_woke_a_waiter(fails):
    run, is_waiting = ready(stages()[0]), threading.Event()

    def wait():
        # It asks this just before it sleeps.
        sys.setprofile(lambda f, *_: f.f_code.co_name == "pause_if_patched" and is_waiting.set())
        run.await_node("relu", PATIENCE)

    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(wait)
        assert is_waiting.wait(PATIENCE)
        run.on_error(KeyError()) if fails else run.node_done("relu")
        run.reset()
    assert isinstance(waiting.exception(), ge.Cancelled if fails else type(None))


@pytest.mark.parametrize("rows", [4, 100_000])
@pytest.mark.parametrize(
    "view",
    [np.asarray, np.transpose, memoryview, lambda x: x[::2, :2], lambda x: x[:, 0]],
    ids=["plain", "transposed", "buffer", "sliced", "column"],
)
def test_a_jitted_functions_tensors_are_copied_when_they_are_set(view, rows):
    exe, x = ge.jit(lambda a, nest: a + nest["b"][0]), sample((rows, 3))
    args = view(x), {"b": [view(x)]}
    expected, run = exe(*args), ready(exe, *args)
    x[:] = 9
    args[1].clear()
    run.run()
    assert_same(run.get_outputs(), [expected])
    assert not run.get_input(0).flags.writeable


@pytest.mark.parametrize(
    ("rows", "group", "done", "message"),
    [(4, 1, False, "hasn't run"), (2, None, False, "broadcast"), (1, None, True, "the result of")],
)
def test_a_refused_run_leaves_the_results(rows, group, done, message):
    graph = ge.Graph()
    first = graph.op("Neg", graph.input("x", X.dtype, [None, 3]))
    with graph.group(1):
        graph.output(last := first + X * 2)
    run = ready(graph.compile(), X)
    run.run()
    run.reset_context(last), done or run.reset_context(first), run.set_input(0, X[:rows] + 1)
    with pytest.raises(ge.Error, match=message):
        run.run(group)
    assert_same([run.get_output(first), *run.get_outputs()], [-X, X])


def test_a_loops_counts_outlast_the_start_and_end_of_a_profile():
    graph = ge.Graph()
    total = ge.scan(lambda c, t: (c + t, t), graph.input("x", float, ()), np.arange(3.0))[0]
    with graph.group(1):
        graph.output(total + 1)
    exe = graph.compile()
    run = ready(exe, 0.0)
    run.run(0)
    with exe.profile():
        run.run(1)
    assert run.get_node_state(total)[-2:] == (1, 3)
    run.reset_context(total), run.run()
    assert run.get_node_state(total)[-2:] == (2, 3)


def test_reset_calls_the_init_of_a_subclass():
    class Logged(ge.SubgraphContext):
        def init(self):
            super().init()
            self.log = []

    run = Logged(ge.Graph().compile())
    run.init(), run.log.append(1), run.reset()
    assert run.log == []


def test_the_execution_context_can_be_replaced(run):
    run.execution_context = mine = type(run.execution_context)(iteration=5)
    run.reset()
    run.on_error(cause := KeyError())
    assert (mine.iteration, mine.error) == (6, cause)


def test_a_kernels_own_cancelled_is_the_cause_of_the_runs():
    graph, mine = ge.Graph(), ge.Cancelled("mine")

    def kernel():
        raise mine

    graph.call(kernel)
    run = ready(graph.compile())
    with pytest.raises(ge.Cancelled, match="stopped by") as raised:
        run.run()
    assert raised.value.__cause__ is mine is run.execution_context.error
