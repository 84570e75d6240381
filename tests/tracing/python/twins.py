"""The rule of ge.compile, as a check: two copies of a program, one plain and one compiled."""

import collections
import copy
import textwrap
import types
import warnings

import numpy as np

import ge_core as ge

HEADER = "import collections, contextlib, copy, dataclasses, enum, functools, itertools, math\n"
HEADER += "import operator\nimport numpy as np\nimport ge_core as ge\n"
_OPAQUE = (type, types.ModuleType, types.FunctionType, types.MethodType, ge.Executor)


def assert_alike(got, expected, tolerance=0, pairs=None, path="result"):
    """In type and value, all the way down. With `pairs`, also in which objects are the same."""
    assert type(got) is type(expected) or type(got).__name__ == type(expected).__name__, path
    assert not issubclass(type(got), ge.Value), path
    is_mutable = isinstance(expected, np.ndarray | list | dict) or hasattr(expected, "__dict__")
    if pairs is not None and is_mutable:
        if id(expected) in pairs or id(got) in pairs:
            assert pairs.get(id(expected)) is got and pairs.get(id(got)) is expected, path
            return
        pairs[id(expected)], pairs[id(got)] = got, expected
    if isinstance(expected, np.ndarray | np.generic | float | complex):
        if hasattr(expected, "__dict__") and not np.ma.isMaskedArray(expected):
            assert_alike(vars(got), vars(expected), tolerance, pairs, f"vars({path})")
        got, expected = np.asarray(got), np.asarray(expected)
        if tolerance and np.asarray(expected).dtype.kind in "fc":
            np.testing.assert_allclose(
                got, expected, tolerance, tolerance, err_msg=path, strict=True
            )
        else:
            np.testing.assert_array_equal(got, expected, err_msg=path, strict=True)
        return
    if isinstance(expected, np.random.Generator):
        got, expected = got.bit_generator.state, expected.bit_generator.state
    elif isinstance(expected, BaseException):
        got, expected = got.args, expected.args
    elif isinstance(expected, _OPAQUE) or (
        callable(expected) and not hasattr(expected, "__dict__")
    ):
        return
    if isinstance(expected, dict):
        assert [*got] == [*expected], path
        for key in expected:
            assert_alike(got[key], expected[key], tolerance, pairs, f"{path}[{key!r}]")
    elif isinstance(expected, tuple | list | collections.deque):
        assert len(got) == len(expected), path
        for i, pair in enumerate(zip(got, expected, strict=True)):
            assert_alike(*pair, tolerance, pairs, f"{path}[{i}]")
    elif fields := getattr(expected, "__slots__", None) or getattr(expected, "__dict__", None):
        assert fields is getattr(expected, "__slots__", None) or {*vars(got)} == {*fields}, path
        for name in fields if not hasattr(expected, "_name_") else ["_name_"]:
            parts = (getattr(x, name, None) for x in (got, expected))
            assert_alike(*parts, tolerance, pairs, f"{path}.{name}")
    elif not hasattr(expected, "__next__") and type(expected).__eq__ is not object.__eq__:
        assert got == expected, path


def outcome(function, args, kwargs):
    try:
        return function(*args, **kwargs)
    except ge.GraphError as error:
        if isinstance(error, ValueError | IndexError):
            return error
        raise
    except Exception as error:
        return error


class Twins:
    """`source` is a module that defines `f`. Its globals are compared after each call."""

    def __init__(self, source, decorator=ge.compile, tolerance=0, **options):
        self.tolerance, self.spaces = tolerance, [{"__name__": "twin"} for _ in range(2)]
        code = compile(HEADER + textwrap.dedent(source), "<twin>", "exec")
        for space in self.spaces:
            exec(code, space)
        self.plain, self.exe = self.spaces[0]["f"], decorator(self.spaces[1]["f"], **options)

    def do(self, statement):
        """In both, as plain Python."""
        for space in self.spaces:
            exec(statement, space)

    def state(self, side):
        return {name: x for name, x in self.spaces[side].items() if not name.startswith("__")}

    def __call__(self, *args, **kwargs):
        copies = [copy.deepcopy((args, kwargs)) for _ in range(2)]
        return self._compare(*copies)

    def call(self, arguments):
        """With arguments that are an expression in each module."""
        return self._compare(*((eval(f"[{arguments}]", space), {}) for space in self.spaces))

    def _compare(self, plain, compiled):
        with warnings.catch_warnings(action="ignore"):
            expected = outcome(self.plain, *plain)
        got = outcome(self.exe, *compiled)
        if isinstance(expected, Exception):
            assert isinstance(got, type(expected)), (got, expected)
            return got
        if isinstance(got, Exception):
            raise got
        assert_alike(got, expected, self.tolerance)
        states = [(self.state(1), compiled), (self.state(0), plain)]
        assert_alike(*states, self.tolerance, {}, "state")
        return got

    @property
    def plan_count(self):
        return len(self.exe._cache.plans())


def tasks(exe, *args):
    return len(exe.explain(*args).tasks)
