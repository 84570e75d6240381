"""What a traced function's call keeps beside its plan."""

cimport cython


@cython.final
cdef class Trace:
    """What a call does around its plan. `results` is None for a flat tuple of arrays.

    Any open sizes of the inputs and outputs are those of `symbols`.
    """

    def __cinit__(self, Result results, tuple inputs not None, tuple outputs not None, symbols):
        self.results, self.inputs, self.outputs, self.symbols = results, inputs, outputs, symbols
        self.writes = self.logs = self.watched = ()
