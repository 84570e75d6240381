# The part of the call boundary that ge.jit's dispatcher builds on.
#
# - Several dispatchers may share a cache. Their signatures start with different `number`s.
# - A call takes the `spare` signature inside the dispatcher's critical section, or makes another.

cimport cython
from libc.stdint cimport uint64_t

from ge_core.core._cache cimport PlanCache
from ge_core.core._plan cimport Plan
from ge_core.core._signature cimport Signature
from ge_core.core._tuples cimport make_spare


cdef class Dispatcher:
    cdef void* vectorcall
    cdef tuple names
    cdef tuple dtypes
    cdef object traced_type
    cdef readonly PlanCache _cache
    cdef uint64_t number
    cdef Signature spare  # cleared, or None
    cdef tuple spare_args, spare_outputs  # or None; see _tuples.pxd
    cdef public bint _opens_at_once  # whether even its first plan leaves sizes open
    cdef public tuple _subscribers
    cdef public object _stand_in  # None, or from a plan to the one that runs in its place

    # `spares` is as Plan.fill_outputs takes it.
    cdef object call(self, tuple args, dict kwargs, out, list spares)
    cdef object results(self, Plan plan, tuple outputs, out)
    cpdef tuple _inputs(self, tuple args, dict kwargs)
    cdef tuple arrange(self, tuple args, dict kwargs)
    cdef tuple prepare(self, tuple given)
    cdef tuple invoke(self, Plan plan, tuple inputs, out, list spares)
    cpdef Plan _plan_for(self, tuple inputs)


cdef inline Signature take_spare(Dispatcher dispatcher):
    cdef Signature signature
    with cython.critical_section(dispatcher):
        signature = dispatcher.spare
        dispatcher.spare = None
    return signature


cdef inline void keep_spare(Dispatcher dispatcher, Signature signature) noexcept:
    signature.count = signature.size_count = 0
    with cython.critical_section(dispatcher):
        dispatcher.spare = signature


cdef inline void keep_outputs(Dispatcher dispatcher, tuple outputs) noexcept:
    """After the results have been taken from the tuple."""
    if make_spare(outputs):
        with cython.critical_section(dispatcher):
            dispatcher.spare_outputs = outputs
