# A traced function's arguments as they are read: a call's signature, and the inputs for its plan.

cimport cython
cimport numpy as cnp
from cpython.object cimport Py_TYPE
from libc.stdint cimport uintptr_t

from ge_core.core._layout cimport is_read_in_place
from ge_core.core._parts cimport ARRAY, Part
from ge_core.core._reads cimport Reads
from ge_core.core._signature cimport Signature, add_array, add_word
from ge_core.core._tuples cimport put_item, spare_or_new


@cython.final
cdef class Arguments(Signature):
    # The inputs are the first arguments, or once they differ from those, the start of `inputs`.
    cdef tuple args, inputs
    cdef Py_ssize_t input_count
    cdef bint has_own_inputs, is_traced
    # The guards that have passed, and what they read; or None.
    cdef Reads reads
    cdef tuple slots

    cdef inline int add_input(self, item) except -1:
        cdef Py_ssize_t i, position = self.input_count
        self.input_count += 1
        if not self.has_own_inputs and position < len(self.args) and self.args[position] is item:
            return 0
        if position >= len(self.inputs):
            self.inputs = self.inputs + spare_or_new(None, position + 1)
        for i in range(0 if self.has_own_inputs else position):
            put_item(self.inputs, i, self.args[i])
        put_item(self.inputs, position, item)
        self.has_own_inputs = True
        return 0

    cdef inline tuple take_inputs(self):
        cdef tuple inputs = self.args
        if self.has_own_inputs:
            inputs, self.inputs = self.inputs, ()
        self.args = None
        return inputs if self.input_count == len(inputs) else inputs[:self.input_count]

    cdef inline int add_scalar(self, item, Part part) except -1:
        add_word(self, part | <uintptr_t>Py_TYPE(item) << 8)
        return self.add_input(item)

    cdef inline int add_tensor(self, cnp.ndarray array) except -1:
        cdef int number = cnp.PyArray_TYPE(array)
        # The layout decides whether NumPy's reshape of a result is a view.
        cdef bint is_c_order = cnp.PyArray_IS_C_CONTIGUOUS(array)
        cdef bint is_scattered = not is_c_order and cnp.PyArray_NDIM(array) > 1
        cdef bint is_strided = not is_c_order and is_read_in_place(array)
        add_word(self, ARRAY | number << 8 | is_scattered << 16)
        add_array(self, array, is_strided)
        if not (is_strided or cnp.PyArray_ISCARRAY_RO(array)):
            array = cnp.PyArray_FROM_OTF(array, number, cnp.NPY_ARRAY_CARRAY_RO)
        return self.add_input(array)


cdef object frozen_copy(cnp.ndarray array)
