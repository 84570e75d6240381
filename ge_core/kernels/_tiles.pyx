"""The kernels of fused groups, which run a small plan on one tile after another.

The operands' first axes count tiles, and the rest lie within one. The plan is the one body of the
task's Frame, and its arena is the workspace.
"""

from libc.stdint cimport int64_t, uintptr_t

from ge_core._chain cimport GE_MAX_RANK, GE_OK, KernelContext, Operand, operands_of
from ge_core._sched cimport ExecutionData, abandon, bind
from ge_core.core._heat cimport warm
from ge_core.kernels._control cimport enter_body, leave_body
from ge_core.kernels._strided cimport advance, start_walk


cdef extern from "tier.h":
    enum: LINE_BYTES "GE_CACHE_LINE_BYTES"


cdef extern from "platform.h" nogil:
    void ge_prefetch(const void* address)


cdef enum:
    MOST_STREAMS = 16
    LONGEST_STEP = 16384  # bytes; a tile that is further from the next has gaps

# An operand whose tiles follow one another in memory.
cdef struct Stream:
    char** tile
    int64_t step
    int64_t share  # the bytes to ask for before each kernel


cdef int find_streams(
    const Operand* operands, int count, int axis, const ExecutionData* body, Stream* streams
) noexcept nogil:
    cdef int i, found = 0
    cdef int64_t step, share
    for i in range(count):
        step = operands[i].desc.strides[axis]
        if LINE_BYTES <= step <= LONGEST_STEP and found < MOST_STREAMS:
            share = (step - 1) // (body.node_count * LINE_BYTES) * LINE_BYTES + LINE_BYTES
            streams[found] = Stream(&body.externals[i], step, share)
            found += 1
    return found


cdef inline int run_fetching(ExecutionData* body, const Stream* streams, int count) noexcept nogil:
    """Asks for a part of the next tile before each kernel. Each kernel reads only some operands,
    and briefly, so by itself the processor would fetch few of them at a time."""
    cdef const Stream* stream
    cdef int64_t offset, end
    cdef int node, i, status = GE_OK if body.heat == NULL else warm(body)
    if status != GE_OK:
        return status
    for node in range(body.node_count):
        for i in range(count):
            stream = &streams[i]
            offset = stream.step + node * stream.share
            end = min(offset + stream.share, 2 * stream.step)
            while offset < end:
                ge_prefetch(stream.tile[0] + offset)
                offset += LINE_BYTES
        status = body.nodes[node].kernel(body.nodes[node].context)
        if status != GE_OK:
            return abandon(body, node, status)
    return GE_OK


cdef inline int walk_tiles(KernelContext* context, bint fetches) noexcept nogil:
    cdef const Operand* operands = operands_of(context)
    cdef int count = context.input_count + context.output_count, rank = operands.desc.rank // 2
    cdef int status = GE_OK, stream_count = 0, axis = rank - 1
    cdef int64_t index[GE_MAX_RANK]
    cdef Stream streams[MOST_STREAMS]
    if operands.desc.size == 0:  # with open sizes, there may be no tile before the last
        return GE_OK
    cdef ExecutionData* body = enter_body(context, 0)
    if fetches:
        while axis and operands.desc.shape[axis] == 1:
            axis -= 1
        stream_count = find_streams(operands, count, axis, body, streams)
    start_walk(operands, count, 1, rank, body.externals, index)
    while True:
        bind(body, body.arena)
        if fetches and body.regions == NULL:  # machine code reads all the operands at once
            status = run_fetching(body, streams, stream_count)
        else:
            status = body.run_graph(body)
        if status != GE_OK or not advance(operands, count, 1, rank, body.externals, index):
            return leave_body(context, 0, status)


cdef int tiles(KernelContext* context) noexcept nogil:
    return walk_tiles(context, False)


cdef int streamed_tiles(KernelContext* context) noexcept nogil:
    return walk_tiles(context, True)


KERNELS = {"tiles": <uintptr_t>&tiles, "streamed_tiles": <uintptr_t>&streamed_tiles}
