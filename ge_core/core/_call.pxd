# The part of the call boundary that ge.jit's dispatcher builds on.
#
# - Several dispatchers may share a cache. Their signatures start with different `number`s.
# - A call takes the spares of its lane (see _lanes.pxd) inside their critical section, or makes
#   others. The dispatcher's own section guards `subscribers` and `stand_in`.

cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int32_t, uint64_t

from ge_core.core._cache cimport PlanCache
from ge_core.core._lanes cimport item_in, own_lane
from ge_core.core._plan cimport Plan
from ge_core.core._signature cimport Signature
from ge_core.core._tuples cimport make_spare


@cython.final
cdef class Spares:
    """What one lane's last call has left."""
    cdef Signature signature  # cleared, or None
    cdef tuple args, outputs  # or None; see _tuples.pxd
    cdef dict no_keywords     # always empty
    # Under ge.jit: its Trace, and its plan's registers, which start with its sizes; or None.
    cdef object trace, registers


cdef class Dispatcher:
    cdef void* vectorcall
    cdef tuple names
    cdef tuple dtypes
    cdef object traced_type
    cdef readonly PlanCache _cache
    cdef uint64_t number
    cdef list lanes  # of Spares
    cdef public bint _opens_at_once  # whether even its first plan leaves sizes open
    cdef tuple subscribers
    cdef object stand_in  # None, or from a plan to the one that runs in its place
    cdef int32_t has_subscribers, has_stand_in  # atomic, so that a plain call takes no lock

    # `spares` is as Plan.fill_outputs takes it.
    cdef object call(self, tuple args, dict kwargs, out, list spares)
    cdef object results(self, Plan plan, tuple outputs, out)
    cpdef tuple _inputs(self, tuple args, dict kwargs)
    cdef tuple arrange(self, tuple args, dict kwargs)
    cdef tuple prepare(self, tuple given)
    cdef tuple invoke(self, Plan plan, tuple inputs, out, list spares)
    cpdef Plan _plan_for(self, tuple inputs)
    cdef PyObject* add_lane(self) except NULL


cdef inline PyObject* spares_of(Dispatcher dispatcher) except NULL:
    cdef PyObject* spares = item_in(<PyObject*>dispatcher.lanes, own_lane())
    return spares if spares != <PyObject*>None else dispatcher.add_lane()


cdef inline Signature take_spare(Dispatcher dispatcher):
    cdef PyObject* spares = spares_of(dispatcher)
    cdef Signature signature
    with cython.critical_section(<Spares>spares):
        signature = (<Spares>spares).signature
        (<Spares>spares).signature = None
    return signature


cdef inline int keep_spare(Dispatcher dispatcher, Signature signature) except -1:
    cdef PyObject* spares = spares_of(dispatcher)
    signature.count = signature.size_count = 0
    with cython.critical_section(<Spares>spares):
        if (<Spares>spares).signature is None:
            (<Spares>spares).signature = signature
    return 0


cdef inline int keep_outputs(Dispatcher dispatcher, tuple outputs) except -1:
    """After the results have been taken from the tuple."""
    cdef PyObject* spares
    if make_spare(outputs):
        spares = spares_of(dispatcher)
        with cython.critical_section(<Spares>spares):
            if (<Spares>spares).outputs is None:
                (<Spares>spares).outputs = outputs
    return 0
