"""Execution data, its owner, and the run loops."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree, PyMem_RawRealloc
from libc.stdint cimport uintptr_t
from libc.string cimport memcpy

from ge_core._chain cimport (
    GE_FAILED,
    GE_OK,
    NO_NODE,
    Operand,
    TensorDesc,
    describe,
    operands_of,
    params_address,
    record_failure,
    start_run_info,
)
from ge_core._heap cimport pop_least, sift_up

import numpy as np

cnp.import_array()


cdef extern from "platform.h" nogil:
    bint GE_ANY_OF_64(bint condition)


# What a chain's offset is counted from, when it isn't an input or output (those count from 0).
cdef enum:
    _ARENA = -1
    _ADDRESS = -2
    _WORDS = -3
    _ALIGNMENT = 64
    # In place of a patch's register.
    _CLEAR = -1
    _ALL_REGISTERS = -2  # their address
    # A mispredicted jump costs what this many nodes lose by going through many call sites.
    NODES_PER_MISPREDICTION = 16

ARENA = _ARENA
ADDRESS = _ADDRESS
WORDS = _WORDS
ALIGNMENT = _ALIGNMENT


cdef int stop(KernelContext* context) noexcept nogil:
    return GE_FAILED


cdef inline bint fire_next(Node** cursor, int* status) noexcept nogil:
    cdef Node* node = cursor[0]
    cursor[0] = node + 1
    status[0] = node.kernel(node.context)
    return status[0] != GE_OK


cdef inline int finish(ExecutionData* data, Node* cursor, int status) noexcept nogil:
    if cursor > data.nodes + data.node_count:
        return GE_OK
    return abandon(data, cursor - data.nodes - 1, status)


cdef inline int run_like_part(ExecutionData* data, node_id first, node_id end) noexcept nogil:
    cdef Node* cursor = data.nodes + first
    cdef const Node* limit = data.nodes + end
    cdef int status = GE_OK
    # It doesn't call `stop`, since a call site with one target is predicted sooner.
    while cursor != limit:
        if fire_next(&cursor, &status):
            return finish(data, cursor, status)
    return GE_OK


cdef int run_like_kernels(ExecutionData* data) noexcept nogil:
    return run_like_part(data, 0, data.node_count)


cdef int run_varied_kernels(ExecutionData* data) noexcept nogil:
    cdef Node* cursor = data.nodes
    cdef int status = GE_OK
    # One call site would jump to every kernel, and be mispredicted often. With 64, each sees few.
    # On the chains in bench/, 256 overflowed the branch cache.
    while not GE_ANY_OF_64(fire_next(&cursor, &status)):
        pass
    return finish(data, cursor, status)


cdef int run_varied_part(ExecutionData* data, node_id first, node_id end) noexcept nogil:
    cdef Node* cursor = data.nodes + first
    cdef int status = GE_OK
    for _ in range((end - first) // 64):
        if GE_ANY_OF_64(fire_next(&cursor, &status)):
            return finish(data, cursor, status)
    return run_like_part(data, cursor - data.nodes, end)


cdef inline node_id* wake_watchers(
    const ExecutionData* data, node_id fired, node_id* tail
) noexcept nogil:
    """Counts the edges out of a fired node, and queues at `tail` the nodes that became ready."""
    cdef const node_id* watcher = data.watchers + data.watcher_starts[fired]
    cdef const node_id* end = data.watchers + data.watcher_starts[fired + 1]
    cdef int32_t left, restored
    cdef node_id woken
    while watcher != end:
        # No branch on readiness: on an irregular graph it would be mispredicted half the time.
        woken = watcher[0]
        left = data.indegree[woken] - 1
        restored = data.wait_indegree[woken]
        tail[0] = woken
        tail += left == 0
        data.indegree[woken] = restored if left == 0 else left
        watcher += 1
    return tail


cdef int abandon(ExecutionData* data, node_id failed, int status) noexcept nogil:
    record_failure(&data.failure, &data.run, failed, status)
    if data.indegree != NULL:
        memcpy(data.indegree, data.wait_indegree, data.node_count * sizeof(int32_t))
    return status


cdef inline Py_ssize_t open_queue(ExecutionData* data, node_id first) noexcept nogil:
    """Where the queue ends. The start nodes are sorted, and so also a heap."""
    if first:
        return data.queue_end
    memcpy(data.ready, data.start_nodes, data.start_count * sizeof(node_id))
    return data.start_count


cdef int run_topological_part(ExecutionData* data, node_id first, node_id end) noexcept nogil:
    cdef node_id* head = data.ready + first
    cdef node_id* tail = data.ready + open_queue(data, first)
    cdef const node_id* limit = data.ready + end
    cdef node_id current
    cdef int status
    while head != limit:
        current = head[0]
        head += 1
        status = data.nodes[current].kernel(data.nodes[current].context)
        if status != GE_OK:
            return abandon(data, current, status)
        tail = wake_watchers(data, current, tail)
    data.queue_end = tail - data.ready
    return GE_OK


cdef int run_topological(ExecutionData* data) noexcept nogil:
    return run_topological_part(data, 0, data.node_count)


cdef inline Py_ssize_t wake_into_heap(
    ExecutionData* data, node_id fired, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t position, grown = wake_watchers(data, fired, data.ready + size) - data.ready
    for position in range(size, grown):
        sift_up(data.ready, position)
    return grown


cdef int run_priority_part(ExecutionData* data, node_id first, node_id end) noexcept nogil:
    cdef Py_ssize_t size = open_queue(data, first)
    cdef node_id current
    cdef int status
    for _ in range(end - first):
        current = pop_least(data.ready, size)
        status = data.nodes[current].kernel(data.nodes[current].context)
        if status != GE_OK:
            return abandon(data, current, status)
        size = wake_into_heap(data, current, size - 1)
    data.queue_end = size
    return GE_OK


cdef int run_by_priority(ExecutionData* data) noexcept nogil:
    return run_priority_part(data, 0, data.node_count)


cdef int run_between(
    ExecutionData* data, node_id first, node_id end, Observer observe, void* state
) noexcept nogil:
    """Apart from the other loops, so that they pay nothing for it. It fires in the same order."""
    cdef node_id current
    cdef int status
    for current in range(first, end):
        status = observe(state, current, False)
        if status == SKIP:
            continue
        if status == GE_OK:
            status = data.nodes[current].kernel(data.nodes[current].context)
            if status != GE_OK:
                return abandon(data, current, status)
            status = observe(state, current, True)
        if status != GE_OK:
            return abandon(data, NO_NODE, status)
    return GE_OK


cdef bint has_varied_kernels(const ExecutionData* data) noexcept:
    cdef Py_ssize_t index, changes = 0
    for index in range(data.node_count):
        changes += data.nodes[index].kernel != data.nodes[index + 1].kernel
    return changes * NODES_PER_MISPREDICTION > data.node_count


cdef void choose_loop(ExecutionData* data, Schedule schedule) noexcept:
    if schedule == TOPOLOGICAL:
        data.run_whole, data.run_part = run_topological, run_topological_part
    elif schedule == PRIORITY:
        data.run_whole, data.run_part = run_by_priority, run_priority_part
    elif has_varied_kernels(data):
        data.run_whole, data.run_part = run_varied_kernels, run_varied_part
    else:
        data.run_whole, data.run_part = run_like_kernels, run_like_part
    data.run_graph = data.run_whole


cdef inline void* data_of(array) noexcept:
    return cnp.PyArray_DATA(<cnp.ndarray>array)


def firing_order(watcher_starts, watchers):
    """The order in which the ready queue yields the nodes of a graph given as int32 CSR arrays."""
    cdef ExecutionData data
    cdef Py_ssize_t count = len(watcher_starts) - 1
    wait_indegree = np.bincount(watchers, minlength=count).astype(np.int32)
    indegree = wait_indegree.copy()
    start_nodes = np.flatnonzero(indegree == 0)
    ready = np.empty(count + 1, np.int32)
    ready[:len(start_nodes)] = start_nodes
    data.watcher_starts = <int32_t*>data_of(watcher_starts)
    data.watchers = <node_id*>data_of(watchers)
    data.indegree = <int32_t*>data_of(indegree)
    data.wait_indegree = <int32_t*>data_of(wait_indegree)
    cdef node_id* head = <node_id*>data_of(ready)
    cdef node_id* tail = head + len(start_nodes)
    while head != tail:
        tail = wake_watchers(&data, head[0], tail)
        head += 1
    return ready[:count]


cdef inline void* carve(char** cursor, size_t size) noexcept:
    cdef char* start = cursor[0]
    cursor[0] += (size + 7) & ~<size_t>7
    return start


@cython.final
cdef class Blueprint:
    """What every ExecutionData of one plan is built from. `tables` is a compiler.Tables."""

    def __cinit__(self, tables, Py_ssize_t latch_count=0):
        cdef Py_ssize_t index
        self.tables = tables
        self.schedule = tables.schedule
        self.node_count = len(tables.kernels)
        self.chain_count = len(tables.chain_bases)
        self.operand_count = len(tables.operand_chains)
        self.edge_count = len(tables.watchers)
        for _, shape, _, _, _ in tables.descs:
            self.extent_count += 2 * len(shape or ())
        self.latch_count = max(latch_count, len(tables.stage_starts) - 1, 1)
        self.external_bindings = np.count_nonzero(tables.chain_bases >= 0)
        self.binding_count = self.external_bindings + np.count_nonzero(tables.chain_bases == _ARENA)
        cdef ExecutionData measured
        self.block_bytes = self.lay_out(&measured)
        self.infos = <NodeInfo*>PyMem_RawCalloc(self.node_count + 1, sizeof(NodeInfo))
        if self.infos == NULL:
            raise MemoryError()
        self.pool = BufferPool()
        cdef list nodes = tables.nodes, attributes = tables.attributes
        for index in range(self.node_count):
            if attributes[index] is None:
                continue  # one of our own kernels, and those never ask
            self.infos[index] = NodeInfo(
                self.pool.intern(nodes[index].name),
                self.pool.intern(nodes[index].op.name),
                self.pool.intern_attributes(attributes[index]),
            )

    def __dealloc__(self):
        PyMem_RawFree(self.infos)

    cdef size_t lay_out(self, ExecutionData* data) noexcept:
        """Points the arrays of `data` at the memory after it, and returns the block's size."""
        cdef size_t index_bytes = self.node_count * sizeof(int32_t)
        cdef char* cursor = <char*>(data + 1)
        data.node_count = self.node_count
        if self.schedule != SEQUENTIAL:
            data.watcher_starts = <int32_t*>carve(&cursor, index_bytes + sizeof(int32_t))
            data.watchers = <node_id*>carve(&cursor, self.edge_count * sizeof(node_id))
            data.indegree = <int32_t*>carve(&cursor, index_bytes)
            data.wait_indegree = <int32_t*>carve(&cursor, index_bytes)
            data.start_nodes = <node_id*>carve(&cursor, index_bytes)
            data.ready = <node_id*>carve(&cursor, index_bytes + sizeof(node_id))
        data.latches = <Latch*>carve(&cursor, self.latch_count * sizeof(Latch))
        if self.schedule >= PARALLEL:
            data.use_counts = <int32_t*>carve(&cursor, self.chain_count * sizeof(int32_t))
            data.uses_left = <int32_t*>carve(&cursor, self.chain_count * sizeof(int32_t))
            data.threads, data.chain_count = self.tables.threads, self.chain_count
            data.takes_gil = <bytes>self.tables.takes_gil
        data.external_bindings, data.binding_count = self.external_bindings, self.binding_count
        data.bindings = <Binding*>carve(&cursor, self.binding_count * sizeof(Binding))
        data.externals = <char**>carve(&cursor, self.tables.external_count * sizeof(char*))
        data.chains = <Chain*>carve(&cursor, self.chain_count * sizeof(Chain))
        data.nodes = <Node*>carve(&cursor, (self.node_count + 1) * sizeof(Node))
        # After the nodes come the descriptors, their extents, the contexts, then the words.
        return (
            cursor - <char*>data
            + len(self.tables.descs) * sizeof(TensorDesc) + self.extent_count * sizeof(int64_t)
            + self.node_count * sizeof(KernelContext) + self.operand_count * sizeof(Operand)
            + len(self.tables.words) * sizeof(int64_t)
        )


cdef class TopologicalResourceGuard(ChainOwner):
    """Sole owner of an ExecutionData. Releases its chains in reverse, then the memory."""

    def __cinit__(self):
        self.releases_backwards = True

    def __dealloc__(self):
        PyMem_RawFree(self.patches)

    def __init__(self, int chain_count):
        """With chains alone, and no nodes."""
        if chain_count < 0:
            raise ValueError(f"a guard can't have {chain_count} chains")
        self.allocate(chain_count * sizeof(Chain))
        self.chains = <Chain*>self.block
        self.chain_count = chain_count

    cdef int write(self, int64_t* word, size) except -1:
        if type(size) is int or not hasattr(size, "register"):
            word[0] = size
            return 0
        assert size.register >= 0, "the plan's program doesn't work out this size"
        return self.add_patch(word, size.register)

    cdef int add_patch(self, int64_t* word, Py_ssize_t source) except -1:
        cdef void* larger
        if self.patch_count == self.patch_room:
            larger = PyMem_RawRealloc(self.patches, (2 * self.patch_room + 16) * sizeof(Patch))
            if larger == NULL:
                raise MemoryError()
            self.patches, self.patch_room = <Patch*>larger, 2 * self.patch_room + 16
        self.patches[self.patch_count] = Patch(word, source)
        self.patch_count += 1
        return 0

    cdef int adopt_patches(self, TopologicalResourceGuard body) except -1:
        cdef Py_ssize_t i
        for i in range(body.patch_count):
            self.add_patch(body.patches[i].word, body.patches[i].source)
        return 0

    cdef void resize(self, const int64_t* registers) noexcept nogil:
        cdef Py_ssize_t i, source
        for i in range(self.patch_count):
            source = self.patches[i].source
            if source >= 0:
                self.patches[i].word[0] = registers[source]
            else:
                self.patches[i].word[0] = 0 if source == _CLEAR else <uintptr_t>registers

    cdef int build(self, Blueprint blueprint) except -1:
        self.allocate(blueprint.block_bytes)
        self.blueprint = blueprint
        self.data = <ExecutionData*>self.block
        blueprint.lay_out(self.data)
        start_run_info(&self.data.run, blueprint.infos)
        self.chains = self.data.chains
        self.chain_count = blueprint.chain_count
        words = blueprint.tables.words
        self.words = <int64_t*>(self.block + blueprint.block_bytes) - len(words)
        for index, word in enumerate(words):
            self.write(&self.words[<Py_ssize_t>index], word)
        if blueprint.tables.has_symbols:
            self.add_patch(<int64_t*>&self.data.registers, _ALL_REGISTERS)
        self.fill_chains()
        self.fill_nodes()
        if blueprint.schedule != SEQUENTIAL:
            self.fill_topology()
        if blueprint.schedule >= PARALLEL:
            self.count_uses()
        choose_loop(self.data, blueprint.schedule)
        return 0

    cdef int fill_chains(self) except -1:
        tables = self.blueprint.tables
        cdef const int32_t* bases = <int32_t*>data_of(tables.chain_bases)
        cdef const int64_t* offsets = <int64_t*>data_of(tables.chain_offsets)
        cdef dict open_offsets = tables.open_offsets
        cdef Binding* next_external = self.data.bindings
        cdef Binding* next_in_arena = next_external + self.data.external_bindings
        cdef Binding** cursor
        cdef int64_t* word
        cdef Py_ssize_t chain
        for chain in range(self.chain_count):
            word = <int64_t*>&self.chains[chain].data
            if bases[chain] == _WORDS:
                word[0] = <uintptr_t>self.words + offsets[chain]
                continue
            if bases[chain] != _ADDRESS:
                cursor = &next_in_arena if bases[chain] == _ARENA else &next_external
                cursor[0][0] = Binding(0, chain, bases[chain])
                word = &cursor[0].offset
                cursor[0] += 1
            word[0] = offsets[chain]
            if open_offsets and chain in open_offsets:
                self.write(word, open_offsets[chain])
        if open_offsets:  # so that `bind` points the chains at the arena again
            self.add_patch(<int64_t*>&self.data.arena, _CLEAR)
        return 0

    cdef int fill_nodes(self) except -1:
        tables = self.blueprint.tables
        cdef Py_ssize_t index
        cdef TensorDesc* descs = <TensorDesc*>(self.data.nodes + self.data.node_count + 1)
        cdef int64_t* extents = <int64_t*>(descs + len(tables.descs))
        for index, (dtype, shape, strides, size, last_use) in enumerate(tables.descs):
            describe(&descs[index], dtype, None, None)
            descs[index].last_use = last_use
            if shape is not None:
                descs[index].rank, descs[index].shape = len(shape), extents
                descs[index].strides = extents + len(shape)
                self.write(&descs[index].size, size)
                for extent in (*shape, *strides) if shape else ():
                    self.write(extents, extent)
                    extents += 1

        cdef list kernels = tables.kernels, params = tables.params
        cdef dict open_params = tables.open_params
        cdef const int32_t* counts = <int32_t*>data_of(tables.operand_counts)
        cdef const int32_t* chain_ids = <int32_t*>data_of(tables.operand_chains)
        cdef const int32_t* desc_ids = <int32_t*>data_of(tables.operand_descs)
        cdef KernelContext* context = <KernelContext*>extents
        cdef Operand* operand
        for index in range(self.data.node_count):
            context[0] = KernelContext(
                counts[0], counts[1], counts[2], index, params_address(params[index]),
                &self.data.run,
            )
            if open_params and index in open_params:
                context.user_data = self.words + <Py_ssize_t>open_params[index]
            self.data.nodes[index] = Node(<Kernel><uintptr_t>kernels[index].address, context)
            operand = operands_of(context)
            for _ in range(counts[0] + counts[1] + counts[2]):
                operand[0] = Operand(&self.chains[chain_ids[0]], &descs[desc_ids[0]])
                operand += 1
                chain_ids += 1
                desc_ids += 1
            counts += 3
            context = <KernelContext*>operand
        self.data.nodes[self.data.node_count] = Node(stop, NULL)
        return 0

    cdef int fill_topology(self) except -1:
        cdef ExecutionData* data = self.data
        cdef Py_ssize_t edge_count = self.blueprint.edge_count
        cdef node_id node
        tables = self.blueprint.tables
        memcpy(
            data.watcher_starts, data_of(tables.watcher_starts),
            (data.node_count + 1) * sizeof(int32_t),
        )
        memcpy(data.watchers, data_of(tables.watchers), edge_count * sizeof(node_id))
        for edge in range(edge_count):
            data.wait_indegree[data.watchers[edge]] += 1
        for node in range(data.node_count):
            data.indegree[node] = data.wait_indegree[node]
            if data.indegree[node] == 0:
                data.start_nodes[data.start_count] = node
                data.start_count += 1
        return 0

    cdef void count_uses(self) noexcept:
        cdef ExecutionData* data = self.data
        cdef const KernelContext* context
        cdef const Operand* operand
        cdef Py_ssize_t node, i, chain
        for node in range(data.node_count):
            context = data.nodes[node].context
            for i in range(context.input_count + context.output_count):
                operand = operands_of(context) + i
                chain = operand.chain - data.chains
                data.uses_left[chain] += 1
                if operand.desc.last_use:
                    data.use_counts[chain] = data.uses_left[chain]
