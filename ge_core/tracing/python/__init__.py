"""Runs a user's Python, instruction by instruction, on Values in place of data.

Nothing outside the trace is changed. What the code reads from outside becomes a guard or an input,
and what it writes there is collected. Where it branches on data, every path is followed, and the
paths are merged where they meet again. docs/architecture.md says which file does what.
"""
