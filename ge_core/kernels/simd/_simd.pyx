"""The tables of the SIMD builds that this processor can run."""

from libc.stdint cimport int32_t, uintptr_t


cdef extern from "usable_tiers.h":
    enum:
        GE_MAX_TIERS, GE_TINY
        GE_BOOL, GE_OBJECT
        GE_IDENTITY, GE_RELU, GE_HARD_SWISH, GE_SIGMOID, GE_TANH, GE_GELU, GE_GELU_TANH
        GE_ALONG_DEPTH, GE_ACROSS_RESULTS, GE_TRANSPOSING

    ctypedef struct ge_tier_entry:
        const char* name
        int32_t dtype
        void* function

    ctypedef struct ge_tier:
        const char* name
        int32_t vector_bytes
        int32_t panel_bytes
        int32_t entry_count
        const ge_tier_entry* entries
        void*** casts

    ctypedef struct ge_gemm_params:
        double alpha
        double beta
        int32_t activation
        int32_t batch_rank
        int32_t b_is_packed
        int32_t segment_count

    ctypedef struct ge_dots_params:
        double alpha
        double beta
        int32_t activation
        int32_t walk
        int32_t in_lane_order
        int32_t strip_vectors

    int ge_usable_tiers(const ge_tier** tiers)


cpdef enum Walk:
    ALONG_DEPTH = GE_ALONG_DEPTH
    ACROSS_RESULTS = GE_ACROSS_RESULTS
    TRANSPOSING = GE_TRANSPOSING


TINY = GE_TINY
ACTIVATIONS = {
    None: GE_IDENTITY, "relu": GE_RELU, "hard_swish": GE_HARD_SWISH, "sigmoid": GE_SIGMOID,
    "tanh": GE_TANH, "gelu": GE_GELU, "gelu_tanh": GE_GELU_TANH,
}


def usable_tiers():
    """The fields of engines.tiers.Tier for each tier, slowest first."""
    cdef const ge_tier* tiers[GE_MAX_TIERS]
    cdef const ge_tier_entry* entry
    cdef int source, target
    found = []
    for i in range(ge_usable_tiers(tiers)):
        functions = {}
        for j in range(tiers[i].entry_count):
            entry = &tiers[i].entries[j]
            functions[entry.name.decode(), entry.dtype] = <uintptr_t>entry.function
        for source in range(GE_BOOL, GE_OBJECT):
            for target in range(GE_BOOL, GE_OBJECT):
                cast = <uintptr_t>tiers[i].casts[source - GE_BOOL][target - GE_BOOL]
                functions["cast", source, target] = cast
        name = tiers[i].name.decode()
        found.append((name, tiers[i].vector_bytes, tiers[i].panel_bytes, functions))
    return found


def gemm_params(
    double alpha, double beta, activation, int batch_rank, bint b_is_packed, int segment_count
):
    """The segments' offsets must follow, as int64."""
    cdef ge_gemm_params params = ge_gemm_params(
        alpha, beta, ACTIVATIONS[activation], batch_rank, b_is_packed, segment_count
    )
    return (<char*>&params)[:sizeof(params)]


def dots_params(
    double alpha, double beta, activation, int walk, bint in_lane_order, int strip_vectors
):
    cdef ge_dots_params params = ge_dots_params(
        alpha, beta, ACTIVATIONS[activation], walk, in_lane_order, strip_vectors
    )
    return (<char*>&params)[:sizeof(params)]


def read_dots_params(bytes params not None):
    """Their fields, by name."""
    return (<ge_dots_params*><char*>params)[0]
