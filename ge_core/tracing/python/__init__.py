"""Runs a user's Python, instruction by instruction, on Values in place of data.

Nothing outside the trace is changed. What the code reads from outside becomes a guard or an input,
and what it writes there is collected. Where it branches on data, every path is followed, and the
paths are merged where they meet again. docs/architecture.md says which file does what.

These words are used throughout. `t` is the Tracer. To *force* a value is to resolve a Choice, by
forking, or to read an entry that is still Unread. To *roll* a loop is to make it a loop in the
graph, the opposite of unrolling. A *primitive* is a function that the tracer runs directly, while
an *interpreted* one is traced like a user's. An *atom* is an immutable object. A *gap* is an item
that a container has on only some paths. outside.py explains *mirror*, *shadow* and *live*.
"""
