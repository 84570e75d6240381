/* The table that each build of the SIMD kernels exports, and those kernels' parameters. */
#ifndef GE_TIER_H
#define GE_TIER_H

#include "ge_kernel.h"

#define GE_CACHE_LINE_BYTES 64
#define GE_MAX_TIERS 3
#define GE_TINY 8                /* the most columns and depth of a tiny product */
#define GE_BLOCK_TERMS 256       /* the most terms of a product that are added one after another */
#define GE_INTEGER_BLOCK_ROWS 48 /* that share one pass over the weights of an integer product */

/* An elementwise inner loop. The signature is NumPy's. */
typedef void (*ge_loop)(char** args, const intptr_t* counts, const intptr_t* steps, void* data);

typedef struct ge_tier_entry {
  const char* name;
  int32_t dtype;
  void (*function)(void); /* a ge_kernel or a ge_loop */
} ge_tier_entry;

typedef struct ge_tier {
  const char* name;
  int32_t vector_bytes;
  int32_t panel_bytes; /* width of one panel of a packed matrix */
  int32_t integer_panel_columns;
  int32_t entry_count;
  const ge_tier_entry* entries;
  const ge_loop* const* casts; /* [from - GE_BOOL][to - GE_BOOL] */
} ge_tier;

typedef enum ge_activation_kind {
  GE_IDENTITY,
  GE_CLIP,
  GE_HARD_SWISH,
  GE_LEAKY_RELU,
  GE_SILU,
  GE_SIGMOID,
  GE_TANH,
  GE_GELU,
  GE_GELU_TANH
} ge_activation_kind;

typedef struct ge_activation {
  int64_t kind;
  double low, high; /* of GE_CLIP */
  double slope;     /* of GE_LEAKY_RELU */
} ge_activation;

/* out = activation(alpha * a b + beta * addend). Followed in memory by segment_count byte
 * offsets (int64_t): a row of `a` is that many runs of elements, one at each offset. */
typedef struct ge_gemm_params {
  double alpha;
  double beta;
  ge_activation activation;
  int32_t batch_rank;
  int32_t b_is_packed;
  int64_t segment_count;
} ge_gemm_params;

/* What an integer product stores. Each but the first starts from its sums times the scales. */
typedef enum ge_integer_result {
  GE_SUMS,
  GE_FLOATS,     /* plus the addend, through the activation */
  GE_QUANTISED,  /* rounded, plus out_zero, as bytes */
  GE_DEQUANTISED /* those bytes, less out_zero, times out_scale */
} ge_integer_result;

/* Followed by the segments' offsets, as ge_gemm_params is. A flip is 128 for signed bytes, and else
 * 0. out_zero is unsigned. */
typedef struct ge_integer_gemm_params {
  ge_activation activation;
  double out_scale;
  int64_t result, out_zero, out_flip, a_flip, b_has_zeros, segment_count;
} ge_integer_gemm_params;

/* The three ways to walk a set of dot products. See dots.hpp. */
typedef enum ge_dots_walk { GE_ALONG_DEPTH, GE_ACROSS_RESULTS, GE_TRANSPOSING } ge_dots_walk;

/* out = activation(alpha * dot(a, b) + beta * addend). */
typedef struct ge_dots_params {
  double alpha;
  double beta;
  ge_activation activation;
  int32_t walk;
  int32_t in_lane_order;
  int64_t strip_vectors; /* of results that are worked on at a time */
} ge_dots_params;

typedef struct ge_correlate_params {
  int64_t first; /* where the first result's first tap lies in the signal; may be negative */
  int64_t strip_vectors;
} ge_correlate_params;

/* Each pair is for rows, then columns. `before` is the padding, and may be negative. */
typedef struct ge_depthwise_params {
  ge_activation activation; /* GE_HARD_SWISH at most */
  int64_t strides[2], dilations[2], before[2];
} ge_depthwise_params;

typedef struct ge_pool_params {
  int64_t taps[2];
  int64_t strides[2], dilations[2], before[2]; /* as above */
} ge_pool_params;

#endif
