# The part of the call boundary that ge.jit's dispatcher builds on.
#
# - Several dispatchers may share a cache. Their signatures start with different `number`s.
# - A call takes the spares of its lane (see _lanes.pxd) or makes others.
# - The dispatcher's critical section guards `subscribers` and `stand_in`.

from cpython.ref cimport PyObject
from libc.stdint cimport int32_t, uint64_t

from ge_core.core._cache cimport PlanCache
from ge_core.core._lanes cimport item_in, offer_item, own_lane, take_item
from ge_core.core._plan cimport Plan
from ge_core.core._signature cimport Signature
from ge_core.core._tuples cimport make_spare


# Positions in a lane's spares. Most may hold None.
cdef enum:
    SPARE_SIGNATURE  # cleared
    SPARE_ARGS       # see _tuples.pxd
    SPARE_ARRANGED   # for arguments that came by name
    SPARE_OUTPUTS
    EMPTY_KEYWORDS   # a dict, which stays there
    # Under ge.jit, of the last call. These two change inside the list's critical section.
    LAST_TRACE
    LAST_REGISTERS   # its plan's, which start with its sizes


cdef class Dispatcher:
    cdef void* vectorcall
    cdef tuple names
    cdef tuple dtypes
    cdef object traced_type
    cdef readonly PlanCache _cache
    cdef uint64_t number
    cdef list lanes  # of spares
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


cdef inline object take_spare(Dispatcher dispatcher):
    return take_item(spares_of(dispatcher), SPARE_SIGNATURE)


cdef inline int keep_spare(Dispatcher dispatcher, Signature signature) except -1:
    signature.count = signature.size_count = 0
    offer_item(spares_of(dispatcher), SPARE_SIGNATURE, <PyObject*>signature)
    return 0


cdef inline void keep_tuple(PyObject* spares, int position, tuple items) noexcept:
    if make_spare(items):
        offer_item(spares, position, <PyObject*>items)


cdef inline int keep_outputs(Dispatcher dispatcher, tuple outputs) except -1:
    """After the results have been taken from the tuple."""
    keep_tuple(spares_of(dispatcher), SPARE_OUTPUTS, outputs)
    return 0
