"""Runs a function with machine code and without, which must give the same bits."""

import traceback

import numpy as np

import ge_core as ge


def leaves(results):
    if isinstance(results, tuple | list):
        return [leaf for result in results for leaf in leaves(result)]
    return [results]


def assert_same_bits(got, expected):
    """But for those of a NaN, since no kernel promises which of two it passes on."""
    for ours, theirs in zip(leaves(got), leaves(expected), strict=True):
        assert type(ours) is type(theirs)
        np.testing.assert_array_equal(ours, theirs, strict=True)
        if np.asarray(theirs).dtype.kind == "f":
            is_number = ~np.isnan(theirs)
            np.testing.assert_array_equal(
                np.signbit(ours) & is_number, np.signbit(theirs) & is_number
            )


def outcome(function, arguments):
    try:
        return function(*arguments)
    except (ge.Error, ArithmeticError, ValueError) as error:
        return error


def described(error):
    return type(error), "".join(traceback.format_exception_only(error))


def has_code(function, *arguments):
    return any("llvm" in line.split() for line in str(function.explain(*arguments)).splitlines())


def check_code(function, *calls, needs_code=True):
    """Each call is a tuple of arguments. An error must be the same too. Gives the last outcome."""
    compiled, plain = (ge.jit(function, codegen=way) for way in ("always", "never"))
    for arguments in calls:
        got, expected = outcome(compiled, arguments), outcome(plain, arguments)
        if isinstance(expected, Exception):
            assert described(got) == described(expected)
        else:
            assert_same_bits(got, expected)
    assert has_code(compiled, *calls[-1]) or not needs_code
    assert not has_code(plain, *calls[-1])
    return got
