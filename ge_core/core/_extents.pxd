# Walks a call's inputs and outputs beside a plan's record of their shapes.
#
# The extents of a tensor are its rank and then its sizes. Those of several follow one another.

cimport numpy as cnp
from cpython.float cimport PyFloat_FromDouble
from cpython.list cimport PyList_GET_ITEM
from cpython.ref cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM
from numpy cimport npy_intp

from ge_core.core._tuples cimport ge_is_only_reference, put_item


cdef extern from "platform.h":
    char* ge_scalar_data(object scalar)
    object ge_allocate(PyObject* kind)


cdef enum:
    OBJECT = -1  # in place of the rank of an object, or of a tensor of run-time shape
    MOST_SPARES_TRIED = 16  # for one output, starting with the spare at its own position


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
        if extents[0] == 0 and not cnp.PyArray_Check(array_at(arrays, i)):
            externals[i] = ge_scalar_data(array_at(arrays, i))
        elif extents[0] != OBJECT:
            externals[i] = cnp.PyArray_BYTES(array_at(arrays, i))
        extents = next_extents(extents)


cdef inline object new_scalar(PyObject* kind):
    """A float or a NumPy scalar, whose value a kernel may write before anyone sees it."""
    return PyFloat_FromDouble(0) if kind == <PyObject*>float else ge_allocate(kind)


cdef inline bint take_spare_array(
    list spares, PyObject* dtype, const npy_intp* extents, tuple outputs, Py_ssize_t output
) noexcept:
    cdef PyObject* array
    cdef int flags = cnp.NPY_ARRAY_CARRAY | cnp.NPY_ARRAY_OWNDATA
    cdef Py_ssize_t i
    for i in range(output, output + min(len(spares), MOST_SPARES_TRIED)):
        array = PyList_GET_ITEM(spares, i if i < len(spares) else i % len(spares))
        if (
            ge_is_only_reference(array)
            and <PyObject*>cnp.PyArray_DESCR(<cnp.ndarray>array) == dtype
            and cnp.PyArray_CHKFLAGS(<cnp.ndarray>array, flags)
            and has_extents(<cnp.ndarray>array, extents)
        ):
            put_item(outputs, output, <object>array)
            return True
    return False
