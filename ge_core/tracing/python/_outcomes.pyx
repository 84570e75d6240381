"""Runs a Python kernel of traced code, and sorts what it gives by the form that a trace knows."""

cimport cython
cimport numpy as cnp

from ge_core.core._parts cimport ARRAY, MAPPING, NUMBER, SCALAR, SEQUENCE, UNUSUAL, Part, Result
from ge_core.core._parts cimport part_of
from ge_core.core._reads cimport are_alike, overlap
from ge_core.tracing.python._journal cimport Journal, current_journal

import functools

import numpy as np

from ge_core import tuning
from ge_core.errors import Refusal
from ge_core.tracing.dispatch import name_of
from ge_core.tracing.python import kinds
from ge_core.tracing.python.lessons import Surprise
from ge_core.tracing.python.reach import may_hold

cnp.import_array()

cdef object ARRAY_OF = np.array
cdef Py_ssize_t MOST_KERNEL_RESULTS = tuning.MOST_KERNEL_RESULTS


@cython.final
@cython.internal
cdef class Findings:
    """The tensors and the objects in one result."""

    cdef list tensors, objects
    cdef dict arrays  # the copies that the function got, by the input's position
    cdef tuple call   # (function, args, kwargs)

    cdef object form_of(self, item):
        """What a trace must know of the result, or of a part of it."""
        cdef Part part = part_of(item)
        if part == ARRAY:
            return self.form_of_array(item)
        if part == SCALAR or part == NUMBER or type(item) is bool:
            if type(item) is not int or item.bit_length() < 64:
                self.tensors.append(tensor := cnp.PyArray_FROM_O(item))
                return "scalar" if part == SCALAR else "number", tensor.dtype
        elif item is None:
            return None
        elif part == SEQUENCE and len(item) <= MOST_KERNEL_RESULTS:
            return "sequence", type(item), tuple([self.form_of(x) for x in item])
        elif part == MAPPING and len(item) <= MOST_KERNEL_RESULTS:
            return "mapping", tuple(item), tuple([self.form_of(x) for x in item.values()])
        self.objects.append(item)
        return "object", type(item)

    cdef object form_of_array(self, cnp.ndarray item):
        shared = None
        for position, array in self.arrays.items():
            if item is array:
                return "argument", position
            if shared is None and overlap(item, array):
                shared = position
        cdef bint is_held = self.is_held(item), is_contiguous = cnp.PyArray_IS_C_CONTIGUOUS(item)
        self.tensors.append(item.copy() if is_held else item)
        return "array", item.dtype, cnp.PyArray_NDIM(item), shared, is_contiguous, is_held

    cdef bint is_held(self, array) except -1:
        """Whether it is a part of an object that the function got."""
        function, args, kwargs = self.call
        if function is ARRAY_OF and not kwargs:  # it copies, and a long deque is slow to search
            return False
        for holder in getattr(function, "__self__", None), *args, *kwargs.values():
            if part_of(holder) == UNUSUAL and may_hold(holder, array):
                if not kinds.is_random_source(holder):
                    return True
        return False


cdef object guess_to_use(set guesses):
    """An argument's axis if any will do, since that holds for other sizes too."""
    axes = [guess for guess in guesses if type(guess) is tuple]
    return min(axes) if axes else next(iter(guesses), None)


cdef bint have_shapes(list tensors, list shapes, tuple inputs) except -1:
    cdef Py_ssize_t i, axis
    for i in range(len(tensors)):
        for axis, size in enumerate(<list>shapes[i]):
            if type(size) is tuple:
                size = cnp.PyArray_DIM(<cnp.ndarray?>inputs[size[0]], size[1])
            if size is not None and size != cnp.PyArray_DIM(<cnp.ndarray>tensors[i], axis):
                return False
    return True


cdef bint has_changed(list items, list before) except -1:
    cdef Py_ssize_t i
    for i in range(min(len(items), len(before))):
        if items[i] is not before[i]:
            return True
    return len(items) != len(before)


@cython.final
cdef class Kernel:
    """`call` builds (function, args, kwargs) from the inputs. `positions` has a kernels.Given for
    each input that is an array. `known` has the guesses at the shapes of each form seen so far."""

    cdef Result call
    cdef dict positions, known, numbers
    cdef bint is_tried
    cdef readonly dict outcomes  # the shapes of each form that the trace has a path for

    def __cinit__(self, Result call not None, dict positions not None, dict known, bint is_tried):
        self.call, self.positions, self.known, self.is_tried = call, positions, known, is_tried
        self.outcomes, self.numbers = {}, {}
        for form, guesses in known.items():
            self.numbers[form] = len(self.numbers)
            self.outcomes[form] = [[guess_to_use(x) for x in axes] for axes in guesses]

    def perform(self, tuple inputs not None):
        """The outcome's form, its tensors and its objects."""
        cdef Findings found = Findings.__new__(Findings)
        cdef list given = list(inputs), lists = [], changed = []
        found.tensors, found.objects, found.arrays = [], [], {}
        for position, array in self.positions.items():
            given[position] = found.arrays[position] = inputs[position].copy(array.order)
        function, args, kwargs = found.call = self.call.assemble(tuple(given), False, (), {})
        for item in <tuple>args:
            if type(item) is list and not any([item is x for x in inputs]):
                lists.append((item, list(item)))
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            if not self.is_tried or isinstance(error, Surprise):
                raise
            return ("raises", type(error)), [], [error]
        for items, before in lists:
            if has_changed(items, before):
                name = name_of(function)
                raise Refusal(
                    f"{name} is a Python kernel, and so can't change a list; use an array"
                )
        for position, array in found.arrays.items():
            if not are_alike(array, inputs[position]):
                changed.append(position)
                found.tensors.append(array)
        form = "gives", tuple(changed), found.form_of(result)
        if found.objects:
            self.note_loans(found)
        return form, found.tensors, found.objects

    cdef int note_loans(self, Findings found) except -1:
        """A write through an object that holds the copy of a user's array would be lost."""
        cdef Journal journal = current_journal()
        for position, array in found.arrays.items():
            if journal is not None and self.positions[position].is_outside:
                if any([may_hold(item, array) for item in found.objects]):
                    journal.lent.append((array, array.tobytes()))
        return 0

    def run(self, perform, *inputs):
        """The outcome's number, its tensors and its objects."""
        form, tensors, objects = perform(inputs)
        shapes = self.outcomes.get(form)
        if shapes is None or not have_shapes(tensors, shapes, inputs):
            raise Surprise(functools.partial(self.learn, form, self.guesses(tensors, inputs)))
        return self.numbers[form], tensors, objects

    def tensors(self, perform, *inputs):
        return self.run(perform, *inputs)[1]

    cdef list guesses(self, list tensors, tuple inputs):
        """For each axis of each tensor, what its size equals: a number, and arguments' axes."""
        axes = [((i, axis), n) for i in self.positions for axis, n in enumerate(inputs[i].shape)]
        return [
            [{n, *[axis for axis, size in axes if size == n]} for n in x.shape] for x in tensors
        ]

    def learn(self, form, list guesses):
        pairs = zip(self.known.get(form, guesses), guesses)
        self.known[form] = [[*map(set.intersection, old, new)] for old, new in pairs]
