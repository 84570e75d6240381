"""The kernel of a segment: nodes whose sizes depend on data, and so get their values in mid-run.

It reads those sizes from its operands, and runs a plan whose guards they pass. Each run of the
outer plan remembers a few such plans, so the GIL is needed only when all of those fail. The
Executor's cache then finds another, or has one made.
"""

cimport cython
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc, PyMem_RawRealloc
from cpython.ref cimport PyObject
from libc.stdint cimport int32_t, int64_t, uintptr_t
from libc.string cimport memcmp, memcpy

from ge_core._chain cimport (
    GE_FAILED,
    GE_INT32,
    GE_INT64,
    GE_OK,
    KernelContext,
    Operand,
    TensorDesc,
    fail,
    hold_gil,
    operands_of,
    release_gil,
)
from ge_core._sched cimport ExecutionData, bind
from ge_core.core._arena cimport Arena
from ge_core.core._box cimport Tensor, make_output, release, release_last_uses, share, tensor_of
from ge_core.core._cache cimport PlanCache
from ge_core.core._extents cimport OBJECT
from ge_core.core._plan cimport ARENA_BYTES, OUTPUT_EXTENTS, WORK, Plan, Run
from ge_core.core._pool cimport provide
from ge_core.core._signature cimport Signature, add_size, add_word

from array import array
from functools import partial

import numpy as np

from ge_core import _sched, tuning


cdef enum:
    REMEMBERED = 4  # plans: one for a size of 0, one for 1, and two for the rest

# Each word that is read from the operands, for a plan's guards or else to be matched exactly.
cdef struct Words:
    int64_t* items  # [room] owned
    Py_ssize_t count, room

# The parts of a Python object that the kernel uses without the GIL. The Frame holds the objects.
cdef struct Remembered:
    PyObject* plan
    PyObject* run
    const char* exact  # the exact words that the plan is for
    Py_ssize_t exact_count
    const int32_t* chains  # [outputs] where it leaves each that is a Box

cdef void* MEMORY_ERROR = <void*>MemoryError
cdef size_t ALIGNMENT = _sched.ALIGNMENT
cdef int64_t SMALL_SCRATCH_BYTES = tuning.SMALL_SCRATCH_BYTES
cdef int64_t MOST_SIZES = tuning.SMALL_CONSTANT_BYTES // 8


cdef int out_of_memory() noexcept nogil:
    fail(MEMORY_ERROR, "there is no memory for tensors of run-time size")
    return GE_FAILED


cdef int64_t* extend(Words* words, Py_ssize_t count) noexcept nogil:
    """Gives the new words, or NULL."""
    cdef void* larger
    if words.count + count >= words.room:
        larger = PyMem_RawRealloc(words.items, 2 * (words.count + count + 1) * sizeof(int64_t))
        if larger == NULL:
            return NULL
        words.items, words.room = <int64_t*>larger, 2 * (words.count + count + 1)
    words.count += count
    return words.items + words.count - count


cdef inline bint holds_sizes(const TensorDesc* desc) noexcept nogil:
    return (desc.dtype == GE_INT64 or desc.dtype == GE_INT32) and desc.size <= MOST_SIZES


cdef bint read_value(Tensor value, Words* sizes, Words* exact) noexcept nogil:
    """Of an input that decides shapes. Its own shape is exact, and so are any but a few
    integers."""
    cdef const TensorDesc* desc = value.desc
    cdef int64_t i, nbytes = 0 if holds_sizes(desc) else desc.size * desc.itemsize
    cdef int64_t* words = extend(exact, 1 + desc.rank + (nbytes + 7) // 8)
    cdef int64_t* items = extend(sizes, desc.size if holds_sizes(desc) else 0)
    if words == NULL or items == NULL:
        return False
    exact.items[exact.count - 1] = 0
    words[0] = desc.rank
    memcpy(words + 1, desc.shape, desc.rank * sizeof(int64_t))
    memcpy(words + 1 + desc.rank, value.data, nbytes)
    for i in range(desc.size if holds_sizes(desc) else 0):
        items[i] = (<int64_t*>value.data)[i] if desc.itemsize == 8 else (<int32_t*>value.data)[i]
    return True


cdef bint read_shape(const TensorDesc* desc, Words* sizes, Words* exact) noexcept nogil:
    cdef int64_t* rank = extend(exact, 1)
    cdef int64_t* shape = extend(sizes, desc.rank)
    if rank == NULL or shape == NULL:
        return False
    rank[0] = desc.rank
    memcpy(shape, desc.shape, desc.rank * sizeof(int64_t))
    return True


@cython.final
cdef class SegmentFrame:
    """The first `value_count` inputs decide shapes. The others are the plan's inputs.

    `segment.cache()` gives the PlanCache, and `segment.plan(exact, sizes, leaders)` is as that
    asks. The plan must have a program.
    """

    cdef object segment
    cdef int value_count, turn, failed
    cdef Words sizes, exact, last_sizes
    cdef Words registers, numbers  # the latest plan's, for `last_sizes`
    cdef Remembered remembered[REMEMBERED]
    cdef int latest  # the one whose run is sized for `last_sizes`, or -1
    cdef list held   # for each of those: its plan, its run, and what its pointers are into
    cdef readonly tuple bodies, runs  # none that a profile could time

    def __cinit__(self, segment, int value_count, *, owner):
        self.segment, self.value_count = segment, value_count
        self.latest = self.failed = -1
        self.held, self.bodies, self.runs = [None] * REMEMBERED, (), ()

    def __dealloc__(self):
        PyMem_RawFree(self.sizes.items)
        PyMem_RawFree(self.exact.items)
        PyMem_RawFree(self.registers.items)
        PyMem_RawFree(self.numbers.items)
        PyMem_RawFree(self.last_sizes.items)

    cdef bint read_operands(self, KernelContext* context) noexcept nogil:
        cdef Tensor tensor
        cdef int i
        self.sizes.count = self.exact.count = 0
        for i in range(context.input_count):
            tensor = tensor_of(operands_of(context) + i)
            if i < self.value_count:
                if not read_value(tensor, &self.sizes, &self.exact):
                    return False
            elif operands_of(context)[i].desc.rank < 0:
                if not read_shape(tensor.desc, &self.sizes, &self.exact):
                    return False
        return extend(&self.sizes, 0) != NULL and extend(&self.exact, 0) != NULL

    cdef bint matches(self, int index) noexcept nogil:
        cdef const Remembered* known = &self.remembered[index]
        return (
            known.plan != NULL
            and known.exact_count == self.exact.count
            and memcmp(known.exact, self.exact.items, self.exact.count * sizeof(int64_t)) == 0
        )

    cdef bint fit(self, int index) noexcept nogil:
        """If a remembered plan's guards hold, sizes its run."""
        cdef const Remembered* known = &self.remembered[index]
        if not self.matches(index):
            return False
        self.latest, self.registers.count, self.numbers.count, self.last_sizes.count = -1, 0, 0, 0
        if (
            extend(&self.registers, (<Plan>known.plan).program.register_count) == NULL
            or extend(&self.numbers, (<Plan>known.plan).number_count) == NULL
            or extend(&self.last_sizes, self.sizes.count) == NULL
            or not (<Plan>known.plan).program.run(self.sizes.items, self.registers.items)
        ):
            return False
        (<Plan>known.plan).fill_numbers(self.registers.items, self.numbers.items)
        (<Plan>known.plan).size_run(<Run>known.run, self.registers.items, self.numbers.items[WORK])
        memcpy(self.last_sizes.items, self.sizes.items, self.sizes.count * sizeof(int64_t))
        self.latest = index
        return True

    cdef bint choose(self) noexcept nogil:
        """Makes `latest` a plan for the operands, if it remembers one."""
        cdef int i, first = max(self.latest, 0)
        if self.latest >= 0 and self.matches(first):
            if memcmp(self.last_sizes.items, self.sizes.items, 8 * self.sizes.count) == 0:
                return True
        for i in range(REMEMBERED):
            if self.fit((first + i) % REMEMBERED):
                return True
        return False

    cdef int fetch(self) except -1:
        """Remembers the cache's plan for the operands, in place of the oldest."""
        cdef Signature signature = Signature()
        cdef bytes exact = (<char*>self.exact.items)[:8 * self.exact.count]
        cdef PlanCache cache = self.segment.cache()
        cdef Py_ssize_t i
        signature.owner, signature.opens_at_once = self.segment, True
        add_word(signature, <uintptr_t><void*>self.segment)
        for i in range(self.exact.count):
            add_word(signature, self.exact.items[i])
        for i in range(self.sizes.count):
            add_size(signature, self.sizes.items[i])
        cdef Plan plan = cache.find(signature)
        if plan is None:
            plan = cache.add(signature, partial(self.segment.plan, np.frombuffer(exact, np.int64)))
        cdef Run run = plan.borrow()
        run.is_nested, run.registers = True, None  # since `fit` resizes it
        provide(plan.threads)
        chains = [0] * plan.output_count
        for position, chain in plan.owned_outputs.items():
            chains[position] = chain
        cdef bytes places = array("i", chains).tobytes()
        self.turn, self.latest = (self.turn + 1) % REMEMBERED, -1
        self.remembered[self.turn] = Remembered(
            <PyObject*>plan.open_plan, <PyObject*>run, exact, self.exact.count,
            <int32_t*><char*>places,
        )
        oldest, self.held[self.turn] = self.held[self.turn], (plan.open_plan, run, exact, places)
        if oldest is not None:
            (<Run>oldest[1]).is_nested = False
            (<Plan>oldest[0]).give_back(oldest[1])
        if not self.fit(self.turn):
            raise MemoryError()
        return 0

    cdef int run(self, KernelContext* context, char* arena) noexcept nogil:
        """Runs the latest plan."""
        cdef const Remembered* known = &self.remembered[self.latest]
        cdef const Operand* inputs = operands_of(context) + self.value_count
        cdef const Operand* outputs = operands_of(context) + context.input_count
        cdef ExecutionData* data = (<Run>known.run).data
        cdef const int64_t* extents = self.numbers.items + OUTPUT_EXTENTS
        cdef int i, status, count = outputs - inputs
        cdef void* value
        for i in range(count):
            data.externals[i] = tensor_of(inputs + i).data
        for i in range(context.output_count):
            data.externals[count + i] = NULL
            if extents[0] != OBJECT:
                data.externals[count + i] = make_output(outputs + i, extents[0], extents + 1)
                if data.externals[count + i] == NULL:
                    return GE_FAILED
            extents += 1 + max(extents[0], 0)
        if not (<Plan>known.plan).keeps_gil(self.numbers.items[WORK]):
            release_gil(context.run)
        bind(data, arena)
        data.run.root, data.run.released_thread = context.run.root, context.run.released_thread
        status = data.run_graph(data)
        context.run.released_thread = data.run.released_thread
        if status != GE_OK:
            self.failed = self.latest
            return status
        for i in range(context.output_count):
            if data.externals[count + i] == NULL:
                value = data.chains[known.chains[i]].data
                share(context.run, outputs[i].chain, value, outputs[i].desc.dtype)
        for i in range(context.output_count):
            if data.externals[count + i] == NULL:
                release(context.run, &data.chains[known.chains[i]], outputs[i].desc.dtype)
        return GE_OK

    def failure(self, cause):
        """The exception of the plan that failed, or else `cause`."""
        if self.failed < 0:
            return cause
        plan, run, _, _ = self.held[self.failed]
        return (<Plan>plan).failure(<Run>run)

    def forget_failure(self):
        index, self.failed = self.failed, -1
        if index >= 0:
            (<Run>self.held[index][1]).clear()


# Through these types Cython leaves an exception set, for the plan to pick up, and doesn't print it.
ctypedef int (*Unchecked)(KernelContext*) noexcept
ctypedef int (*UncheckedWithStatus)(KernelContext*, int*) noexcept


cdef int fetch_plan(KernelContext* context) except -1:
    return (<SegmentFrame>context.user_data).fetch()


cdef int run_in_large_arena(KernelContext* context, int* status) except -1:
    """The cache lends it, and frees it when calls no longer need so much."""
    cdef SegmentFrame frame = <SegmentFrame>context.user_data
    cdef PlanCache cache = frame.segment.cache()
    cdef size_t needed = frame.numbers.items[ARENA_BYTES]
    cdef Arena arena = cache.lend_arena(needed)
    status[0] = frame.run(context, arena.reserve(needed))
    hold_gil(context.run)
    cache.take_arena_back(arena, needed)
    return 0


cdef int segment(KernelContext* context) noexcept nogil:
    cdef bint was_released = context.run.released_thread != NULL
    cdef int status = GE_FAILED
    cdef char* memory
    cdef char* arena
    if not (<SegmentFrame>context.user_data).read_operands(context):
        return out_of_memory()
    if not (<SegmentFrame>context.user_data).choose():
        hold_gil(context.run)
        with gil:
            if (<Unchecked>fetch_plan)(context) < 0:
                return GE_FAILED
    cdef int64_t needed = (<SegmentFrame>context.user_data).numbers.items[ARENA_BYTES]
    if needed > SMALL_SCRATCH_BYTES:
        hold_gil(context.run)
        with gil:
            (<UncheckedWithStatus>run_in_large_arena)(context, &status)
    else:
        if was_released:
            release_gil(context.run)
        memory = <char*>PyMem_RawMalloc(needed + ALIGNMENT)
        if memory == NULL:
            return out_of_memory()
        arena = memory + -<size_t>memory % ALIGNMENT
        status = (<SegmentFrame>context.user_data).run(context, arena)
        PyMem_RawFree(memory)
    if was_released:
        release_gil(context.run)
    if status == GE_OK:
        release_last_uses(context)
    return status


KERNELS = {"segment": <uintptr_t>&segment}
