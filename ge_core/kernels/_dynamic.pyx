"""Kernels that work out their output's shape at run time. Their operands are contiguous."""

from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy
from numpy cimport npy_intp

from ge_core._chain cimport (
    GE_FAILED,
    GE_FLOAT32,
    GE_MAX_RANK,
    GE_OK,
    KernelContext,
    Operand,
    TensorDesc,
    operands_of,
)
from ge_core.core._box cimport (
    Tensor,
    make_output,
    refuse,
    release_last_uses,
    resize_output,
    tensor_of,
)
from ge_core.kernels._loops cimport LoopParams
from ge_core.kernels._movement cimport gather_rows, scatter_rows
from ge_core.kernels._sums cimport Summation, scratch_bytes, sum_into


cdef extern from "platform.h" nogil:
    bint ge_exception_pending()
    void* PyErr_NoMemory()


ctypedef int64_t Shape[GE_MAX_RANK]

cdef enum:
    _MAX_OPERANDS = 8

cdef struct ReduceParams:
    LoopParams inner
    uint64_t axes  # a bit for each
    int64_t keeps_axes, needs_items, is_mean, in_blocks
    char identity[16]

MAX_OPERANDS = _MAX_OPERANDS


cdef inline int finish(KernelContext* context, int status) noexcept nogil:
    if status != GE_OK or ge_exception_pending():
        return GE_FAILED if status == GE_OK else status
    release_last_uses(context)
    return GE_OK


cdef inline int64_t product(const int64_t* shape, int start, int end) noexcept nogil:
    cdef int64_t size = 1
    for axis in range(start, end):
        size *= shape[axis]
    return size


cdef void walk(
    const LoopParams* params, const Tensor* tensors, int count, const TensorDesc* whole
) noexcept nogil:
    """Runs the loop over the shape of `whole`, to which each tensor broadcasts."""
    cdef npy_intp steps[GE_MAX_RANK][_MAX_OPERANDS]
    cdef char* pointers[_MAX_OPERANDS]
    cdef const TensorDesc* desc
    cdef int i, axis, own, inner = whole.rank - 1
    cdef int64_t step, rest, row
    cdef bint is_flat = True
    if whole.size == 0:
        return
    for i in range(count):
        desc, pointers[i] = tensors[i].desc, tensors[i].data
        is_flat &= desc.size == 1 or desc.size == whole.size
        steps[0][i] = 0 if desc.size == 1 else desc.itemsize
    if is_flat:
        params.loop(pointers, <npy_intp*>&whole.size, steps[0], params.data)
        return
    for i in range(count):
        desc, step = tensors[i].desc, tensors[i].desc.itemsize
        for axis in range(inner, -1, -1):
            own = axis - whole.rank + desc.rank
            steps[axis][i] = step if own >= 0 and desc.shape[own] != 1 else 0
            step *= desc.shape[own] if own >= 0 else 1
    for row in range(whole.size // whole.shape[inner]):
        rest = row
        for i in range(count):
            pointers[i] = tensors[i].data
        for axis in range(inner - 1, -1, -1):
            for i in range(count):
                pointers[i] += rest % whole.shape[axis] * steps[axis][i]
            rest //= whole.shape[axis]
        params.loop(pointers, <npy_intp*>&whole.shape[inner], steps[inner], params.data)


cdef int map_items(KernelContext* context) noexcept nogil:
    cdef const Operand* operands = operands_of(context)
    cdef Tensor tensors[_MAX_OPERANDS]
    cdef Shape shape
    cdef int i, axis, place, rank = 0, inputs = context.input_count
    cdef int64_t size
    for i in range(inputs):
        tensors[i] = tensor_of(&operands[i])
        rank = max(rank, tensors[i].desc.rank)
    for axis in range(rank):
        shape[axis] = 1
    for i in range(inputs):
        for axis in range(tensors[i].desc.rank):
            place, size = axis + rank - tensors[i].desc.rank, tensors[i].desc.shape[axis]
            if shape[place] == 1:
                shape[place] = size
            elif size != 1 and size != shape[place]:
                return refuse("operands could not be broadcast together")
    for i in range(inputs, inputs + context.output_count):
        if make_output(&operands[i], rank, shape) == NULL:
            return GE_FAILED
        tensors[i] = tensor_of(&operands[i])
    cdef const LoopParams* params = <LoopParams*>context.user_data
    walk(params, tensors, inputs + context.output_count, tensors[inputs].desc)
    return finish(context, GE_OK)


cdef int sum_in_blocks(const ReduceParams* params, Tensor source, char* out) noexcept nogil:
    cdef Summation summation
    cdef int axis
    cdef int64_t source_step = source.desc.itemsize, total_step = source.desc.itemsize
    summation.add, summation.rank = &params.inner, source.desc.rank
    summation.itemsize = source.desc.itemsize
    for axis in reversed(range(source.desc.rank)):
        summation.shape[axis] = source.desc.shape[axis]
        summation.source_steps[axis] = source_step
        source_step *= source.desc.shape[axis]
        summation.total_steps[axis] = 0 if params.axes >> axis & 1 else total_step
        total_step *= 1 if params.axes >> axis & 1 else source.desc.shape[axis]
    cdef char* scratch = <char*>malloc(scratch_bytes(&summation) + 1)
    if scratch == NULL:
        with gil:
            PyErr_NoMemory()
        return GE_FAILED
    sum_into(&summation, source.data, out, scratch)
    free(scratch)
    return GE_OK


cdef int reduce_axes(KernelContext* context) noexcept nogil:
    cdef const ReduceParams* params = <ReduceParams*>context.user_data
    cdef Tensor source = tensor_of(operands_of(context))
    cdef TensorDesc kept = source.desc[0]
    cdef Shape shape, kept_shape
    cdef int axis, rank = 0
    cdef int64_t i, count = 1
    for axis in range(kept.rank):
        kept_shape[axis] = kept.shape[axis]
        if params.axes >> axis & 1:
            count *= kept.shape[axis]
            kept_shape[axis] = 1
        if params.keeps_axes or not params.axes >> axis & 1:
            shape[rank] = kept_shape[axis]
            rank += 1
    if count == 0 and params.needs_items:
        return refuse("zero-size array to a reduction that has no identity")
    cdef char* out = make_output(operands_of(context) + 1, rank, shape)
    if out == NULL:
        return GE_FAILED
    kept.shape = &kept_shape[0]
    kept.size = product(shape, 0, rank)
    for i in range(kept.size):
        memcpy(out + i * kept.itemsize, params.identity, kept.itemsize)
    cdef Tensor[3] tensors = [Tensor(out, &kept), source, Tensor(out, &kept)]
    if not params.in_blocks or kept.size == 1 or source.desc.size == 0:
        walk(&params.inner, tensors, 3, source.desc)
    elif sum_in_blocks(params, source, out) != GE_OK:
        return GE_FAILED
    for i in range(kept.size if params.is_mean else 0):
        if kept.dtype == GE_FLOAT32:
            (<float*>out)[i] = (<float*>out)[i] / <double>count
        else:
            (<double*>out)[i] = (<double*>out)[i] / <double>count
    return finish(context, GE_OK)


cdef inline int axis_of(KernelContext* context, const TensorDesc* desc) noexcept nogil:
    """user_data points at it, and it may count from the end. Negative if it is out of range."""
    cdef int64_t axis = (<int64_t*>context.user_data)[0]
    if axis >= desc.rank or axis < -desc.rank:
        return -1
    return axis + desc.rank if axis < 0 else axis


cdef int gather(KernelContext* context) noexcept nogil:
    cdef const Operand* operands = operands_of(context)
    cdef Tensor source = tensor_of(operands), indices = tensor_of(operands + 1)
    cdef const int64_t* sizes = source.desc.shape
    cdef int rank = source.desc.rank, added = indices.desc.rank
    cdef int axis = axis_of(context, source.desc)
    cdef int64_t shape[2 * GE_MAX_RANK]
    if axis < 0:
        return refuse("the axis is out of range")
    memcpy(shape, sizes, axis * sizeof(int64_t))
    memcpy(shape + axis, indices.desc.shape, added * sizeof(int64_t))
    memcpy(shape + axis + added, sizes + axis + 1, (rank - axis - 1) * sizeof(int64_t))
    cdef char* out = make_output(operands + 2, rank - 1 + added, shape)
    if out == NULL:
        return GE_FAILED
    return finish(context, gather_rows(
        out, source, product(sizes, 0, axis), sizes[axis], product(sizes, axis + 1, rank),
        indices, -sizes[axis],
    ))


cdef int put(KernelContext* context) noexcept nogil:
    cdef const Operand* operands = operands_of(context)
    cdef Tensor whole = tensor_of(operands), indices = tensor_of(operands + 1)
    cdef Tensor rows = tensor_of(operands + 2)
    cdef int64_t inner = product(whole.desc.shape, 1, whole.desc.rank)
    if whole.desc.rank == 0 or rows.desc.size != indices.desc.size * inner:
        return refuse("the value doesn't have the shape of what it is assigned to")
    cdef char* out = make_output(operands + 3, whole.desc.rank, whole.desc.shape)
    if out == NULL:
        return GE_FAILED
    memcpy(out, whole.data, whole.desc.size * whole.desc.itemsize)
    return finish(context, scatter_rows(context, out, whole.desc.shape[0], inner, indices, rows))


cdef int concatenate(KernelContext* context) noexcept nogil:
    cdef const Operand* operands = operands_of(context)
    cdef Tensor part = tensor_of(operands)
    cdef int i, other, rank = part.desc.rank, axis = axis_of(context, part.desc)
    cdef Shape shape
    cdef int64_t row, nbytes
    if axis < 0:
        return refuse("the axis is out of range")
    memcpy(shape, part.desc.shape, rank * sizeof(int64_t))
    for i in range(1, context.input_count):
        part = tensor_of(&operands[i])
        if part.desc.rank != rank:
            return refuse("the arrays to join differ in rank")
        for other in range(rank):
            if other != axis and part.desc.shape[other] != shape[other]:
                return refuse("the arrays to join differ in size along another axis")
        shape[axis] += part.desc.shape[axis]
    cdef char* out = make_output(operands + context.input_count, rank, shape)
    if out == NULL:
        return GE_FAILED
    for row in range(product(shape, 0, axis)):
        for i in range(context.input_count):
            part = tensor_of(&operands[i])
            nbytes = product(part.desc.shape, axis, rank) * part.desc.itemsize
            memcpy(out, part.data + row * nbytes, nbytes)
            out += nbytes
    return finish(context, GE_OK)


cdef inline int64_t list_true(Tensor mask, int64_t* positions) noexcept nogil:
    """Needs room for one more than it finds, since it writes before it knows whether to count."""
    cdef int64_t i, count = 0
    for i in range(mask.desc.size):
        positions[count] = i
        count += mask.data[i] != 0
    return count


cdef int nonzero(KernelContext* context) noexcept nogil:
    """From bools to their flat positions or, if user_data is 1, to a row for each axis."""
    cdef const Operand* output = operands_of(context) + 1
    cdef Tensor mask = tensor_of(operands_of(context))
    cdef int axis, rank = mask.desc.rank
    cdef int64_t i, count = 0
    for i in range(mask.desc.size):
        count += mask.data[i] != 0
    cdef int64_t[2] shape = [max(rank, 1) + 1, count]
    cdef bint by_axis = context.user_data != NULL
    if not by_axis:
        shape[0] = count + 1
    cdef int64_t* out = <int64_t*>make_output(output, 1 + by_axis, shape)
    if out == NULL:
        return GE_FAILED
    if count:
        list_true(mask, out)
    for axis in range(rank - 1 if by_axis else 0, 0, -1):
        for i in range(count):
            out[axis * count + i] = out[i] % mask.desc.shape[axis]
            out[i] //= mask.desc.shape[axis]
    resize_output(output, rank if by_axis else count)
    return finish(context, GE_OK)


cdef inline int64_t clamped(int64_t bound, int rank) noexcept nogil:
    return min(max(bound + rank if bound < 0 else bound, 0), rank)


cdef int read_shape(KernelContext* context) noexcept nogil:
    """user_data points at a start and an end."""
    cdef const TensorDesc* desc = tensor_of(operands_of(context)).desc
    cdef const int64_t* bounds = <int64_t*>context.user_data
    cdef int64_t start = clamped(bounds[0], desc.rank)
    cdef int64_t count = max(clamped(bounds[1], desc.rank) - start, 0)
    cdef char* out = make_output(operands_of(context) + 1, 1, &count)
    if out == NULL:
        return GE_FAILED
    memcpy(out, desc.shape + start, count * sizeof(int64_t))
    return finish(context, GE_OK)


cdef int read_size(KernelContext* context) noexcept nogil:
    cdef const Operand* operands = operands_of(context)
    (<int64_t*>operands[1].chain.data)[0] = tensor_of(operands).desc.size
    return finish(context, GE_OK)


KERNELS = {
    "map": <uintptr_t>&map_items,
    "reduce": <uintptr_t>&reduce_axes,
    "gather": <uintptr_t>&gather,
    "put": <uintptr_t>&put,
    "concatenate": <uintptr_t>&concatenate,
    "nonzero": <uintptr_t>&nonzero,
    "shape": <uintptr_t>&read_shape,
    "size": <uintptr_t>&read_size,
}


def reduce_params(
    bytes loop, uint64_t axes, bint keeps_axes, bint needs_items, bint is_mean, bint in_blocks,
    bytes identity,
):
    cdef ReduceParams params
    memcpy(&params.inner, <char*>loop, sizeof(LoopParams))
    params.axes, params.keeps_axes = axes, keeps_axes
    params.needs_items, params.is_mean, params.in_blocks = needs_items, is_mean, in_blocks
    padded = identity.ljust(16, b"\0")
    memcpy(params.identity, <char*>padded, 16)
    return (<char*>&params)[:sizeof(params)]
