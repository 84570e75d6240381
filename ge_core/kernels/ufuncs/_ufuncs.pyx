"""Ufuncs for what NumPy does without one: selecting, searching and interpolating."""

cimport numpy as cnp
from libc.math cimport isnan, pow, powf
from libc.stdint cimport int64_t, uint32_t, uint64_t, uintptr_t
from libc.stdio cimport snprintf
from libc.string cimport memcpy

from ge_core._chain cimport fail

import numpy as np

cnp.import_array()
cnp.import_umath()


cdef extern from "numpy/ufuncobject.h":
    object PyUFunc_FromFuncAndDataAndSignature(
        void* loops, void* data, char* types, int loop_count, int inputs, int outputs,
        int identity, char* name, char* doc, int unused, char* signature,
    )
    int PyUFunc_None


# A ufunc borrows its name and tables for good.
cdef list borrowed = []
# Those that have been made, by name. Some names have several.
MADE = {}


cdef object make_ufunc(bytes name, dict loops, bytes signature=None):
    inputs, outputs = next(iter(loops)).split("->")
    types = bytes([np.dtype(code).num for key in loops for code in key.replace("->", "")])
    cdef cnp.ndarray table = np.array(list(loops.values()), np.uintp).T.copy()
    borrowed.append((name, types, table))
    ufunc = PyUFunc_FromFuncAndDataAndSignature(
        cnp.PyArray_GETPTR1(table, 0), cnp.PyArray_GETPTR1(table, 1), types, len(loops),
        len(inputs), len(outputs), PyUFunc_None, name, NULL, 0,
        NULL if signature is None else <char*>signature,
    )
    MADE.setdefault(ufunc.__name__, []).append(ufunc)
    return ufunc


cdef inline void select_items(
    char** args, npy_intp count, const npy_intp* steps, size_t itemsize
) noexcept nogil:
    cdef const char* flags = args[0]
    cdef const char* first = args[1]
    cdef const char* second = args[2]
    cdef char* out = args[3]
    cdef npy_intp flag_step = steps[0], first_step = steps[1], second_step = steps[2]
    cdef npy_intp out_step = steps[3]
    cdef uintptr_t mask
    for _ in range(count):
        # By arithmetic, since a branch on the data would be mispredicted.
        mask = -<uintptr_t>(flags[0] != 0)
        memcpy(out, <char*>(<uintptr_t>first & mask | <uintptr_t>second & ~mask), itemsize)
        flags += flag_step
        first += first_step
        second += second_step
        out += out_step


cdef void select(
    char** args, const npy_intp* counts, const npy_intp* steps, void* itemsize
) noexcept nogil:
    # Each constant size becomes one load and one store.
    if <size_t>itemsize == 8:
        select_items(args, counts[0], steps, 8)
    elif <size_t>itemsize == 4:
        select_items(args, counts[0], steps, 4)
    elif <size_t>itemsize == 1:
        select_items(args, counts[0], steps, 1)
    else:
        select_items(args, counts[0], steps, <size_t>itemsize)


cdef void* INDEX_ERROR = <void*>IndexError
cdef void* VALUE_ERROR = <void*>ValueError


cdef void from_start(
    char** args, const npy_intp* counts, const npy_intp* steps, void* _
) noexcept nogil:
    cdef int64_t index, size
    cdef char message[128]
    for i in range(counts[0]):
        index, size = (<int64_t*>at(args, steps, 0, i))[0], (<int64_t*>at(args, steps, 1, i))[0]
        if not -size <= index < size:
            snprintf(
                message, sizeof(message), "index %lld is out of bounds for an axis of size %lld",
                <long long>index, <long long>size,
            )
            fail(INDEX_ERROR, message)
            return
        (<int64_t*>at(args, steps, 2, i))[0] = index + size if index < 0 else index


cdef void compare_lengths(
    char** args, const npy_intp* counts, const npy_intp* steps, void* is_of_mask
) noexcept nogil:
    for i in range(counts[0]):
        (<int64_t*>at(args, steps, 2, i))[0] = (<int64_t*>at(args, steps, 0, i))[0]
        if (<int64_t*>at(args, steps, 0, i))[0] == (<int64_t*>at(args, steps, 1, i))[0]:
            continue
        if is_of_mask != NULL:
            fail(INDEX_ERROR, "a boolean index doesn't match the length of its axis")
        else:
            fail(VALUE_ERROR, "the value can't be broadcast to the array that it is written to")


ctypedef fused real:
    float
    double


cdef void raise_scalar(
    char** args, const npy_intp* counts, const npy_intp* steps, real* _
) noexcept nogil:
    cdef real base, exponent
    for i in range(counts[0]):
        base, exponent = (<real*>at(args, steps, 0, i))[0], (<real*>at(args, steps, 1, i))[0]
        (<real*>at(args, steps, 2, i))[0] = (
            powf(<float>base, <float>exponent) if real is float else pow(base, exponent)
        )


cdef void pair_parts(
    char** args, const npy_intp* counts, const npy_intp* steps, real* _
) noexcept nogil:
    for i in range(counts[0]):
        (<real*>at(args, steps, 2, i))[0] = (<real*>at(args, steps, 0, i))[0]
        (<real*>at(args, steps, 2, i))[1] = (<real*>at(args, steps, 1, i))[0]


cdef void round_to_top_half(
    char** args, const npy_intp* counts, const npy_intp* steps, void* _
) noexcept nogil:
    """To the nearest, with ties to even. NaN stays NaN."""
    cdef uint32_t bits
    for i in range(counts[0]):
        memcpy(&bits, at(args, steps, 0, i), sizeof(bits))
        if isnan((<float*>at(args, steps, 0, i))[0]):
            bits |= 1U << 22
        else:
            bits += 0x7fffU + (bits >> 16 & 1U)
        bits = bits >> 16 << 16
        memcpy(at(args, steps, 1, i), &bits, sizeof(bits))


ctypedef fused ordered:
    int64_t
    uint64_t
    double


cdef inline bint sorts_before(ordered a, ordered b) noexcept nogil:
    if ordered is double:
        return a < b or (isnan(b) and not isnan(a))
    else:
        return a < b


cdef inline npy_intp bisect(
    const char* items, npy_intp count, npy_intp step, ordered value, bint right
) noexcept nogil:
    cdef npy_intp low = 0, middle
    cdef ordered item
    while low < count:
        middle = (low + count) // 2
        item = (<ordered*>(items + middle * step))[0]
        if not sorts_before(value, item) if right else sorts_before(item, value):
            low = middle + 1
        else:
            count = middle
    return low


cdef void search(
    char** args, const npy_intp* counts, const npy_intp* steps, ordered* right
) noexcept nogil:
    for i in range(counts[0]):
        (<int64_t*>at(args, steps, 2, i))[0] = bisect(
            at(args, steps, 0, i), counts[1], steps[3], (<ordered*>at(args, steps, 1, i))[0],
            right != NULL,
        )


cdef inline double item_of(const char* items, npy_intp step, npy_intp index) noexcept nogil:
    return (<double*>(items + index * step))[0]


cdef inline double on_line(double x, double x0, double x1, double y0, double y1) noexcept nogil:
    cdef double slope = (y1 - y0) / (x1 - x0)
    cdef double y = slope * (x - x0) + y0
    # An infinite end gives NaN from one side, but maybe not from the other.
    if isnan(y):
        y = slope * (x - x1) + y1
    return y0 if isnan(y) and y0 == y1 else y


cdef void interpolate(
    char** args, const npy_intp* counts, const npy_intp* steps, void* _
) noexcept nogil:
    """From x, the points' xs and ys, and the values left and right of them."""
    cdef npy_intp below, count = counts[1], x_step = steps[6], y_step = steps[7]
    cdef const char* xs
    cdef const char* ys
    cdef double x, y
    for i in range(counts[0]):
        x = (<double*>at(args, steps, 0, i))[0]
        xs, ys = at(args, steps, 1, i), at(args, steps, 2, i)
        below = bisect(xs, count, x_step, x, True) - 1
        if isnan(x) and count > 1:
            y = x
        elif below < 0:
            y = (<double*>at(args, steps, 3, i))[0]
        elif x > item_of(xs, x_step, count - 1):
            y = (<double*>at(args, steps, 4, i))[0]
        elif below == count - 1 or x == item_of(xs, x_step, below):
            y = item_of(ys, y_step, below)
        else:
            y = on_line(
                x, item_of(xs, x_step, below), item_of(xs, x_step, below + 1),
                item_of(ys, y_step, below), item_of(ys, y_step, below + 1),
            )
        (<double*>at(args, steps, 5, i))[0] = y


cdef object make_search(bytes name, bint right):
    loops = {
        "ll->l": (<uintptr_t>&search[int64_t], right),
        "LL->l": (<uintptr_t>&search[uint64_t], right),
        "dd->l": (<uintptr_t>&search[double], right),
    }
    return make_ufunc(name, loops, b"(n),()->()")


where = make_ufunc(
    b"where",
    {f"?{c}{c}->{c}": (<uintptr_t>&select, np.dtype(c).itemsize) for c in "?bBhHiIlLefdFD"},
)
# (index, size) to an index from 0, or an IndexError.
checked_index = make_ufunc(b"checked_index", {"ll->l": (<uintptr_t>&from_start, 0)})
mask_length = make_ufunc(b"mask_length", {"ll->l": (<uintptr_t>&compare_lengths, 1)})
written_size = make_ufunc(b"written_size", {"ll->l": (<uintptr_t>&compare_lengths, 0)})
# NumPy's scalars use the C library's pow, and its arrays may not.
scalar_power = make_ufunc(
    b"scalar_power",
    {"ff->f": (<uintptr_t>&raise_scalar[float], 0), "dd->d": (<uintptr_t>&raise_scalar[double], 0)},
)
# Unlike `real + 1j * imag`, it leaves the real part alone when the other is infinite.
make_complex = make_ufunc(
    b"make_complex",
    {"ff->F": (<uintptr_t>&pair_parts[float], 0), "dd->D": (<uintptr_t>&pair_parts[double], 0)},
)
nearest_bfloat16 = make_ufunc(b"nearest_bfloat16", {"f->f": (<uintptr_t>&round_to_top_half, 0)})
search_left = make_search(b"search_left", False)
search_right = make_search(b"search_right", True)
interp = make_ufunc(b"interp", {"ddddd->d": (<uintptr_t>&interpolate, 0)}, b"(),(n),(n),(),()->()")
