// Products in which one factor is a vector. Each element of the matrix is used once, so the matrix
// is read where it lies, and not packed as in gemm.hpp. See ge_dots_params.
//
//   a, b       [batch..., results, depth]  `b` may be the same for all results
//   addend     [batch..., results]         optional; last stride of one element, or zero
//   out        [batch..., results]         last stride of one element; not empty
//   workspace  one strip of results, and the levels of its BlockSums
//
// A sum has one of two orders, and the same bits under every walk that serves that order.
// - Depth order is that of gemm_tile.hpp.
// - In lane order, each lane of a vector sums every kLanes-th term, for kBlockTerms terms. The
//   lanes are then added by sum_lanes, which makes one block.
//
//   Walk               Order   Strides
//   GE_ALONG_DEPTH     lane    any; fastest if both factors are contiguous along the depth
//   GE_ACROSS_RESULTS  either  `a` is contiguous across the results; `b` too, or is shared
//   GE_TRANSPOSING     depth   any; fastest if both are contiguous along the depth, `b` shared
#pragma once

#include "block_sums.hpp"
#include "epilogue.hpp"
#include "odometer.hpp"

namespace {

// Steps are in bytes.
struct Factor {
  const char* data;
  int64_t result_step, depth_step;

  GE_INLINE const char* at(int64_t result, int64_t k) const {
    return data + result * result_step + k * depth_step;
  }
  GE_INLINE Factor from(int64_t result, int64_t k) const {
    return {at(result, k), result_step, depth_step};
  }
};

template <class T>
GE_INLINE const T* elements(const char* address) {
  return reinterpret_cast<const T*>(address);
}

// Sums that advance together, so that one's multiply-add needn't wait for another's.
constexpr int kAbreast = 4;

// One block in lane order, of `depth` terms, for each of Count results.
template <class T, int Count, bool Contiguous, bool SharesB>
GE_INLINE void block_along_depth(Factor a, Factor b, int64_t depth, T* totals) {
  if (Contiguous) a.depth_step = b.depth_step = sizeof(T);
  if (SharesB) b.result_step = 0;
  Vec<T> sums[Count] = {};
  const auto add_terms = [&](int64_t k, int used) __attribute__((always_inline)) {
    const auto read = [=](const Factor& factor, int result) __attribute__((always_inline)) {
      const char* source = factor.at(result, k);
      if (!Contiguous) return load_strided<T>(source, factor.depth_step, used);
      return used == kLanes<T> ? load(elements<T>(source)) : load_first(elements<T>(source), used);
    };
    GE_UNROLL
    for (int i = 0; i < Count; ++i) sums[i] = mul_add(read(a, i), read(b, i), sums[i]);
  };
  int64_t k = 0;
  GE_UNROLL_DEPTH
  for (; k + kLanes<T> <= depth; k += kLanes<T>) add_terms(k, kLanes<T>);
  if (k < depth) add_terms(k, depth - k);
  GE_UNROLL
  for (int i = 0; i < Count; ++i) totals[i] = sum_lanes<T>(sums[i]);
}

// One sum, in blocks of `block` terms. With no other result to work on, its blocks go abreast.
template <class T, bool Contiguous>
T lone_dot(Factor a, Factor b, int64_t depth, int64_t block) {
  T total[1], levels[kMaxLevels];
  BlockSums<T> blocks{levels, 1};
  a.result_step = block * a.depth_step, b.result_step = block * b.depth_step;
  for (int64_t k = 0;;) {
    T totals[kAbreast];
    const int count = depth - k >= kAbreast * block ? kAbreast : 1;
    if (count == kAbreast) {
      block_along_depth<T, kAbreast, Contiguous, false>(a.from(0, k), b.from(0, k), block, totals);
    } else {
      const int64_t terms = smaller(block, depth - k);
      block_along_depth<T, 1, Contiguous, false>(a.from(0, k), b.from(0, k), terms, totals);
    }
    for (int i = 0; i < count; ++i) {
      total[0] = totals[i];
      if ((k += block) >= depth) return blocks.finish_held(total), total[0];
      blocks.take_held(total);
    }
  }
}

template <class T, bool Contiguous, bool SharesB>
void along_depth(Factor a, Factor b, int64_t depth, int64_t results, T* out) {
  constexpr int64_t block = kBlockTerms * kLanes<T>;
  int64_t i = 0;
  for (; i + kAbreast <= results; i += kAbreast) {
    T totals[kAbreast], levels[kMaxLevels * kAbreast];
    BlockSums<T> blocks{levels, kAbreast};
    for (int64_t k = 0; k < depth; k += block) {
      if (k) blocks.take_held(totals);
      block_along_depth<T, kAbreast, Contiguous, SharesB>(a.from(i, k), b.from(i, k),
                                                          smaller(block, depth - k), totals);
    }
    blocks.finish_held(totals);
    memcpy(out + i, totals, sizeof totals);
  }
  for (; i < results; ++i)
    out[i] = lone_dot<T, Contiguous>(a.from(i, 0), b.from(i, 0), depth, block);
}

// Adds the first Terms terms to each result of a strip.
template <class T, int Terms, bool SharesB>
GE_INLINE void add_across(Factor a, Factor b, int64_t results, Vec<T>* sums) {
  Vec<T> shared[Terms];
  GE_UNROLL
  for (int k = 0; k < Terms; ++k) shared[k] = splat(*elements<T>(b.at(0, k)));
  const auto add_terms = [&](int64_t i, auto read) __attribute__((always_inline)) {
    Vec<T> sum = sums[i / kLanes<T>];
    GE_UNROLL
    for (int k = 0; k < Terms; ++k) {
      const Vec<T> other = SharesB ? shared[k] : read(elements<T>(b.at(0, k)) + i);
      sum = mul_add(read(elements<T>(a.at(0, k)) + i), other, sum);
    }
    sums[i / kLanes<T>] = sum;
  };
  int64_t i = 0;
  for (; i + kLanes<T> <= results; i += kLanes<T>) add_terms(i, [](const T* x) { return load(x); });
  if (i < results) add_terms(i, [=](const T* x) { return load_first(x, results - i); });
}

// The terms of one block of a sum, or in lane order, of one lane of a block.
struct Chain {
  int64_t first, step, terms;

  // `lanes` is 1 for depth order.
  GE_INLINE Chain(int64_t number, int lanes, int64_t depth) : step(lanes) {
    const int shift = __builtin_ctz(lanes);
    first = (number >> shift << shift) * kBlockTerms;
    // With the bits of its number reversed, each lane pairs with the one that sum_lanes chooses.
    for (int bit = 0; bit < shift; ++bit) first += (number >> bit & 1) << (shift - 1 - bit);
    terms = smaller(kBlockTerms, (depth - first + lanes - 1) >> shift);
  }
  GE_INLINE Factor of(Factor whole) const {
    return {whole.at(0, first), 0, step * whole.depth_step};
  }
};

// The sums stay in the first cache while a few whole rows of `a` at a time stream past them.
template <class T, bool SharesB>
GE_INLINE void add_chain(Factor a, Factor b, Chain chain, int64_t results, Vec<T>* sums) {
  constexpr int most_terms = SharesB ? 8 : 4;
  a = chain.of(a), b = chain.of(b);
  int64_t k = 0;
  for (; k + most_terms <= chain.terms; k += most_terms)
    add_across<T, most_terms, SharesB>(a.from(0, k), b.from(0, k), results, sums);
  for (; k + 2 <= chain.terms; k += 2)
    add_across<T, 2, SharesB>(a.from(0, k), b.from(0, k), results, sums);
  if (k < chain.terms) add_across<T, 1, SharesB>(a.from(0, k), b.from(0, k), results, sums);
}

// For one vector of results, which alone would wait for each multiply-add: sums whole chains.
template <class T, bool SharesB>
GE_INLINE void sum_chains(Factor a, Factor b, const Chain* chains, int results, Vec<T>* out) {
  Vec<T> sums[kAbreast] = {};
  for (int64_t k = 0; k < kBlockTerms; ++k) {
    GE_UNROLL
    for (int i = 0; i < kAbreast; ++i) {
      const T *x = elements<T>(chains[i].of(a).at(0, k)),
              *y = elements<T>(chains[i].of(b).at(0, k));
      sums[i] =
          mul_add(load_first(x, results), SharesB ? splat(*y) : load_first(y, results), sums[i]);
    }
  }
  GE_UNROLL
  for (int i = 0; i < kAbreast; ++i) out[i] = sums[i];
}

template <class T, bool SharesB>
void across_results(Factor a, Factor b, int64_t depth, int64_t results, bool in_lane_order,
                    Vec<T>* sums) {
  const int64_t vectors = (results + kLanes<T> - 1) / kLanes<T>;
  const int lanes = in_lane_order ? kLanes<T> : 1;
  const int64_t block = in_lane_order ? kBlockTerms * kLanes<T> : kBlockTerms;
  BlockSums<Vec<T>> blocks{sums + vectors, vectors};
  for (int64_t v = 0; v < vectors; ++v) sums[v] = Vec<T>{};
  int64_t n = 0;
  for (; vectors == 1 && depth >= block && n + kAbreast <= depth / block * lanes; n += kAbreast) {
    const Chain chains[kAbreast] = {
        {n, lanes, depth}, {n + 1, lanes, depth}, {n + 2, lanes, depth}, {n + 3, lanes, depth}};
    Vec<T> totals[kAbreast];
    sum_chains<T, SharesB>(a, b, chains, results, totals);
    for (int i = 0; i < kAbreast; ++i) {
      if (n + i) blocks.take(sums);
      sums[0] = totals[i];
    }
  }
  for (; (n >> __builtin_ctz(lanes)) * block < depth; ++n) {
    if (n) blocks.take(sums);
    add_chain<T, SharesB>(a, b, Chain(n, lanes, depth), results, sums);
  }
  blocks.finish(sums);
}

// Adds Pieces pieces of terms to a vector of results.
template <class T, int Pieces>
GE_INLINE void add_transposed(Factor a, Factor b, Vec<T>& sum) {
  GE_UNROLL
  for (int k = 0; k < Pieces * kPieceLanes<T>; k += kPieceLanes<T>) {
    Vec<T> terms[kPieceLanes<T>];
    load_columns<T>(a.data + k * sizeof(T), a.result_step, terms);
    GE_UNROLL
    for (int i = 0; i < kPieceLanes<T>; ++i)
      sum = mul_add(terms[i], splat(elements<T>(b.data)[k + i]), sum);
  }
}

// Vectors vectors of `used` results each.
template <class T, int Vectors>
GE_INLINE void transposing_tile(Factor a, Factor b, int64_t depth, int used, Vec<T>* out) {
  const bool shares_b = b.result_step == 0;
  const bool is_plain =
      used == kLanes<T> && shares_b && a.depth_step == sizeof(T) && b.depth_step == sizeof(T);
  constexpr int line_pieces = GE_CACHE_LINE_BYTES / 16, line = line_pieces * kPieceLanes<T>;
  Vec<T> sums[Vectors] = {}, levels[kMaxLevels * Vectors];
  BlockSums<Vec<T>> blocks{levels, Vectors};
  for (int64_t k = 0; k < depth;) {
    if (k) blocks.take_held(sums);
    const int64_t end = smaller(k + kBlockTerms, depth);
    // A cache line of each row at once, since rows a power of two apart evict each other.
    for (; is_plain && k + line <= end; k += line) {
      GE_UNROLL
      for (int v = 0; v < Vectors; ++v)
        add_transposed<T, line_pieces>(a.from(v * kLanes<T>, k), b.from(0, k), sums[v]);
    }
    for (; is_plain && k + kPieceLanes<T> <= end; k += kPieceLanes<T>) {
      GE_UNROLL
      for (int v = 0; v < Vectors; ++v)
        add_transposed<T, 1>(a.from(v * kLanes<T>, k), b.from(0, k), sums[v]);
    }
    for (; k < end; ++k) {
      GE_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const auto read = [=](const Factor& factor) __attribute__((always_inline)) {
          return load_strided<T>(factor.at(v * kLanes<T>, k), factor.result_step, used);
        };
        sums[v] = mul_add(read(a), shares_b ? splat(*elements<T>(b.at(0, k))) : read(b), sums[v]);
      }
    }
  }
  blocks.finish_held(sums);
  GE_UNROLL
  for (int v = 0; v < Vectors; ++v) out[v] = sums[v];
}

template <class T>
void transposing(Factor a, Factor b, int64_t depth, int64_t results, Vec<T>* sums) {
  constexpr int lanes = kLanes<T>, vectors = 2;
  int64_t i = 0;
  for (; i + vectors * lanes <= results; i += vectors * lanes)
    transposing_tile<T, vectors>(a.from(i, 0), b.from(i, 0), depth, lanes, sums + i / lanes);
  for (; i < results; i += lanes) {
    const int used = smaller<int64_t>(results - i, lanes);
    transposing_tile<T, 1>(a.from(i, 0), b.from(i, 0), depth, used, sums + i / lanes);
  }
}

template <class T>
GE_INLINE void sum_strip(const ge_dots_params& params, Factor a, Factor b, int64_t depth,
                         int64_t results, Vec<T>* sums) {
  const bool shares_b = b.result_step == 0;
  if (params.walk == GE_TRANSPOSING) return transposing<T>(a, b, depth, results, sums);
  if (params.walk == GE_ACROSS_RESULTS) {
    const auto walk = shares_b ? across_results<T, true> : across_results<T, false>;
    return walk(a, b, depth, results, params.in_lane_order, sums);
  }
  const bool is_contiguous = a.depth_step == sizeof(T) && b.depth_step == sizeof(T);
  const auto walk = !is_contiguous ? along_depth<T, false, false>
                    : shares_b     ? along_depth<T, true, true>
                                   : along_depth<T, true, false>;
  sums[(results - 1) / kLanes<T>] = Vec<T>{};
  walk(a, b, depth, results, reinterpret_cast<T*>(sums));
}

template <class T>
__attribute__((noinline)) int dots_by_strips(ge_context* context) {
  const auto& params = *static_cast<const ge_dots_params*>(context->user_data);
  const ge_operand* operands = ge_operands(context);
  const bool has_addend = context->input_count == 3;
  const ge_operand &a = operands[0], &b = operands[1], &out = operands[context->input_count];
  const ge_operand& addend = has_addend ? operands[2] : out;
  Vec<T>* sums = static_cast<Vec<T>*>(operands[context->input_count + 1].chain->data);
  const int last = out.desc->rank - 1;
  const int64_t results = out.desc->shape[last], depth = a.desc->shape[last + 1];
  const int64_t strip = params.strip_vectors * kLanes<T>;
  const Epilogue<T> epilogue(params, has_addend, addend.desc->strides[last]);

  const ge_tensor_desc* const descs[] = {out.desc, a.desc, b.desc, addend.desc};
  Odometer<4> batch(descs, 0, last);
  do {
    const auto start = [&](const ge_operand& operand, int i) {
      return static_cast<char*>(operand.chain->data) + batch.offsets[i];
    };
    const Factor x{start(a, 1), a.desc->strides[last], a.desc->strides[last + 1]};
    const Factor y{start(b, 2), b.desc->strides[last], b.desc->strides[last + 1]};
    const Row row{nullptr, start(addend, 3), start(out, 0)};
    for (int64_t first = 0; first < results; first += strip) {
      const int64_t count = smaller(strip, results - first);
      sum_strip<T>(params, x.from(first, 0), y.from(first, 0), depth, count, sums);
      finish_row(epilogue, row, first, results, sums, (count + kLanes<T> - 1) / kLanes<T>);
    }
  } while (batch.advance());
  return GE_OK;
}

template <class T>
int dots(ge_context* context) {
  const auto& params = *static_cast<const ge_dots_params*>(context->user_data);
  const ge_operand &a = ge_operands(context)[0], &b = ge_operands(context)[1];
  const ge_operand& out = ge_operands(context)[2];
  const bool is_plain =
      context->input_count == 2 && params.alpha == 1 && params.activation.kind == GE_IDENTITY;
  const int last = a.desc->rank - 1;
  const int64_t depth = a.desc->shape[last];
  if (!is_plain || out.desc->size != 1 || depth > kBlockTerms) return dots_by_strips<T>(context);
  // A filter's one short sum takes less time than setting up the strips would.
  const Factor x{static_cast<char*>(a.chain->data), 0, a.desc->strides[last]};
  const Factor y{static_cast<char*>(b.chain->data), 0, b.desc->strides[last]};
  T* total = static_cast<T*>(out.chain->data);
  if (params.in_lane_order) {
    if (x.depth_step != sizeof(T) || y.depth_step != sizeof(T)) return dots_by_strips<T>(context);
    return block_along_depth<T, 1, true, false>(x, y, depth, total), GE_OK;
  }
  Vec<T> sum{};
  for (int64_t k = 0; k < depth; ++k)
    sum = mul_add(splat(*elements<T>(x.at(0, k))), splat(*elements<T>(y.at(0, k))), sum);
  return *total = sum[0], GE_OK;
}

}  // namespace
