# The parts that arguments and results are made of, and how results are put together.

cimport cython
cimport numpy as cnp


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
    # Only in results. Result says what each is made from.
    HIDDEN
    SLOT
    CHOICE
    CALL
    KEPT
    STORE
    SET
    COPY


cdef inline bint is_tensor_type(int number) noexcept:
    return number == cnp.NPY_FLOAT16 or (number <= cnp.NPY_CDOUBLE and number != cnp.NPY_LONGDOUBLE)


cpdef Part part_of(item) except *
cdef object container_of(kind, keys, items)
cdef int drop_unless_spare(list spares) except -1


@cython.final
cdef class Result:
    cdef Part part
    cdef bint is_hidden, may_have_gaps
    cdef Py_ssize_t position
    cdef object value, keys
    cdef tuple items

    cdef int find_scalars(self, tuple dtypes, list scalar_types) except -1
    # `as_given` is for out=. `kept` starts empty, and may be None if no part is KEPT.
    cdef object assemble(self, tuple outputs, bint as_given, tuple slots, dict kept)
    # For a step of a trace's writes. An array that an output replaces goes into `spares`.
    cdef int write(self, tuple outputs, tuple slots, dict kept, list spares) except -1
    cdef object container(self, tuple outputs, bint as_given, tuple slots, dict kept)
    cdef object item(self, Py_ssize_t index, tuple outputs, tuple slots, dict kept)
