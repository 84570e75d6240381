import pytest

import ge_core as ge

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
