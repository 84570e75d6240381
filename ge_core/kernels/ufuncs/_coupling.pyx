"""Turns the probabilities of pairs of classes into one for each class (Wu, Lin and Weng, 2004)."""

from libc.math cimport fabs
from libc.stdint cimport uintptr_t
from numpy cimport npy_intp

from ge_core.kernels.ufuncs._ufuncs cimport at, make_ufunc


cdef enum:
    MOST_SWEEPS = 100

# As libsvm stops, so that a model gives the probabilities that its author saw.
cdef double TOLERANCE = 0.005


cdef struct Line:
    char* start
    npy_intp step


cdef inline double* item(Line line, npy_intp i) noexcept nogil:
    return <double*>(line.start + i * line.step)


cdef inline Line row_of(Line rows, npy_intp step, npy_intp i) noexcept nogil:
    return Line(<char*>item(rows, i), step)


cdef void fill_form(Line pairs, Line form, npy_intp step, npy_intp count) noexcept nogil:
    """The matrix of the quadratic form that the probabilities minimise."""
    cdef npy_intp i, j, pair = 0
    cdef double wins
    for i in range(count):
        item(row_of(form, step, i), i)[0] = 0
    for i in range(count):
        for j in range(i + 1, count):
            wins = item(pairs, pair)[0]
            item(row_of(form, step, i), i)[0] += (1 - wins) * (1 - wins)
            item(row_of(form, step, j), j)[0] += wins * wins
            item(row_of(form, step, i), j)[0] = wins * (wins - 1)
            item(row_of(form, step, j), i)[0] = wins * (wins - 1)
            pair += 1


cdef void minimise(Line form, npy_intp step, Line p, Line slope, npy_intp count) noexcept nogil:
    cdef npy_intp i, j
    cdef double level, error, move, shrink, total
    cdef Line row
    for i in range(count):
        item(p, i)[0] = 1.0 / count
    for _ in range(MOST_SWEEPS):
        level = error = 0
        for i in range(count):
            row, total = row_of(form, step, i), 0
            for j in range(count):
                total += item(row, j)[0] * item(p, j)[0]
            item(slope, i)[0] = total
            level += item(p, i)[0] * total
        for i in range(count):
            error = max(error, fabs(item(slope, i)[0] - level))
        if error < TOLERANCE / count:
            return
        for i in range(count):
            row = row_of(form, step, i)
            move = (level - item(slope, i)[0]) / item(row, i)[0]
            shrink = 1 / (1 + move)
            item(p, i)[0] += move
            level = (level + move * (move * item(row, i)[0] + 2 * item(slope, i)[0])) * shrink**2
            for j in range(count):
                item(slope, j)[0] = (item(slope, j)[0] + move * item(row, j)[0]) * shrink
                item(p, j)[0] *= shrink


cdef void couple_rows(
    char** args, const npy_intp* counts, const npy_intp* steps, void* _
) noexcept nogil:
    """The last two outputs are scratch."""
    cdef npy_intp i, count = counts[2]
    cdef Line form
    if counts[1] != count * (count - 1) // 2:
        return
    for i in range(counts[0]):
        form = Line(at(args, steps, 3, i), steps[7])
        fill_form(Line(at(args, steps, 0, i), steps[4]), form, steps[8], count)
        minimise(
            form, steps[8], Line(at(args, steps, 1, i), steps[5]),
            Line(at(args, steps, 2, i), steps[6]), count,
        )


couple = make_ufunc(b"couple", {"d->ddd": (<uintptr_t>&couple_rows, 0)}, b"(p)->(k),(k),(k,k)")
