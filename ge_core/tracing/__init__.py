"""The front end in which graphs are written by hand, or as NumPy code."""

# Each whole, before any of its modules: see ge_core.__getattr__.
from ge_core import engines as engines
from ge_core.tracing import functions as functions
