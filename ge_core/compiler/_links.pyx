"""The parts of scheduling that visit every edge, of which a graph may have millions."""

cimport numpy as cnp
from cpython.array cimport array, resize_smart
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast, PySequence_Fast_GET_ITEM, PySequence_Fast_GET_SIZE
from libc.stdint cimport int32_t, uint64_t, uintptr_t

import numpy as np

cnp.import_array()

cdef enum:
    CONTROL = 1 << 30  # sorts after the position of any output
    NO_STEP = -1

cdef uint64_t GOLDEN_RATIO = 0x9E3779B97F4A7C15ULL

cdef struct Maker:
    const PyObject* edge
    int32_t step
    int32_t position  # of the output; with NO_STEP, in `passed_on`

# A hash table by address. A dict would miss the cache several times for each lookup.
cdef struct Makers:
    Maker* slots
    int bits


cdef inline void* data_of(values) noexcept:
    return cnp.PyArray_DATA(<cnp.ndarray>values)


cdef inline int append(array links, int source, int output, int target) except -1:
    cdef Py_ssize_t end = len(links)
    resize_smart(links, end + 3)
    links.data.as_ints[end] = source
    links.data.as_ints[end + 1] = output
    links.data.as_ints[end + 2] = target
    return 0


cdef inline Maker* slot_of(Makers makers, const PyObject* edge) noexcept:
    """The edge's own, or the empty one that it would take."""
    cdef uint64_t index = <uint64_t><uintptr_t>edge * GOLDEN_RATIO >> (64 - makers.bits)
    while makers.slots[index].edge != NULL and makers.slots[index].edge != edge:
        index = (index + 1) & ((<uint64_t>1 << makers.bits) - 1)
    return &makers.slots[index]


cdef int await_edges(
    array links, Makers makers, list passed_on, edges, bint is_control, int target
) except -1:
    cdef const Maker* maker
    cdef Py_ssize_t i
    edges = PySequence_Fast(edges, "edges come in a sequence")
    for i in range(PySequence_Fast_GET_SIZE(edges)):
        maker = slot_of(makers, PySequence_Fast_GET_ITEM(edges, i))
        if maker.edge == NULL:
            continue
        if maker.step != NO_STEP:
            append(links, maker.step, CONTROL if is_control else maker.position, target)
            continue
        for step, position in passed_on[maker.position]:
            append(links, step, CONTROL if is_control else position, target)
    return 0


def find_links(list nodes not None, list owners not None):
    """Step `sources[i]` runs before step `targets[i]`. `owners` has the node of each step.

    The links of one source come in the order of its outputs, and those of `after` last.
    """
    cdef array links = array("i")  # source, output, target
    cdef list passed_on = []  # for each node with no task, the outputs that it waits for
    cdef int32_t step = 0, first, position
    cdef Py_ssize_t start, edge_count = 0
    cdef Maker* maker
    for node in nodes:
        edge_count += len(node.outputs)
    cdef int bits = int(edge_count * 3 // 2 + 1).bit_length()
    table = np.zeros(sizeof(Maker) << bits, np.uint8)
    cdef Makers makers = Makers(<Maker*>data_of(table), bits)
    for node in nodes:
        start, first = len(links), step
        await_edges(links, makers, passed_on, node.inputs, False, step)
        await_edges(links, makers, passed_on, node.after, True, step)
        while step < len(owners) and owners[step] is node:
            if step > first:
                append(links, step - 1, 0, step)
            step += 1
        if step == first:
            passed_on.append(tuple(dict.fromkeys(zip(links[start::3], links[start + 1::3]))))
            resize_smart(links, start)
        for position, edge in enumerate(node.outputs):
            maker = slot_of(makers, <PyObject*>edge)
            maker[0] = Maker(<PyObject*>edge, step - 1, position)
            if step == first:
                maker.step, maker.position = NO_STEP, len(passed_on) - 1
    sources, outputs, targets = np.array(links, np.int32).reshape(-1, 3).T
    order = np.argsort(outputs, kind="stable")
    return sources[order], targets[order]


def by_source(sources, targets, count):
    """The links in CSR form. Those of one source keep their order."""
    sources = np.ascontiguousarray(sources, np.int32)
    targets = np.ascontiguousarray(targets, np.int32)
    watcher_starts, watchers = np.zeros(count + 1, np.int32), np.empty_like(targets)
    np.cumsum(np.bincount(sources, minlength=count), out=watcher_starts[1:])
    next_places = watcher_starts.copy()
    cdef const int32_t* source = <int32_t*>data_of(sources)
    cdef const int32_t* target = <int32_t*>data_of(targets)
    cdef int32_t* places = <int32_t*>data_of(next_places)
    cdef int32_t* placed = <int32_t*>data_of(watchers)
    cdef Py_ssize_t link
    for link in range(len(sources)):
        placed[places[source[link]]] = target[link]
        places[source[link]] += 1
    return watcher_starts, watchers


def longest_path(watcher_starts, watchers, costs):
    """The float64 cost of the dearest chain, in a graph whose edges all lead to later nodes."""
    began = np.zeros(len(costs))
    cdef const int32_t* starts = <int32_t*>data_of(watcher_starts)
    cdef const int32_t* targets = <int32_t*>data_of(watchers)
    cdef const double* own = <double*>data_of(costs)
    cdef double* earliest = <double*>data_of(began)
    cdef Py_ssize_t node, edge
    for node in range(len(costs)):
        for edge in range(starts[node], starts[node + 1]):
            earliest[targets[edge]] = max(earliest[targets[edge]], earliest[node] + own[node])
    return (began + costs).max(initial=0)
