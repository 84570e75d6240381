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
DOT_TERM_NS = 0.1
DRAW_NS = 8.0
TREE_NS = 10.0

# The fewest rows that go through large trees as a block. Too low, and a walk has too few paths to
# hide its loads; too high, and each row brings the whole forest through the cache. From
# bench/test_tabular.py's forests, at 4 to 100 rows.
FEWEST_TREE_ROWS = 24

# A block of rows meets every fork of a tree if that takes at most this many vector tests for each
# row, and else each row follows its path. Too low, and small trees get no SIMD; too high, and large
# trees spend their time on forks that no row reaches. From the same forests.
SWEPT_FORKS = 27

# The most elements that TopK keeps in order by insertion. Too low, and it reads each row twice for
# a few elements; too high, and each insertion moves many. From bench/test_tabular.py.
MOST_INSERTED = 8

# For more than that it gathers candidates, and sorts them when it has twice its count and this many
# more. Too low, and it sorts often; too high, and its bar rises late.
SPARE_CANDIDATES = 64

# The most constant indices of a Gather that are searched for a run, which is then copied whole. Too
# low, and a table's columns are moved one element at a time; too high, and planning is slow.
LONGEST_INDEX_RUN = 4096

# An encoder lists every integer in the range of its keys, if that is at most this many per key.
# Too low, and it searches where it could index; too high, and sparse keys waste memory.
KEY_TABLE_SPREAD = 32

# Bytes of plans that one Executor keeps. Too low, and changing shapes are planned again and
# again; too high, and shapes that never return hold memory.
PLAN_CACHE_BYTES = 256 << 20

# What a plan costs in Python objects, counted against that limit: once, and for each task.
PLAN_OVERHEAD_BYTES = 4096
TASK_OVERHEAD_BYTES = 512

# How many objects are followed to measure a trace's static arguments and Python kernels. Too low,
# and deeply nested arrays go uncounted; too high, and a kernel that leads far slows each trace.
MOST_MEASURED_OBJECTS = 2000

# How long callers wait for another thread's plan before one of them plans too. Too low, and a slow
# plan is made twice; too high, and traced code that itself waits for such a caller stalls longer.
PLANNING_WAIT_S = 10.0

# An arena, or a plan's staging arrays for out=, of more than the first many bytes is freed once no
# call has needed one part in OUTSIZED_RATIO of it for SCRATCH_PATIENCE calls. That number grows,
# up to the last, whenever freeing proves wrong. Too low, and mixed sizes pay for fresh pages again
# and again; too high, and one large call holds its memory for long.
SMALL_SCRATCH_BYTES = 1 << 20
OUTSIZED_RATIO = 4
SCRATCH_PATIENCE = 16
MOST_SCRATCH_PATIENCE = 1024

# Constants up to this many bytes are copied into each plan, side by side. Too low, and a long
# chain (bench/test_small.py) misses the cache on each; too high, and plans stop sharing memory.
SMALL_CONSTANT_BYTES = 256

# The taps of a pooling window that is taken whole. Too low, and small windows take a pass for each
# axis, several times slower; too high, and large ones reread their overlap.
MOST_POOLED_TAPS = 49

# How many times the zeros between a transposed filter's taps may multiply its work, before the
# products are scattered instead. Too low, and common layers pay for scattering; too high, and a
# large stride or dilation multiplies mostly zeros.
MOST_TRANSPOSED_WASTE = 4

# Bytes by which folding a node may grow the constants. Too low, and masks and tables are rebuilt
# at every call; too high, and a small model can fill memory while it is planned.
FOLD_GROWTH_BYTES = 16 << 20

# The bytes and the estimated time that all the folding for one plan may take. Too low, and a large
# model transforms its weights at every call; too high, and a small one can stall its loading.
FOLD_TOTAL_BYTES = 512 << 20
FOLD_TOTAL_NS = 1_000_000_000

# The longest innermost axis that a reduction or a copy moves outwards, and the most bytes that such
# a copy passes over repeatedly. Too low, and a loop starts anew every few elements (pooling, colour
# images); too high, and it strides through memory.
SHORT_ROW = 8
REVISITED_BYTES = 64 << 10

# Bytes from which an argument that isn't in C order is read where it lies, and not copied; and the
# same for one with gaps, whose strides may be new at each call. Too low, and a plan is made to save
# a cheap copy; too high, and the copy costs many times the work (bench/test_products.py).
STRIDED_BYTES = 32 << 10
GAPPED_BYTES = 1 << 20

# How many times its own size such an argument may spread over. Too low, and one channel of a few is
# copied; too high, and each pass over it, and the copy that `submit` takes, is mostly gaps.
MOST_SPREAD = 4

# The fewest adjacent elements in such an argument for elementwise work to read it in place. Too
# low, and each kernel starts anew every few elements; too high, and wide rows are copied.
SHORTEST_RUN = 64

# Bytes of results that a product of a matrix and a vector sums at a time. Too low, and it reads the
# matrix in pieces too short to be fetched ahead (bench/test_products.py); too high, and the sums
# leave the first cache.
STRIP_BYTES = 12 << 10

# The length from which a dot product has its terms, and not other results, in a vector's lanes. Too
# low, and adding up the lanes costs more than the terms; too high, and rows are transposed for
# nothing (bench/test_products.py).
LANE_ORDER_DEPTH = 32

# The most operands of an einsum for which every order is tried, and, of more than that, how many
# are compared for the next product. Too low, and it misses a cheap order; too high, and planning
# stalls.
SEARCHED_OPERANDS = 5
COMPARED_OPERANDS = 32

# The most Dask tasks that run ahead of their turn so that a result can be released. Too low, and
# reductions that share chunks hold them all (bench/test_dask.py); too high, and ordering slows
# while the results of those tasks pile up instead.
EARLY_TASKS = 6

# How often a loop lets signal handlers and other threads run, and the estimated work between its
# looks at the clock. Too low, and it waits for the GIL or reads the clock
# instead of working (bench/test_loops.py); too high, and Ctrl-C takes over 100 ms.
POLL_MS = 20
POLL_NS = 5_000

# The estimated work from which a run may well last until a poll is due, since an estimate may be
# ten times too low. Too low, and calls of varying sizes pay for the clock; too high, and Ctrl-C
# waits.
MAY_NEED_POLL_NS = 2_000_000

# A plan that is estimated at more than that work looks at the clock before each node, until it has
# fired so many in a row at under this mean time. Too low a time or too many nodes, and quick plans
# pay for the clock; too high or too few, and Ctrl-C waits for a whole call.
QUICK_NODES = 2_000
QUICK_NODE_NS = 2_000

# With so many tasks that may take any time, a quick plan still looks now and then, at most this
# many nodes apart. Too low, and it shows in bench/test_scheduling.py; too high, and Ctrl-C is late
# in the first call whose kernels turn slow.
MANY_OPEN_ENDED_TASKS = 64
LONGEST_POLL_STRIDE = 1024

# The bytes that a copy moves in a nanosecond, and the share of a call's estimated time that staging
# its outputs may take, so that Ctrl-C leaves `out=` as it was. Too low a share, and more calls
# leave `out=` half written; too high, and `out=` gets slower.
COPY_BYTES_PER_NS = 5
STAGING_SHARE = 0.01

# The most pairs of arrays that `out=` checks for overlap one by one. Too low, and small calls pay
# for a sort; too high, and a call with many outputs takes quadratic time.
MOST_OVERLAP_PAIRS = 256

# The estimated work after which a fused group starts a new task, so that signals are noticed. Too
# low, and planning grows; too high, and Ctrl-C waits for a long chain of elementwise nodes.
UNPOLLED_NS = 5_000_000

# How long a thread with nothing to do watches for work before it sleeps. Too low, and each call
# pays for waking it (bench/test_threads.py); too high, and an idle pool burns a core.
SPIN_NS = 500_000

# The least work that threads must be able to overlap for a run to be shared. Too low, and handing
# over costs more than it saves; too high, and models of middling size stay on one core.
SHARED_NS = 20_000

# The estimated work in a slice of a node, at least, and the most slices for each thread and in
# all. Few and large, and a late or slow thread keeps the rest waiting; many and small, and they
# cost dispatch, planning, and rereading of shared operands.
SLICE_NS = 10_000
SLICES_PER_THREAD = 4
MOST_SLICES = 64

# The automatic scheduler times a way of running for so many runs, and a challenger for this long
# too, then runs this many times as long untimed. Too short a trial is misled by noise; too short
# a rest spends its time on the slower way, and too long a one misses a change of load.
TRIAL_RUNS = 3
TRIAL_NS = 300_000
REST_PER_TRIAL = 50

# The mean task below which it doesn't try threads, and above which it doesn't try doing without.
# Closer together, they guess wrong; further apart, they hold trials whose outcome is known.
FINE_TASK_NS = 200
COARSE_TASK_NS = 500_000

# The most threads of one call, and the most workers that submitted calls add to the pool. Too low,
# and kernels that wait for I/O queue up; too high, and a burst leaves many stacks behind.
MOST_THREADS = 256
MOST_SUBMITTED_CALLS = 64

# How long closing a map, and exit, wait for kernels that are still running. Too low, and they
# outlast it; too high, and one that is stuck holds up the caller.
CLOSE_WAIT_S = 1.0

# How long a greenlet sleeps before it looks again whether a Stream is free, a plan made or a node
# done. Too low, and waiting burns a core; too high, and it goes on late.
GREENLET_PAUSE_S = 0.001

# How many ways to watch an Executor's graph keep their plans. Too low, and contexts that take turns
# plan again; too high, and plans that no context uses any more hold memory.
MOST_WATCHED_GRAPHS = 8

# The most blocks in a queue between stages. Too low, and a fast stage can't use a large
# buffersize to run ahead; too high, and that buffersize takes memory.
MOST_QUEUE_BLOCKS = 64

# Bytes of the widest tensor in one tile of a fused group. Too low, and dispatch shows; too high,
# and the tiles leave the first cache (bench/test_fusion.py).
TILE_BYTES = 4096

# Bytes of operands above which a group fetches each next tile ahead, and its tiles' bytes then. Too
# low, and cached data pays for the fetching or the dispatch; too high, and kernels wait for memory.
STREAMED_BYTES = 16 << 20
STREAMED_TILE_BYTES = 1536

# Bytes of the widest tensor up to which a fused group is one tile. Too low, and planning grows for
# no gain; too high, and the intermediates leave the second cache.
UNTILED_BYTES = 64 << 10

# With open sizes, how many times the bytes of a tile a group may have before it is planned again
# with tiles; likewise, how many times STREAMED_BYTES before it fetches ahead; and how many times
# too large a tile may become. Too low, and growing sizes make plans; too high, and they run slowly.
UNTILED_GROWTH = 256
UNSTREAMED_GROWTH = 8
TILE_GROWTH = 8

# With threads, the ratio between the most and the least work that one plan serves, up to the work
# that gets the most slices. Too low, and there are many plans; too high, and the slices don't fit.
WORK_RATIO = 8
MOST_SLICED_NS = 10_000_000

# After so many plans that pin a size, an Executor warns. Too low, and it warns of a few small sizes
# that have kernels of their own; too high, and the user has already lost much time.
PINNED_PLANS = 16
# Likewise for plans that pin nothing, for each kind of call.
OPEN_PLANS = 128

# How many unrelated masks one segment serves. Too low, and each call runs many segments;
# too high, and their small values make many plans.
SEGMENT_SELECTIONS = 2

# The fewest elements that a tile should fold into one, if a reduction spans tiles. Too low, and
# the partial results are nearly as large as the input; too high, and a tile's rows get short.
TILE_REDUCTION = 8

# How near the peak of live bytes an arena must come for the search to stop, and how many tries
# and comparisons of blocks it gets. Looser or fewer wastes memory (bench/test_memory.py); tighter
# or more slows planning.
ARENA_SLACK = 1.04
ARENA_SEARCH_TRIES = 100
ARENA_SEARCH_PAIRS = 2_000_000

# In a parallel plan: how many steps back it is known which must have finished, and how many dead
# blocks are tried for reuse. Too low, and branches reuse less; too high, and planning slows.
ANCESTOR_WINDOW = 4096
REUSE_CANDIDATES = 32

# The most kernel calls in a profile's trace. Too low, and it ends before what is of interest; too
# high, and the file, at about 150 bytes each, is too large for a viewer.
MOST_SPANS = 200_000

# The most guards that an explanation prints. Too low, and people must ask for the rest; too high,
# and they hide the tasks.
MOST_PRINTED_GUARDS = 12

# The most nodes that a profile prints or a notebook draws, the most lines in a drawn box, and how
# long Graphviz gets. Too low, and people must ask for the rest; too high, and they scroll or wait.
MOST_PRINTED_NODES = 40
MOST_DRAWN_NODES = 1000
MOST_CAPTION_LINES = 24
DRAWING_S = 20

# How long `ge-core bench` stays with one runtime. Too short, and each turn starts with cold caches;
# too long, and a change of load hits only one. With threads, it waits so long before a turn: too
# short, and onnxruntime's idle workers still spin on the cores; too long, and the command drags.
BENCH_TURN_S = 0.1
BENCH_PAUSE_S = 0.15

# Bytes. A constant up to this size is looked up by its bytes, and a larger one by a checksum and a
# comparison. Too low, and each use of a constant takes some microseconds more; too high, and
# weights lie in bytes objects, which NumPy's allocator doesn't put in huge pages.
KEYED_CONSTANT_BYTES = 4096

# How many pending writes, such as the columns of a matrix, a traced read is compared with one by
# one. Too many: tracing takes time by their square. Too few: the array is copied more often.
# Not measured.
MOST_INTERLEAVED_WRITES = 64

# Up to this open length, np.arange is a view of a constant, and beyond it a running sum, which
# costs about 3 ns an element. Too high: each such trace keeps a larger constant. Too low: short
# ranges are slower than NumPy's. Chosen with `x * np.arange(len(x))` on 20 to 1,000 elements.
LONGEST_CONSTANT_RANGE = 4096

# What making machine code takes: loading LLVM, once; then for each plan, and for each line of its
# source. A plan gets code when it has run for as long as that, and is first translated when it has
# paid for its tasks. Too low, and short programs pay for code that they hardly use; too high, and
# long ones run slowly for longer (bench/test_codegen.py).
LOADING_LLVM_NS = 80_000_000
COMPILING_NS = 4_000_000
COMPILING_LINE_NS = 50_000
COMPILING_TASK_NS = 300_000

# The longest source that LLVM's optimiser gets. Too low, and large index loops run at half their
# speed; too high, and they wait for seconds to get any code.
MOST_OPTIMISED_LINES = 6_000

# How much code LLVM may copy to move a test out of a loop. Too low, and a loop with an `if` on the
# outer index runs at half its speed; too high, and compiling is slow. From bench/index_loops.py.
UNSWITCH_THRESHOLD = 300

# The time that a run is taken to waste besides its tasks, and the most that code might save on one
# task. Too low or too high, and code is made late or early.
RUN_NS = 20
MOST_SAVED_NS = 200

# How much time a run counts before it tells its plan. Too low, and threads contend for the count;
# too high, and a run notices late that there is code.
REVIEW_NS = 100_000

# The most elements of a tensor that machine code keeps in registers, of an operation that it
# unrolls, and the most multiply-adds of such a product. Too low, and small tensors go through
# memory and kernels; too high, and compiling is slow.
MOST_HELD = 32
MOST_UNROLLED = 64
MOST_UNROLLED_TERMS = 512

# The same for a matrix product's instructions, of which odd widths need more.
MOST_UNROLLED_STEPS = 128

# Under ge.vmap, a function that multiplies matrices stays one loop over the rows if none of its
# tensors has more elements than this. Too low, and tiny products go through memory; too high, and
# shared weights are read once for each row. From bench/test_batching.py's Kalman filters.
MOST_LOOPED_ELEMENTS = 64

# So does a function that makes a tensor of more elements than this for each row, unless a product
# has over so many weights for each of those elements. Too low, and weights are read once for each
# row; too high, and the stacked tensors leave the cache, and take much memory.
MOST_STACKED_ELEMENTS = 32_768
WEIGHTS_PER_ELEMENT = 16

# Under ge.vmap, the rows that take each branch become a batch of their own if the branches have so
# many weights. Too low, and small batches pay microseconds to regroup; too high, and each row reads
# the weights for itself. From bench/test_batching.py's gated streams.
FEWEST_REGROUPED_WEIGHTS = 32_768

# The most tasks in one region, and in one loop over elements. Too low, and values go through
# memory between them; too high, and compiling is slow or the loop runs out of registers.
MOST_REGION_TASKS = 1000
MOST_STREAMED_TASKS = 32

# The fewest vectors in a row for which machine code aligns its stores. Too low, and the row's ends
# are worked out twice for little gain; too high, and stores cross cache lines.
ALIGNED_ROW_VECTORS = 16

# How far ahead of its place in an array machine code asks for memory. Too low, and the memory comes
# late; too high, and it is evicted again or lies past the array's end (bench/test_codegen.py).
FETCH_AHEAD_BYTES = 2048

# The most tasks in a branch that machine code runs whether it is chosen or not. Too low, and jumps
# are mispredicted; too high, and work is wasted.
MOST_SPECULATED_TASKS = 6

# How many elements machine code works on between two looks for signals and cancellation. Too low,
# and the looks cost time; too high, and a loop is slow to stop.
WORK_PER_PAUSE = 20_000

# The most trips that an inner loop which writes to a caller's array takes with no such look. Too
# low, and long rows run at half their speed; too high, and the loop is slow to stop.
MOST_PLAIN_TRIPS = 16_384
PLAIN_TRIP_WORK = 64  # what each of those trips counts for

# The most items that a copy moves one by one. Too low, and short copies pay for a call of memcpy;
# too high, and longer ones lose its vectors (bench/test_codegen.py).
MOST_COPIED_WORDS = 8

# How many nodes a write may be moved past, so that it can overwrite what they read. Too low, and it
# copies the tensor; too high, and planning is slow.
FURTHEST_WRITE_MOVE = 200

# The smallest array of a Stream's state that the next step but one writes again. Too low, and many
# Streams hold twice their state; too high, and each step allocates much.
REUSED_STATE_BYTES = 16 << 10

# The largest array from outside that ge.compile keeps as a constant, behind a guard on its bytes.
# Too low, and work on small tables is done at each call; too high, and the guard is slow.
GUARDED_ARRAY_BYTES = 2 << 10

# The largest array whose memory ge.compile's next call uses again, once a write has replaced it.
# Too low, and calls allocate much; too high, and functions hold twice their state.
REUSED_ARRAY_BYTES = 2 << 10

# The largest array from outside that a call writes by way of a copy. Too low, and undo logs
# cost more than they save; too high, and a call that writes one element is slow.
# It must cover MOST_HELD elements of any dtype, since no undo log sees into registers.
COPIED_STATE_BYTES = 1 << 10
# Likewise for one that isn't in C order, which then takes a trace for each layout.
COPIED_VIEW_BYTES = 16 << 10

# An entry of an undo log takes as long as copying so many bytes. Too low, and loops that write much
# of an array are slow; too high, and so are those that write little of it.
UNDO_ENTRY_BYTES = 2 << 10

# The largest captured array of which ge.jit checks every byte. Too low, and changes to weights are
# missed; too high, and tracing is slow.
CHECKSUM_BYTES = 32 << 20

# How often an int from outside may change before it becomes an input. Too low, and sizes and modes
# are tested at each call; too high, and a counter takes many traces.
FIXED_INT_CHANGES = 1

# How often state may change and still be guarded, where an input would need a Python kernel. Too
# low, and filters are designed at each call; too high, and many traces come first.
MOST_FIXED_CHANGES = 8

# The most sets of guards that a function keeps. Too low, and it is traced again and again; too
# high, and a call that none fits is slow to find that out.
MOST_VARIANTS = 256

# The traces for changes of state before a warning. Too low, and objects with many modes get one
# though they settle; too high, and a growing list stalls for long in silence.
TRACES_BEFORE_WARNING = 32

# The most traces for one call, which takes another for each thing that its runs reveal. Too low,
# and code with many kernels is refused; too high, and code that never settles seems to hang.
MOST_RETRIES = 400

# The most values for which a trace has a path, where code needs a run-time value as a plain one.
# Too low, and it is traced again and again; too high, and each trace is large.
MOST_CASES = 24

# How often one instruction may fork before its further paths are traced only when a call takes
# them. Too low, and there are many traces; too high, and one takes exponential time.
MOST_EAGER_FORKS = 3

# The longest list from a Python kernel whose items become values of their own. Too low, and work on
# them stays in Python; too high, and each length takes a large trace.
MOST_KERNEL_RESULTS = 32

# The longest list from outside whose items are all read, where code picks one at run time. Too low,
# and a Python kernel picks it; too high, and the guards of a call take longer than that would.
MOST_TRACED_ITEMS = 256

# How deeply Python's branches nest before further ones are laid side by side. Too low, and values
# are copied through many switches; too high, and the limit on nesting is reached.
NESTED_BRANCHES = 12

# The most nodes in a branch's bodies, and elements in each value, for which all sides are worked
# out and one is selected. Too low, and calls pay for switches; too high, and for work that is
# dropped.
MOST_SELECTED_NODES = 12
MOST_SELECTED = 8

# The most nodes that the rest of a Python loop may unroll to: at the top, and inside another that
# is a loop in the graph. Too low, and short loops pay for gathers; too high, and tracing is slow.
MOST_UNROLLED_NODES = 500
MOST_UNROLLED_NODES_IN_LOOP = 50

# Likewise, the most instructions to trace for a loop of ge.compile's that adds no nodes.
MOST_TRACED_INSTRUCTIONS = 50_000

# The fewest trips that are worth a loop in the graph, since making one takes tracing two or three.
FEWEST_ROLLED_TRIPS = 4

# After how many trips a `while` that doesn't depend on data is taken to be a long one. Too low, and
# short ones pay for gathers; too high, and tracing is slow.
TRIPS_BEFORE_ROLLING = 32

# How often a loop's state may grow wider before it is unrolled. Too low, and loops whose types
# settle late are unrolled; too high, and those that never settle are slow to trace.
MOST_LOOP_TRIALS = 4

# How deeply traced functions may call each other, as Python's own limit on recursion does.
MOST_TRACED_FRAMES = 1000

# The frames on Python's stack that tracing takes for each nested ge.cond or ge.scan.
FRAMES_PER_BODY = 24

# How often in a row a new trace's guards may fail at once, as when another thread changes the
# state.
MOST_UNSETTLED_TRACES = 32

# The longest cosine or sine transform that is a matrix product. Too low, and it runs as a Python
# kernel; too high, and the product is slower than that.
LONGEST_MATRIX_TRANSFORM = 256

# The longest real Fourier transform of ONNX's that is a matrix product. Too low, and short frames
# pay the FFT's cost for each row; too high, and the product's n * n work is the slower. Timed on
# STFTs of one second at 16 kHz.
LONGEST_FOURIER_PRODUCT = 48
