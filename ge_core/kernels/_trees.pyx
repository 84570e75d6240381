"""The kernel of tree ensembles. ops/trees.py builds and checks its tables."""

from libc.math cimport NAN, isnan
from libc.stdint cimport int32_t, int64_t, uint32_t, uintptr_t

from ge_core._chain cimport GE_OK, KernelContext, Operand, operands_of

cdef enum:
    # Trees that are walked in step, so that one's load doesn't wait for another's.
    ABREAST = 8

# Its children are side by side. A leaf leads to itself, and a stand-in to its shared node.
cdef struct Fork:
    double threshold
    int32_t first_child
    # The feature, above four bits that choose the child for less, equal, greater and NaN.
    uint32_t test

cdef struct Vote:
    double weight
    int64_t target

cdef struct Forest:
    const Fork* forks            # the roots come first, then enough leaves to fill their last group
    const int32_t* vote_starts   # [forks + 1]
    const Vote* votes
    int64_t tree_count
    int64_t extreme              # 0 to add the weights, and 1 or -1 for the greatest or the least


cdef inline void add_votes(
    const Forest* forest, const double* row, double* totals
) noexcept nogil:
    cdef int32_t at[ABREAST]
    cdef const Fork* fork
    cdef int64_t first = 0
    cdef int32_t lane, outcome, following, vote, moved
    cdef double x
    cdef double* total
    while first < forest.tree_count:
        for lane in range(ABREAST):
            at[lane] = first + lane
        moved = True
        while moved:
            moved = False
            for lane in range(ABREAST):
                fork = &forest.forks[at[lane]]
                x = row[fork.test >> 4]
                outcome = (not x < fork.threshold) + (not x <= fork.threshold) + (x != x)
                following = fork.first_child + (fork.test >> outcome & 1)
                moved |= following ^ at[lane]
                at[lane] = following
        for lane in range(ABREAST):
            for vote in range(forest.vote_starts[at[lane]], forest.vote_starts[at[lane] + 1]):
                total, x = &totals[forest.votes[vote].target], forest.votes[vote].weight
                if not forest.extreme:
                    total[0] += x
                elif not total[0] * forest.extreme >= x * forest.extreme:
                    total[0] = x
        first += ABREAST


cdef int sum_trees(KernelContext* context) noexcept nogil:
    """From float64 rows and the three tables, into float64 totals. user_data is two int64s."""
    cdef const Operand* operands = operands_of(context)
    cdef const int64_t* numbers = <int64_t*>context.user_data
    cdef Forest forest = Forest(
        <Fork*>operands[1].chain.data, <int32_t*>operands[2].chain.data,
        <Vote*>operands[3].chain.data, numbers[0], numbers[1],
    )
    cdef const double* rows = <double*>operands[0].chain.data
    cdef double* totals = <double*>operands[4].chain.data
    cdef int64_t i, features = operands[0].desc.shape[1], targets = operands[4].desc.shape[1]
    for i in range(operands[4].desc.size):
        totals[i] = NAN if forest.extreme else 0
    for i in range(operands[0].desc.shape[0]):
        add_votes(&forest, rows + i * features, totals + i * targets)
    for i in range(operands[4].desc.size if forest.extreme else 0):
        totals[i] = 0 if isnan(totals[i]) else totals[i]  # it has had no vote
    return GE_OK


GROUP = ABREAST
KERNELS = {"sum_trees": <uintptr_t>&sum_trees}
