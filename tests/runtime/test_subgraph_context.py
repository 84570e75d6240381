import numpy as np
import pytest

import ge_core as ge
from tests.support import assert_same, compile_function, sample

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


def test_a_failed_run_has_no_outputs_and_can_be_repeated(run):
    run.set_input(0, X)
    run.set_input(1, 9)
    with pytest.raises(ge.KernelError):
        run.run()
    with pytest.raises(ge.StateError):
        run.get_outputs()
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
