# The state of one running call, and the loops that run it.
#
# - A Blueprint is immutable and shared. Each guard builds its own ExecutionData from it, in one
#   block, and only the call that borrowed the guard touches that block.
# - Nodes lie in the order in which their scheduler fires them. The arena, the release of
#   objects and the holding of the GIL are planned for that order. An id is thus also a rank, by
#   priority, and the priority queue is a heap of ids. A parallel plan is safe in any order that
#   its edges allow, and so in that one too.
# - A node's indegree is restored as it becomes ready, so a successful run needs no reset. After
#   a failure the loop restores them all.
# - A node enters `ready` once a run, so the queue needs no capacity check. It has one spare
#   entry, because a push writes before it knows whether to count.
# - `failure` is empty and `stop` is clear when a run starts. Whoever ran it empties them again.
# - Where a plan has an open size, the block has a patch: a word that `resize` fills from one of the
#   registers of the plan's program. A run also has the patches of the bodies inside it.
# - Only staged runs and the items of `map` use the latches (see core/_latches.pxd).

cimport cython
from libc.stdint cimport int32_t, int64_t

from ge_core._chain cimport (
    BufferPool,
    Chain,
    ChainOwner,
    Failure,
    Kernel,
    KernelContext,
    NodeInfo,
    RunInfo,
)

ctypedef int32_t node_id

cpdef enum Schedule:
    SEQUENTIAL
    TOPOLOGICAL
    PRIORITY
    PARALLEL
    MEASURED  # PARALLEL or SEQUENTIAL, whichever proves faster


cdef struct Node:
    Kernel kernel
    KernelContext* context


# Tasks [first, end), which machine code does in one call. It is given the first one's context.
cdef struct Region:
    node_id first, end
    Kernel kernel


# A chain that points `offset` bytes into an input, an output or the arena, and so moves.
cdef struct Binding:
    int64_t offset
    int32_t chain
    int32_t external


cdef struct Patch:
    int64_t* word
    Py_ssize_t source  # a register


# How MEASURED decides. It times the way in use, maybe the other, and then keeps to the faster.
cdef struct Trial:
    int64_t rest       # runs until it starts timing again
    int64_t runs, spent_ns, least_ns  # of the way being timed
    int64_t holder_ns  # the best time of the way that is being challenged, or 0
    bint in_order
    int64_t work, planned_work  # estimates, by which times at different sizes are compared


# Any thread may set the flag. Loops that watch it, or one inside it, stop at their next trip.
cdef struct Cancellation:
    int32_t is_set
    const Cancellation* outer


# How far one part of a run has come: a stage, or a node that someone watches.
cdef struct Latch:
    int32_t state       # bits, which core/_latches.pxd names
    int32_t tasks_left
    int64_t firings


# Of a loop's body. The loop writes them atomically, so any thread may read them while it runs.
cdef struct FrameCounts:
    int64_t activations  # how often the loop was entered
    int64_t iterations   # the trips since it was last entered


# Pointers are into the guard's block, unless they say otherwise.
cdef struct ExecutionData:
    int (*run_graph)(ExecutionData* data) noexcept nogil  # run_whole, or a loop in its place
    # The loop of its schedule, on one thread: whole, and for consecutive parts from node 0 on.
    int (*run_whole)(ExecutionData* data) noexcept nogil
    int (*run_part)(ExecutionData* data, node_id first, node_id end) noexcept nogil
    int64_t quick_nodes      # how many it has fired since a run was last slow; see _polling.pxd
    int32_t node_count
    int32_t start_count
    Node* nodes              # [node_count + 1]; the last one ends a sequential run
    Chain* chains
    char** externals         # [inputs + outputs] where this call's values are
    Binding* bindings        # to the externals, then to the arena
    int32_t external_bindings, binding_count
    char* arena              # borrowed for a call; where the chains now point
    # These are absent under SEQUENTIAL.
    int32_t* watcher_starts  # [node_count + 1] offsets into watchers
    node_id* watchers        # the successor of each edge
    int32_t* indegree        # [node_count] edges still awaited
    int32_t* wait_indegree   # [node_count] their initial counts
    node_id* start_nodes     # [start_count]
    node_id* ready           # [node_count + 1]
    Py_ssize_t queue_end     # in `ready`, between two parts
    # These are for PARALLEL and MEASURED.
    int32_t threads, chain_count
    int32_t* use_counts      # [chain_count] operands that refer to it; 0 if it is never released
    int32_t* uses_left       # [chain_count]
    const char* takes_gil    # [node_count] the blueprint's
    int (*run_in_order)(ExecutionData* data) noexcept nogil
    void* job                # a GraphJob, which the Run owns
    Trial trial
    RunInfo run
    # These are for machine code; see core/_heat.pxd. The pointers are borrowed from the Run.
    void* heat               # a Heat while the run is counting, or else NULL
    int64_t unreviewed       # the nanoseconds that it has yet to add there
    int (*run_tasks)(ExecutionData* data) noexcept nogil  # what run_whole was before
    const Region* regions    # or NULL
    Kernel take_trips        # of a loop's body: code for the loop's remaining trips, or NULL
    const int64_t* registers  # those that it was last resized for
    # Every schedule has these.
    Latch* latches           # [the blueprint's latch_count]
    FrameCounts frame
    Failure failure
    Cancellation stop        # set by a failure, or by whoever cancels this run


cdef inline void bind(ExecutionData* data, char* arena) noexcept nogil:
    """Points the chains at the externals, and at the arena if that has moved."""
    cdef const Binding* binding = data.bindings
    for _ in range(data.external_bindings):
        data.chains[binding.chain].data = data.externals[binding.external] + binding.offset
        binding += 1
    if arena != data.arena:
        data.arena = arena
        for _ in range(data.binding_count - data.external_bindings):
            data.chains[binding.chain].data = arena + binding.offset
            binding += 1


cdef enum:
    SKIP = 2

# Called before each node, where it may say SKIP, and after each that succeeds. Any other status
# than GE_OK ends the run, with no node to blame.
ctypedef int (*Observer)(void* state, node_id node, bint finished) noexcept nogil

# Ends a run on one thread: records the failure, and restores the indegrees. Gives `status`.
cdef int abandon(ExecutionData* data, node_id failed, int status) noexcept nogil
cdef int run_between(
    ExecutionData* data, node_id first, node_id end, Observer observe, void* state
) noexcept nogil


@cython.final
cdef class Blueprint:
    cdef object tables      # keeps alive the arrays that the pointers below borrow from
    cdef BufferPool pool    # owns the names in `infos`
    cdef readonly Schedule schedule
    cdef Py_ssize_t node_count, chain_count, operand_count, edge_count, extent_count
    cdef readonly Py_ssize_t latch_count
    cdef NodeInfo* infos    # [node_count] owned
    cdef Py_ssize_t external_bindings, binding_count
    cdef readonly size_t block_bytes

    cdef size_t lay_out(self, ExecutionData* data) noexcept


cdef class TopologicalResourceGuard(ChainOwner):
    cdef Blueprint blueprint
    cdef ExecutionData* data  # the head of the block
    cdef int64_t* words       # in the block: the constants and parameters that have open sizes
    cdef Patch* patches       # [patch_room] owned
    cdef Py_ssize_t patch_count, patch_room

    # Writes an int now. A Size, which must have a register, is written by each `resize`.
    cdef int write(self, int64_t* word, size) except -1
    cdef int add_patch(self, int64_t* word, Py_ssize_t source) except -1
    # The body's block must last as long as this one.
    cdef int adopt_patches(self, TopologicalResourceGuard body) except -1
    cdef void resize(self, const int64_t* registers) noexcept nogil
    cdef int build(self, Blueprint blueprint) except -1
    cdef int fill_chains(self) except -1
    cdef int fill_nodes(self) except -1
    cdef int fill_topology(self) except -1
    cdef void count_uses(self) noexcept
