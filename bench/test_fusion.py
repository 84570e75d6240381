"""Fused groups on large arrays."""

import numpy as np

import ge_core as ge
from bench.programs import polynomial, polynomial_arguments
from tests.support import assert_same


def test_four_million_doubles(compare):
    import numexpr

    numexpr.set_num_threads(1)
    a, b, c = polynomial_arguments()
    exe, plain = ge.jit(polynomial), polynomial
    compiled = numexpr.NumExpr("2*a + 3*b*c - a*a", [(name, np.float64) for name in "abc"])
    assert_same([exe(a, b, c), compiled(a, b, c)], [plain(a, b, c)] * 2)
    peers = {"NumPy": ("plain(a, b, c)", 2), "numexpr": ("compiled(a, b, c)", 1)}
    compare("2*a + 3*b*c - a*a, 4 million doubles", "exe(a, b, c)", peers, locals(), calls=2)
