"""The call boundary of ge.jit and ge.compile: from arguments and state to a plan, and back.

Tracing and error messages are left to the Python subclass.
"""

cimport cython
cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy

from ge_core.core._arguments cimport Arguments, frozen_copy
from ge_core.core._call cimport LAST_REGISTERS, LAST_TRACE, Dispatcher
from ge_core.core._call cimport keep_outputs, keep_spare, spares_of, take_spare
from ge_core.core._extents cimport ge_allocate, ge_scalar_data
from ge_core.core._lanes cimport filled_items, item_in, swap_item
from ge_core.core._layout cimport strides_of
from ge_core.core._lock cimport TurnLock
from ge_core.core._parts cimport (
    ARRAY,
    MAPPING,
    NUMBER,
    SCALAR,
    SEQUENCE,
    SLOT,
    STATIC,
    UNUSUAL,
    Part,
    Result,
    container_of,
    drop_unless_spare,
    is_tensor_type,
    part_of,
)
from ge_core.core._plan cimport Plan
from ge_core.core._reads cimport Reads
from ge_core.core._signature cimport add_word
from ge_core.core._trace cimport Trace, assembled, only_reads
from ge_core.core._tuples cimport make_spare
from ge_core.core._undo cimport UndoLog

import functools
import types

import numpy as np

from ge_core.errors import ArgumentsError, GraphError

cnp.import_array()


cdef extern from "platform.h":
    Py_ssize_t PySet_GET_SIZE(PyObject* items)
    int64_t ge_atomic_read(const int64_t* word)
    void ge_atomic_write(int64_t* word, int64_t value)


cdef enum:
    MAX_NESTING = 64

cdef dict NO_KEYWORDS = {}
cdef object INT64 = np.int64
cdef tuple BOOLS = (np.False_, np.True_)
cdef str REENTRY = "a compiled function that writes can't be called from one of its own kernels"


class NeedsWholeCall(Exception):
    """A call with these arguments can't be made in parts: its guards must be checked as it runs."""


cdef class JitDispatcher(Dispatcher):
    cdef public frozenset _static_keys  # positions and names
    cdef public bint _is_method, _has_out_parameter
    cdef public bint _is_live           # ge.compile's, which leaves users' objects to the guards
    # Its critical section guards these.
    cdef public object _as_method       # the same function, with an instance as first argument
    cdef public tuple _variants         # the Reads of its traces, the latest first
    cdef TurnLock lock                  # None until a trace writes
    cdef int64_t has_lock               # atomic; it publishes `lock`, which then never changes

    def __cinit__(self):
        self._variants = ()

    def _latest(self):
        """The trace and registers of this lane's last call, or if it has none, of another's."""
        cdef list spares
        for spares in <list>spares_of(self), *filled_items(self.lanes):
            with cython.critical_section(spares):
                trace = <object>item_in(<PyObject*>spares, LAST_TRACE)
                registers = <object>item_in(<PyObject*>spares, LAST_REGISTERS)
            if trace is not None:
                return trace, registers
        return None, None

    def __get__(self, instance, owner):
        cdef object method = self
        if not (self._is_method or self._is_live):
            with cython.critical_section(self):
                method = self._as_method
            method = method or self._make_method()
        return method if instance is None else types.MethodType(method, instance)

    cdef object call(self, tuple args, dict kwargs, out, list spares):
        if out is not None and self._has_out_parameter and self._is_live:
            kwargs, out = {**kwargs, "out": out}, None
        cdef Arguments signature = self.read(args, kwargs)
        if signature.is_traced:
            return self._inline_call(args, kwargs, out)
        if out is not None and self._has_out_parameter:
            raise ArgumentsError("out= is the Executor's own; give the function's by position")
        cdef Plan plan = None if self._is_live else self._cache.find(signature)
        if plan is None:
            if not ge_atomic_read(&self.has_lock):  # or else the guards must wait for their turn
                plan = self.plan_of(signature, args, kwargs)
                if only_reads(<PyObject*>plan.trace):
                    return self.call_reader(signature, plan, args, kwargs, out, spares)
            return self.call_with_guards(signature, plan, args, kwargs, out, spares)
        cdef tuple inputs = self.finish(signature, plan)
        self.count_call(plan, args, kwargs)
        cdef tuple outputs = JitDispatcher.invoke(self, plan, inputs, out, spares)
        results = JitDispatcher.results(self, plan, outputs, out)
        keep_outputs(self, outputs)
        self.keep_inputs(inputs)
        return results

    cdef object call_reader(
        self, Arguments signature, Plan plan, tuple args, dict kwargs, out, list spares
    ):
        """The quick way, for a trace that `only_reads`."""
        cdef Reads reads = signature.reads
        cdef tuple slots = signature.slots, inputs = self.finish(signature, plan)
        cdef tuple outputs = JitDispatcher.invoke(self, plan, inputs, out, spares)
        self.count_call(plan, args, kwargs)
        results = assembled(<PyObject*>plan.trace, outputs, out is not None, slots)
        keep_outputs(self, outputs)
        self.keep_inputs(inputs)
        if reads is not None:
            reads.give_back(slots)
        return results

    cdef object call_with_guards(
        self, Arguments signature, Plan plan, tuple args, dict kwargs, out, list spares
    ):
        """Runs a trace and writes. `plan` is None unless the signature has led to it already. A run
        may show the need for another trace."""
        cdef TurnLock lock = None
        cdef Trace trace
        cdef Reads reads
        cdef tuple slots, inputs, outputs
        cdef Py_ssize_t retries = 0
        journal = None
        try:
            while True:
                if plan is None:
                    if lock is None and ge_atomic_read(&self.has_lock):
                        self.lock.take(REENTRY)
                        lock = self.lock
                    plan = self.plan_of(signature, args, kwargs)
                trace, reads, slots = <Trace>plan.trace, signature.reads, signature.slots
                inputs = self.finish(signature, plan)
                if lock is not None or not trace.writes:
                    if trace.writes and spares is None:
                        spares = trace.spares
                    if not (trace.may_retry or trace.logs or trace.watched):
                        outputs = JitDispatcher.invoke(self, plan, inputs, out, spares)
                        break
                    if journal is None and (trace.may_retry and trace.has_effects or trace.watched):
                        journal = self._open_journal()
                    if journal is not None:
                        journal.watch(trace.watched, slots)
                    outputs = self.attempt(plan, inputs, out, spares, journal, retries)
                    if outputs is not None:
                        break
                    retries += 1
                signature, plan = self.read(args, kwargs), None
            self.count_call(plan, args, kwargs)
            kept = {} if trace.has_kept else None
            results = outputs
            if trace.results is not None:
                results = trace.results.assemble(outputs, out is not None, slots, kept)
            if trace.writes:
                trace.make_writes(outputs, slots, kept, out is not None)
            keep_outputs(self, outputs)
            self.keep_inputs(inputs)
            if reads is not None:
                reads.give_back(slots)
            if trace.spares is not None:
                drop_unless_spare(trace.spares)
        finally:
            if lock is not None:
                lock.release()
            if journal is not None:
                journal.close()
        return results

    cdef tuple attempt(self, Plan plan, tuple inputs, out, list spares, journal, retries):
        """The outputs, or None if the run has failed and another trace would get further."""
        cdef Trace trace = <Trace>plan.trace
        cdef tuple outputs = None
        cdef UndoLog log
        for log in trace.logs:
            log.open(inputs[log.position])
        try:
            try:
                outputs = JitDispatcher.invoke(self, plan, inputs, out, spares)
            finally:
                for log in trace.logs:
                    log.close(outputs is None)
        except Exception as error:
            if not (trace.may_retry and self._learn(plan, error, journal, retries)):
                raise
        return outputs

    cdef inline int keep_inputs(self, tuple inputs) except -1:
        """For the next call's signature to fill, unless they are the arguments themselves."""
        if make_spare(inputs) and (signature := take_spare(self)) is not None:
            (<Arguments>signature).inputs = inputs
            keep_spare(self, <Arguments>signature)
        return 0

    cdef inline int count_call(self, Plan plan, tuple args, dict kwargs) except -1:
        if (<Trace>plan.trace).captured is None:
            return 0
        cdef int64_t* count = &plan.calls if plan.open_plan is None else &plan.open_plan.calls
        cdef int64_t calls = ge_atomic_read(count) + 1
        ge_atomic_write(count, calls)  # a count lost to another thread only delays the check
        if calls > 1 and calls & (calls - 1) == 0:
            captured = (<Trace>plan.trace).captured
            slots = captured.run(args, kwargs)
            if slots is None:
                self._warn_of_change(captured, args, kwargs)
            else:
                captured.give_back(slots)
        return 0

    cdef tuple invoke(self, Plan plan, tuple inputs, out, list spares):
        if out is not None and (<Trace>plan.trace).has_hidden:
            out = self._with_hidden(plan, out)
        return Dispatcher.invoke(self, plan, inputs, out, spares)

    cdef object results(self, Plan plan, tuple outputs, out):
        if (<Trace>plan.trace).has_slots:
            raise GraphError("only a plain call can return an object that the function didn't make")
        return assembled(<PyObject*>plan.trace, outputs, out is not None, ())

    def _run_unseen(self, Plan plan not None, tuple inputs not None):
        """With no result, no write, and nobody told."""
        self._cache.run(plan, inputs, plan.new_outputs(), False, None)

    def _take(self, tuple args not None, dict kwargs not None):
        cdef Arguments signature = self.read_real(args, kwargs)
        cdef Plan plan = self.plan_of(signature, args, kwargs)
        inputs = self.finish(signature, plan)
        if (<Trace>plan.trace).has_guards:
            raise NeedsWholeCall(args)
        self.count_call(plan, args, kwargs)
        return plan, plan.snapshot(inputs)

    def _copy_argument(self, key, item):
        """With read-only copies of the tensors that a call would take as inputs."""
        if key in self._static_keys or (key == 0 and self._is_method):
            return item
        return self.copy_part(item, key, 0)

    cdef object copy_part(self, item, argument, int depth):
        cdef Part part = part_of(item)
        if self._is_live and is_left_to_guards(item, part):
            return item
        if (part == SEQUENCE or part == MAPPING) and depth < MAX_NESTING:
            items = []
            for child in item.values() if part == MAPPING else item:
                items.append(self.copy_part(child, argument, depth + 1))
            return container_of(type(item), item, items)
        if part == UNUSUAL:
            try:
                return frozen_copy(self._as_array(argument, item))
            except GraphError:
                pass  # `read` refuses it, when the arguments are used
        return frozen_copy(item) if part == ARRAY else item

    def _take_in_place(self, tuple args not None, dict kwargs not None=NO_KEYWORDS):
        """As `_take`, for arguments that nobody will change."""
        cdef Arguments signature = self.read_real(args, kwargs)
        cdef Plan plan = self.plan_of(signature, args, kwargs)
        return plan, self.finish(signature, plan)

    def _key_of_call(self, tuple args not None):
        return self.read_real(args, NO_KEYWORDS).as_key(True)

    def _add_plan(self, Reads reads, tuple args not None, dict kwargs not None, make):
        """Caches the plan of `make(inputs, strides, statics, sizes, leaders)`, unless there is one
        or the guards fail."""
        cdef Arguments signature = self.read_real(args, kwargs)
        if reads is not None and not self.add_reads(signature, reads, args, kwargs):
            return
        inputs, strides = signature.take_inputs(), []
        for item in inputs:
            strides.append(strides_of(item))
        make = functools.partial(make, inputs, strides, signature.statics)
        self._cache.add(signature, functools.partial(_traced_plan, self, make))

    cdef Arguments read_real(self, tuple args, dict kwargs):
        cdef Arguments signature = self.read(args, kwargs)
        if signature.is_traced:
            raise self._traced_error()
        return signature

    cdef Plan plan_of(self, Arguments signature, tuple args, dict kwargs):
        """Leaves the signature with the reads that lead to the plan."""
        cdef Plan plan
        cdef Py_ssize_t attempts = 0
        while True:
            plan = self.guarded_plan(signature, args, kwargs)
            if plan is None and not self._is_live:
                plan = self._cache.find(signature)
            if plan is not None:
                return plan
            self._trace_call(args, kwargs, attempts)
            attempts += 1

    cdef Plan guarded_plan(self, Arguments signature, tuple args, dict kwargs):
        cdef Py_ssize_t i, count = signature.count, size_count = signature.size_count
        cdef Py_ssize_t input_count = signature.input_count
        cdef tuple variants
        cdef Plan plan
        with cython.critical_section(self):
            variants = self._variants
        for i in range(len(variants)):
            if not self.add_reads(signature, <Reads>variants[i], args, kwargs):
                continue
            plan = self._cache.find(signature)
            if plan is not None:
                # Two that alternate aren't worth a new tuple each time.
                if i > 1 or (i == 1 and is_last_trace(spares_of(self), plan)):
                    reordered = (variants[i], *variants[:i], *variants[i + 1 :])
                    with cython.critical_section(self):
                        if self._variants is variants:
                            self._variants = reordered
                return plan
            signature.count, signature.size_count = count, size_count
            signature.input_count, signature.reads, signature.slots = input_count, None, None
        return None

    cdef bint add_reads(self, Arguments signature, Reads reads, tuple args, dict kwargs) except -1:
        cdef tuple slots = reads.run(args, kwargs)
        cdef Py_ssize_t slot
        if slots is None:
            return False
        signature.reads, signature.slots = reads, slots
        add_word(signature, SLOT | reads.number << 8)
        for slot in reads.inputs:
            item = slots[slot]
            if cnp.PyArray_CheckExact(item):
                signature.add_tensor(<cnp.ndarray>item)
            elif type(item) is float and not reads.object_inputs:
                signature.add_scalar(item, NUMBER)
            elif type(item) is bool:
                signature.add_input(BOOLS[item is True])
            elif reads.object_inputs and slot in reads.object_inputs:
                signature.add_input(item)
            else:
                self.read_part(signature, item, 0, False, 0)
        return True

    cdef inline tuple finish(self, Arguments signature, Plan plan):
        """Gives the inputs, and keeps the signature for another call."""
        cdef tuple inputs = signature.take_inputs()
        cdef PyObject* spares = spares_of(self)
        if not is_last_trace(spares, plan) or (
            item_in(spares, LAST_REGISTERS) != <PyObject*>plan.registers
        ):
            note_last(spares, plan)
        # Before Python 3.12, even storing None costs a count of references.
        if signature.statics or signature.referents or signature.owner is not None:
            signature.statics = signature.referents = signature.owner = None
        if signature.reads is not None:
            signature.reads = signature.slots = None
        keep_spare(self, signature)
        return inputs

    cdef Arguments read(self, tuple args, dict kwargs):
        cdef Arguments signature = <Arguments>take_spare(self)
        if signature is None:
            signature = Arguments()
            signature.inputs = ()
        signature.args, signature.input_count, signature.has_own_inputs = args, 0, False
        add_word(signature, self.number)
        cdef bint has_statics = PySet_GET_SIZE(<PyObject*>self._static_keys) > 0
        cdef Py_ssize_t i
        for i in range(len(args)):
            if i == 0 and self._is_method:
                signature.owner = args[0]
                add_word(signature, <uintptr_t><void*>args[0])
            elif has_statics and i in self._static_keys:
                self.read_part(signature, args[i], i, True, 0)
            elif cnp.PyArray_CheckExact(args[i]) and is_tensor_type(cnp.PyArray_TYPE(args[i])):
                signature.add_tensor(<cnp.ndarray>args[i])  # the usual case, without the recursion
            elif type(args[i]) is float:
                signature.add_scalar(args[i], NUMBER)
            else:
                self.read_part(signature, args[i], i, False, 0)
        if kwargs:
            for name, item in kwargs.items():
                add_word(signature, UNUSUAL)  # which no positional argument starts with
                signature.add_static(name)
                self.read_part(signature, item, name, has_statics and name in self._static_keys, 0)
        return signature

    cdef int read_part(
        self, Arguments signature, item, argument, bint is_static, int depth
    ) except -1:
        cdef Part part = part_of(item)
        cdef int overflow
        cdef int64_t integer
        cdef double real
        if part == UNUSUAL and isinstance(item, self.traced_type):
            signature.is_traced = True
        elif part == UNUSUAL and item.__class__ is int:  # an open size of some trace
            self.read_part(signature, int(item), argument, is_static, depth)
        elif self._is_live and not is_static and is_left_to_guards(item, part):
            add_word(signature, SLOT)
        elif part == SEQUENCE or part == MAPPING:
            if depth == MAX_NESTING:
                raise self._refusal(argument, f"is nested more than {MAX_NESTING} deep")
            add_word(signature, part | len(item) << 8 | (type(item) is list) << 7)
            if part == SEQUENCE and type(item) is not tuple and type(item) is not list:
                signature.add_static(type(item))
            for child in item:
                if part == MAPPING:
                    self.read_part(signature, child, argument, True, depth + 1)
                    child = item[child]
                self.read_part(signature, child, argument, is_static, depth + 1)
        elif (part == STATIC and type(item) is not frozenset) or (is_static and type(item) is int):
            signature.add_static(item)
        elif is_static and type(item) is types.MethodType:  # a new object each time it is named
            signature.add_static(types.MethodType)
            signature.add_referent(item.__self__)
            signature.add_static(item.__func__)
        elif is_static and type(item) is float:
            real = item  # by its bits, which tell 0.0 from -0.0 and make NaN equal itself
            memcpy(&integer, &real, sizeof(real))
            add_word(signature, SCALAR)
            add_word(signature, integer)
        elif is_static or part == STATIC:
            signature.add_static(self._static_key(argument, item))
        elif part == ARRAY:
            signature.add_tensor(item)
        elif part == UNUSUAL:
            signature.add_tensor(<cnp.ndarray?>self._as_array(argument, item))
        elif type(item) is int:
            integer = PyLong_AsLongLongAndOverflow(item, &overflow)
            if overflow:
                raise self._refusal(argument, "has an int that int64 can't hold")
            add_word(signature, NUMBER)
            signature.add_input(scalar := ge_allocate(<PyObject*>INT64))
            memcpy(ge_scalar_data(scalar), &integer, sizeof(integer))
        else:
            signature.add_scalar(item, part)
        return 0


cdef inline bint is_last_trace(PyObject* spares, Plan plan) noexcept:
    return item_in(spares, LAST_TRACE) == <PyObject*>plan.trace


cdef int note_last(PyObject* spares, Plan plan) except -1:
    with cython.critical_section(<list>spares):  # the old objects are let go outside it
        _registers = swap_item(spares, LAST_REGISTERS, <PyObject*>plan.registers)
        if not is_last_trace(spares, plan):
            _trace = swap_item(spares, LAST_TRACE, <PyObject*>plan.trace)
    return 0


cpdef bint is_left_to_guards(item, Part part) noexcept:
    """Whether ge.compile reads this argument as it reads state, and not into the signature."""
    if part == SEQUENCE:
        return type(item) is list
    return part == MAPPING or part == UNUSUAL or (part == STATIC and callable(item))


def _traced_plan(JitDispatcher function not None, make, sizes, leaders):
    cdef Plan plan
    cdef Trace trace
    plan, trace, blocks = make(sizes, leaders)
    plan.trace, scalar_types = trace, [None] * plan.output_count
    for result in trace.results, *trace.writes:
        if result is not None:
            (<Result?>result).find_scalars(plan.output_dtypes, scalar_types)
    plan.scalar_types = tuple(scalar_types)
    trace.spares = [None] * plan.output_count if trace.writes else None
    lock = TurnLock() if trace.writes else None
    with cython.critical_section(function):
        if function.lock is None and lock is not None:
            function.lock = lock
            ge_atomic_write(&function.has_lock, True)
    return plan, blocks
