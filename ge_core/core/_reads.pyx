"""Checks that what traced code read is still as it was, and collects what has become an input."""

cimport cython
cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport Py_TYPE
from cpython.ref cimport PyObject
from libc.stdint cimport uint64_t
from libc.string cimport memcmp, memcpy

from ge_core.core._extents cimport ge_scalar_data
from ge_core.core._layout cimport Span, span_of
from ge_core.core._parts cimport SCALAR, is_tensor_type, part_of
from ge_core.core._tuples cimport make_spare, put_item, spare_or_new

import itertools
from collections import deque
from types import CellType

from ge_core import tuning
from ge_core.core._parts import Gap

cnp.import_array()


cdef extern from "platform.h":
    object ge_dict_entry(entries, key, absent)
    object ge_class_member(kind, name, absent)
    object PyObject_GenericGetDict(item, void* context)
    object PyObject_GenericGetAttr(item, name)
    bint PyFunction_Check(item)
    PyObject* PyFunction_GetCode(function)
    PyObject* PyFunction_GetGlobals(function)


cdef enum:
    ROOTS = 2

ROOT_COUNT = ROOTS
cdef object ABSENT = Gap.ABSENT
cdef size_t CHECKSUM_BYTES = tuning.CHECKSUM_BYTES
cdef uint64_t MIXER = 0x9E3779B97F4A7C15
cdef object DEQUE = deque
cdef object numbers = itertools.count(1)


cdef bint have_same_bytes(cnp.ndarray a, cnp.ndarray b) except -1:
    cdef int rank = cnp.PyArray_NDIM(a)
    if cnp.PyArray_DESCR(a) != cnp.PyArray_DESCR(b) and a.dtype != b.dtype:
        return False
    if rank != cnp.PyArray_NDIM(b) or not cnp.PyArray_CompareLists(a.shape, b.shape, rank):
        return False
    if (cnp.PyArray_IS_C_CONTIGUOUS(a) and cnp.PyArray_IS_C_CONTIGUOUS(b)) or (
        cnp.PyArray_IS_F_CONTIGUOUS(a) and cnp.PyArray_IS_F_CONTIGUOUS(b)
    ):
        return memcmp(cnp.PyArray_DATA(a), cnp.PyArray_DATA(b), cnp.PyArray_NBYTES(a)) == 0
    return a.tobytes() == b.tobytes()


cpdef bint are_alike(a, b) except -1:
    """Whether they are equal in a way that tells 1 from 1.0, 0.0 from -0.0, and no NaN apart."""
    if a is b:
        return True
    if Py_TYPE(a) != Py_TYPE(b):
        return False
    if type(a) is float or type(a) is complex:
        return memcmp(ge_scalar_data(a), ge_scalar_data(b), 8 if type(a) is float else 16) == 0
    if cnp.PyArray_CheckExact(a):
        return have_same_bytes(a, b)
    if isinstance(a, tuple):
        if len(<tuple>a) != len(<tuple>b):
            return False
        for i in range(len(<tuple>a)):
            if not are_alike((<tuple>a)[i], (<tuple>b)[i]):
                return False
        return True
    if part_of(a) == SCALAR:
        size = cnp.PyDataType_ELSIZE(cnp.PyArray_DescrFromScalar(a))
        return memcmp(ge_scalar_data(a), ge_scalar_data(b), size) == 0
    return bool(a == b)


cpdef bint is_frozen(item) noexcept:
    """Whether the array is read-only down to its last base."""
    while cnp.PyArray_Check(item):
        if cnp.PyArray_ISWRITEABLE(item):
            return False
        if cnp.PyArray_BASE(item) == NULL:
            return True
        item = <object>cnp.PyArray_BASE(item)
    return type(item) is bytes


cpdef bint overlap(cnp.ndarray a, cnp.ndarray b) noexcept:
    """By their lowest and highest addresses."""
    cdef Span first = span_of(a), second = span_of(b)
    return first.start < second.end and second.start < first.end


cpdef uint64_t checksum(cnp.ndarray array) except? 0:
    """Of its dtype, shape and bytes. Of a very large array, it covers only a sample."""
    cdef size_t i, count = cnp.PyArray_NBYTES(array), step = 8 * (1 + count // CHECKSUM_BYTES)
    cdef uint64_t word = 0, total = cnp.PyArray_TYPE(array)
    if not cnp.PyArray_ISONESEGMENT(array):
        return checksum(array.flat[:: step // 8])
    for axis in range(cnp.PyArray_NDIM(array)):
        total = (total ^ cnp.PyArray_DIM(array, axis)) * MIXER
    i = 0
    while i + 8 <= count:
        memcpy(&word, cnp.PyArray_BYTES(array) + i, 8)
        word = (word + i) * MIXER
        total += word ^ word >> 29
        i += step
    memcpy(&word, cnp.PyArray_BYTES(array) + count - count % 8, count % 8)
    return total ^ word * MIXER


cdef bint can_be_input(item) except -1:
    cdef int overflow = 0
    if cnp.PyArray_CheckExact(item):
        return is_tensor_type(cnp.PyArray_TYPE(item))
    if type(item) is int:
        PyLong_AsLongLongAndOverflow(item, &overflow)
    return not overflow


cdef object item_of(holder, Py_ssize_t index):
    try:
        if type(holder) is tuple:
            with cython.boundscheck(True), cython.wraparound(True):
                return (<tuple>holder)[index]
        if type(holder) is list:
            with cython.boundscheck(True), cython.wraparound(True):
                return (<list>holder)[index]
        for base in tuple, list, DEQUE:
            if isinstance(holder, base):
                return base.__getitem__(holder, index)
    except IndexError:
        pass
    return ABSENT


cdef object length_of(holder):
    if type(holder) is list or type(holder) is tuple or type(holder) is DEQUE:
        return len(holder)
    for base in tuple, list, DEQUE, dict:
        if isinstance(holder, base):
            return base.__len__(holder)
    return ABSENT


@cython.final
@cython.internal
cdef class Step:
    cdef Fetch fetch
    cdef Check check
    cdef Py_ssize_t holder
    cdef object key, expected

    def __cinit__(self, Fetch fetch, Py_ssize_t holder, key, Check check, expected):
        self.fetch, self.holder, self.key = fetch, holder, key
        self.check, self.expected = check, expected

    cdef inline object fetched(self, tuple slots):
        """ABSENT if it isn't there."""
        holder = slots[self.holder]
        if self.fetch == ENTRY:
            return ge_dict_entry(holder, self.key, ABSENT) if isinstance(holder, dict) else ABSENT
        if self.fetch == LOOKUP:
            return ge_class_member(holder, self.key, ABSENT) if isinstance(holder, type) else ABSENT
        if self.fetch == CONSTANT:
            return self.key
        if self.fetch == AGAIN:
            return holder
        if self.fetch == ITEM:
            return item_of(holder, self.key)
        if self.fetch == LENGTH:
            return length_of(holder)
        return self.fetched_slowly(holder, slots)

    cdef object fetched_slowly(self, holder, tuple slots):
        if self.fetch == COMPUTE:
            arguments = []
            for slot in self.key[1]:
                arguments.append(slots[slot])
            return self.key[0](*arguments)
        if self.fetch == KEYS:
            return tuple(holder.keys()) if isinstance(holder, dict) else ABSENT
        try:
            if self.fetch == VARS:
                return PyObject_GenericGetDict(holder, NULL)
            if self.fetch == CELL:
                return holder.cell_contents if type(holder) is CellType else ABSENT
            return PyObject_GenericGetAttr(holder, self.key)
        except (AttributeError, ValueError):  # the second is an empty cell's
            return ABSENT

    cdef inline bint holds(self, item, tuple slots) except -1:
        cdef Py_ssize_t slot
        if self.check == NOTHING:
            return True
        if self.check == IDENTITY:
            return item is self.expected
        if self.check == TYPE:
            return type(item) is self.expected
        if self.check == EQUAL:
            return item is self.expected or are_alike(item, self.expected)
        if self.check == INPUT:
            return type(item) is self.expected and can_be_input(item)
        if self.check == CODE:
            return (
                PyFunction_Check(item)
                and PyFunction_GetCode(item) == <PyObject*>(<tuple>self.expected)[0]
                and PyFunction_GetGlobals(item) == <PyObject*>(<tuple>self.expected)[1]
            )
        if self.check == FROZEN:
            return item is self.expected and is_frozen(item)
        if self.check == CHECKSUM:
            return cnp.PyArray_Check(item) and checksum(item) == <uint64_t>self.expected
        if self.check == ADDRESS:
            return <size_t><void*>item == <size_t>self.expected
        if self.check == WRITABLE:
            return cnp.PyArray_CheckExact(item) and cnp.PyArray_ISWRITEABLE(item)
        for slot in <tuple>self.expected:
            other = slots[slot]
            if self.check != APART:
                if (item is other) != (self.check == SAME):
                    return False
            elif cnp.PyArray_Check(item) and cnp.PyArray_Check(other) and overlap(item, other):
                return False
        return True


@cython.final
cdef class Reads:
    """Each step is (fetch, slot of its holder, key, check, expected)."""

    def __cinit__(self, steps, tuple inputs not None, tuple object_inputs not None, guards):
        made = []
        for step in steps:
            made.append(Step(*step))
        self.steps, self.inputs, self.object_inputs = tuple(made), inputs, object_inputs
        self.guards, self.number = guards, next(numbers)

    cdef tuple new_slots(self, tuple args, dict kwargs):
        cdef tuple slots
        with cython.critical_section(self):
            slots, self.spare = self.spare, None
        slots = spare_or_new(slots, ROOTS + len(self.steps))
        put_item(slots, 0, args)
        put_item(slots, 1, kwargs)
        return slots

    cdef tuple run(self, tuple args, dict kwargs):
        cdef tuple slots = self.new_slots(args, kwargs)
        cdef Py_ssize_t i
        for i in range(len(self.steps)):
            item = (<Step>self.steps[i]).fetched(slots)
            put_item(slots, ROOTS + i, item)
            if not (<Step>self.steps[i]).holds(item, slots):
                self.give_back(slots)
                return None
        return slots

    cdef void give_back(self, tuple slots) noexcept:
        if make_spare(slots):
            with cython.critical_section(self):
                self.spare = slots

    def failures(self, tuple args not None, dict kwargs not None):
        """The number of each step whose check fails, with what it found."""
        cdef tuple slots = self.new_slots(args, kwargs)
        cdef Step step
        found = []
        for i, step in enumerate(self.steps):
            put_item(slots, ROOTS + i, item := step.fetched(slots))
            if not step.holds(item, slots):
                found.append((i, item))
        return found
