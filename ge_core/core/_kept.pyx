"""Holds one of a plan's runs across calls, and reads and writes the values that it keeps."""

cimport cython
cimport numpy as cnp
from libc.string cimport memcpy
from numpy cimport npy_intp

from ge_core._chain cimport GE_OBJECT, Operand, TensorDesc, describe
from ge_core.core._box cimport Box, copy_from_array, copy_to_array, share, unboxed
from ge_core.core._latches cimport HAS_VALUES, READER, STARTED
from ge_core.core._pool cimport atomic_add

import numpy as np

from ge_core import tuning

cnp.import_array()

cdef size_t SMALL_SCRATCH_BYTES = tuning.SMALL_SCRATCH_BYTES
cdef size_t OUTSIZED_RATIO = tuning.OUTSIZED_RATIO
cdef Py_ssize_t SCRATCH_PATIENCE = tuning.SCRATCH_PATIENCE


@cython.final
cdef class Place:
    """Where one value lies: in a chain that owns it, or else where a graph.view.View says."""

    def __cinit__(self, Py_ssize_t latch, dtype, chain, view):
        self.latch, self.dtype, self.view = latch, dtype, view
        self.chain = -1 if chain is None else chain
        if chain is None:
            storage = view.storage
            self.constant, self.input = storage.data, storage.external
            self.offset, self.nbytes = storage.offset, storage.nbytes if view.size else 0
            if view.is_contiguous and view.size * dtype.itemsize == self.nbytes:
                self.shape = np.array(view.shape, np.intp)


@cython.final
cdef class Layout:
    """How the tasks and values of a plan answer to the latches and edges of a watched graph."""

    def __cinit__(self, task_latches, Py_ssize_t latch_count, dict places, dict loops):
        self.places, self.loops = places, loops
        latches = np.array(task_latches, np.int32)
        counts = np.bincount(latches, minlength=latch_count).astype(np.int32)
        self.arrays = latches, counts
        self.task_latches = <int32_t*>cnp.PyArray_DATA(latches)
        self.task_counts = <int32_t*>cnp.PyArray_DATA(counts)


@cython.final
cdef class KeptRun:
    def __cinit__(self):
        self.arena = Arena()

    cdef int borrow(self, Plan plan, Layout layout, KeptRun old) except -1:
        cdef FrameCounts* counts
        cdef FrameCounts* before
        cdef size_t needed = plan.arena_bytes
        is_outsized = self.arena.size > max(SMALL_SCRATCH_BYTES, needed * OUTSIZED_RATIO)
        self.small_borrows = self.small_borrows + 1 if is_outsized else 0
        if self.small_borrows > SCRATCH_PATIENCE:
            self.arena, self.small_borrows = Arena(), 0
        self.arena.reserve(needed)
        self.run = plan.borrow()
        self.plan, self.layout = plan, layout
        for latch in layout.loops:
            counts = self.frame_counts(latch)
            before = NULL if old is None else old.frame_counts(latch)
            if counts != NULL:
                counts[0] = FrameCounts(0, 0) if before == NULL else before[0]
        return 0

    cdef void point(self, tuple inputs) noexcept:
        self.plan.point(self.run, self.arena.start, inputs, ())
        self.inputs = inputs

    cdef int give_back(self) except -1:
        if not self.run.closed:
            self.run.clear()
            self.plan.give_back(self.run)
        self.run = self.plan = self.inputs = None
        return 0

    cdef FrameCounts* frame_counts(self, latch) except? NULL:
        """NULL unless the latch's node is a loop whose body can run."""
        task = self.layout.loops.get(latch)
        cdef Run body = None if task is None else self.run.frames[task].runs[0]
        return NULL if body is None else &body.data.frame

    cdef object read(self, edge, bint is_supplied, absent):
        cdef Layout layout = self.layout
        cdef Place place = layout.places[edge]
        if self.run is None or self.layout is not layout:  # a look-up can let another thread in
            return absent
        cdef int32_t unshared = HAS_VALUES
        cdef int32_t* word = &unshared
        if place.latch >= 0:
            word = &self.run.data.latches[place.latch].state
        cdef int32_t state = atomic_add(word, READER)
        try:
            if state & STARTED or not (state & HAS_VALUES or is_supplied):
                return absent
            value = self.copy_of(place)
        finally:
            atomic_add(word, -READER)
        return place.view.over(value).copy() if place.chain < 0 and place.shape is None else value

    cdef object copy_of(self, Place place):
        """The object or the tensor. Of a tensor with strides, the bytes of its storage."""
        cdef cnp.dtype dtype = <cnp.dtype>place.dtype
        cdef const char* source = self.arena.start + place.offset
        if place.chain >= 0:
            source = <char*>self.run.chains[place.chain].data
            if source == NULL:
                return None
            if dtype.type_num == cnp.NPY_OBJECT:
                return <object><void*>source
            return copy_to_array(unboxed(<Box*>source))
        if place.constant is not None:
            source = cnp.PyArray_BYTES(place.constant)
        elif place.input >= 0:
            source = cnp.PyArray_BYTES(self.inputs[place.input])
        if place.shape is None:
            array = cnp.PyArray_SimpleNew(1, <npy_intp*>&place.nbytes, cnp.NPY_UINT8)
        else:
            array = cnp.PyArray_SimpleNew(
                cnp.PyArray_DIM(place.shape, 0), <npy_intp*>cnp.PyArray_DATA(place.shape),
                dtype.type_num,
            )
        memcpy(cnp.PyArray_DATA(array), source, place.nbytes)
        return array

    def write(self, edge, value):
        """`value` is an object, or a contiguous array of the planned dtype and shape."""
        cdef Place place = self.layout.places[edge]
        cdef npy_intp size = self.arena.size
        cdef TensorDesc desc
        cdef Operand operand
        self.run.check_idle()
        if place.chain < 0:
            arena = cnp.PyArray_SimpleNewFromData(1, &size, cnp.NPY_UINT8, self.arena.start)
            memory = arena[place.offset:] if place.input < 0 else self.inputs[place.input]
            place.view.over(memory)[...] = value
            return
        operand = Operand(&self.run.chains[place.chain], &desc)
        if place.dtype.hasobject:
            share(&self.run.data.run, operand.chain, <void*>value, GE_OBJECT)
        else:
            describe(&desc, place.dtype, None, None)
            copy_from_array(&operand, <cnp.ndarray?>value)
