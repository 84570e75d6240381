"""Code for one step of an elementwise loop, which gives the same bits as that loop.

A formula may add a *doubt*: a run-time flag for a rare case that it doesn't handle, such as an
overflow. If the flag is set, the ordinary kernel does the whole task, so errors and special values
are exactly the kernel's.
"""

from __future__ import annotations

import functools
import struct
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ge_core.engines import tiers
from ge_core.engines.llvm.listing import Task
from ge_core.engines.llvm.places import Registers, alternatives
from ge_core.engines.llvm.source import Lanes, Source, address, is_plain, literal
from ge_core.engines.numpy.loops import loop_address
from ge_core.graph.types import BOOL, FLOAT64, INT64, DType
from ge_core.kernels.ufuncs import _numbers, _ufuncs
from ge_core.ops.elementwise import CAST, RELU

_CLIP: Any = np._core.umath.clip  # type: ignore[attr-defined]


class Step:
    """What a formula gets besides its operands."""

    def __init__(self, source: Source, task: Task) -> None:
        self.source, self.task = source, task
        self.doubts: list[Lanes] = []
        self.failure = ""  # the block in which the kernel fails, if any path leads there

    def fail_if(self, flag: Lanes) -> None:
        """Jumps to the kernel, for a case in which it surely fails. Unlike a doubt, this never
        returns."""
        self.failure = self.failure or self.source.new_blocks(1)[0]
        (passed,) = self.source.new_blocks(1)
        self.source.branch(flag, self.failure, passed, is_rare=True)
        self.source.start(passed)


class Formula(NamedTuple):
    write: Callable[..., Lanes]
    kinds: str = "biuf"  # of its operands
    is_scalar: bool = False  # it branches, calls or has doubts, and so takes no vector


def _by_kind(real: str, integer: str = "") -> Formula:
    def write(step: Step, a: Lanes, b: Lanes) -> Lanes:
        return step.source.apply(real if a.dtype.kind == "f" else integer, a, b)

    return Formula(write, "iuf" if integer else "f")


def _intrinsic(name: str) -> Formula:
    return Formula(lambda step, *operands: step.source.intrinsic(name, *operands), "f")


def _like(x: Lanes, number: float) -> Lanes:
    return literal(number, x.dtype, x.width)


def _truth(source: Source, x: Lanes) -> Lanes:
    return source.compare("ne", x, 0)


def _comparison(relation: str, step: Step, a: Lanes, b: Lanes) -> Lanes:
    source = step.source
    if a.dtype == BOOL:  # any byte but 0 is true
        a, b = (source.as_bools(_truth(source, x)) for x in (a, b))
    return source.as_bools(source.compare(relation, a, b))


def _logical(instruction: str, step: Step, a: Lanes, b: Lanes) -> Lanes:
    source = step.source
    return source.as_bools(source.apply(instruction, _truth(source, a), _truth(source, b)))


def _bitwise(instruction: str, step: Step, a: Lanes, b: Lanes) -> Lanes:
    if a.dtype == BOOL:
        return _logical(instruction, step, a, b)
    return step.source.apply(instruction, a, b)


def _logical_not(step: Step, x: Lanes) -> Lanes:
    return step.source.as_bools(step.source.compare("eq", x, 0))


def _invert(step: Step, x: Lanes) -> Lanes:
    if x.dtype == BOOL:
        return _logical_not(step, x)
    return step.source.apply("xor", x, _like(x, ~x.dtype.type(0)))


def _negative(step: Step, x: Lanes) -> Lanes:
    if x.dtype.kind == "f":
        negated = Lanes(step.source.get(f"fneg {x.typed}"), x.dtype, x.width)
        return step.source.intrinsic("arithmetic.fence", negated)  # or a + -b would become a - b
    return step.source.apply("sub", _like(x, 0), x)


def _absolute(step: Step, x: Lanes) -> Lanes:
    if x.dtype.kind == "f":
        return step.source.intrinsic("fabs", x)
    return step.source.select(step.source.compare("lt", x, 0), _negative(step, x), x)


def _sign(step: Step, x: Lanes) -> Lanes:
    source, result = step.source, x
    for relation, number in ("eq", 0), ("lt", -1), ("gt", 1):
        result = source.select(source.compare(relation, x, 0), _like(x, number), result)
    return result


def _magnitude_test(relation: str, step: Step, x: Lanes) -> Lanes:
    source = step.source
    return source.as_bools(source.compare(relation, source.intrinsic("fabs", x), np.inf))


@functools.cache
def _tie_winner(ufunc: np.ufunc, dtype: DType, are_repeated: Sequence[bool]) -> int | None:
    """Which of its first two operands NumPy's loop gives for 0.0 and -0.0. That varies with its
    version, the processor and the strides. None if it isn't always the same one."""
    winners = set[int]()
    for length in (2, 3, 67):
        for zeros in (0.0, -0.0), (-0.0, 0.0):
            # For clip, the tie is with each bound in turn.
            cases = [zeros] if ufunc.nin == 2 else [(*zeros, 1), (zeros[0], -1, zeros[1])]
            for case in cases:
                shapes = [() if is_repeated else length for is_repeated in are_repeated]
                operands = map(partial(np.full, dtype=dtype), shapes, case)
                result = ufunc(*operands, out=np.empty(length, dtype))
                winners.update((np.signbit(result) != np.signbit(zeros[0])).tolist())
    return int(winners.pop()) if len(winners) == 1 else None


def _winner(task: Task) -> int | None:
    dtype, are_repeated = task.outputs[0].dtype, tuple(not x.strides[-1] for x in task.inputs)
    return _tie_winner(task.kernel.loop.function, dtype, are_repeated) if dtype.kind == "f" else 0


def _extreme(relation: str, step: Step, a: Lanes, b: Lanes) -> Lanes:
    source = step.source
    # A nonzero literal can't tie with a zero of either sign.
    if _winner(step.task) and not b.number:
        a, b = b, a
    result = source.select(source.compare(relation, b, a), b, a)
    return source.select(source.compare("ne", b, b), b, result)


def _clip(step: Step, x: Lanes, low: Lanes, high: Lanes) -> Lanes:
    return _extreme("lt", step, _extreme("gt", step, x, low), high)


def _cast(step: Step, x: Lanes) -> Lanes:
    source, dtype = step.source, step.task.outputs[0].dtype
    if dtype == BOOL or x.dtype == BOOL:
        x = source.as_bools(_truth(source, x))
    if dtype.kind == "f" and x.dtype.kind != "f":
        return source.convert("sitofp" if x.dtype.kind == "i" else "uitofp", x, dtype)
    if dtype.kind != "f" and x.dtype.kind == "f":
        limits = np.iinfo(dtype)
        _doubt_outside(step, x, limits.min, float(limits.max + 1))
        return source.convert("fptosi" if dtype.kind == "i" else "fptoui", x, dtype)
    if dtype.itemsize == x.dtype.itemsize:
        return Lanes(x.name, dtype, x.width)
    if dtype.itemsize < x.dtype.itemsize:
        return source.convert("fptrunc" if dtype.kind == "f" else "trunc", x, dtype)
    return source.convert({"f": "fpext", "i": "sext"}.get(x.dtype.kind, "zext"), x, dtype)


def _doubt_outside(step: Step, x: Lanes, low: Any, end: Any) -> None:
    source = step.source
    inside = source.apply("and", source.compare("ge", x, low), source.compare("lt", x, end))
    step.doubts.append(source.negated(inside))


def _checked(name: str, step: Step, a: Lanes, b: Lanes) -> Lanes:
    source, pair = step.source, "{i64, i1}"
    both = source.intrinsic(f"{name}.with.overflow", a, b, result=pair)
    result = Lanes(source.get(f"extractvalue {pair} {both}, 0"), INT64)
    step.fail_if(Lanes(source.get(f"extractvalue {pair} {both}, 1"), None))
    return result


def _floored(is_quotient: bool, step: Step, a: Lanes, b: Lanes) -> Lanes:
    source, sign = step.source, "s" if a.dtype.kind == "i" else "u"
    if not (b.number is not None and b.number > 0):
        step.doubts.append(is_odd := source.compare("le", b, 0))
        b = source.select(is_odd, _like(b, 1), b)  # or the processor might trap
    rest = source.apply(f"{sign}rem", a, b)
    is_below = source.compare("lt", rest, 0)
    if not is_quotient:
        return source.select(is_below, source.apply("add", rest, b), rest)
    quotient = source.apply(f"{sign}div", a, b)
    return source.select(is_below, source.apply("sub", quotient, _like(a, 1)), quotient)


def _remainder(step: Step, a: Lanes, b: Lanes) -> Lanes:
    """np.remainder. For floats it handles only values that wrap around at most once, as a phase
    does, since fmod is exact there."""
    if a.dtype.kind != "f":
        return _floored(False, step, a, b)
    source, zero = step.source, _like(a, 0)
    wrapped = source.select(source.compare("ge", a, b), source.apply("fsub", a, b), a)
    wrapped = source.select(source.compare("lt", a, zero), source.apply("fadd", a, b), wrapped)
    is_usual = source.apply(
        "and", source.compare("gt", wrapped, 0), source.compare("lt", wrapped, b)
    )
    step.doubts.append(source.negated(is_usual))
    return wrapped


def _checked_left_shift(step: Step, a: Lanes, b: Lanes) -> Lanes:
    source = step.source
    _doubt_outside(step, b, 0, 64)
    count = source.apply("and", b, _like(b, 63))  # a larger shift gives LLVM's poison value
    result = source.apply("shl", a, count)
    step.doubts.append(source.compare("ne", source.apply("ashr", result, count), a))
    return result


def _shifted(is_left: bool, step: Step, a: Lanes, b: Lanes) -> Lanes:
    _doubt_outside(step, b, 0, 8 * a.dtype.itemsize)
    return step.source.apply("shl" if is_left else "ashr" if a.dtype.kind == "i" else "lshr", a, b)


def _call_math(ufunc: np.ufunc, step: Step, *operands: Lanes) -> Lanes:
    function = address(loop_address(ufunc, (FLOAT64,) * ufunc.nargs)[1])
    listed = ", ".join(x.typed for x in operands)
    return Lanes(step.source.get(f"call double {function}({listed})"), FLOAT64)


def _power(step: Step, base: Lanes, exponent: Lanes) -> Lanes:
    """Calls the C library's pow, or computes a square by multiplying where that gives the same
    bits.

    Linux's C libraries give a power within 0.52 of a unit in the last place. So they give the
    rounded square too, unless the exact square lies almost halfway between two doubles.
    """
    source, call = step.source, partial(_call_math, _numbers.MATH["pow"], step, base, exponent)
    if exponent.number != 2 or not tiers.active.has_fma or sys.platform != "linux":
        return call()
    square, result = source.apply("fmul", base, base), Registers(source, FLOAT64, 1)
    error = source.intrinsic("fma", base, base, _negative(step, square))
    nudged = source.intrinsic("fma", error, _like(base, 0.5 / 0.46), square)
    is_normal = source.compare("gt", square, 1e-280)
    is_clear = source.apply("and", source.compare("eq", nudged, square), is_normal)
    unclear, clear = source.new_blocks(2)
    source.branch(source.negated(is_clear), unclear, clear, is_rare=True)
    result.store(0, square)
    alternatives(
        source, [result], [(unclear, lambda: result.store(0, call())), (clear, lambda: None)]
    )
    return result.load(0, FLOAT64)


def _finite(write: Callable[..., Lanes]) -> Formula:
    """The formula for a function of Python's math module, which raises only where its result isn't
    finite."""

    def checked(step: Step, *operands: Lanes) -> Lanes:
        source, result = step.source, write(step, *operands)
        size = source.intrinsic("fabs", result)
        step.doubts.append(source.negated(source.compare("lt", size, np.inf)))
        return result

    return Formula(checked, "f", is_scalar=True)


def _divisor(step: Step, x: Lanes) -> Lanes:
    step.doubts.append(step.source.compare("eq", x, 0))
    return x


def _in_range(step: Step, x: Lanes, low: Lanes, high: Lanes) -> Lanes:
    step.doubts.extend([step.source.compare("lt", x, low), step.source.compare("gt", x, high)])
    return x


def checked_index(step: Step, index: Lanes, size: Lanes) -> Lanes:
    source = step.source
    if size.number is not None and source.ceiling(index) < size.number:
        return index
    index = source.select(source.compare("lt", index, 0), source.apply("add", index, size), index)
    step.fail_if(Lanes(source.get(f"icmp uge {index.typed}, {size}"), None))
    source.checks_indices = True
    if size.number is not None and size.number > 0:
        source.ceilings[index.name] = int(size.number) - 1
    return index


_RELATIONS = {
    np.equal: "eq", np.not_equal: "ne", np.less: "lt", np.less_equal: "le", np.greater: "gt",
    np.greater_equal: "ge",
}  # fmt: skip
_ROUNDINGS = {np.floor: "floor", np.ceil: "ceil", np.trunc: "trunc", np.rint: "rint"}
_MULTIPLY = _by_kind("fmul", "mul")
_INTEGER = _numbers.INTEGER
_FORMULAS: dict[object, Formula] = {
    np.add: _by_kind("fadd", "add"),
    np.subtract: _by_kind("fsub", "sub"),
    np.multiply: _MULTIPLY,
    np.divide: _by_kind("fdiv"),
    np.square: Formula(lambda step, x: _MULTIPLY.write(step, x, x), "iuf"),
    np.reciprocal: Formula(lambda step, x: step.source.apply("fdiv", _like(x, 1), x), "f"),
    np.positive: Formula(lambda step, x: x, "iuf"),
    np.negative: Formula(_negative, "iuf"),
    np.absolute: Formula(_absolute, "if"),
    np.sign: Formula(_sign, "if"),
    np.fabs: _intrinsic("fabs"),
    np.sqrt: _intrinsic("sqrt"),
    np.copysign: _intrinsic("copysign"),
    **{ufunc: _intrinsic(name) for ufunc, name in _ROUNDINGS.items()},
    **{ufunc: Formula(partial(_comparison, name)) for ufunc, name in _RELATIONS.items()},
    np.logical_and: Formula(partial(_logical, "and")),
    np.logical_or: Formula(partial(_logical, "or")),
    np.logical_xor: Formula(partial(_logical, "xor")),
    np.logical_not: Formula(_logical_not),
    np.bitwise_and: Formula(partial(_bitwise, "and"), "biu"),
    np.bitwise_or: Formula(partial(_bitwise, "or"), "biu"),
    np.bitwise_xor: Formula(partial(_bitwise, "xor"), "biu"),
    np.invert: Formula(_invert, "biu"),
    np.isnan: Formula(lambda step, x: _comparison("ne", step, x, x), "f"),
    np.isinf: Formula(partial(_magnitude_test, "eq"), "f"),
    np.isfinite: Formula(partial(_magnitude_test, "lt"), "f"),
    np.maximum: Formula(partial(_extreme, "gt"), "iuf"),
    np.minimum: Formula(partial(_extreme, "lt"), "iuf"),
    _CLIP: Formula(_clip, "iuf"),
    np.floor_divide: Formula(partial(_floored, True), "iu", is_scalar=True),
    np.remainder: Formula(_remainder, "iuf", is_scalar=True),
    np.left_shift: Formula(partial(_shifted, True), "iu", is_scalar=True),
    np.right_shift: Formula(partial(_shifted, False), "iu", is_scalar=True),
    _ufuncs.where: Formula(lambda step, c, a, b: step.source.select(_truth(step.source, c), a, b)),
    _ufuncs.checked_index: Formula(checked_index, is_scalar=True),
    _ufuncs.scalar_power: Formula(_power, "f", is_scalar=True),
    _INTEGER["add"]: Formula(partial(_checked, "sadd"), is_scalar=True),
    _INTEGER["subtract"]: Formula(partial(_checked, "ssub"), is_scalar=True),
    _INTEGER["multiply"]: Formula(partial(_checked, "smul"), is_scalar=True),
    _INTEGER["floor_divide"]: Formula(partial(_floored, True), is_scalar=True),
    _INTEGER["remainder"]: Formula(partial(_floored, False), is_scalar=True),
    _INTEGER["left_shift"]: Formula(_checked_left_shift, is_scalar=True),
    _INTEGER["right_shift"]: Formula(partial(_shifted, False), is_scalar=True),
    **{ufunc: _finite(partial(_call_math, ufunc)) for ufunc in _numbers.MATH.values()},
    _numbers.MATH["sqrt"]: _finite(_intrinsic("sqrt").write),
    _numbers.float_power: _finite(_power),
    _numbers.divisor: Formula(_divisor, is_scalar=True),
    _numbers.in_range: Formula(_in_range, is_scalar=True),
    _numbers.to_int: Formula(_cast, is_scalar=True),
    RELU: Formula(
        lambda step, x: step.source.select(step.source.compare("le", x, 0), _like(x, 0), x), "f"
    ),
    CAST: Formula(_cast),
}


def formula_of(task: Task) -> Formula | None:
    """The formula for the task's elementwise loop, or None if machine code has none."""
    function = task.kernel.loop and task.kernel.loop.function
    if (formula := _FORMULAS.get(function)) is None:
        return None
    dtypes, result = [operand.dtype for operand in task.inputs], task.outputs[0].dtype
    dtypes = dtypes[1:] if function is _ufuncs.where else dtypes
    if len({*dtypes}) > 1 or dtypes[0].kind not in formula.kinds:
        return None
    if not (is_plain(dtypes[0]) and is_plain(result)):
        return None
    if function in (np.maximum, np.minimum, _CLIP) and _winner(task) is None:
        return None
    if function is _ufuncs.scalar_power and result != FLOAT64:
        return None
    is_truncation = function is CAST and dtypes[0].kind == "f" and result.kind in "iu"
    return formula._replace(is_scalar=True) if is_truncation else formula


def inner_loop(task: Task) -> tuple[int, int]:
    """The address and the data of the loop that the task's kernel drives."""
    return struct.unpack("PP", task.params)
