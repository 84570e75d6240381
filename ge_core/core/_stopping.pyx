"""A flag that cancels the calls made under it, from any thread.

- A run watches one chain of Cancellations. A call that nothing else can cancel watches the flag's
  own. Any other gets a link, which leads on to what it inherited, and which setting the flag sets.
- A call holds a reference to whatever it watches. The flag's critical section guards `links`.
"""

cimport cython

from ge_core._sched cimport Cancellation
from ge_core.core._pool cimport atomic_read, atomic_write, inherited_cancellation, watch

from ge_core.errors import Cancelled


@cython.final
cdef class StopFlag:
    cdef Cancellation own
    cdef set links  # a StopFlag for each running call that inherited a Cancellation

    def __cinit__(self):
        self.links = set()

    def is_set(self):
        return atomic_read(&self.own.is_set) != 0

    @cython.critical_section
    def set(self, bint value):
        cdef StopFlag link
        atomic_write(&self.own.is_set, value)
        for link in self.links:
            atomic_write(&link.own.is_set, value)

    def call(self, function, argument):
        """`function(argument)`, whose runs raise Cancelled once the flag is set."""
        cdef const Cancellation* outer = inherited_cancellation()
        cdef StopFlag watched = self
        if outer != NULL:
            watched = StopFlag()
            watched.own.outer = outer
            with cython.critical_section(self):
                self.links.add(watched)
        cdef const Cancellation* before = watch(&watched.own)
        try:
            if atomic_read(&self.own.is_set):
                raise Cancelled("the run was cancelled")
            return function(argument)
        finally:
            watch(before)
            if watched is not self:
                with cython.critical_section(self):
                    self.links.discard(watched)
