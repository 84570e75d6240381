"""Counts the time that plans take, and switches their runs to machine code."""

cimport cython
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdint cimport uintptr_t

from ge_core._chain cimport GE_FAILED, GE_OK, NO_NODE
from ge_core._sched cimport abandon, node_id

from ge_core import tuning


cdef extern from "platform.h" nogil:
    int64_t ge_atomic_read(const int64_t* word)
    void ge_atomic_write(int64_t* word, int64_t value)
    int64_t ge_atomic_add(int64_t* word, int64_t amount)
    # Declared so that Cython leaves the exception set, for the run loop to record.
    PyObject* PyObject_CallOneArg(PyObject* function, PyObject* argument)


cdef enum:
    WARMING, MAKING, SETTLED

cdef int64_t REVIEW_NS = tuning.REVIEW_NS
cdef int64_t LOADING_NS = tuning.LOADING_LLVM_NS
cdef int64_t spent_by_all = 0  # atomic; it pays for loading LLVM, which all plans share


@cython.final
cdef class Heat:
    def __cinit__(self, int64_t gain, int64_t price, make_code):
        self.gain, self.price, self.make_code, self.regions = max(gain, 1), price, make_code, ()

    def __dealloc__(self):
        PyMem_RawFree(self.code)
        Py_XDECREF(self.owners)

    @property
    def is_settled(self):
        return ge_atomic_read(&self.state) == SETTLED

    @property
    def spent_ns(self):
        return ge_atomic_read(&self.spent)

    def set_price(self, int64_t price):
        ge_atomic_write(&self.price, price)

    def settle(self, regions, kernels, node_id task_count):
        """Each region has a kernel, and a `span` of tasks or None for a loop's trips."""
        cdef Region* region = NULL
        if self.is_settled:
            raise RuntimeError("this plan's code is already settled")
        owners = [kernel.owner for kernel in kernels]
        if any(node.span is not None for node in regions):
            region = self.code = <Region*>PyMem_RawCalloc(len(regions) + 1, sizeof(Region))
            if region == NULL:
                raise MemoryError()
        for node, kernel in zip(regions, kernels):
            if node.span is None:
                self.take_trips = <Kernel><uintptr_t>kernel.address
            else:
                region[0] = Region(
                    node.span.start, node.span.stop, <Kernel><uintptr_t>kernel.address
                )
                region += 1
                region.first = task_count
        Py_INCREF(owners)
        self.owners, self.regions, self.make_code = <PyObject*>owners, tuple(regions), None
        ge_atomic_write(&self.state, SETTLED)


cdef int run_regions(ExecutionData* data) noexcept nogil:
    cdef const Region* region = data.regions
    cdef node_id task = 0
    return run_with_code(data, &region, &task, data.node_count)


cdef void use_loop(
    ExecutionData* data, int (*loop)(ExecutionData* data) noexcept nogil
) noexcept nogil:
    if data.run_graph == data.run_whole:  # or a loop that polls is around it
        data.run_graph = loop
    data.run_whole = loop


cdef void detach(ExecutionData* data) noexcept nogil:
    if data.heat != NULL:
        data.heat = NULL
        use_loop(data, data.run_tasks if data.regions == NULL else run_regions)


cdef void adopt(ExecutionData* data) noexcept nogil:
    if ge_atomic_read(&(<Heat>data.heat).state) == SETTLED:
        data.regions, data.take_trips = (<Heat>data.heat).code, (<Heat>data.heat).take_trips
        detach(data)


cdef void attach(ExecutionData* data, Heat heat) noexcept nogil:
    data.heat, data.run_tasks, data.unreviewed = <void*>heat, data.run_whole, 0
    use_loop(data, run_warming)
    adopt(data)


cdef int make_code(void* heat) noexcept with gil:
    cdef bint is_claimed
    with cython.critical_section(<Heat>heat):
        is_claimed = ge_atomic_read(&(<Heat>heat).state) == WARMING
        if is_claimed:
            ge_atomic_write(&(<Heat>heat).state, MAKING)
    if not is_claimed:  # its callers go on without code meanwhile
        return GE_OK
    function = (<Heat>heat).make_code
    cdef PyObject* result = PyObject_CallOneArg(<PyObject*>function, <PyObject*>heat)
    Py_XDECREF(result)
    if ge_atomic_read(&(<Heat>heat).state) == MAKING:
        ge_atomic_write(&(<Heat>heat).state, WARMING)
    return GE_FAILED if result == NULL else GE_OK


cdef int review(ExecutionData* data) noexcept nogil:
    cdef int64_t spent = ge_atomic_add(&(<Heat>data.heat).spent, data.unreviewed)
    cdef int64_t price, total = ge_atomic_add(&spent_by_all, data.unreviewed)
    data.unreviewed = 0
    if ge_atomic_read(&(<Heat>data.heat).state) == WARMING:
        price = ge_atomic_read(&(<Heat>data.heat).price)
        if spent >= price and total >= price + LOADING_NS and make_code(data.heat) != GE_OK:
            return abandon(data, NO_NODE, GE_FAILED)
    adopt(data)
    return GE_OK


cdef int warm(ExecutionData* data) noexcept nogil:
    data.unreviewed += (<Heat>data.heat).gain
    return GE_OK if data.unreviewed < REVIEW_NS else review(data)


cdef int run_warming(ExecutionData* data) noexcept nogil:
    cdef int status = warm(data)
    return data.run_tasks(data) if status == GE_OK else status
