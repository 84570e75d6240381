import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ge_core as ge
from tests.support import assert_same, compile_function, sample


def multiplications(function, *shapes):
    """Those of the matrix products in the function's plan. It also checks the result."""
    arrays = [sample(shape, np.int8, seed).astype(float) for seed, shape in enumerate(shapes)]
    exe = ge.jit(function)
    assert_same(exe(*arrays), function(*arrays), 1e-9)
    nodes = [node for node in exe._cache.plans()[-1].report.dag.nodes if node.op.name == "MatMul"]
    return sum(math.prod(node.outputs[0].shape) * node.inputs[0].shape[-1] for node in nodes)


def least_work(sizes):
    splits = range(1, len(sizes) - 1)
    costs = (
        least_work(sizes[: k + 1]) + least_work(sizes[k:]) + sizes[0] * sizes[k] * sizes[-1]
        for k in splits
    )
    return min(costs, default=0)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b, v: np.linalg.multi_dot([a, b, v]),
        lambda a, b, v: np.linalg.multi_dot([v, a, b]),
        lambda a, b, v: np.einsum("ij,jk,k->i", a, b, v, optimize=True),
        lambda a, b, v: np.einsum("ij,jk,k", a, b, v),
        lambda a, b, v: np.einsum("jk,ij,i->k", a, b, v, optimize="optimal"),
    ],
)
def test_a_vector_goes_through_one_matrix_at_a_time(function):
    assert multiplications(function, (100, 100), (100, 100), (100,)) == 2 * 100 * 100


@settings(max_examples=50)
@given(st.lists(st.integers(1, 12), min_size=3, max_size=8))
def test_multi_dot_takes_the_cheapest_order(sizes):
    shapes = itertools.pairwise(sizes)
    assert multiplications(lambda *x: np.linalg.multi_dot(x), *shapes) == least_work(sizes)


def test_a_long_einsum_starts_at_its_vector():
    def chain(*arrays):
        return np.einsum("ab,cd,ef,bc,de,fg,gh,h->a", *arrays, optimize=True)

    assert multiplications(chain, *[(20, 20)] * 7, (20,)) == 7 * 20 * 20


def test_onnx_einsum_makes_no_outer_product_that_it_can_avoid():
    x = sample((40, 40), np.int8).astype(float)
    exe = compile_function(lambda x: x.graph.op("Einsum", x, x, x, equation="ij,kl,jk->il"), x)
    assert_same(exe(x), x @ x @ x)
    assert exe.explain(x).arena_bytes <= 3 * x.nbytes


@settings(max_examples=100)
@given(st.data())
def test_einsum_in_any_order_equals_numpy(data):
    lengths = dict(zip("abcde", data.draw(st.permutations([1, 2, 3, 4, 5])), strict=True))
    terms = data.draw(st.lists(st.text("abcde", max_size=3), min_size=3, max_size=7))
    used = sorted({*"".join(terms)})
    output = data.draw(st.permutations(used))[: data.draw(st.integers(0, len(used)))]
    equation = f"{','.join(terms)}->{''.join(output)}"
    arrays = [sample([lengths[c] for c in term], np.int64, i) for i, term in enumerate(terms)]
    assert_same(ge.jit(lambda *x: np.einsum(equation, *x))(*arrays), np.einsum(equation, *arrays))


@pytest.mark.parametrize(
    ("equation", "shapes"), [("ijk,j->ik", [(60, 60, 60), (60,)]), ("ij,ij->", [(400, 500)] * 2)]
)
@pytest.mark.parametrize("order", "CF")
def test_einsum_copies_no_large_operand(equation, shapes, order):
    arrays = [sample(shape, np.int8).astype(float, order) for shape in shapes]
    exe = ge.jit(lambda *x: np.einsum(equation, *x))
    assert_same(exe(*arrays), np.einsum(equation, *arrays))
    assert exe.explain(*arrays).arena_bytes < arrays[0].nbytes / 10
