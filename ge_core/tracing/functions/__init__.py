"""The rules by which NumPy's functions and Python's operators become nodes, a file to a family.

A rule is called when an argument depends on an input. It may use NumPy on its arguments freely,
since that comes back through tracing/dispatch.py.

Some rules call NumPy on small `example` arrays and drop the result. That checks the arguments, and
raises what NumPy would.
"""
