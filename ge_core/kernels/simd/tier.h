/* The table that each build of the SIMD kernels exports, and those kernels' parameters. */
#ifndef GE_TIER_H
#define GE_TIER_H

#include "ge_kernel.h"

#define GE_CACHE_LINE_BYTES 64
#define GE_MAX_TIERS 3
#define GE_TINY 8          /* the most columns and depth of a tiny product */
#define GE_BLOCK_TERMS 256 /* the most terms of a product that are added one after another */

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
  int32_t entry_count;
  const ge_tier_entry* entries;
  const ge_loop* const* casts; /* [from - GE_BOOL][to - GE_BOOL] */
} ge_tier;

typedef enum ge_activation {
  GE_IDENTITY,
  GE_RELU,
  GE_HARD_SWISH,
  GE_SIGMOID,
  GE_TANH,
  GE_GELU,
  GE_GELU_TANH
} ge_activation;

/* out = activation(alpha * a b + beta * addend). Followed in memory by segment_count byte
 * offsets (int64_t): a row of `a` is that many runs of elements, one at each offset. */
typedef struct ge_gemm_params {
  double alpha;
  double beta;
  int32_t activation;
  int32_t batch_rank;
  int32_t b_is_packed;
  int32_t segment_count;
} ge_gemm_params;

/* The three ways to walk a set of dot products. See dots.hpp. */
typedef enum ge_dots_walk { GE_ALONG_DEPTH, GE_ACROSS_RESULTS, GE_TRANSPOSING } ge_dots_walk;

/* out = activation(alpha * dot(a, b) + beta * addend). */
typedef struct ge_dots_params {
  double alpha;
  double beta;
  int32_t activation;
  int32_t walk;
  int32_t in_lane_order;
  int32_t strip_vectors; /* of results that are worked on at a time */
} ge_dots_params;

typedef struct ge_correlate_params {
  int64_t first; /* where the first result's first tap lies in the signal; may be negative */
  int64_t strip_vectors;
} ge_correlate_params;

/* Each pair is for rows, then columns. `before` is the padding, and may be negative. */
typedef struct ge_depthwise_params {
  int64_t strides[2], dilations[2], before[2];
  int64_t activation; /* GE_HARD_SWISH at most */
} ge_depthwise_params;

#endif
