"""Kernels that keep a long sum accurate, by running NumPy's loops on one block at a time.

NumPy's `add` loop sums an innermost axis in pairs. Along the other axes, at most BLOCK_TERMS terms
are added one after another: a longer range is halved, and the halves' sums are added.
"""

from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy, memset
from numpy cimport npy_intp

from ge_core._chain cimport GE_MAX_RANK, GE_OK, KernelContext, Operand, TensorDesc, operands_of
from ge_core.kernels._loops cimport LoopParams
from ge_core.kernels._strided cimport advance, start_walk


cdef extern from "tier.h":
    enum: GE_BLOCK_TERMS


cdef struct Summation:
    const LoopParams* add  # borrowed
    int rank               # 1 or more
    int64_t itemsize
    int64_t shape[GE_MAX_RANK]  # none is 0
    int64_t source_steps[GE_MAX_RANK]  # bytes
    int64_t total_steps[GE_MAX_RANK]   # bytes; 0 along the axes to sum

# The matrices of one product: `a` is [rows, depth], `b` [depth, columns], and `out` is contiguous.
cdef struct Product:
    const LoopParams* matmul
    const LoopParams* add
    npy_intp rows, columns, itemsize
    npy_intp steps[9]  # as the matmul loop takes them: three between matrices, then two for each

cdef enum:
    A_DEPTH_STEP = 4
    B_DEPTH_STEP = 5

BLOCK_TERMS = GE_BLOCK_TERMS


cdef int64_t lay_out_scratch(const Summation* summation, int64_t* steps) noexcept nogil:
    """Gives the steps and the bytes of a contiguous array of totals."""
    cdef int axis
    cdef int64_t nbytes = summation.itemsize
    for axis in reversed(range(summation.rank)):
        steps[axis] = nbytes if summation.total_steps[axis] else 0
        nbytes *= summation.shape[axis] if summation.total_steps[axis] else 1
    return nbytes


cdef void add_in_order(
    const Summation* summation, int axis, const int64_t* shape, char* source,
    const int64_t* source_steps, char* total, const int64_t* total_steps,
) noexcept nogil:
    """Walks the axes from `axis` on."""
    cdef int inner = summation.rank - 1
    cdef char* arguments[3]
    cdef npy_intp[3] steps = [total_steps[inner], source_steps[inner], total_steps[inner]]
    cdef int64_t _
    for _ in range(shape[axis] if axis < inner else 1):
        if axis + 1 < inner:
            add_in_order(summation, axis + 1, shape, source, source_steps, total, total_steps)
        else:
            arguments[0], arguments[1], arguments[2] = total, source, total
            summation.add.loop(arguments, <npy_intp*>&shape[inner], steps, summation.add.data)
        source += source_steps[axis]
        total += total_steps[axis]


cdef void add_halves(
    Summation* summation, char* source, char* total, const int64_t* total_steps, char* scratch
) noexcept nogil:
    cdef int64_t* shape = summation.shape
    cdef int64_t terms = 1
    cdef int axis, halved = 0
    for axis in reversed(range(summation.rank - 1)):
        if shape[axis] > 1 and not total_steps[axis]:
            terms *= shape[axis]
            halved = axis
    if terms <= GE_BLOCK_TERMS:
        add_in_order(summation, 0, shape, source, summation.source_steps, total, total_steps)
        return

    cdef int64_t scratch_steps[GE_MAX_RANK]
    cdef int64_t totals_shape[GE_MAX_RANK]
    cdef int64_t nbytes = lay_out_scratch(summation, scratch_steps), size = shape[halved]
    shape[halved] = size // 2
    add_halves(summation, source, total, total_steps, scratch)
    source += size // 2 * summation.source_steps[halved]
    shape[halved] = size - size // 2
    memset(scratch, 0, nbytes)
    add_halves(summation, source, scratch, scratch_steps, scratch + nbytes)
    shape[halved] = size
    for axis in range(summation.rank):
        totals_shape[axis] = shape[axis] if total_steps[axis] else 1
    add_in_order(summation, 0, totals_shape, scratch, scratch_steps, total, total_steps)


cdef int sum_in_blocks(KernelContext* context) noexcept nogil:
    """Operands: the totals, the source, the totals again as the output, and the scratch memory."""
    cdef const Operand* operands = operands_of(context)
    cdef const TensorDesc* source = operands[1].desc
    cdef Summation summation
    summation.add = <LoopParams*>context.user_data
    summation.rank, summation.itemsize = source.rank, source.itemsize
    memcpy(summation.shape, source.shape, source.rank * sizeof(int64_t))
    memcpy(summation.source_steps, source.strides, source.rank * sizeof(int64_t))
    memcpy(summation.total_steps, operands[2].desc.strides, source.rank * sizeof(int64_t))
    add_halves(
        &summation, <char*>operands[1].chain.data, <char*>operands[2].chain.data,
        summation.total_steps, <char*>operands[3].chain.data,
    )
    return GE_OK


cdef void multiply_halves(
    const Product* product, char* a, char* b, npy_intp depth, char* out, char* scratch
) noexcept nogil:
    cdef char* arguments[3]
    cdef npy_intp[4] sizes = [1, product.rows, depth, product.columns]
    if depth <= GE_BLOCK_TERMS:
        arguments[0], arguments[1], arguments[2] = a, b, out
        product.matmul.loop(arguments, sizes, product.steps, product.matmul.data)
        return
    cdef npy_intp half = depth // 2, count = product.rows * product.columns
    cdef npy_intp[3] steps = [product.itemsize, product.itemsize, product.itemsize]
    multiply_halves(product, a, b, half, out, scratch)
    multiply_halves(
        product, a + half * product.steps[A_DEPTH_STEP], b + half * product.steps[B_DEPTH_STEP],
        depth - half, scratch, scratch + count * product.itemsize,
    )
    arguments[0], arguments[1], arguments[2] = out, scratch, out
    product.add.loop(arguments, &count, steps, product.add.data)


cdef int multiply_in_blocks(KernelContext* context) noexcept nogil:
    """Operands: stacks of matrices `a`, `b` and `out`, and the scratch memory. user_data has the
    loops of matmul and add."""
    cdef const Operand* operands = operands_of(context)
    cdef int i, outer_rank = operands.desc.rank - 2
    cdef char* matrices[3]
    cdef int64_t index[GE_MAX_RANK]
    cdef Product product
    product.matmul = <LoopParams*>context.user_data
    product.add = product.matmul + 1
    product.rows = operands[2].desc.shape[outer_rank]
    product.columns = operands[2].desc.shape[outer_rank + 1]
    product.itemsize = operands.desc.itemsize
    for i in range(3):
        product.steps[i] = 0
        product.steps[3 + 2 * i] = operands[i].desc.strides[outer_rank]
        product.steps[4 + 2 * i] = operands[i].desc.strides[outer_rank + 1]
    start_walk(operands, 3, 1, outer_rank, matrices, index)
    while True:
        multiply_halves(
            &product, matrices[0], matrices[1], operands.desc.shape[outer_rank + 1], matrices[2],
            <char*>operands[3].chain.data,
        )
        if not advance(operands, 3, 1, outer_rank, matrices, index):
            return GE_OK


KERNELS = {
    "sum_in_blocks": <uintptr_t>&sum_in_blocks,
    "multiply_in_blocks": <uintptr_t>&multiply_in_blocks,
}
