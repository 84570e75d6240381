import ctypes
import gc
import struct
import threading

import numpy as np
import pytest

import ge_core as ge
from tests.support import assert_same, reported

OP = ge.OpDesc("add0", "Add")


def test_bare_values_append():
    builder = ge.KernelRunContextBuilder().inputs(["a"]).inputs(["b"]).outputs([3])
    context = builder.build(OP).kernel_context
    assert (context.node_name, context.node_type) == ("add0", "Add")
    assert (context.input_count, context.output_count) == (2, 1)
    assert [context.input(0).get(), context.input(1).get(), context.output(0).get()] == [*"ab", 3]


@pytest.mark.parametrize("index", [-1, 2])
def test_a_chain_out_of_range_is_an_index_error(index):
    context = ge.KernelRunContextBuilder().inputs("ab").outputs("c").build(OP).kernel_context
    with pytest.raises(IndexError):
        context.input(index)


def test_set_runs_the_old_deleter_once():
    released = []
    with ge.KernelRunContextBuilder().outputs([None]).build(OP) as holder:
        chain = holder.kernel_context.output(0)
        chain.set("a", released.append)
        chain.set("b")
    assert released == ["a"]
    with pytest.raises(ge.StateError, match="closed"):
        chain.get()


def owning(deleter, inputs="ab", outputs="c"):
    builder = ge.KernelRunContextBuilder().owned_outputs((item, deleter) for item in outputs)
    return builder.owned_inputs((item, deleter) for item in inputs)


def guard_of(deleter):
    guard = ge.TopologicalResourceGuard(3)
    for index, item in enumerate("abc"):
        guard.chain(index).set(item, deleter)
    return guard


OWNERS = pytest.mark.parametrize(
    ("make", "order"), [(lambda deleter: owning(deleter).build(OP), "abc"), (guard_of, "cba")]
)


@OWNERS
@pytest.mark.parametrize("end", ["close", "drop", "cycle"])
def test_deleters_run_once_and_in_order(make, order, end):
    released, cycle = [], []
    owner = make(lambda item, cycle=cycle: released.append(item))
    if end == "close":
        owner.close()
        owner.close()
    elif end == "cycle":
        cycle.append(owner)
    del owner, cycle
    assert "".join(released) == ("" if end == "cycle" else order)
    gc.collect()
    assert "".join(released) == order


@OWNERS
def test_the_rest_run_when_a_deleter_raises_or_closes_its_owner(make, order):
    released = []

    def deleter(item):
        released.append(item)
        owner.close()
        raise KeyError(item)

    with pytest.raises(KeyError, match=order[0]), make(deleter) as owner:
        pass
    assert "".join(released) == order


def test_pairs_replace_and_the_same_value_is_released_by_set():
    released = []
    holder = (
        ge.KernelRunContextBuilder().inputs("ab").owned_inputs([("c", released.append)]).build(OP)
    )
    assert holder.kernel_context.input_count == 1
    holder.kernel_context.input(0).set("c", released.append)
    assert released == ["c"]


def test_ownership_passes_to_the_first_build_that_succeeds():
    released = []
    builder = owning(released.append)
    with pytest.raises(TypeError):
        builder.build("Add")
    first, second = builder.build(OP), builder.build(OP)
    assert second.kernel_context.input(1).get() == "b"
    second.close()
    assert released == []
    first.close()
    assert released == [*"abc"]


def test_a_chain_keeps_its_owner_alive():
    released = []
    chain = owning(released.append).build(OP).kernel_context.input(1)
    gc.collect()
    assert (chain.get(), released) == ("b", [])


def test_everything_raises_after_close():
    holder, guard = owning(None).build(OP), guard_of(None)
    context, chain = holder.kernel_context, guard.chain(0)
    holder.close()
    guard.close()
    for use in (
        holder.run,
        chain.get,
        lambda: chain.set(1),
        lambda: guard.chain(0),
        lambda: guard.__init__(1),
        lambda: context.input(0),
        lambda: context.node_name,
        lambda: holder.kernel_context,
    ):
        with pytest.raises(ge.StateError):
            use()


def test_a_holder_cannot_change_under_its_kernel():
    holder = ge.KernelRunContextBuilder().inputs([np.ones(1)]).build(OP)
    refused = []

    def meddle():
        for use in (holder.close, lambda: holder.kernel_context.input(0).set(None)):
            try:
                use()
            except ge.StateError:
                refused.append(use)

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
    def kernel(context):
        (other := threading.Thread(target=meddle)).start()
        other.join()
        return 0

    holder.run(ge.NativeKernel(kernel))
    assert len(refused) == 2


@pytest.mark.parametrize("form", ["own", "declared", "undeclared"])
def test_run_fills_outputs_of_any_layout(probes, form):
    kernel = {
        "own": None,
        "declared": ge.NativeKernel(probes.add, lambda inputs: [inputs[0]]),
        "undeclared": ge.NativeKernel(probes.add),
    }[form]
    a, out = np.arange(6.0).reshape(2, 3), np.zeros((2, 6))
    builder = ge.KernelRunContextBuilder().inputs([a.T, [[1.0, 2.0]] * 3])
    holder = builder.outputs([out[:, ::2].T]).build(OP)
    holder.run(kernel)
    assert_same(out[:, ::2].T, np.add(a.T, [1, 2]))
    assert not out[:, 1::2].any()
    if form != "undeclared":
        holder.kernel_context.output(0).set(None)
        holder.run(kernel)
        assert_same(holder.kernel_context.output(0).get(), np.add(a.T, [1, 2]))
        holder.kernel_context.output(0).set(np.zeros(2))
        with pytest.raises(ge.InputError, match=r"output 0 of 'add0' must be float64\[3, 2\]"):
            holder.run(kernel)


def test_deleters_run_after_a_kernel_fails(probes):
    released = []
    with owning(released.append, [1.0], []).build(OP) as holder:
        assert reported(lambda: holder.run(ge.NativeKernel(probes.show_node))) == "add0|Add|1|0|1"
        assert released == []
    assert released == [1.0]


def test_declared_inputs(probes):
    op = ge.OpDesc("n", "T", inputs={"bias?": 0, "x": 1, "missing": 0, "rest*": 2})
    assert op.input_spans == {"bias": (0, 0), "x": (0, 1), "missing": (1, 0), "rest": (1, 2)}
    holder = ge.KernelRunContextBuilder().inputs(map(np.ones, [1, 2, 3])).build(op)
    assert reported(lambda: holder.run(ge.NativeKernel(probes.show_ports))) == "0|2|3|0"
    with pytest.raises(ValueError, match="can't have 2"):
        ge.OpDesc("n", "T", inputs={"bias?": 2})


def test_an_operator_with_an_absent_optional_input():
    op = ge.OpDesc(
        "s", "Slice", inputs={"data": 1, "starts": 1, "ends": 1, "axes?": 0, "steps?": 1}
    )
    holder = (
        ge.KernelRunContextBuilder().inputs([np.arange(5), [0], [5], [2]]).outputs([None]).build(op)
    )
    holder.run()
    assert_same(holder.kernel_context.output(0).get(), np.array([0, 2, 4]))


def test_buffer_pool():
    pool, large = ge.BufferPool(), bytes(1 << 20)
    assert [pool.add(item) for item in ("x", b"y", "x", b"x\0")] == [0, 1, 0, 0]
    assert pool.serialize() == struct.pack("<4Q", 2, 32, 34, 35) + b"x\0y"
    assert [pool.add(large), pool.add(large), len(pool)] == [2, 3, 4]
    with pytest.raises(IndexError):
        pool[4]


def test_an_owned_output_that_run_makes_goes_to_its_deleter():
    released = []
    with owning(released.append, [], [None]).inputs([1.0, 2.0]).build(OP) as holder:
        holder.run()
    assert released == [3.0]
