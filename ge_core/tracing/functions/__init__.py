"""The rules by which NumPy's functions and Python's operators become nodes, a file to a family.

A rule is called when an argument depends on an input. It may use NumPy on its arguments freely,
since that comes back through tracing/dispatch.py.

A call of NumPy on `example`s whose result is dropped is there to raise what NumPy would.
"""
