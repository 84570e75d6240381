"""Spares the garbage collector objects that can't be part of a cycle."""


cdef extern from "Python.h":
    void PyObject_GC_UnTrack(void* value)
    bint PyObject_IS_GC(object value)


def untrack(*values):
    """Nothing that they refer to, now or later, may lead back to them."""
    for value in values:
        if PyObject_IS_GC(value):
            PyObject_GC_UnTrack(<void*>value)
