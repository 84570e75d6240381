"""Gufuncs for numpy.linalg on float64 and complex128. NumPy too computes float32 in those.

A tiny, well-conditioned real matrix is factorised here. Any other goes to NumPy's LAPACK loop, so
NumPy alone decides what is singular.
"""

from libc.math cimport fabs, log, sqrt
from libc.stdint cimport uintptr_t
from libc.string cimport memcpy
from numpy cimport npy_intp

from ge_core._chain cimport fail
from ge_core.kernels.ufuncs._ufuncs cimport at, make_ufunc

import re

import numpy as np
from numpy.linalg import _umath_linalg

from ge_core.kernels._loops import find_loop


cdef extern from "<fenv.h>" nogil:
    int FE_INVALID
    int feclearexcept(int flags)
    int fetestexcept(int flags)


ctypedef void (*Loop)(char**, const npy_intp*, const npy_intp*, void*) noexcept nogil
# Works on one item of each operand, given the core sizes and strides. False leaves it to LAPACK.
ctypedef bint (*Tiny)(char**, const npy_intp*, const npy_intp*) noexcept nogil

cdef struct Routine:
    Tiny tiny            # or NULL
    Loop lapack
    void* data
    int operand_count
    int size_count
    const char* failure  # what it means when LAPACK's loop raises the invalid flag, or NULL

cdef enum:
    # Past about this order LAPACK's blocking wins back its 0.5 us of set-up.
    TINY = 8
    ROUTINE_COUNT = 40
    MOST_OPERANDS = 7
    MOST_SIZES = 4

# A pivot this far below the largest entry has lost half its digits, and rounding could decide
# whether it is zero.
cdef double DOUBTFUL = 1e-7
cdef void* LINALG_ERROR = <void*>np.linalg.LinAlgError
cdef Routine[ROUTINE_COUNT] routines
cdef int routines_used = 0

ctypedef double Rows[TINY][2 * TINY]


cdef inline double* entry(char* matrix, const npy_intp* steps, int row, int column) noexcept nogil:
    return <double*>(matrix + row * steps[0] + column * steps[1])


cdef inline double load(Rows rows, char* matrix, const npy_intp* steps, int order) noexcept nogil:
    """Returns the least pivot to trust, which is NaN or infinite if an entry is."""
    cdef double total = 1e-140
    cdef int i, j
    for i in range(order):
        for j in range(order):
            rows[i][j] = entry(matrix, steps, i, j)[0]
            total += fabs(rows[i][j])
    return total * DOUBTFUL


cdef inline int eliminate(Rows rows, int order, int width, double least) noexcept nogil:
    """Makes the rows upper triangular. Returns the permutation's sign, or 0 if in doubt."""
    cdef int i, j, k, pivot, sign = 1
    cdef double factor, reciprocal
    for k in range(order):
        pivot = k
        for i in range(k + 1, order):
            if fabs(rows[i][k]) > fabs(rows[pivot][k]):
                pivot = i
        if not fabs(rows[pivot][k]) > least:
            return 0
        if pivot != k:
            sign = -sign
            for j in range(k, width):
                rows[k][j], rows[pivot][j] = rows[pivot][j], rows[k][j]
        reciprocal = 1 / rows[k][k]
        for i in range(k + 1, order):
            factor = rows[i][k] * reciprocal
            for j in range(k + 1, width):
                rows[i][j] -= factor * rows[k][j]
    return sign


cdef inline bint solve_rows(
    Rows rows, int order, int columns, double least, char* out, const npy_intp* steps
) noexcept nogil:
    """The right-hand sides follow the matrix in each row."""
    cdef int i, j, k
    cdef double value, reciprocal, total = 0
    if not eliminate(rows, order, order + columns, least):
        return False
    for i in range(order - 1, -1, -1):
        reciprocal = 1 / rows[i][i]
        for j in range(order, order + columns):
            value = rows[i][j]
            for k in range(i + 1, order):
                value -= rows[i][k] * rows[k][j]
            entry(out, steps, i, j - order)[0] = rows[i][j] = value * reciprocal
            total += rows[i][j]
    return total - total == 0  # LAPACK spreads infinities and NaNs its own way


cdef inline bint invert_order(char** args, int order, const npy_intp* steps) noexcept nogil:
    cdef Rows rows
    cdef double least = load(rows, args[0], steps, order)
    cdef int i, j
    for i in range(order):
        for j in range(order):
            rows[i][order + j] = i == j
    return solve_rows(rows, order, order, least, args[1], steps + 2)


cdef bint invert(char** args, const npy_intp* sizes, const npy_intp* steps) noexcept nogil:
    # With a constant order the loops unroll, which halves the time of the smallest.
    if sizes[0] == 2:
        return invert_order(args, 2, steps)
    if sizes[0] == 3:
        return invert_order(args, 3, steps)
    return invert_order(args, sizes[0], steps)


cdef bint solve_system(char** args, const npy_intp* sizes, const npy_intp* steps) noexcept nogil:
    cdef Rows rows
    cdef int i, j, order = sizes[0], columns = sizes[1]
    cdef double least = load(rows, args[0], steps, order)
    for i in range(order):
        for j in range(columns):
            rows[i][order + j] = entry(args[1], steps + 2, i, j)[0]
    return solve_rows(rows, order, columns, least, args[2], steps + 4)


cdef inline double pivots_product(char* matrix, int order, const npy_intp* steps) noexcept nogil:
    """0 if in doubt."""
    cdef Rows rows
    cdef double product = eliminate(rows, order, order, load(rows, matrix, steps, order))
    for i in range(order):
        product *= rows[i][i]
        if not 1e-150 < fabs(product) < 1e150:
            return 0
    return product


cdef bint determine(char** args, const npy_intp* sizes, const npy_intp* steps) noexcept nogil:
    cdef double product = pivots_product(args[0], sizes[0], steps)
    (<double*>args[1])[0] = product
    return product != 0


cdef bint determine_log(char** args, const npy_intp* sizes, const npy_intp* steps) noexcept nogil:
    cdef double product = pivots_product(args[0], sizes[0], steps)
    (<double*>args[1])[0] = 1 if product > 0 else -1
    (<double*>args[2])[0] = log(fabs(product))
    return product != 0


cdef bint factorise(char** args, const npy_intp* sizes, const npy_intp* steps) noexcept nogil:
    cdef Rows rows
    cdef int i, j, k, order = sizes[0]
    cdef double value, least = load(rows, args[0], steps, order)
    for i in range(order):
        for j in range(i + 1):
            value = rows[i][j]
            for k in range(j):
                value -= rows[i][k] * rows[j][k]
            if j == i and not value > least:
                return False
            rows[i][j] = sqrt(value) if j == i else value / rows[j][j]
        for j in range(order):
            entry(args[1], steps + 2, i, j)[0] = rows[i][j] if j <= i else 0
    return True


cdef void run(
    char** args, const npy_intp* counts, const npy_intp* steps, void* data
) noexcept nogil:
    cdef const Routine* routine = <Routine*>data
    cdef npy_intp sizes[1 + MOST_SIZES]
    cdef char* items[MOST_OPERANDS]
    cdef bint is_tiny = routine.tiny != NULL
    cdef int k
    sizes[0] = 1
    for k in range(1, 1 + routine.size_count):
        sizes[k] = counts[k]
        is_tiny &= counts[k] <= TINY
    for i in range(counts[0]):
        for k in range(routine.operand_count):
            items[k] = at(args, steps, k, i)
        if is_tiny and routine.tiny(items, counts + 1, steps + routine.operand_count):
            continue
        feclearexcept(FE_INVALID)
        routine.lapack(items, sizes, steps, routine.data)
        if routine.failure != NULL and fetestexcept(FE_INVALID):
            fail(LINALG_ERROR, routine.failure)
            return


cdef object wrap(bytes name, lapack, Tiny tiny, const char* failure):
    global routines_used
    loops = {}
    for types in lapack.types:
        if types[0] in "dD":
            address, data = find_loop(lapack, [np.dtype(code) for code in types.replace("->", "")])
            routines[routines_used] = Routine(
                tiny, <Loop><uintptr_t>address, <void*><uintptr_t>data,
                lapack.nargs, len(set(re.findall(r"\w+", lapack.signature))), failure,
            )
            if types[0] == "D":
                routines[routines_used].tiny = NULL
            loops[types] = (<uintptr_t>&run, <uintptr_t>&routines[routines_used])
            routines_used += 1
    return make_ufunc(name, loops, lapack.signature.encode())


inv = wrap(b"inv", _umath_linalg.inv, invert, b"Singular matrix")
solve = wrap(b"solve", _umath_linalg.solve, solve_system, b"Singular matrix")
det = wrap(b"det", _umath_linalg.det, determine, NULL)
slogdet = wrap(b"slogdet", _umath_linalg.slogdet, determine_log, NULL)
cholesky = wrap(
    b"cholesky", _umath_linalg.cholesky_lo, factorise, b"Matrix is not positive definite"
)
cdef const char* NO_EIGENVALUES = b"Eigenvalues did not converge"
cdef const char* NO_SVD = b"SVD did not converge"
cdef const char* NO_QR = b"Incorrect argument found while performing QR factorization"
eig = wrap(b"eig", _umath_linalg.eig, NULL, NO_EIGENVALUES)
eigvals = wrap(b"eigvals", _umath_linalg.eigvals, NULL, NO_EIGENVALUES)
eigh = wrap(b"eigh", _umath_linalg.eigh_lo, NULL, NO_EIGENVALUES)
eigvalsh = wrap(b"eigvalsh", _umath_linalg.eigvalsh_lo, NULL, NO_EIGENVALUES)
eigh_upper = wrap(b"eigh_upper", _umath_linalg.eigh_up, NULL, NO_EIGENVALUES)
eigvalsh_upper = wrap(b"eigvalsh_upper", _umath_linalg.eigvalsh_up, NULL, NO_EIGENVALUES)
svdvals = wrap(b"svdvals", _umath_linalg.svd, NULL, NO_SVD)
svd_reduced = wrap(b"svd_reduced", _umath_linalg.svd_s, NULL, NO_SVD)
svd_full = wrap(b"svd_full", _umath_linalg.svd_f, NULL, NO_SVD)
lstsq = wrap(b"lstsq", _umath_linalg.lstsq, NULL, b"SVD did not converge in Linear Least Squares")
qr_reduced = wrap(b"qr_reduced", _umath_linalg.qr_reduced, NULL, NO_QR)
qr_complete = wrap(b"qr_complete", _umath_linalg.qr_complete, NULL, NO_QR)


cdef struct Reflecting:
    Loop lapack
    void* data
    size_t itemsize

cdef Reflecting[2] reflectings


cdef void reflect(
    char** args, const npy_intp* counts, const npy_intp* steps, void* data
) noexcept nogil:
    """LAPACK's loop works in its input. So this copies that to the first output, to work there."""
    cdef const Reflecting* routine = <Reflecting*>data
    cdef npy_intp[4] sizes = [1, counts[1], counts[2], counts[3]]
    cdef npy_intp[5] inner = [0, 0, steps[5], steps[6], steps[7]]
    cdef char* items[2]
    cdef npy_intp i, row, column
    for i in range(counts[0]):
        items[0], items[1] = at(args, steps, 1, i), at(args, steps, 2, i)
        for row in range(counts[1]):
            for column in range(counts[2]):
                memcpy(
                    items[0] + row * steps[5] + column * steps[6],
                    at(args, steps, 0, i) + row * steps[3] + column * steps[4], routine.itemsize,
                )
        routine.lapack(items, sizes, inner, routine.data)


cdef object make_reflectors():
    loops = {}
    for i, code in enumerate("dD"):
        address, data = find_loop(_umath_linalg.qr_r_raw, [np.dtype(code)] * 2)
        reflectings[i] = Reflecting(<Loop><uintptr_t>address, <void*><uintptr_t>data, 8 << i)
        loops[f"{code}->{code}{code}"] = <uintptr_t>&reflect, <uintptr_t>&reflectings[i]
    return make_ufunc(b"reflectors", loops, b"(m,n)->(m,n),(p)")


reflectors = make_reflectors()
