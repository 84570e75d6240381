# Lets a call use the tuples of the one before. Making two costs a sixth of the quickest calls.
#
# A spare tuple holds only None, and nothing else refers to it. A call takes it from its lane
# (see _lanes.pxd), and puts one back.

from cpython.ref cimport Py_DECREF, Py_INCREF, PyObject
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_New, PyTuple_SET_ITEM


cdef extern from "platform.h":
    bint ge_is_only_reference(PyObject* item)
    # For a tuple that threads share, whose count of references these leave alone.
    PyObject* item_of "PyTuple_GET_ITEM"(PyObject* items, Py_ssize_t index)
    Py_ssize_t size_of "PyTuple_GET_SIZE"(PyObject* items)


cdef inline void put_item(tuple items, Py_ssize_t index, item) noexcept:
    cdef PyObject* old = PyTuple_GET_ITEM(items, index)
    Py_INCREF(item)
    PyTuple_SET_ITEM(items, index, item)
    Py_DECREF(<object>old)


cdef inline bint make_spare(tuple items) noexcept:
    """Empties the tuple, unless something besides the caller refers to it."""
    cdef Py_ssize_t i
    if not ge_is_only_reference(<PyObject*>items):
        return False
    for i in range(len(items)):
        put_item(items, i, None)
    return True


cdef inline tuple spare_or_new(spare, Py_ssize_t count):
    if spare is not None and size_of(<PyObject*>spare) == count:
        return <tuple>spare
    cdef tuple items = PyTuple_New(count)
    cdef Py_ssize_t i
    for i in range(count):
        Py_INCREF(None)
        PyTuple_SET_ITEM(items, i, None)
    return items
