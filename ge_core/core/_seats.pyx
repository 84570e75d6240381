"""Each lane's own part of a plan cache."""

cimport cython
from cpython.ref cimport PyObject

from ge_core.core._tuples cimport ge_is_only_reference


@cython.final
cdef class Seat:
    pass


@cython.final
cdef class Lane:
    pass


cdef Seat new_seat(Signature key, list references, Plan plan):
    """With copies of the objects whose references a warm call counts."""
    cdef Seat seat = Seat()
    seat.key, seat.plan, seat.latest = key.as_key(True), plan, plan
    seat.key.statics = key.statics and key.statics.copy()
    seat.references = references and references.copy()
    return seat


cdef Plan sized_plan(Lane lane, Seat seat, Signature signature):
    cdef Plan plan, spare
    if seat.plan.program is None:
        return seat.plan
    with cython.critical_section(lane):
        plan = seat.latest
        if has_sizes(seat, plan, signature):
            return plan
        spare, seat.spare = seat.spare, None
    plan = seat.plan.at(signature.sizes, spare if ge_is_only_reference(<PyObject*>spare) else None)
    if plan is not None:
        with cython.critical_section(lane):
            spare, seat.spare, seat.latest = seat.spare, seat.latest, plan
    return plan
