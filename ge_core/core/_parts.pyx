"""Tells the parts of arguments apart, and builds results and writes from a plan's outputs."""

cimport cython
cimport numpy as cnp
from cpython.dict cimport PyDict_SetItem
from cpython.list cimport PyList_GET_ITEM
from cpython.ref cimport Py_INCREF, PyObject
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from ge_core.core._call cimport Dispatcher
from ge_core.core._extents cimport ge_scalar_data
from ge_core.core._tuples cimport ge_is_only_reference, item_of, put_item, size_of, spare_or_new

import enum
import functools
import types

import numpy as np

from ge_core import tuning

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    object PyArray_Return(cnp.ndarray stolen)


cdef extern from "platform.h":
    object ge_dict_entry(entries, key, absent)
    int PyObject_GenericSetAttr(item, name, value) except -1
    bint ge_has_weak_references(PyObject* item)


# ABSENT is no item, entry or write. DELETED is a write that deletes.
Gap = enum.Enum("Gap", ["ABSENT", "DELETED"], module=__name__)

cdef object ABSENT = Gap.ABSENT
cdef object DELETED = Gap.DELETED
cdef Py_ssize_t REUSED_ARRAY_BYTES = tuning.REUSED_ARRAY_BYTES
cdef object INT64_TYPE = np.int64
cdef tuple IMMUTABLE = (
    str, bytes, type, range, frozenset, enum.Enum, np.dtype, np.ufunc, types.EllipsisType,
    types.FunctionType, types.BuiltinFunctionType, type(np.sum), functools.partial, Dispatcher,
)


cpdef Part part_of(item) except *:
    """By its real type: a Value, whatever it poses as, is UNUSUAL."""
    kind = type(item)
    if cnp.PyArray_CheckExact(item):
        return ARRAY if is_tensor_type(cnp.PyArray_TYPE(item)) else UNUSUAL
    if kind is float or kind is int or kind is complex:
        return NUMBER
    if kind is tuple or kind is list:
        return SEQUENCE
    if kind is dict:
        return MAPPING
    if item is None or kind is bool or kind is str:
        return STATIC
    if cnp.PyArray_CheckScalar(item) and not cnp.PyArray_Check(item):
        if is_tensor_type(cnp.PyArray_DescrFromScalar(item).type_num):
            return SCALAR
    if issubclass(kind, tuple) and hasattr(kind, "_make"):
        return SEQUENCE
    return STATIC if issubclass(kind, IMMUTABLE) else UNUSUAL


cdef object container_of(kind, keys, items):
    cdef Py_ssize_t i
    if kind is dict:
        entries = {}
        for i, key in enumerate(keys):
            entries[key] = items[i]
        return entries
    if kind is tuple:
        return tuple(items)
    return list(items) if kind is list else tuple.__new__(kind, items)


cdef int copy_into(cnp.ndarray target, cnp.ndarray source) except -1:
    if cnp.PyArray_SIZE(source) == 0:  # as it is if the plan has written the target itself
        return 0
    # A Python kernel may have changed the target since it was checked.
    if cnp.PyArray_ISCARRAY(target) and cnp.PyArray_NBYTES(target) == cnp.PyArray_NBYTES(source):
        memcpy(cnp.PyArray_DATA(target), cnp.PyArray_DATA(source), cnp.PyArray_NBYTES(source))
        return 0
    return cnp.PyArray_CopyInto(target, source)


cdef int drop_unless_spare(list spares) except -1:
    """Leaves only the small arrays that nobody can see any more, and None for all else."""
    cdef PyObject* item
    cdef Py_ssize_t i
    for i in range(len(spares)):
        item = PyList_GET_ITEM(spares, i)
        if item != <PyObject*>None and not (
            ge_is_only_reference(item)
            and cnp.PyArray_CheckExact(<object>item)
            and cnp.PyArray_CHKFLAGS(<cnp.ndarray>item, cnp.NPY_ARRAY_OWNDATA)
            and is_tensor_type(cnp.PyArray_TYPE(<cnp.ndarray>item))
            and bytes_of(<cnp.ndarray>item) <= REUSED_ARRAY_BYTES
            and not ge_has_weak_references(item)
        ):
            spares[i] = None
    return 0


cdef inline Py_ssize_t bytes_of(cnp.ndarray array) noexcept:
    """NumPy's own macro calls a function."""
    cdef Py_ssize_t axis, nbytes = cnp.PyArray_ITEMSIZE(array)
    for axis in range(cnp.PyArray_NDIM(array)):
        nbytes *= cnp.PyArray_DIM(array, axis)
    return nbytes


@cython.final
cdef class Result:
    """Made from a part and its content, in which other results are such pairs too.

    ARRAY, SCALAR, NUMBER  an output's position
    STATIC                 the object
    SEQUENCE, MAPPING      (type, keys, results). Items that come out ABSENT are left out.
    HIDDEN                 a result whose outputs are never among those of out=
    SLOT                   the slot of an object that the guards have read
    CHOICE                 (position of a selector, results). True selects the first.
    CALL                   (function, results for its arguments). ABSENT in any skips the call.
    KEPT                   (number, results): the first's object, made once. The others fill it.
    STORE                  (slot of a dict, key, result)
    SET                    (slot of an object, the name of one of its `__slots__`, result)
    COPY                   (slot of an array, an output's position)
    """

    def __cinit__(self, Part part, content):
        cdef Result item
        if part == HIDDEN:
            self.is_hidden, (part, content) = True, content
        self.part, items = part, None
        if part == STATIC:
            self.value = content
        elif part == SEQUENCE or part == MAPPING:
            self.value, self.keys, items = content
        elif part == CHOICE or part == KEPT:
            self.position, items = content
        elif part == CALL:
            self.value, items = content
        elif part == STORE or part == SET:
            self.position, self.keys, *items = content
        elif part == COPY:
            self.position, items = content[0], [(ARRAY, content[1])]
        else:
            self.position = content
        if items is not None:
            self.items = spare_or_new(None, len(items))
            for i, pair in enumerate(items):
                put_item(self.items, i, item := Result(*pair))
                self.may_have_gaps |= item.part == CHOICE or item.value is ABSENT

    def build(self, tuple outputs not None):
        """For a result with no SLOT and no write."""
        return self.assemble(outputs, False, (), {})

    cdef int find_scalars(self, tuple dtypes, list scalar_types) except -1:
        """An array costs more to make than all else in a short call. Bools are never new."""
        cdef Result item
        for item in self.items or ():
            item.find_scalars(dtypes, scalar_types)
        if self.part == SCALAR or self.part == NUMBER:
            kind = dtypes[self.position].type
            kind = float if self.part == NUMBER and kind is np.float64 else kind
            scalar_types[self.position] = None if kind is np.bool_ else kind
        return 0

    cdef inline object item(self, Py_ssize_t index, tuple outputs, tuple slots, dict kept):
        return (<Result>self.items[index]).assemble(outputs, False, slots, kept)

    cdef object container(self, tuple outputs, bint as_given, tuple slots, dict kept):
        cdef Py_ssize_t i
        cdef PyObject* result
        cdef tuple items = spare_or_new(None, size_of(<PyObject*>self.items))
        for i in range(len(items)):
            result = item_of(<PyObject*>self.items, i)
            put_item(items, i, (<Result>result).assemble(outputs, as_given, slots, kept))
        if not self.may_have_gaps:
            if self.part == CALL:
                return self.value(*items)
            return container_of(self.value, self.keys, items)
        keys, present = [], []
        for i in range(len(items)):
            if items[i] is not ABSENT:
                keys.append(self.keys and self.keys[i])
                present.append(items[i])
        if self.part == CALL:
            return self.value(*items) if len(present) == len(items) else ABSENT
        return container_of(self.value, keys, present)

    cdef int write(self, tuple outputs, tuple slots, dict kept, list spares) except -1:
        if self.part != STORE and self.part != SET and self.part != COPY:
            self.assemble(outputs, False, slots, kept)
            return 0
        cdef Result source = <Result>self.items[0]
        target, value = slots[self.position], source.assemble(outputs, False, slots, kept)
        if self.part == COPY:
            return copy_into(target, value)
        if self.part == SET:
            return 0 if value is ABSENT else PyObject_GenericSetAttr(target, self.keys, value)
        if source.part == ARRAY:
            spares[source.position] = ge_dict_entry(target, self.keys, None)
        if value is DELETED:
            target.pop(self.keys, None)
        elif value is not ABSENT:
            PyDict_SetItem(target, self.keys, value)
        return 0

    cdef object assemble(self, tuple outputs, bint as_given, tuple slots, dict kept):
        cdef Py_ssize_t i
        if self.part == ARRAY:
            return outputs[self.position]
        if self.part == STATIC:
            return self.value
        if self.part == SEQUENCE or self.part == MAPPING or self.part == CALL:
            return self.container(outputs, as_given and self.part != CALL, slots, kept)
        if self.part == SLOT:
            return slots[self.position]
        if self.part == KEPT:
            if self.position not in kept:
                kept[self.position] = self.item(0, outputs, slots, kept)
                for i in range(1, len(self.items)):
                    self.item(i, outputs, slots, kept)
            return kept[self.position]
        output = outputs[self.position]
        if self.part == CHOICE:
            if cnp.PyArray_TYPE(output) == cnp.NPY_BOOL:
                return self.item(cnp.PyArray_BYTES(output)[0] == 0, outputs, slots, kept)
            i = (<int64_t*>cnp.PyArray_DATA(output))[0]
            return self.item(min(<size_t>i, <size_t>len(self.items) - 1), outputs, slots, kept)
        if (as_given and not self.is_hidden) or type(output) is float:
            return output
        if cnp.PyArray_CheckExact(output):
            if self.part == NUMBER and cnp.PyArray_TYPE(output) == cnp.NPY_BOOL:
                return cnp.PyArray_BYTES(output)[0] != 0
            Py_INCREF(output)
            output = PyArray_Return(output)
        if self.part == SCALAR:
            return output
        if type(output) is INT64_TYPE:
            return (<int64_t*>ge_scalar_data(output))[0]
        return output.item()
