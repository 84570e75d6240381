"""Gufuncs for recursive filters, in the transposed second direct form and in SciPy's order."""

from libc.stdint cimport uintptr_t
from numpy cimport npy_intp

from ge_core.kernels.ufuncs._ufuncs cimport at, make_ufunc


ctypedef fused real:
    float
    double


cdef inline real* item(char* start, npy_intp offset, real* _) noexcept nogil:
    return <real*>(start + offset)


cdef void filter_by_sections(
    char** args, const npy_intp* counts, const npy_intp* steps, real* kind
) noexcept nogil:
    """From the sections, the signal and the state, to the output and the new state."""
    cdef npy_intp i, section, n, step
    cdef real x, y, b0, b1, b2, a1, a2, first, second
    cdef char* row
    cdef char* source
    cdef char* out
    for i in range(counts[0]):
        source, step, out = at(args, steps, 1, i), steps[7], at(args, steps, 3, i)
        for section in range(counts[1]):
            row = at(args, steps, 0, i) + section * steps[5]
            b0, b1 = item(row, 0, kind)[0], item(row, steps[6], kind)[0]
            b2, a1 = item(row, 2 * steps[6], kind)[0], item(row, 4 * steps[6], kind)[0]
            a2 = item(row, 5 * steps[6], kind)[0]
            row = at(args, steps, 2, i) + section * steps[8]
            first, second = item(row, 0, kind)[0], item(row, steps[9], kind)[0]
            for n in range(counts[3]):
                x = item(source, n * step, kind)[0]
                y = b0 * x + first
                first = b1 * x - a1 * y + second
                second = b2 * x - a2 * y
                item(out, n * steps[10], kind)[0] = y
            row = at(args, steps, 4, i) + section * steps[11]
            item(row, 0, kind)[0], item(row, steps[12], kind)[0] = first, second
            source, step = out, steps[10]


cdef void filter_directly(
    char** args, const npy_intp* counts, const npy_intp* steps, real* kind
) noexcept nogil:
    """From b and a, less their first items, b[0], the signal and the state. There is some state."""
    cdef npy_intp i, n, k, last = counts[1] - 1
    cdef real x, y, gain
    cdef char* b
    cdef char* a
    cdef char* state
    for i in range(counts[0]):
        b, a, state = at(args, steps, 0, i), at(args, steps, 1, i), at(args, steps, 6, i)
        gain = item(at(args, steps, 2, i), 0, kind)[0]
        for k in range(counts[1]):
            item(state, k * steps[12], kind)[0] = item(
                at(args, steps, 4, i), k * steps[10], kind
            )[0]
        for n in range(counts[2]):
            x = item(at(args, steps, 3, i), n * steps[9], kind)[0]
            y = item(state, 0, kind)[0] + gain * x
            for k in range(last):
                item(state, k * steps[12], kind)[0] = (
                    item(state, (k + 1) * steps[12], kind)[0] + x * item(b, k * steps[7], kind)[0]
                    - y * item(a, k * steps[8], kind)[0]
                )
            item(state, last * steps[12], kind)[0] = (
                x * item(b, last * steps[7], kind)[0] - y * item(a, last * steps[8], kind)[0]
            )
            item(at(args, steps, 5, i), n * steps[11], kind)[0] = y


# There must be a section, each must have 6 coefficients, and the state of each 2 items.
sections = make_ufunc(
    b"sosfilt",
    {
        "fff->ff": (<uintptr_t>&filter_by_sections[float], 0),
        "ddd->dd": (<uintptr_t>&filter_by_sections[double], 0),
    },
    b"(s,c),(n),(s,z)->(n),(s,z)",
)
direct = make_ufunc(
    b"lfilter",
    {
        "fffff->ff": (<uintptr_t>&filter_directly[float], 0),
        "ddddd->dd": (<uintptr_t>&filter_directly[double], 0),
    },
    b"(k),(k),(),(n),(k)->(n),(k)",
)
