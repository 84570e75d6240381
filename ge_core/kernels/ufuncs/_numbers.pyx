"""Ufuncs that mean what Python's numbers and math module do, and so raise where NumPy warns."""

from libc cimport math
from libc.stdint cimport INT64_MIN, int64_t, uint64_t, uintptr_t
from libc.stdio cimport snprintf
from numpy cimport npy_intp

from ge_core._chain cimport fail
from ge_core.kernels.ufuncs._ufuncs cimport at, make_ufunc

from ge_core.errors import GraphError


cdef extern from * nogil:
    bint add_overflows "__builtin_add_overflow"(int64_t a, int64_t b, int64_t* result)
    bint subtract_overflows "__builtin_sub_overflow"(int64_t a, int64_t b, int64_t* result)
    bint multiply_overflows "__builtin_mul_overflow"(int64_t a, int64_t b, int64_t* result)


cdef void* GRAPH_ERROR = <void*>GraphError
cdef void* OVERFLOW_ERROR = <void*>OverflowError
cdef void* VALUE_ERROR = <void*>ValueError
cdef void* ZERO_DIVISION_ERROR = <void*>ZeroDivisionError

cdef enum:
    ADD, SUBTRACT, MULTIPLY, FLOOR_DIVIDE, REMAINDER, POWER, LEFT_SHIFT, RIGHT_SHIFT

ctypedef double (*Unary)(double) noexcept nogil
ctypedef double (*Binary)(double, double) noexcept nogil


cdef void outgrow() noexcept nogil:
    fail(
        GRAPH_ERROR,
        "a Python int outgrew int64; use a float, or name the argument in static_argnames",
    )


cdef bint power_overflows(int64_t base, int64_t exponent, int64_t* result) noexcept nogil:
    result[0] = 1
    while exponent:
        if exponent & 1 and multiply_overflows(result[0], base, result):
            return True
        exponent >>= 1
        if exponent and multiply_overflows(base, base, &base):
            return True
    return False


cdef inline bint overflows(int operation, int64_t a, int64_t b, int64_t* result) noexcept nogil:
    if operation == ADD:
        return add_overflows(a, b, result)
    if operation == SUBTRACT:
        return subtract_overflows(a, b, result)
    if operation == MULTIPLY:
        return multiply_overflows(a, b, result)
    if operation == POWER:
        return power_overflows(a, b, result)
    if operation == RIGHT_SHIFT:
        result[0] = a >> min(b, 63)
        return False
    if operation == LEFT_SHIFT:
        result[0] = <int64_t>(<uint64_t>a << min(b, 63))
        return a != 0 and (b > 63 or result[0] >> b != a)
    if b == -1:  # the processor traps on the lowest integer
        result[0] = 0
        return operation == FLOOR_DIVIDE and subtract_overflows(0, a, result)
    cdef bint rounds_down = a % b != 0 and (a < 0) != (b < 0)
    result[0] = a // b - rounds_down if operation == FLOOR_DIVIDE else a % b + b * rounds_down
    return False


cdef void on_integers(
    char** args, const npy_intp* counts, const npy_intp* steps, void* data
) noexcept nogil:
    cdef int operation = <uintptr_t>data
    cdef int64_t a, b
    for i in range(counts[0]):
        a, b = (<int64_t*>at(args, steps, 0, i))[0], (<int64_t*>at(args, steps, 1, i))[0]
        if b == 0 and operation in (FLOOR_DIVIDE, REMAINDER):
            fail(ZERO_DIVISION_ERROR, "integer division or modulo by zero")
        elif b < 0 and operation in (LEFT_SHIFT, RIGHT_SHIFT):
            fail(VALUE_ERROR, "negative shift count")
        elif b < 0 and operation == POWER:
            fail(GRAPH_ERROR, "an int to a negative power is a float; make the base a float")
        elif overflows(operation, a, b, <int64_t*>at(args, steps, 2, i)):
            outgrow()


cdef void check_divisor(
    char** args, const npy_intp* counts, const npy_intp* steps, void* parts
) noexcept nogil:
    cdef const double* value
    cdef Py_ssize_t last = <Py_ssize_t>parts - 1
    for i in range(counts[0]):
        value = <double*>at(args, steps, 0, i)
        if value[0] == 0 and value[last] == 0:
            fail(ZERO_DIVISION_ERROR, "division by zero")
        for part in range(last + 1):
            (<double*>at(args, steps, 1, i))[part] = value[part]


cdef void raise_float(
    char** args, const npy_intp* counts, const npy_intp* steps, void* _
) noexcept nogil:
    cdef double a, b, result
    for i in range(counts[0]):
        a, b = (<double*>at(args, steps, 0, i))[0], (<double*>at(args, steps, 1, i))[0]
        (<double*>at(args, steps, 2, i))[0] = result = math.pow(a, b)
        if math.isfinite(result) or not (math.isfinite(a) and math.isfinite(b)):
            continue
        if a == 0:
            fail(ZERO_DIVISION_ERROR, "0.0 cannot be raised to a negative power")
        elif math.isnan(result):
            fail(GRAPH_ERROR, "a negative float to a fractional power is complex; use np.power")
        else:
            fail(OVERFLOW_ERROR, "numerical result out of range")


cdef void truncate(
    char** args, const npy_intp* counts, const npy_intp* steps, void* _
) noexcept nogil:
    cdef double value
    for i in range(counts[0]):
        value = (<double*>at(args, steps, 0, i))[0]
        if <double>INT64_MIN <= value < -<double>INT64_MIN:
            (<int64_t*>at(args, steps, 1, i))[0] = <int64_t>value
        elif math.isnan(value):
            fail(VALUE_ERROR, "cannot convert float NaN to integer")
        elif math.isinf(value):
            fail(OVERFLOW_ERROR, "cannot convert float infinity to integer")
        else:
            outgrow()


cdef void check_range(
    char** args, const npy_intp* counts, const npy_intp* steps, void* _
) noexcept nogil:
    cdef int64_t value, lowest, highest
    cdef char message[128]
    for i in range(counts[0]):
        value = (<int64_t*>at(args, steps, 3, i))[0] = (<int64_t*>at(args, steps, 0, i))[0]
        lowest, highest = (<int64_t*>at(args, steps, 1, i))[0], (<int64_t*>at(args, steps, 2, i))[0]
        if not lowest <= value <= highest:
            snprintf(
                message, sizeof(message), "Python integer %lld out of bounds, %lld to %lld",
                <long long>value, <long long>lowest, <long long>highest,
            )
            fail(OVERFLOW_ERROR, message)


cdef inline void check_result(double result, double a, double b, bint grows) noexcept nogil:
    """An infinity from finite numbers is an overflow if the function grows, and else a pole."""
    if math.isinf(result) and math.isfinite(a) and math.isfinite(b):
        if grows:
            fail(OVERFLOW_ERROR, "math range error")
        else:
            fail(VALUE_ERROR, "math domain error")
    elif math.isnan(result) and not (math.isnan(a) or math.isnan(b)):
        fail(VALUE_ERROR, "math domain error")


cdef void math_unary(
    char** args, const npy_intp* counts, const npy_intp* steps, void* function
) noexcept nogil:
    cdef double x, result
    for i in range(counts[0]):
        x = (<double*>at(args, steps, 0, i))[0]
        (<double*>at(args, steps, 1, i))[0] = result = (<Unary>function)(x)
        check_result(result, x, x, math.fabs(x) > 1)  # every pole is at 0, 1 or -1


cdef void math_binary(
    char** args, const npy_intp* counts, const npy_intp* steps, void* function
) noexcept nogil:
    cdef double a, b, result
    for i in range(counts[0]):
        a, b = (<double*>at(args, steps, 0, i))[0], (<double*>at(args, steps, 1, i))[0]
        (<double*>at(args, steps, 2, i))[0] = result = (<Binary>function)(a, b)
        check_result(result, a, b, a != 0)


cdef object unary(str name, Unary function):
    return make_ufunc(name.encode(), {"d->d": (<uintptr_t>&math_unary, <uintptr_t>function)})


cdef object binary(str name, Binary function):
    return make_ufunc(name.encode(), {"dd->d": (<uintptr_t>&math_binary, <uintptr_t>function)})


INTEGER = {
    name: make_ufunc(f"int_{name}".encode(), {"ll->l": (<uintptr_t>&on_integers, operation)})
    for name, operation in [
        ("add", ADD), ("subtract", SUBTRACT), ("multiply", MULTIPLY),
        ("floor_divide", FLOOR_DIVIDE), ("remainder", REMAINDER), ("power", POWER),
        ("left_shift", LEFT_SHIFT), ("right_shift", RIGHT_SHIFT),
    ]
}
MATH = {
    ufunc.__name__: ufunc
    for ufunc in [
        unary("acos", math.acos), unary("acosh", math.acosh), unary("asin", math.asin),
        unary("asinh", math.asinh), unary("atan", math.atan), unary("atanh", math.atanh),
        unary("cbrt", math.cbrt), unary("cos", math.cos), unary("cosh", math.cosh),
        unary("erf", math.erf), unary("erfc", math.erfc), unary("exp", math.exp),
        unary("exp2", math.exp2), unary("expm1", math.expm1), unary("log", math.log),
        unary("log10", math.log10), unary("log1p", math.log1p), unary("log2", math.log2),
        unary("sin", math.sin), unary("sinh", math.sinh), unary("sqrt", math.sqrt),
        unary("tan", math.tan), unary("tanh", math.tanh), binary("atan2", math.atan2),
        binary("fmod", math.fmod), binary("pow", math.pow), binary("remainder", math.remainder),
    ]
}
# These two pass their first operand on, or raise.
divisor = make_ufunc(
    b"divisor", {"d->d": (<uintptr_t>&check_divisor, 1), "D->D": (<uintptr_t>&check_divisor, 2)}
)
in_range = make_ufunc(b"in_range", {"lll->l": (<uintptr_t>&check_range, 0)})
float_power = make_ufunc(b"float_power", {"dd->d": (<uintptr_t>&raise_float, 0)})
to_int = make_ufunc(b"to_int", {"d->l": (<uintptr_t>&truncate, 0)})
