// The distance from each row to each of some points: the sum of the squares of their differences,
// or of the magnitudes. The differences are taken one by one, so near points lose no digits.
//
// The operands are contiguous: rows [count, depth], the points in panels [panels, depth, points in
// a cache line], and the distances [count, points].
#pragma once

#include "simd.hpp"
#include "tier.h"

namespace {

constexpr int kLineVectors = GE_CACHE_LINE_BYTES / kVectorBytes;
constexpr int kDistanceRows = 8 / kLineVectors;  // so that a tile has eight sums under way
constexpr int kRowsOfPass = 32;                  // that meet a panel while it is in the cache

template <class T, bool kSquares, int kRows>
GE_INLINE void distance_tile(const T* rows, const T* panel, int64_t depth, T* out, int64_t points,
                             int64_t points_left) {
  Vec<T> sums[kRows][kLineVectors] = {};
  for (int64_t k = 0; k < depth; ++k, panel += kLineVectors * kLanes<T>) {
    GE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      GE_UNROLL
      for (int v = 0; v < kLineVectors; ++v) {
        const Vec<T> gap = splat(rows[r * depth + k]) - load(panel + v * kLanes<T>);
        sums[r][v] = kSquares ? mul_add(gap, gap, sums[r][v]) : sums[r][v] + magnitude<T>(gap);
      }
    }
  }
  GE_UNROLL
  for (int r = 0; r < kRows; ++r) {
    GE_UNROLL
    for (int v = 0; v < kLineVectors; ++v) {
      const int64_t left = points_left - v * kLanes<T>;
      if (left >= kLanes<T>)
        store(out + r * points + v * kLanes<T>, sums[r][v]);
      else if (left > 0)
        store_first(out + r * points + v * kLanes<T>, sums[r][v], left);
    }
  }
}

template <class T, bool kSquares>
int distances(ge_context* context) {
  const ge_operand* operands = ge_operands(context);
  const T* rows = static_cast<const T*>(operands[0].chain->data);
  const T* panels = static_cast<const T*>(operands[1].chain->data);
  T* out = static_cast<T*>(operands[2].chain->data);
  const int64_t count = operands[0].desc->shape[0], depth = operands[0].desc->shape[1];
  const int64_t points = operands[2].desc->shape[1];
  for (int64_t first = 0; first < count; first += kRowsOfPass) {
    const int64_t end = smaller(first + kRowsOfPass, count);
    for (int64_t point = 0; point < points; point += kLineVectors * kLanes<T>) {
      const T* panel = panels + point * depth;
      int64_t r = first;
      for (; r + kDistanceRows <= end; r += kDistanceRows)
        distance_tile<T, kSquares, kDistanceRows>(rows + r * depth, panel, depth,
                                                  out + r * points + point, points, points - point);
      for (; r < end; ++r)
        distance_tile<T, kSquares, 1>(rows + r * depth, panel, depth, out + r * points + point,
                                      points, points - point);
    }
  }
  return GE_OK;
}

}  // namespace
