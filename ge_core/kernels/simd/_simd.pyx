"""The tables of the SIMD builds that this processor can run."""

from libc.stdint cimport int32_t, int64_t, uintptr_t


cdef extern from "usable_tiers.h":
    enum:
        GE_MAX_TIERS, GE_TINY, GE_INTEGER_BLOCK_ROWS
        GE_BOOL, GE_OBJECT
        GE_IDENTITY, GE_CLIP, GE_HARD_SWISH, GE_LEAKY_RELU, GE_SILU, GE_SIGMOID, GE_TANH, GE_GELU
        GE_GELU_TANH
        GE_SUMS, GE_FLOATS, GE_QUANTISED, GE_DEQUANTISED
        GE_ALONG_DEPTH, GE_ACROSS_RESULTS, GE_TRANSPOSING

    ctypedef struct ge_tier_entry:
        const char* name
        int32_t dtype
        void* function

    ctypedef struct ge_tier:
        const char* name
        int32_t vector_bytes
        int32_t panel_bytes
        int32_t integer_panel_columns
        int32_t entry_count
        const ge_tier_entry* entries
        void*** casts

    ctypedef struct ge_activation:
        int64_t kind
        double low, high, slope

    ctypedef struct ge_integer_gemm_params:
        ge_activation activation
        double out_scale
        int64_t result, out_zero, out_flip, a_flip, b_has_zeros, segment_count

    ctypedef struct ge_gemm_params:
        double alpha
        double beta
        ge_activation activation
        int32_t batch_rank
        int32_t b_is_packed
        int64_t segment_count

    ctypedef struct ge_dots_params:
        double alpha
        double beta
        ge_activation activation
        int32_t walk
        int32_t in_lane_order
        int64_t strip_vectors

    int ge_usable_tiers(const ge_tier** tiers)
    bint ge_has_vnni(const ge_tier* tier)


cpdef enum IntegerResult:
    SUMS = GE_SUMS
    FLOATS = GE_FLOATS
    QUANTISED = GE_QUANTISED
    DEQUANTISED = GE_DEQUANTISED


cpdef enum Walk:
    ALONG_DEPTH = GE_ALONG_DEPTH
    ACROSS_RESULTS = GE_ACROSS_RESULTS
    TRANSPOSING = GE_TRANSPOSING


TINY, INTEGER_BLOCK_ROWS = GE_TINY, GE_INTEGER_BLOCK_ROWS
ACTIVATIONS = {
    None: GE_IDENTITY, "clip": GE_CLIP, "hard_swish": GE_HARD_SWISH, "leaky_relu": GE_LEAKY_RELU,
    "silu": GE_SILU, "sigmoid": GE_SIGMOID, "tanh": GE_TANH, "gelu": GE_GELU,
    "gelu_tanh": GE_GELU_TANH,
}


cdef ge_activation as_struct(activation):
    """Of an ops.product.Activation, or None."""
    name, low, high, slope = activation or (None, 0, 0, 0)
    return ge_activation(ACTIVATIONS[name], low, high, slope)


def usable_names():
    """Slowest first."""
    cdef const ge_tier* tiers[GE_MAX_TIERS]
    return [tiers[i].name.decode() for i in range(ge_usable_tiers(tiers))]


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
            if entry.name.decode() != "vnni_gemm" or ge_has_vnni(tiers[i]):
                functions[entry.name.decode(), entry.dtype] = <uintptr_t>entry.function
        for source in range(GE_BOOL, GE_OBJECT):
            for target in range(GE_BOOL, GE_OBJECT):
                cast = <uintptr_t>tiers[i].casts[source - GE_BOOL][target - GE_BOOL]
                functions["cast", source, target] = cast
        name = tiers[i].name.decode()
        widths = tiers[i].vector_bytes, tiers[i].panel_bytes, tiers[i].integer_panel_columns
        found.append((name, *widths, functions))
    return found


def gemm_params(
    double alpha, double beta, activation, int batch_rank, bint b_is_packed, int segment_count
):
    """The segments' offsets must follow, as int64."""
    cdef ge_gemm_params params = ge_gemm_params(
        alpha, beta, as_struct(activation), batch_rank, b_is_packed, segment_count
    )
    return (<char*>&params)[:sizeof(params)]


def integer_gemm_params(
    activation, double out_scale, int result, int out_zero, int out_flip, int a_flip,
    bint b_has_zeros, int64_t segment_count,
):
    """The segments' offsets must follow, as int64."""
    cdef ge_integer_gemm_params params = ge_integer_gemm_params(
        as_struct(activation), out_scale, result, out_zero, out_flip, a_flip, b_has_zeros,
        segment_count,
    )
    return (<char*>&params)[:sizeof(params)]


def activation_params(activation):
    cdef ge_activation params = as_struct(activation)
    return (<char*>&params)[:sizeof(params)]


def dots_params(
    double alpha, double beta, activation, int walk, bint in_lane_order, int strip_vectors
):
    cdef ge_dots_params params = ge_dots_params(
        alpha, beta, as_struct(activation), walk, in_lane_order, strip_vectors
    )
    return (<char*>&params)[:sizeof(params)]


def read_dots_params(bytes params not None):
    """Their fields, by name."""
    return (<ge_dots_params*><char*>params)[0]
