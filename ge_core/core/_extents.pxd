# Walks a call's inputs and outputs beside a plan's record of their shapes.
#
# The extents of a tensor are its rank and then its sizes. Those of several follow one another.

cimport numpy as cnp
from cpython.tuple cimport PyTuple_GET_ITEM
from numpy cimport npy_intp


cdef extern from "platform.h":
    char* ge_scalar_data(object scalar)


cdef enum:
    OBJECT = -1  # in place of the rank of an object, or of a tensor of run-time shape


cdef inline cnp.ndarray array_at(tuple items, Py_ssize_t index):
    return <cnp.ndarray>PyTuple_GET_ITEM(items, index)


cdef inline const npy_intp* next_extents(const npy_intp* extents) noexcept:
    return extents + 1 + (0 if extents[0] == OBJECT else extents[0])


cdef inline bint has_extents(cnp.ndarray array, const npy_intp* extents) noexcept:
    cdef int axis
    if cnp.PyArray_NDIM(array) != extents[0]:
        return False
    for axis in range(extents[0]):
        if cnp.PyArray_DIM(array, axis) != extents[1 + axis]:
            return False
    return True


cdef inline void point_at_inputs(char** externals, tuple values, const char* ranks) noexcept:
    cdef Py_ssize_t i
    for i in range(len(values)):
        if <signed char>ranks[i] == OBJECT:
            externals[i] = <char*>PyTuple_GET_ITEM(values, i)
        elif ranks[i] or cnp.PyArray_CheckExact(values[i]):
            externals[i] = cnp.PyArray_BYTES(array_at(values, i))
        else:
            externals[i] = ge_scalar_data(values[i])


cdef inline void point_at_outputs(char** externals, tuple arrays, const npy_intp* extents) noexcept:
    cdef Py_ssize_t i
    for i in range(len(arrays)):
        if extents[0] != OBJECT:
            externals[i] = cnp.PyArray_BYTES(array_at(arrays, i))
        extents = next_extents(extents)
