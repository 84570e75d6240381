"""MemUtils: what it records, and how plans honour it."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ge_core as ge
from ge_core import AllocType, MemUtils, Position
from tests.support import assert_same, compile_function, sample

X = sample(16)
SCHEDULERS = ["auto", "sequential", "topological", "priority", "parallel"]


def values(count):
    x = ge.Graph().input("x", np.float32, (16,))
    return [x + i for i in range(count)]


def queue(depth=2, buf_num=2):
    return MemUtils.create_tque_config(Position.VEC_IN, depth=depth, buf_num=buf_num)


def buffer():
    return MemUtils.create_tbuf_config(Position.VEC_CALC)


def places(exe, *inputs):
    return {t.name: (t.place, t.offset) for t in exe.explain(*inputs).tensors}


def test_a_new_tensor_is_global():
    (a,) = values(1)
    assert (a.mem.position, a.mem.alloc_type) == (Position.GM, AllocType.GLOBAL)
    assert (a.que.id, a.que.depth, a.que.buf_num, a.buf.id, a.opt.merge_scope) == (-1,) * 5


def test_queues_and_buffers_share_a_counter_that_rejections_leave_alone():
    first = queue().id
    for position in (Position.GM, Position.VEC_CALC, Position.INVALID, "VEC_IN"):
        with pytest.raises(ValueError, match="position"):
            MemUtils.create_tque_config(position, 1, 1)
    with pytest.raises(ValueError, match="position"):
        MemUtils.create_tbuf_config(Position.GM)
    with pytest.raises(ValueError, match="buf_num"):
        queue(buf_num=0)
    assert buffer().id == first + 1


def test_binding_chains_and_the_last_wins():
    tensors, config = values(6), queue(depth=1, buf_num=3)
    assert config.bind_tensors(tensors[0]).bind_tensors(*tensors[1:3]) is config
    config.bind_tensors(*tensors[3:])
    assert {(*t.mem, *t.que, t.buf.id) for t in tensors} == {
        (Position.VEC_IN, AllocType.QUEUE, config.id, 1, 3, -1)
    }
    MemUtils.merge_scope(a := tensors[0])
    scope, other = a.opt.merge_scope, buffer().bind_tensors(a)
    assert (*a.mem, *a.que) == (Position.VEC_CALC, AllocType.BUFFER, -1, -1, -1)
    assert (a.buf.id, a.opt.merge_scope) == (other.id, scope)


def test_a_refused_call_binds_nothing():
    (a,) = values(1)
    with pytest.raises(TypeError, match="ndarray"):
        buffer().bind_tensors(a, X)
    assert a.buf.id == -1


def test_merging_replaces_scopes():
    a, b, c = values(3)
    MemUtils.merge_scope(a), MemUtils.merge_scope(b)
    before = {a.opt.merge_scope, b.opt.merge_scope}
    MemUtils.merge_scope(a, b, c)
    assert a.opt.merge_scope == b.opt.merge_scope == c.opt.merge_scope
    assert len(before | {a.opt.merge_scope}) == 3


def test_concurrent_calls_get_distinct_ids():
    def merge(tensors):
        MemUtils.merge_scope(*tensors)
        return queue().id, *{t.opt.merge_scope for t in tensors}

    with ThreadPoolExecutor(8) as threads:
        queues, scopes = zip(*threads.map(merge, [values(5) for _ in range(200)]), strict=True)
    assert len({*queues}) == len({*scopes}) == 200


@pytest.mark.parametrize(("merged", "block"), [(False, 128), (True, 192)])
@pytest.mark.usefixtures("verified")
def test_a_block_is_the_largest_tensor_or_scope(merged, block):
    def function(x):
        first = (a := np.concatenate([x, x])).sum()
        queue().bind_tensors(a, b := -x)
        if merged:
            MemUtils.merge_scope(a, b)
        return first, b.sum()

    exe = compile_function(function, X)
    assert exe.explain(X).arena_bytes == block
    assert_same(exe(X), (2 * X.sum(), -X.sum()), 1e-6)


@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.usefixtures("verified")
def test_independent_branches_take_turns_under_every_scheduler(scheduler, optimize):
    def function(x):
        op, totals, config = x.graph.op, [], buffer()
        for i in range(4):
            config.bind_tensors(a := op("Add", x, i, name=f"a{i}", priority=-i))
            totals.append(a[::-1] * a)
        return np.stack(totals)

    exe = compile_function(function, X, scheduler=scheduler, threads=3, optimize=optimize)
    assert len({places(exe, X)[f"a{i}"] for i in range(4)}) == 1
    for _ in range(20):
        assert_same(exe(X), np.stack([(X + i)[::-1] * (X + i) for i in range(4)]))


@pytest.mark.usefixtures("verified")
def test_bound_values_are_not_fused_merged_or_dropped():
    config = buffer()

    def function(x):
        a, b, dead = (x.graph.op("Neg", x, name=name) for name in ("a", "b", "dead"))
        MemUtils.merge_scope(a, b, dead)
        config.bind_tensors(a, b, dead)
        return a * b + 1

    exe = compile_function(function, X)
    found, start = places(exe, X), places(exe, X)["a"][1]
    assert [found[name] for name in ("a", "b", "dead")] == [
        (f"TBuf {config.id}", start + 64 * i) for i in range(3)
    ]
    assert_same(exe(X), X * X + 1)


@pytest.mark.usefixtures("verified")
def test_an_elementwise_node_may_write_over_the_input_that_it_ends():
    def function(x):
        buffer().bind_tensors(a := x + 1, b := a * 2)
        return b.reshape(4, 4)

    exe = compile_function(function, X)
    assert exe.explain(X).arena_bytes == 64
    assert_same(exe(X), (X + 1).reshape(4, 4) * 2)


@pytest.mark.parametrize("shape", [(4, 4), (None, 4)])
def test_overwriting_a_live_value_names_both(shape):
    graph = ge.Graph()
    x = graph.input("x", np.float32, shape)
    a, b = graph.op("Neg", x, name="early"), graph.op("Abs", x, name="late")
    graph.output(a + b)
    queue().bind_tensors(a, b)
    with pytest.raises(ge.GraphError, match=r"'late'.* would overwrite .*'early'"):
        graph.compile()


def test_a_product_cannot_write_over_its_factor():
    def function(x):
        a = x.graph.op("Neg", x, name="early")
        buffer().bind_tensors(a, b := x.graph.op("MatMul", a, a, name="late"))
        return b + 1

    with pytest.raises(ge.GraphError, match=r"'late'.* would overwrite .*'early'"):
        compile_function(function, X.reshape(4, 4))


@pytest.mark.parametrize(
    ("pick", "message"),
    [
        (lambda x, y: x, "input 'x'"),
        (lambda x, y: y, "output 'y'"),
        (lambda x, y: np.zeros(3, like=x), "constant"),
        (lambda x, y: x.graph.call(print), "object"),
        (lambda x, y: x[x > 0], "depends on data"),
    ],
)
def test_what_the_planner_does_not_place_cannot_be_bound(pick, message):
    graph = ge.Graph()
    x = graph.input("x", np.float32, (16,))
    graph.output(y := x + 1, "y")
    buffer().bind_tensors(pick(x, y))
    with pytest.raises(ge.GraphError, match=message):
        graph.compile()


def test_a_scope_has_one_position():
    def function(x):
        queue().bind_tensors(a := x + 1), buffer().bind_tensors(b := x + 2)
        MemUtils.merge_scope(a, b)
        return a * b

    with pytest.raises(ge.GraphError, match="one position"):
        compile_function(function, X)


def test_compile_takes_a_snapshot():
    graph = ge.Graph()
    x = graph.input("x", np.float32, (None,))
    a, b = graph.op("Neg", x, name="a"), x + 1
    graph.output(a * b)
    config = buffer().bind_tensors(a)
    exe = graph.compile()
    config.bind_tensors(b)
    for copy in (exe, pickle.loads(pickle.dumps(exe))):
        assert places(copy, X)["a"][0] == f"TBuf {config.id}"
        assert_same(copy(X), -X * (X + 1))


@pytest.mark.usefixtures("verified")
def test_bindings_hold_under_jit_in_loops_and_when_inlined():
    def step(state, _):
        buffer().bind_tensors(a := state + 1, b := a * 2)
        return b - 1, None

    assert_same(ge.jit(lambda x: ge.scan(step, x, length=2)[0])(X), ((X + 1) * 2 - 1 + 1) * 2 - 1)
    inner = compile_function(lambda x: step(x, None)[0], X)
    outer = compile_function(lambda x: inner(x) + inner(-x), X)
    assert len({place for place, _ in places(outer, X).values() if "TBuf" in place}) == 2
    assert sum(place.startswith("TBuf") for place, _ in places(outer, X).values()) == 4
    assert_same(outer(X), inner(X) + inner(-X))
