"""The call boundary: from Python arguments to a cached plan, and back, with no bytecode.

Arguments in an unusual form, and every error message, are left to the hooks that the Python
subclass provides. Warm paths call `cpdef` methods through the class, since from Python 3.12 on,
looking for an override allocates.
"""

cimport cython
cimport numpy as cnp
from cpython.list cimport PyList_New, PyList_SET_ITEM
from cpython.ref cimport Py_INCREF, PyObject
from cpython.tuple cimport PyTuple_GET_ITEM

from ge_core.core._lanes cimport fill_lane, filled_items, new_lanes
from ge_core.core._layout cimport is_read_in_place, strides_of
from ge_core.core._signature cimport add_array, add_size, add_word
from ge_core.core._tuples cimport item_of, put_item, size_of, spare_or_new

import itertools
from collections.abc import Mapping
from functools import partial

from ge_core.errors import InputError, StateError

cnp.import_array()


cdef extern from "platform.h":
    Py_ssize_t PyVectorcall_NARGS(size_t flagged_count)
    void ge_enable_vectorcall(object, void* field)
    void ge_defer_counting(item)
    object ge_dict_entry(entries, PyObject* key, PyObject* absent)
    int32_t ge_atomic_read(const int32_t* word)
    void ge_atomic_write(int32_t* word, int32_t value)


cdef object ABSENT = object()
cdef object numbers = itertools.count()


cdef inline bint is_ready(PyObject* argument, PyObject* dtype) noexcept:
    """Whether kernels can read the argument where it lies."""
    return (
        cnp.PyArray_CheckExact(<object>argument)
        and <PyObject*>cnp.PyArray_DESCR(<cnp.ndarray>argument) == dtype
        and (
            cnp.PyArray_CHKFLAGS(<cnp.ndarray>argument, cnp.NPY_ARRAY_CARRAY_RO)
            or is_read_in_place(<cnp.ndarray>argument)
        )
    )


cdef inline bint is_object(Dispatcher dispatcher, Py_ssize_t index) noexcept:
    return (<cnp.dtype>item_of(<PyObject*>dispatcher.dtypes, index)).type_num == cnp.NPY_OBJECT


cdef inline bint is_another_thread(Dispatcher dispatcher) except -1:
    """Whether this is a thread's first call, and another has called before. From then on, callers
    would contend for the reference counts of what they share."""
    if item_in(<PyObject*>dispatcher.lanes, own_lane()) != <PyObject*>None:
        return False
    return bool(filled_items(dispatcher.lanes))


cdef class Dispatcher:
    """The native half of an Executor."""

    def __cinit__(self):
        self.lanes, self.subscribers = new_lanes(), ()

    def __init__(
        self, tuple names not None, tuple dtypes not None, traced_type, PlanCache cache not None
    ):
        if self.names is not None:
            raise StateError("this Executor is already initialised")
        self.names = names
        self.dtypes = dtypes
        self.traced_type = traced_type
        self._cache, self.number = cache, next(numbers)
        if type(self).__call__ is Dispatcher.__call__:
            self.vectorcall = <void*>call_vectored
            ge_enable_vectorcall(self, &self.vectorcall)

    def __call__(self, /, *args, out=None, **kwargs):
        return self.call(args, kwargs, out, None)

    @property
    def _subscribers(self):
        with cython.critical_section(self):
            return self.subscribers

    @_subscribers.setter
    def _subscribers(self, tuple subscribers not None):
        with cython.critical_section(self):
            ge_atomic_write(&self.has_subscribers, len(subscribers) > 0)
            subscribers, self.subscribers = self.subscribers, subscribers  # the old ones go later

    @property
    def _stand_in(self):
        with cython.critical_section(self):
            return self.stand_in

    @_stand_in.setter
    def _stand_in(self, stand_in):
        with cython.critical_section(self):
            ge_atomic_write(&self.has_stand_in, stand_in is not None)
            stand_in, self.stand_in = self.stand_in, stand_in

    cdef PyObject* add_lane(self) except NULL:
        if is_another_thread(self):
            ge_defer_counting(self)
        return fill_lane(self.lanes, own_lane(), [None, None, None, None, {}, None, None])

    cdef object call(self, tuple args, dict kwargs, out, list spares):
        cdef tuple given = Dispatcher.arrange(self, args, kwargs)
        cdef tuple inputs = Dispatcher.prepare(self, given)
        if inputs is None:
            return self._inline(given, out)
        cdef Plan plan = Dispatcher._plan_for(self, inputs)
        cdef tuple outputs = Dispatcher.invoke(self, plan, inputs, out, spares)
        results = Dispatcher.results(self, plan, outputs, out)
        keep_outputs(self, outputs)
        if given is not args:
            inputs = None
            keep_tuple(spares_of(self), SPARE_ARRANGED, given)
        return results

    cdef object results(self, Plan plan, tuple outputs, out):
        """In the form that the caller gets."""
        if len(outputs) == 1:
            return outputs[0]
        return outputs if outputs else None

    # A call in parts, for those that run later or elsewhere.

    def _take(self, tuple args not None, dict kwargs not None):
        """The plan, and inputs that the caller can no longer change."""
        inputs = Dispatcher._inputs(self, args, kwargs)
        cdef Plan plan = Dispatcher._plan_for(self, inputs)
        return plan, plan.snapshot(inputs)

    def _run(self, Plan plan not None, tuple inputs not None, out):
        return self.results(plan, self.invoke(plan, inputs, out, None), out)

    def _results(self, Plan plan not None, tuple outputs not None):
        return self.results(plan, outputs, None)

    def _run_feeds(self, feeds, session=None):
        """Every output, as a list, from a mapping of inputs by name."""
        if is_another_thread(self):
            ge_defer_counting(session)
        if type(feeds) is not dict:
            if not isinstance(feeds, Mapping):
                raise InputError(f"feeds map names to inputs, and can't be {type(feeds).__name__}")
            feeds = dict(feeds)
        inputs = Dispatcher._inputs(self, (), feeds)
        cdef tuple outputs = self.invoke(Dispatcher._plan_for(self, inputs), inputs, None, None)
        cdef list results = PyList_New(len(outputs))  # quicker than `list`
        for i in range(len(outputs)):
            Py_INCREF(outputs[i])
            PyList_SET_ITEM(results, i, outputs[i])
        keep_outputs(self, outputs)
        keep_tuple(spares_of(self), SPARE_ARRANGED, inputs)
        return results

    cpdef tuple _inputs(self, tuple args, dict kwargs):
        """The arguments of a call as kernels read them."""
        inputs = self.prepare(self.arrange(args, kwargs))
        if inputs is None:
            raise self._traced_error()
        return inputs

    cdef tuple arrange(self, tuple args, dict kwargs):
        """One argument for each input, in the inputs' order."""
        if self.names is None:
            raise StateError("this Executor isn't initialised")
        cdef Py_ssize_t i, count = size_of(<PyObject*>self.names), keywords = len(kwargs)
        if len(args) + keywords != count:
            return self._arrange_incomplete(args, kwargs)
        if keywords == 0:
            return args
        cdef PyObject* names = <PyObject*>self.names
        cdef tuple given = spare_or_new(take_item(spares_of(self), SPARE_ARRANGED), count)
        for i in range(count):
            if i < len(args):
                argument = args[i]
            else:
                argument = ge_dict_entry(kwargs, item_of(names, i), <PyObject*>ABSENT)
            if argument is ABSENT:
                return self._arrange_incomplete(args, kwargs)
            put_item(given, i, argument)
        return given

    cdef tuple prepare(self, tuple given):
        """Converts the arguments that need it. None if one of them is being traced."""
        cdef Py_ssize_t i
        cdef list converted = None
        for i in range(len(given)):
            if is_ready(PyTuple_GET_ITEM(given, i), item_of(<PyObject*>self.dtypes, i)):
                continue
            if isinstance(given[i], self.traced_type):
                return None
            if is_object(self, i):
                continue
            if converted is None:
                converted = list(given)
            converted[i] = convert_plainly(given[i], self.dtypes[i])
            if converted[i] is None:
                converted[i] = readable(self._convert(i, given[i]), self.dtypes[i])
        return given if converted is None else tuple(converted)

    cdef tuple invoke(self, Plan plan, tuple inputs, out, list spares):
        cdef tuple outputs, targets
        if ge_atomic_read(&self.has_stand_in) and (stand_in := self._stand_in) is not None:
            plan = stand_in(plan)
        if out is None:
            outputs = spare_or_new(take_item(spares_of(self), SPARE_OUTPUTS), plan.output_count)
            targets = outputs
            plan.fill_outputs(outputs, True, spares)
        else:
            outputs = out if type(out) is tuple else (out,)
            targets = outputs if plan.accepts(outputs) else self._out_arrays(plan, out)
        observer = self._observer(plan) if ge_atomic_read(&self.has_subscribers) else None
        self._cache.run(plan, inputs, targets, out is not None, observer)
        return outputs

    cpdef Plan _plan_for(self, tuple inputs):
        cdef Signature signature = <Signature>take_spare(self)
        cdef Py_ssize_t i
        if signature is None:
            signature = Signature()
        add_word(signature, self.number)
        for i in range(len(inputs)):
            if not is_object(self, i):
                add_tensor(signature, PyTuple_GET_ITEM(inputs, i))
        cdef Plan plan = self._cache.find(signature)
        if plan is None:
            shapes, strides = [], []
            for i in range(len(inputs)):
                shapes.append(None if is_object(self, i) else inputs[i].shape)
                strides.append(None if is_object(self, i) else strides_of(inputs[i]))
            signature.owner = self if self._owns_plans else None
            signature.opens_at_once = self._opens_at_once
            plan = self._cache.add(signature, partial(self._make_plan, shapes, strides))
            signature.owner = None
        keep_spare(self, signature)
        return plan

    def _plan_ahead(self, shapes):
        """Plans for inputs of these shapes, in C order. An object's shape is None."""
        cdef Signature signature = Signature()
        add_word(signature, self.number)
        for shape in shapes:
            if shape is not None:  # as add_array does
                add_word(signature, len(shape) << 1)
                for size in shape:
                    add_size(signature, size)
        self._cache.add(signature, partial(self._make_plan, shapes, [None] * len(shapes)))


cdef inline int add_tensor(Signature signature, PyObject* array) except -1:
    cdef bint is_strided = not cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>array)
    return add_array(signature, <cnp.ndarray>array, is_strided)


cdef object call_vectored(
    Dispatcher self, PyObject** stack, size_t flagged_count, PyObject* keyword_names
):
    """Dispatcher.__call__, without the dict copies that it would make for `out=`."""
    cdef Py_ssize_t i, count = PyVectorcall_NARGS(flagged_count)
    cdef PyObject* spares = spares_of(self)
    cdef dict kwargs = <dict>item_in(spares, EMPTY_KEYWORDS)
    cdef tuple args = spare_or_new(take_item(spares, SPARE_ARGS), count)
    out = None
    for i in range(count):
        put_item(args, i, <object>stack[i])
    if keyword_names != NULL:
        for i, name in enumerate(<tuple>keyword_names):
            if <str>name == "out":
                out = <object>stack[count + i]
                continue
            if not kwargs:
                kwargs = {}
            kwargs[name] = <object>stack[count + i]
    results = self.call(args, kwargs, out, None)
    keep_tuple(spares, SPARE_ARGS, args)
    return results


cdef object readable(cnp.ndarray array, cnp.dtype dtype):
    """The array, whose dtype is equivalent, or a copy of it, as kernels can read it."""
    if is_read_in_place(array):
        return array
    return cnp.PyArray_FROM_OTF(array, dtype.type_num, cnp.NPY_ARRAY_CARRAY_RO)


cdef object convert_plainly(argument, cnp.dtype dtype):
    """Copies what already has the right dtype but the wrong form; None for anything else."""
    if cnp.PyArray_CheckExact(argument):
        if not cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(argument), dtype.type_num):
            return None
        return readable(argument, dtype)
    if type(argument) is not (<object>dtype).type and not (
        type(argument) is float and dtype.type_num == cnp.NPY_FLOAT64
    ):
        return None
    return cnp.PyArray_FROM_OTF(argument, dtype.type_num, cnp.NPY_ARRAY_CARRAY_RO)
