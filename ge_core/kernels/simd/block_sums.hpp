// Keeps a long sum accurate. Its terms are added one after another only within a block of
// GE_BLOCK_TERMS, and the blocks' sums are then added in pairs, as the leaves of a binary tree.
#pragma once

#include "simd.hpp"
#include "tier.h"

namespace {

constexpr int64_t kBlockTerms = GE_BLOCK_TERMS;
// Enough for the blocks of the largest tensor, which has 2^40 bytes.
constexpr int kMaxLevels = 40;

// The finished blocks of `width` sums that advance together. It works like a binary counter: if
// bit n of `blocks` is set, level n holds the total of 2^n blocks.
template <class Sum>
struct BlockSums {
  Sum* levels;  // [bits in the number of blocks, width]; borrowed
  int64_t width;
  uint64_t blocks = 0;

  // Takes a block that isn't the last, and leaves zeros in `sums` for the next.
  GE_INLINE void take(Sum* sums) {
    const int carries = __builtin_ctzll(~blocks++);
    for (int64_t i = 0; i < width; ++i) {
      Sum sum = sums[i];
      for (int level = 0; level < carries; ++level) sum += levels[level * width + i];
      levels[carries * width + i] = sum;
      sums[i] = Sum{};
    }
  }

  // Turns the sums of the last block into the totals.
  GE_INLINE void finish(Sum* sums) const {
    for (uint64_t left = blocks; left; left &= left - 1) {
      const Sum* level = levels + __builtin_ctzll(left) * width;
      for (int64_t i = 0; i < width; ++i) sums[i] += level[i];
    }
  }

  // The same two steps for sums that are held in registers, which a loop over `width` would force
  // into memory.
  template <int Width>
  GE_INLINE void take_held(Sum (&sums)[Width]) {
    Sum* level = levels;
    for (uint64_t left = blocks++; left & 1; left >>= 1, level += Width) add_held(sums, level);
    GE_UNROLL
    for (int i = 0; i < Width; ++i) level[i] = sums[i], sums[i] = Sum{};
  }

  template <int Width>
  GE_INLINE void finish_held(Sum (&sums)[Width]) const {
    for (uint64_t left = blocks; left; left &= left - 1)
      add_held(sums, levels + __builtin_ctzll(left) * Width);
  }

  template <int Width>
  static GE_INLINE void add_held(Sum (&sums)[Width], const Sum* level) {
    GE_UNROLL
    for (int i = 0; i < Width; ++i) sums[i] += level[i];
  }
};

}  // namespace
