"""Every constant that trades one cost for another."""

# Estimated nanoseconds of work above which a run releases the GIL. Too low, and a short call may
# wait a whole switch interval (5 ms) to get it back; too high, and other threads stall.
KEEP_GIL_NS = 5_000

# The estimate behind that choice. The figures come from bench/test_small.py and
# bench/test_models.py, and need only be right within a few times.
TASK_NS = 4.0
ELEMENT_NS = 0.25
NUMPY_ELEMENT_NS = 2.0
MULTIPLY_ADD_NS = 0.03

# Bytes of plans that one Executor keeps. Too low, and changing shapes are planned again and
# again; too high, and shapes that never return hold memory.
PLAN_CACHE_BYTES = 256 << 20

# What a plan costs in Python objects, counted against that limit: once, and for each task.
PLAN_OVERHEAD_BYTES = 4096
TASK_OVERHEAD_BYTES = 512

# Constants up to this many bytes are copied into each plan, side by side. Too low, and a long
# chain (bench/test_small.py) misses the cache on each; too high, and plans stop sharing memory.
SMALL_CONSTANT_BYTES = 256

# Bytes by which folding a node may grow the constants. Too low, and masks and tables are rebuilt
# at every call; too high, and a small model can fill memory while it is planned.
FOLD_GROWTH_BYTES = 16 << 20

# The most Dask tasks that run ahead of their turn so that a result can be released. Too low, and
# reductions that share chunks hold them all (bench/test_dask.py); too high, and ordering slows
# while the results of those tasks pile up instead.
EARLY_TASKS = 6

# How often a loop lets signal handlers and other threads run, and the estimated work between its
# looks at the clock. Too low, and it waits for the GIL or reads the clock
# instead of working (bench/test_loops.py); too high, and Ctrl-C takes over 100 ms.
POLL_MS = 20
POLL_NS = 5_000
