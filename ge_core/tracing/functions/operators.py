"""Python's operators. Their rules differ for arrays, NumPy scalars and Python numbers."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.sizes import Size
from ge_core.graph.types import FLOAT32, FLOAT64
from ge_core.kernels.ufuncs import _ufuncs
from ge_core.ops.elementwise import loop_dtypes
from ge_core.tracing.dispatch import Gives, traces
from ge_core.tracing.functions import numbers
from ge_core.tracing.functions.elementwise import call_ufunc
from ge_core.tracing.functions.operands import converted, promotable, run_loop, run_time, weak_type
from ge_core.tracing.value import STATIC_ADVICE, ArrayValue, ScalarValue, Value

_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "matmul": np.matmul,
    "truediv": np.divide, "floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power,
    "lshift": np.left_shift, "rshift": np.right_shift, "and_": np.bitwise_and,
    "or_": np.bitwise_or, "xor": np.bitwise_xor, "neg": np.negative, "pos": np.positive,
    "abs": np.absolute, "invert": np.invert, "lt": np.less, "le": np.less_equal,
    "gt": np.greater, "ge": np.greater_equal, "eq": np.equal, "ne": np.not_equal,
}  # fmt: skip
_SHORT_CUTS = {(int, -1): np.reciprocal, (float, 0.5): np.sqrt}
_ARRAYS = frozenset({ArrayValue, np.ndarray})
_ARRAY_LIKE = (Value, np.ndarray, np.generic, int, float, complex, list, tuple, range)


def _power(base: Any, exponent: Any, out: Any = None) -> Any:
    """The `**` operator, which takes short cuts that np.power doesn't, and can differ from it in
    the last bit."""
    if isinstance(base, np.ndarray):
        exponent = int(exponent) if type(exponent) is Size else exponent  # for the short cuts
        if type(exponent) is int and exponent == 2:
            return call_ufunc(np.square, base, out=out)
        if base.dtype.kind in "fc" and type(exponent) in (int, float):
            short_cut = _SHORT_CUTS.get((type(exponent), exponent))
            if short_cut is not None:
                return call_ufunc(short_cut, base, out=out)
    elif not isinstance(exponent, np.ndarray | list | tuple | range):
        operands = [*map(promotable, (base, exponent))]
        dtype = loop_dtypes(np.power, tuple(weak_type(x) or x.dtype for x in operands))[-1]
        if dtype in (FLOAT32, FLOAT64):
            result = run_loop(_ufuncs.scalar_power, *(converted(x, dtype) for x in operands))
            return ScalarValue(result._graph, result._current())
    return call_ufunc(np.power, base, exponent, out=out)


def _operate(ufunc: np.ufunc, *operands: Any) -> Any:
    """Applies the operator that means `ufunc` on arrays."""
    has_array = not _ARRAYS.isdisjoint(map(type, operands))
    for item in operands:
        if isinstance(item, _ARRAY_LIKE):
            continue
        if not has_array or getattr(item, "__array_ufunc__", True) is None:
            return NotImplemented  # so that Python asks the other operand
    if not has_array:
        operands = tuple(map(run_time, operands))
        # With a list, Python would repeat it or raise, where NumPy would broadcast.
        is_python = ufunc is np.multiply or any(map(numbers.is_number, operands))
        if is_python and any(type(item) in (list, tuple) for item in operands):
            raise GraphError(f"{STATIC_ADVICE}. For arithmetic, make the list an array")
        # np.float64 is a float, so a complex on its left never asks NumPy.
        if operands[0].__class__ is complex and operands[-1].__class__ is np.float64:
            operands = operands[0], operands[1].item()
        if all(map(numbers.is_number, operands)):
            return numbers.arithmetic(ufunc, operands)
    return _power(*operands) if ufunc is np.power else call_ufunc(ufunc, *operands)


def _operate_in_place(ufunc: np.ufunc, target: Any, other: Any) -> Any:
    if ufunc is np.power:
        return _power(target, other, target)
    return call_ufunc(ufunc, target, other, out=target)


traces(divmod, gives=Gives.AS_IS, of_sizes=True)(partial(_operate, np.divmod))
for _name, _ufunc in _UFUNCS.items():
    traces(getattr(operator, _name), gives=Gives.AS_IS, of_sizes=True)(partial(_operate, _ufunc))
    if _in_place := getattr(operator, "i" + _name.rstrip("_"), None):
        traces(_in_place, gives=Gives.AS_IS, of_sizes=True)(partial(_operate_in_place, _ufunc))
