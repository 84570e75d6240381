"""The parts of scheduling that visit every edge, of which a graph may have millions."""

cimport numpy as cnp
from cpython.array cimport array, resize_smart
from libc.stdint cimport int32_t, int64_t

import numpy as np

cnp.import_array()

cdef enum:
    CONTROL = 1 << 30  # sorts after the position of any output


cdef inline void* data_of(values) noexcept:
    return cnp.PyArray_DATA(<cnp.ndarray>values)


cdef inline int append(array links, int source, int output, int target) except -1:
    cdef Py_ssize_t end = len(links)
    resize_smart(links, end + 3)
    links.data.as_ints[end] = source
    links.data.as_ints[end + 1] = output
    links.data.as_ints[end + 2] = target
    return 0


cdef int await_edges(array links, dict made_by, edges, bint is_control, int target) except -1:
    cdef int64_t source
    for edge in edges:
        sources = made_by.get(edge, ())
        for source in (sources,) if type(sources) is int else sources:
            append(links, source >> 32, CONTROL if is_control else <int32_t>source, target)
    return 0


def find_links(list nodes not None, list owners not None):
    """Step `sources[i]` runs before step `targets[i]`. `owners` has the node of each step.

    The links of one source come in the order of its outputs, and those of `after` last.
    """
    cdef array links = array("i")  # source, output, target
    cdef dict made_by = {}  # edge -> step << 32 | output, or a tuple of those
    cdef int64_t step = 0, first, position
    cdef Py_ssize_t start, i
    for node in nodes:
        start, first = len(links), step
        await_edges(links, made_by, node.inputs, False, step)
        await_edges(links, made_by, node.after, True, step)
        while step < len(owners) and owners[step] is node:
            if step > first:
                append(links, step - 1, 0, step)
            step += 1
        if step == first:  # a node with no task passes on what it waits for
            awaited = {}
            for i in range(start, len(links), 3):
                awaited[<int64_t>links.data.as_ints[i] << 32 | links.data.as_ints[i + 1]] = None
            resize_smart(links, start)
        for position, edge in enumerate(node.outputs):
            made_by[edge] = (step - 1) << 32 | position if step > first else tuple(awaited)
    sources, outputs, targets = np.array(links, np.int32).reshape(-1, 3).T
    order = np.argsort(outputs, kind="stable")
    return sources[order], targets[order]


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
