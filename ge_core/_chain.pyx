"""Owners of chains, the pool behind names, and the context of a kernel outside a graph."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_Fetch, PyErr_NormalizeException, PyErr_Occurred
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree
from cpython.ref cimport Py_XDECREF
from libc.stdint cimport uintptr_t

import struct

import numpy as np

from ge_core.errors import StateError, add_note

cnp.import_array()


cdef extern from "Python.h":
    int PyException_SetTraceback(PyObject* error, PyObject* traceback)
    PyObject* PyErr_Format(PyObject* kind, const char* format, ...)


cdef extern from "platform.h" nogil:
    int32_t ge_atomic_replace(int32_t* word, int32_t expected, int32_t value)


class KernelText(Exception):
    """Carries what a kernel said of its failure, until that becomes the text of a KernelError."""


cdef object KERNEL_TEXT = KernelText


MAX_RANK = GE_MAX_RANK
BAD_INDEX = GE_BAD_INDEX
CANCELLED = GE_CANCELLED
ATTRIBUTE_KINDS = {
    "ints": GE_ATTR_INTS, "floats": GE_ATTR_FLOATS, "string": GE_ATTR_STRING, "port": GE_ATTR_PORT
}
DTYPE_CODES = {
    np.dtype(name): code
    for name, code in [
        ("bool", GE_BOOL), ("int8", GE_INT8), ("int16", GE_INT16), ("int32", GE_INT32),
        ("int64", GE_INT64), ("uint8", GE_UINT8), ("uint16", GE_UINT16), ("uint32", GE_UINT32),
        ("uint64", GE_UINT64), ("float16", GE_FLOAT16), ("float32", GE_FLOAT32),
        ("float64", GE_FLOAT64), ("complex64", GE_COMPLEX64), ("complex128", GE_COMPLEX128),
        ("object", GE_OBJECT),
    ]
}

# Items this large are stored as they come: hashing them costs more than sharing saves.
cdef Py_ssize_t LARGE_ITEM_BYTES = 1 << 20


cdef int describe(TensorDesc* desc, dtype, shape, strides) except -1:
    desc.dtype = DTYPE_CODES[dtype]
    desc.itemsize = dtype.itemsize
    desc.rank = BOXED if shape is None else len(shape)
    desc.size = 1
    for axis in range(desc.rank):
        desc.shape[axis] = shape[axis]
        desc.strides[axis] = strides[axis]
        desc.size *= desc.shape[axis]
    return 0


cdef void* params_address(params) except? NULL:
    if params is None:
        return NULL
    if type(params) is bytes:
        return <void*><char*>params
    return <void*><uintptr_t>params if type(params) is int else <void*>params


cdef void fail_with_text(const char* text) noexcept nogil:
    with gil:
        PyErr_Format(<PyObject*>KERNEL_TEXT, "%s", text)  # which replaces invalid UTF-8


cdef void record_failure(Failure* failure, RunInfo* run, int32_t task, int status) noexcept nogil:
    # Cython's `except` can crash if there is no memory for its traceback.
    cdef PyObject* parts[3]
    cdef int i
    with gil:
        if run.message[0] and PyErr_Occurred() == NULL:
            fail_with_text(run.message)
        run.message[0] = 0
        PyErr_Fetch(&parts[0], &parts[1], &parts[2])
        PyErr_NormalizeException(&parts[0], &parts[1], &parts[2])
        if parts[1] != NULL and parts[2] != NULL:
            PyException_SetTraceback(parts[1], parts[2])
        if ge_atomic_replace(&failure.status, GE_OK, status) == GE_OK:
            failure.task, failure.exception = task, parts[1]
            parts[1] = NULL
        for i in range(3):
            Py_XDECREF(parts[i])


cdef object take_exception(Failure* failure):
    error = None if failure.exception == NULL else <object>failure.exception
    Py_XDECREF(failure.exception)
    failure[0] = Failure(GE_OK, NO_NODE, NULL)
    return error


@cython.final
cdef class BufferPool:
    """Interns bytes under consecutive ids from 0. A str is stored as UTF-8 with its NUL."""

    def __cinit__(self):
        self.payloads = []
        self.ids = {}

    cpdef Py_ssize_t add(self, item) except -1:
        """Returns the id of `item`, a str or any bytes-like object, adding it if it is new."""
        cdef bytes payload
        if isinstance(item, str):
            payload = (<str>item).encode("utf-8", "backslashreplace") + b"\0"
        else:
            payload = item if type(item) is bytes else memoryview(item).tobytes()
        with cython.critical_section(self):
            index = len(self.payloads)
            if len(payload) < LARGE_ITEM_BYTES:
                index = self.ids.setdefault(payload, index)
            if index == len(self.payloads):
                self.payloads.append(payload)
        return index

    cdef const char* intern(self, item) except NULL:
        return <bytes>self.payloads[self.add(item)]

    cdef const Attribute* intern_attributes(self, attributes) except? NULL:
        """From (name, kind, count, payload) tuples."""
        cdef Attribute record
        if not attributes:
            return NULL
        records = []
        for name, kind, count, payload in attributes:
            record = Attribute(self.intern(name), kind, count, self.intern(payload))
            records.append((<char*>&record)[:sizeof(record)])
        return <const Attribute*>self.intern(b"".join(records) + bytes(sizeof(record)))

    def __len__(self):
        return len(self.payloads)

    def __getitem__(self, Py_ssize_t index):
        if not 0 <= index < len(self.payloads):
            raise IndexError(f"no buffer has id {index}; the pool holds {len(self.payloads)}")
        return self.payloads[index]

    def serialize(self):
        """The count, count + 1 offsets from the start (little-endian uint64), then the payloads."""
        payloads = self.payloads.copy()  # another thread may be adding
        count = len(payloads)
        offsets = [8 * (count + 2)]
        for payload in payloads:
            offsets.append(offsets[len(offsets) - 1] + len(payload))
        return struct.pack(f"<{count + 2}Q", count, *offsets) + b"".join(payloads)


cdef class ChainOwner:
    """A block of memory with chains in it, released once: on close() or on collection."""

    def __cinit__(self):
        self.held = {}

    def __del__(self):
        self.close()

    def __dealloc__(self):
        PyMem_RawFree(self.block)

    cdef int allocate(self, size_t size) except -1:
        if self.block != NULL or self.closed:
            raise StateError(f"this {type(self).__name__} is already initialised")
        self.block = <char*>PyMem_RawCalloc(1, size + 1)
        if self.block == NULL:
            raise MemoryError(f"can't allocate {size} bytes of execution data")
        return 0

    cdef int check_idle(self) except -1:
        if self.closed or self.block == NULL:
            raise StateError("its owner is closed")
        if self.running:
            raise StateError("its owner is running a kernel")
        return 0

    @cython.critical_section
    def _check_open(self):
        if self.closed:
            raise StateError("its owner is closed")

    def _get(self, Py_ssize_t slot):
        self._check_open()
        with cython.critical_section(self):
            entry = self.held.get(slot)
        return None if entry is None else entry[0]

    def _set(self, Py_ssize_t slot, value, deleter):
        with cython.critical_section(self):
            old = self.replace(slot, value, deleter)
        if old is not None and old[1] is not None:
            old[1](old[0])

    cdef tuple replace(self, Py_ssize_t slot, value, deleter):
        """Gives the value and deleter that the chain had, or None."""
        self.check_idle()
        if not 0 <= slot < self.chain_count:
            raise IndexError(f"no chain {slot} among {self.chain_count}")
        if deleter is not None and not callable(deleter):
            raise TypeError(f"a deleter is None or callable, not {type(deleter).__name__}")
        set_chain(&self.chains[slot], <void*>value, NULL)
        old = self.held.get(slot)
        self.held[slot] = (value, deleter)
        return old

    def _fill(self, Py_ssize_t slot, value):
        """Gives an empty chain its value, which the deleter that it has will release."""
        with cython.critical_section(self):
            deleter = self.held.pop(slot)[1]
        self._set(slot, value, deleter)

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        self.close()

    def close(self):
        """Runs every deleter, then frees the memory. The first error is raised at the end."""
        cdef Py_ssize_t step, slot
        kind = type(self).__name__
        with cython.critical_section(self):
            if self.closed or self.is_nested:
                return
            if self.running:
                raise StateError(f"can't close a {kind} while it runs a kernel")
            self.closed = True  # after which no other thread touches the block
        errors = []
        for step in range(self.chain_count):
            slot = self.chain_count - 1 - step if self.releases_backwards else step
            set_chain(&self.chains[slot], NULL, NULL)
            entry = self.held.pop(slot, None) if self.held else None
            if entry is not None and entry[1] is not None:
                try:
                    entry[1](entry[0])
                except BaseException as error:
                    errors.append(error)
        PyMem_RawFree(self.block)
        self.block = NULL
        if errors:
            for later in errors[1:]:
                add_note(errors[0], f"a later deleter also raised {later!r}")
            raise errors[0]


cdef bint is_tensor(target) except -1:
    if not cnp.PyArray_Check(target) or target.ndim > GE_MAX_RANK:
        return False
    return target.dtype in DTYPE_CODES and not target.dtype.hasobject


cdef struct Extents:
    int64_t shape[GE_MAX_RANK]
    int64_t strides[GE_MAX_RANK]


@cython.final
cdef class ContextBlock(ChainOwner):
    """One kernel's context, with a chain for each operand: inputs, outputs, then workspace."""

    cdef KernelContext* context  # inside the block
    cdef NodeInfo* node          # likewise
    cdef BufferPool pool         # owns what the node info points at

    def __init__(self, BufferPool pool not None, name, type, unsigned inputs, unsigned outputs):
        cdef Py_ssize_t slot, count = <Py_ssize_t>inputs + outputs + 1
        self.allocate(
            sizeof(RunInfo) + sizeof(NodeInfo) + sizeof(KernelContext)
            + count * (sizeof(Operand) + sizeof(Chain) + sizeof(TensorDesc) + sizeof(Extents))
        )
        cdef RunInfo* run = <RunInfo*>self.block
        cdef NodeInfo* node = <NodeInfo*>(run + 1)
        self.context = <KernelContext*>(node + 1)
        cdef Operand* operands = operands_of(self.context)
        self.chains = <Chain*>(operands + count)
        self.chain_count = count
        cdef TensorDesc* descs = <TensorDesc*>(self.chains + count)
        cdef Extents* extents = <Extents*>(descs + count)

        self.pool = pool
        node.name = pool.intern(name)
        node.type = pool.intern(type)
        self.node = node
        start_run_info(run, node)
        self.context[0] = KernelContext(inputs, outputs, 1, 0, NULL, run)
        for slot in range(count):
            descs[slot].shape = extents[slot].shape
            descs[slot].strides = extents[slot].strides
            operands[slot] = Operand(&self.chains[slot], &descs[slot])

    cdef int show(self, Py_ssize_t slot, target) except -1:
        cdef TensorDesc* desc = operands_of(self.context)[slot].desc
        if is_tensor(target):
            describe(desc, target.dtype, target.shape, target.strides)
            self.chains[slot].data = cnp.PyArray_DATA(<cnp.ndarray>target)
        else:
            describe(desc, np.dtype(object), (), ())
            self.chains[slot].data = <void*>target if target is not None else NULL
        return 0

    def launch(self, uintptr_t address, params, attributes, tuple operands not None):
        """Calls the kernel at `address` without the GIL. Returns its status and exception.

        `operands` has, for each chain, the form of its value that the kernel sees. They are
        described only now, since an array may have been reshaped after it was set.
        """
        cdef Failure failure = Failure(GE_OK, NO_NODE, NULL)
        cdef int status
        with cython.critical_section(self):
            self.check_idle()
            if len(operands) != self.chain_count:
                raise ValueError(f"expected {self.chain_count} operands, got {len(operands)}")
            self.running = True
        try:
            for slot in range(self.chain_count):
                self.show(slot, operands[slot])
            self.context.user_data = params_address(params)
            self.node.attributes = self.pool.intern_attributes(attributes)
            release_gil(self.context.run)
            status = (<Kernel>address)(self.context)
            hold_gil(self.context.run)
            record_failure(&failure, self.context.run, 0, status)
        finally:
            with cython.critical_section(self):
                self.running = False
        return status, take_exception(&failure)


def word_offsets():
    """Where generated code finds things, counted in 8-byte words."""
    cdef Operand operand
    cdef TensorDesc desc
    return {
        "operands": sizeof(KernelContext) // 8,
        "operand": sizeof(Operand) // 8,
        "desc": (<char*>&operand.desc - <char*>&operand) // 8,
        "shape": (<char*>&desc.shape - <char*>&desc) // 8,
    }
