"""The call boundary of ge.jit: from nested arguments to the plan of their trace, and back.

Tracing and error messages are left to the Python subclass.
"""

cimport cython
cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport Py_TYPE
from cpython.ref cimport Py_INCREF
from cpython.set cimport PySet_GET_SIZE
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy

from ge_core.core._call cimport Dispatcher, keep_outputs, keep_spare, take_spare
from ge_core.core._extents cimport ge_scalar_data
from ge_core.core._layout cimport copy_alike, is_read_in_place, strides_of
from ge_core.core._plan cimport Plan
from ge_core.core._signature cimport Signature, add_array, add_word
from ge_core.core._tuples cimport put_item, spare_or_new

import enum
import functools
import types

import numpy as np

from ge_core.errors import ArgumentsError, GraphError

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    object PyArray_Scalar(void* data, cnp.dtype descr, void* base)
    object PyArray_Return(cnp.ndarray stolen)


cpdef enum Part:
    # Given at run time.
    ARRAY
    SCALAR    # NumPy's
    NUMBER    # Python's
    # Part of the signature.
    STATIC
    SEQUENCE  # a list, a tuple or a named tuple
    MAPPING
    UNUSUAL
    # A result that is an output of the plan, but never one of out=.
    HIDDEN

cdef enum:
    MAX_NESTING = 64

cdef dict NO_KEYWORDS = {}
cdef cnp.dtype INT64 = np.dtype(np.int64)
cdef object INT64_TYPE = np.int64
cdef tuple IMMUTABLE = (
    str, bytes, type, range, frozenset, enum.Enum, np.dtype, np.ufunc, types.EllipsisType,
    types.FunctionType, types.BuiltinFunctionType, type(np.sum), functools.partial, Dispatcher,
)


cdef inline bint is_tensor_type(int number) noexcept:
    return number == cnp.NPY_FLOAT16 or (number <= cnp.NPY_CDOUBLE and number != cnp.NPY_LONGDOUBLE)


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
    if isinstance(item, tuple) and hasattr(kind, "_make"):
        return SEQUENCE
    return STATIC if issubclass(kind, IMMUTABLE) else UNUSUAL


@cython.final
@cython.internal
cdef class Arguments(Signature):
    """A call's arguments as they are read: its signature, and the inputs for the plan."""

    # While the inputs are just the first arguments, `inputs` is None.
    cdef tuple args
    cdef list inputs
    cdef Py_ssize_t input_count
    cdef bint is_traced

    cdef inline int add_input(self, item) except -1:
        cdef Py_ssize_t position = self.input_count
        self.input_count += 1
        if self.inputs is None:
            if position < len(self.args) and self.args[position] is item:
                return 0
            self.inputs = list(self.args[:position])
        self.inputs.append(item)
        return 0

    cdef inline tuple take_inputs(self):
        cdef tuple inputs = self.args
        if self.inputs is not None:
            inputs = tuple(self.inputs)
        elif self.input_count < len(inputs):
            inputs = inputs[:self.input_count]
        self.args = self.inputs = None
        return inputs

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


@cython.final
@cython.internal
cdef class Result:
    """Made from (part, content). The content is an output's position, an object, (type, keys,
    results), or the result that is hidden."""

    cdef Part part
    cdef bint is_hidden
    cdef Py_ssize_t position
    cdef object value, keys  # of a container, the value is its type
    cdef tuple items

    def __cinit__(self, Part part, content):
        if part == HIDDEN:
            self.is_hidden, (part, content) = True, content
        self.part = part
        if part == STATIC:
            self.value = content
        elif part == SEQUENCE or part == MAPPING:
            self.value, self.keys, items = content
            self.items = tuple([Result(*item) for item in items])
        else:
            self.position = content

    cdef int find_scalars(self, tuple outputs, list scalar_types) except -1:
        """An array costs more to make than all else in a short call. Bools are never new."""
        cdef Result item
        for item in self.items or ():
            item.find_scalars(outputs, scalar_types)
        if self.part == SCALAR or self.part == NUMBER:
            kind = outputs[self.position].dtype.type
            kind = float if self.part == NUMBER and kind is np.float64 else kind
            scalar_types[self.position] = None if kind is np.bool_ else kind
        return 0

    cdef object assemble(self, tuple outputs, bint as_given):
        cdef Py_ssize_t i
        if self.part == STATIC:
            return self.value
        if self.items is not None:
            items = spare_or_new(None, len(self.items))
            for i in range(len(self.items)):
                put_item(items, i, (<Result>self.items[i]).assemble(outputs, as_given))
            return container_of(self.value, self.keys, items)
        output = outputs[self.position]
        if self.part == ARRAY or (as_given and not self.is_hidden) or type(output) is float:
            return output
        if cnp.PyArray_CheckExact(output):
            Py_INCREF(output)
            output = PyArray_Return(output)
        if self.part == SCALAR:
            return output
        if type(output) is INT64_TYPE:
            return (<int64_t*>ge_scalar_data(output))[0]
        return output.item()


@cython.final
cdef class Trace:
    """`results` is None for a flat tuple of arrays, and else what a Result is made from.

    Any open sizes of the inputs and outputs are those of `symbols`.
    """

    cdef Result results
    cdef readonly tuple inputs, outputs
    cdef readonly object symbols
    cdef bint has_hidden  # whether a result is HIDDEN
    cdef object __weakref__

    def __cinit__(
        self, results, tuple inputs not None, tuple outputs not None, symbols, bint has_hidden
    ):
        self.symbols, self.has_hidden = symbols, has_hidden
        self.results = None if results is None else Result(*results)
        self.inputs = inputs
        self.outputs = outputs


cdef object frozen_copy(cnp.ndarray array):
    """A read-only copy. It is in C order only if the array is, or if that doesn't matter."""
    if cnp.PyArray_IS_C_CONTIGUOUS(array) or is_read_in_place(array):
        copy = copy_alike(array)
    elif cnp.PyArray_NDIM(array) == 1:
        copy = array.copy()
    else:  # its own gaps may be huge
        copy = np.stack([array.copy()] * 2, -1)[..., 0]
    cnp.PyArray_CLEARFLAGS(copy, cnp.NPY_ARRAY_WRITEABLE)
    return copy


cdef inline object container_of(kind, keys, items):
    if kind is dict:
        return dict(zip(keys, items))
    return tuple(items) if kind is tuple else list(items) if kind is list else kind._make(items)


cdef class JitDispatcher(Dispatcher):
    cdef public frozenset _static_keys  # positions and names
    cdef public bint _is_method, _has_out_parameter
    cdef public object _as_method       # the same function, with an instance as first argument
    cdef Trace latest_trace             # or None
    cdef bytes latest_registers         # of its plan, which start with the call's sizes; or None

    def _latest(self):
        with cython.critical_section(self):
            return self.latest_trace, self.latest_registers

    def __get__(self, instance, owner):
        method = self if self._is_method else self._as_method or self._make_method()
        return method if instance is None else types.MethodType(method, instance)

    cdef object call(self, tuple args, dict kwargs, out, list spares):
        cdef Arguments signature = self.read(args, kwargs)
        if signature.is_traced:
            return self._inline_call(args, kwargs, out)
        if out is not None and self._has_out_parameter:
            raise ArgumentsError("out= is the Executor's own; give the function's by position")
        cdef tuple inputs = signature.take_inputs()
        cdef Plan plan = self.plan_of(signature, args, kwargs, inputs)
        cdef tuple outputs = JitDispatcher.invoke(self, plan, inputs, out, spares)
        results = JitDispatcher.results(self, plan, outputs, out)
        keep_outputs(self, outputs)
        return results

    cdef tuple invoke(self, Plan plan, tuple inputs, out, list spares):
        if out is not None and (<Trace>plan.trace).has_hidden:
            out = self._with_hidden(plan, out)
        return Dispatcher.invoke(self, plan, inputs, out, spares)

    cdef object results(self, Plan plan, tuple outputs, out):
        cdef Result results = (<Trace>plan.trace).results
        return outputs if results is None else results.assemble(outputs, out is not None)

    def _take(self, tuple args not None, dict kwargs not None):
        cdef Arguments signature = self.read_real(args, kwargs)
        cdef tuple inputs = signature.take_inputs()
        cdef Plan plan = self.plan_of(signature, args, kwargs, inputs)
        return plan, plan.snapshot(inputs)

    def _copy_argument(self, Py_ssize_t position, item):
        """With read-only copies of the tensors that a call would take as inputs."""
        if position in self._static_keys or (position == 0 and self._is_method):
            return item
        return self.copy_part(item, position, 0)

    cdef object copy_part(self, item, argument, int depth):
        cdef Part part = part_of(item)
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

    def _take_in_place(self, tuple args not None):
        """As `_take`, for arguments that nobody will change."""
        cdef Arguments signature = self.read_real(args, NO_KEYWORDS)
        cdef tuple inputs = signature.take_inputs()
        return self.plan_of(signature, args, NO_KEYWORDS, inputs), inputs

    def _key_of_call(self, tuple args not None):
        return self.read_real(args, NO_KEYWORDS).as_key(True)

    def _plan_of_call(self, tuple args not None, dict kwargs not None):
        cdef Arguments signature = self.read_real(args, kwargs)
        return self.plan_of(signature, args, kwargs, signature.take_inputs())

    cdef Arguments read_real(self, tuple args, dict kwargs):
        cdef Arguments signature = self.read(args, kwargs)
        if signature.is_traced:
            raise self._traced_error()
        return signature

    cdef Plan plan_of(self, Arguments signature, tuple args, dict kwargs, tuple inputs):
        cdef Plan plan = self._cache.find(signature)
        if plan is None:
            make = functools.partial(_traced_plan, self, args, kwargs, inputs, signature.statics)
            plan = self._cache.add(signature, make)
        if self.latest_trace is not plan.trace or self.latest_registers is not plan.registers:
            with cython.critical_section(self):
                self.latest_trace, self.latest_registers = plan.trace, plan.registers
        signature.statics = signature.referents = signature.owner = None
        keep_spare(self, signature)
        return plan

    cdef Arguments read(self, tuple args, dict kwargs):
        cdef Arguments signature = <Arguments>take_spare(self)
        if signature is None:
            signature = Arguments()
        signature.args, signature.input_count = args, 0
        add_word(signature, self.number)
        cdef bint has_statics = PySet_GET_SIZE(self._static_keys) > 0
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
        if part == SEQUENCE or part == MAPPING:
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
        elif part == UNUSUAL and isinstance(item, self.traced_type):
            signature.is_traced = True
        elif part == UNUSUAL and item.__class__ is int:  # an open size of some trace
            self.read_part(signature, int(item), argument, is_static, depth)
        elif part == STATIC or (is_static and type(item) is int):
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
        elif is_static:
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
            signature.add_input(PyArray_Scalar(&integer, INT64, NULL))
        else:
            signature.add_scalar(item, part)
        return 0


def _traced_plan(JitDispatcher function not None, args, kwargs, inputs, statics, sizes, leaders):
    cdef Plan plan
    strides = []
    for item in inputs:
        strides.append(strides_of(item))
    plan, trace, blocks = function._trace(args, kwargs, strides, statics, sizes, leaders)
    plan.trace = <Trace?>trace
    if (<Trace>trace).results is not None:
        scalar_types = [None] * plan.output_count
        (<Trace>trace).results.find_scalars(trace.outputs, scalar_types)
        plan.scalar_types = tuple(scalar_types)
    return plan, blocks
