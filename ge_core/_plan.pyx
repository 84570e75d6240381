"""Runs a plan: borrows execution data, binds the call's arrays to its chains, and fires it."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree
from cpython.ref cimport Py_INCREF, PyObject, PyTypeObject
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_New, PyTuple_SET_ITEM
from libc.string cimport memcpy

from ge_core._chain cimport GE_OK, take_exception, take_message
from ge_core._sched cimport Binding, ExecutionData, run_graph

import numpy as np

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    # Steals a reference to `descr`.
    object PyArray_NewFromDescr(
        PyTypeObject* type, void* descr, int rank, const npy_intp* shape, void* strides,
        void* data, int flags, void* base,
    )


@cython.final
cdef class Run(TopologicalResourceGuard):
    def __init__(self, Plan plan not None):
        TopologicalResourceGuard.__init__(self, plan.blueprint)
        self.externals = <char**>PyMem_RawCalloc(
            plan.input_count + plan.output_count + 1, sizeof(char*)
        )
        if self.externals == NULL:
            raise MemoryError()

    def __dealloc__(self):
        PyMem_RawFree(self.externals)


cdef inline cnp.ndarray array_at(tuple items, Py_ssize_t index):
    return <cnp.ndarray>PyTuple_GET_ITEM(items, index)


cdef bint overlap(cnp.ndarray a, cnp.ndarray b) noexcept:
    """For contiguous arrays."""
    cdef char* a_start = cnp.PyArray_BYTES(a)
    cdef char* b_start = cnp.PyArray_BYTES(b)
    return a_start < b_start + cnp.PyArray_NBYTES(b) and b_start < a_start + cnp.PyArray_NBYTES(a)


cdef bint can_write_directly(tuple inputs, tuple out) noexcept:
    cdef Py_ssize_t i, j
    for i in range(len(out)):
        if not cnp.PyArray_ISCARRAY(array_at(out, i)):
            return False
        for j in range(i):
            if overlap(array_at(out, i), array_at(out, j)):
                return False
        for j in range(len(inputs)):
            if overlap(array_at(out, i), array_at(inputs, j)):
                return False
    return True


@cython.final
cdef class Plan:
    def __cinit__(
        self, Blueprint blueprint not None, input_shapes, output_types, bint keeps_gil,
        bint can_fail, size_t nbytes, report,
    ):
        self.blueprint = blueprint
        self.report = report
        self.nbytes = nbytes
        self.keeps_gil = keeps_gil
        self.can_fail = can_fail
        self.input_count = len(input_shapes)
        self.output_count = len(output_types)
        self.output_types = tuple(output_types)
        self.output_dtypes = tuple([dtype for dtype, _ in output_types])
        given = [n for shape in input_shapes for n in (len(shape), *shape)]
        made = [n for _, shape in output_types for n in (len(shape), *shape)]
        self.extents = np.array(given + made, np.intp)
        self.input_extents = <npy_intp*>cnp.PyArray_DATA(self.extents)
        self.output_extents = self.input_extents + len(given)

    cdef bint fits(self, tuple inputs) noexcept:
        cdef const npy_intp* expected = self.input_extents
        cdef const npy_intp* shape
        cdef Py_ssize_t i, axis
        for i in range(self.input_count):
            if cnp.PyArray_NDIM(array_at(inputs, i)) != expected[0]:
                return False
            shape = cnp.PyArray_DIMS(array_at(inputs, i))
            for axis in range(expected[0]):
                if shape[axis] != expected[1 + axis]:
                    return False
            expected += 1 + expected[0]
        return True

    cdef Run borrow(self):
        cdef Run run = self.idle
        if run is None:
            return Run(self)
        self.idle = run.next_idle
        run.next_idle = None
        return run

    cdef void give_back(self, Run run) noexcept:
        run.next_idle = self.idle
        self.idle = run

    cdef tuple new_outputs(self):
        cdef tuple outputs = PyTuple_New(self.output_count)
        cdef const npy_intp* extents = self.output_extents
        cdef PyObject* dtype
        cdef Py_ssize_t i
        for i in range(self.output_count):
            dtype = PyTuple_GET_ITEM(self.output_dtypes, i)
            Py_INCREF(<object>dtype)
            array = PyArray_NewFromDescr(
                &PyArray_Type, <void*>dtype, extents[0], extents + 1, NULL, NULL, 0, NULL
            )
            Py_INCREF(array)
            PyTuple_SET_ITEM(outputs, i, array)
            extents += 1 + extents[0]
        return outputs

    cdef int execute(self, Run run, tuple inputs, tuple outputs) except -1:
        cdef ExecutionData* data = run.data
        cdef const Binding* binding
        cdef Py_ssize_t i
        cdef int status
        for i in range(self.input_count):
            run.externals[i] = cnp.PyArray_BYTES(array_at(inputs, i))
        for i in range(self.output_count):
            run.externals[self.input_count + i] = cnp.PyArray_BYTES(array_at(outputs, i))
        for i in range(self.blueprint.binding_count):
            binding = &self.blueprint.bindings[i]
            data.chains[binding.chain].data = run.externals[binding.external] + binding.offset

        run.running = True
        if self.keeps_gil:
            status = run_graph(data)
        else:
            with nogil:
                status = run_graph(data)
        run.running = False
        if status == GE_OK:
            return 0
        cause = take_exception()
        raise self.report.failure(data.run.failed_task, status, take_message(&data.run), cause)

    cdef int execute_into(self, Run run, tuple inputs, tuple out) except -1:
        """Acts as if `out` were written last: a failed run leaves it as it was."""
        cdef Py_ssize_t i
        cdef cnp.ndarray source, target
        if not self.can_fail and can_write_directly(inputs, out):
            return self.execute(run, inputs, out)
        if run.staging is None:
            run.staging = self.new_outputs()
        self.execute(run, inputs, run.staging)
        for i in range(self.output_count):
            source, target = array_at(run.staging, i), array_at(out, i)
            if cnp.PyArray_ISCARRAY(target):
                memcpy(
                    cnp.PyArray_DATA(target), cnp.PyArray_DATA(source), cnp.PyArray_NBYTES(source)
                )
            else:
                cnp.PyArray_CopyInto(target, source)
        return 0
