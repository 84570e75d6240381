"""Checks that what traced code read is still as it was, and collects what has become an input."""

cimport cython
cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport Py_TYPE
from cpython.ref cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM
from libc.stdint cimport uint64_t
from libc.stdlib cimport labs
from libc.string cimport memcmp, memcpy

from ge_core.core._extents cimport ge_scalar_data
from ge_core.core._lanes cimport fill_lane, item_in, new_lanes, offer_item, own_lane, take_item
from ge_core.core._layout cimport Span, span_of
from ge_core.core._parts cimport SCALAR, is_tensor_type, part_of
from ge_core.core._tuples cimport ge_is_only_reference, put_item, spare_or_new

import itertools
import sys
from collections import deque

from ge_core import tuning
from ge_core.core._parts import Gap

cnp.import_array()


cdef extern from "platform.h":
    uint64_t ge_dict_version(entries)
    object ge_dict_entry(entries, key, absent)
    object ge_list_entry(items, Py_ssize_t index, absent)
    object ge_cell_contents(PyObject* cell, absent)
    object ge_class_member(PyObject* kind, PyObject* name, absent)
    object PyObject_GenericGetDict(PyObject* item, void* context)
    object PyObject_GenericGetAttr(item, name)
    bint PyCell_Check(PyObject* item)
    bint PyFunction_Check(PyObject* item)
    PyObject* PyFunction_GET_CODE(function)
    PyObject* PyFunction_GET_GLOBALS(function)
    PyObject* PyFunction_GetDefaults(PyObject* function)
    bint ge_has_attributes(PyObject* item)


cdef enum:
    ROOTS = 2

ROOT_COUNT = ROOTS
cdef object ABSENT = Gap.ABSENT
cdef size_t CHECKSUM_BYTES = tuning.CHECKSUM_BYTES
cdef uint64_t MIXER = 0x9E3779B97F4A7C15
cdef object DEQUE = deque
cdef object DEFAULTS = sys.intern("__defaults__")
cdef object numbers = itertools.count(1)


cdef bint have_same_bytes(cnp.ndarray a, cnp.ndarray b) except -1:
    cdef int axis, rank = cnp.PyArray_NDIM(a)
    cdef size_t nbytes = cnp.PyArray_ITEMSIZE(a)
    if cnp.PyArray_DESCR(a) != cnp.PyArray_DESCR(b) and a.dtype != b.dtype:
        return False
    if rank != cnp.PyArray_NDIM(b):
        return False
    for axis in range(rank):
        if cnp.PyArray_DIM(a, axis) != cnp.PyArray_DIM(b, axis):
            return False
        nbytes *= cnp.PyArray_DIM(a, axis)
    if (cnp.PyArray_IS_C_CONTIGUOUS(a) and cnp.PyArray_IS_C_CONTIGUOUS(b)) or (
        cnp.PyArray_IS_F_CONTIGUOUS(a) and cnp.PyArray_IS_F_CONTIGUOUS(b)
    ):
        return memcmp(cnp.PyArray_DATA(a), cnp.PyArray_DATA(b), nbytes) == 0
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


cpdef bint overlaps_itself(cnp.ndarray array) noexcept:
    """Whether some axis fails to step beyond all that the axes with smaller steps cover."""
    cdef const cnp.npy_intp* shape = cnp.PyArray_DIMS(array)
    cdef const cnp.npy_intp* strides = cnp.PyArray_STRIDES(array)
    cdef Py_ssize_t axis, other, step, covered, rank = cnp.PyArray_NDIM(array)
    if cnp.PyArray_ISONESEGMENT(array):  # as every empty array is
        return False
    for axis in range(rank):
        step, covered = labs(strides[axis]), cnp.PyArray_ITEMSIZE(array)
        for other in range(rank):
            if other != axis and labs(strides[other]) <= step:
                covered += labs(strides[other]) * (shape[other] - 1)
        if shape[axis] > 1 and step < covered:
            return True
    return False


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
    if type(holder) is tuple and 0 <= index < len(<tuple>holder):
        return (<tuple>holder)[index]
    if type(holder) is list:
        return ge_list_entry(holder, index, ABSENT)
    return item_of_any(holder, index)


cdef object item_of_any(holder, Py_ssize_t index):
    try:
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


cdef inline bint has_passed_before(const Step* step, tuple slots) noexcept:
    cdef PyObject* holder = PyTuple_GET_ITEM(slots, step.holder)
    if step.version == 0 or not isinstance(<object>holder, dict):
        return False
    return ge_dict_version(<object>holder) == step.version


cdef inline object entry_of(Step* step, holder):
    cdef uint64_t version = ge_dict_version(holder)
    found = ge_dict_entry(holder, <object>step.key, ABSENT)
    if version == 0:  # as it always is without a GIL, when no step may be written
        return found
    # Other keys may have an `==` that changes its mind.
    if <PyObject*>found == step.expected and type(<object>step.key) is str and step.may_skip:
        step.version = version
    return found


cdef inline object fetched(Step* step, tuple slots):
    """ABSENT if it isn't there."""
    cdef PyObject* holder = PyTuple_GET_ITEM(slots, step.holder)
    if step.fetch == ENTRY:
        return entry_of(step, <object>holder) if isinstance(<object>holder, dict) else ABSENT
    if step.fetch == CONSTANT:
        return <object>step.key
    if step.fetch == AGAIN:
        return <object>holder
    if step.fetch == CELL and PyCell_Check(holder):
        return ge_cell_contents(holder, ABSENT)
    if step.fetch == LOOKUP and isinstance(<object>holder, type):
        return ge_class_member(holder, step.key, ABSENT)
    if step.fetch == ITEM:
        return item_of(<object>holder, <object>step.key)
    if step.fetch == VARS and ge_has_attributes(holder):
        return PyObject_GenericGetDict(holder, NULL)
    if step.key == <PyObject*>DEFAULTS and step.fetch == ATTRIBUTE and PyFunction_Check(holder):
        holder = PyFunction_GetDefaults(holder)
        return None if holder == NULL else <object>holder
    return fetched_slowly(step.fetch, <object>holder, <object>step.key, slots)


cpdef object fetch_from(holder, Fetch fetch, key):
    """The entry, or ABSENT, with none of the user's code run."""
    cdef Step step = Step(fetch, NOTHING, False, False, 0, 0, <PyObject*>key, NULL, 0)
    return fetched(&step, (holder,))


cdef object fetched_slowly(Fetch fetch, holder, key, tuple slots):
    if fetch == LENGTH:
        return length_of(holder)
    if fetch == COMPUTE:
        arguments = []
        for slot in key[1]:
            arguments.append(slots[slot])
        return key[0](*arguments)
    if fetch == KEYS and isinstance(holder, dict):
        return tuple(holder.keys())
    try:
        return PyObject_GenericGetAttr(holder, key) if fetch == ATTRIBUTE else ABSENT
    except AttributeError:
        return ABSENT


cdef inline bint holds(const Step* step, item, tuple slots) except -1:
    if step.check == IDENTITY:
        return <PyObject*>item == step.expected
    if step.check == EQUAL:
        return <PyObject*>item == step.expected or are_alike(item, <object>step.expected)
    if step.check == NOTHING:
        return True
    if step.check == TYPE:
        return <PyObject*>Py_TYPE(item) == step.expected
    if step.check == INPUT:
        return <PyObject*>Py_TYPE(item) == step.expected and can_be_input(item)
    if step.check == CODE:
        return (
            PyFunction_Check(<PyObject*>item)
            and PyFunction_GET_CODE(item) == PyTuple_GET_ITEM(<object>step.expected, 0)
            and PyFunction_GET_GLOBALS(item) == PyTuple_GET_ITEM(<object>step.expected, 1)
        )
    return holds_rarer(step.check, item, <object>step.expected, slots)


cdef bint holds_rarer(Check check, item, expected, tuple slots) except -1:
    cdef Py_ssize_t slot
    if check == FROZEN:
        return item is expected and is_frozen(item)
    if check == CHECKSUM:
        return cnp.PyArray_Check(item) and checksum(item) == <uint64_t>expected
    if check == ADDRESS:
        return <size_t><void*>item == <size_t>expected
    if check == WRITABLE:
        if not (cnp.PyArray_CheckExact(item) and cnp.PyArray_ISWRITEABLE(item)):
            return False
        return cnp.PyArray_ISCARRAY(item) == <bint>expected and not overlaps_itself(item)
    for slot in <tuple>expected:
        other = slots[slot]
        if check != APART:
            if (item is other) != (check == SAME):
                return False
        elif cnp.PyArray_Check(item) and cnp.PyArray_Check(other) and overlap(item, other):
            return False
    return True


@cython.final
@cython.no_gc_clear
cdef class Reads:
    """Each row is (fetch, slot of its holder, key, check, expected). `used` are the slots that a
    later row, or the caller, looks at."""

    def __cinit__(self, rows, used, tuple inputs not None, tuple object_inputs not None, guards):
        cdef Py_ssize_t slot
        cdef Step* step
        self.rows, self.inputs, self.object_inputs = tuple(map(tuple, rows)), inputs, object_inputs
        self.guards, self.number, self.lanes = guards, next(numbers), new_lanes()
        self.steps = <Step*>PyMem_Calloc(len(self.rows) + 1, sizeof(Step))
        if self.steps == NULL:
            raise MemoryError()
        for slot, (fetch, holder, key, check, expected) in enumerate(self.rows, ROOTS):
            step = &self.steps[self.step_count]
            step.fetch, step.holder, step.key = fetch, holder, <PyObject*>key
            step.check, step.expected = check, <PyObject*>expected
            step.slot, step.is_kept = slot, slot in used and step.fetch != CONSTANT
            step.may_skip = not step.is_kept and step.check in (IDENTITY, EQUAL)
            self.step_count += step.is_kept or step.check != NOTHING

    def __dealloc__(self):
        PyMem_Free(self.steps)

    cdef tuple new_slots(self, tuple args, dict kwargs):
        cdef PyObject* own = item_in(<PyObject*>self.lanes, own_lane())
        if own == <PyObject*>None:
            own = fill_lane(self.lanes, own_lane(), [None])
        cdef tuple slots = <tuple>take_item(own, 0)
        if slots is None:
            slots = spare_or_new(None, ROOTS + len(self.rows))
            for slot, row in enumerate(self.rows, ROOTS):
                put_item(slots, slot, row[2] if row[0] == CONSTANT else None)
        put_item(slots, 0, args)
        put_item(slots, 1, kwargs)
        return slots

    cdef tuple run(self, tuple args, dict kwargs):
        cdef tuple slots = self.new_slots(args, kwargs)
        cdef Step* step
        for step in self.steps[:self.step_count]:
            if has_passed_before(step, slots):
                continue
            item = fetched(step, slots)
            if step.is_kept:
                put_item(slots, step.slot, item)
            if not holds(step, item, slots):
                self.give_back(slots)
                return None
        return slots

    cdef void give_back(self, tuple slots) noexcept:
        cdef Step* step
        cdef PyObject* own = item_in(<PyObject*>self.lanes, own_lane())
        if own == <PyObject*>None or not ge_is_only_reference(<PyObject*>slots):
            return
        put_item(slots, 0, None)
        put_item(slots, 1, None)
        for step in self.steps[:self.step_count]:
            if step.is_kept:
                put_item(slots, step.slot, None)
        offer_item(own, 0, <PyObject*>slots)

    def failures(self, tuple args not None, dict kwargs not None):
        """The number of each row whose check fails, with what it found."""
        cdef tuple slots = self.new_slots(args, kwargs)
        cdef Step* step
        found = []
        for step in self.steps[:self.step_count]:
            put_item(slots, step.slot, item := fetched(step, slots))
            if not holds(step, item, slots):
                found.append((step.slot - ROOTS, item))
        return found
