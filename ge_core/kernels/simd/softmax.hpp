// Softmax over the rows of a contiguous [rows, length] input, into an output of the same form.
#pragma once

#include "activation.hpp"
#include "block_sums.hpp"

namespace {

template <class T>
GE_INLINE void softmax_row(const T* x, T* out, int64_t length) {
  constexpr T lowest = -__builtin_inf();
  const auto larger = [](auto a, auto b) { return a > b ? a : b; };
  const int rest = length % kLanes<T>;
  const int64_t whole = length - rest;

  // Lanes past the end hold minus infinity, which adds nothing to the maximum or the sum.
  const Vec<T> x_tail = rest ? load_first(x + whole, rest, lowest) : splat(lowest);
  Vec<T> peaks = x_tail;
  for (int64_t i = 0; i < whole; i += kLanes<T>) peaks = larger(peaks, load(x + i));
  const T peak = fold_lanes<T>(peaks, larger);

  const Vec<T> out_tail = exp_nonpositive<T>(x_tail - peak);
  constexpr int64_t block = 64 * kLanes<T>;
  T total[1], levels[kMaxLevels];
  BlockSums<T> blocks{levels, 1};
  int64_t i = 0;
  for (Vec<T> sums = out_tail;; sums = Vec<T>{}) {
    for (const int64_t end = smaller(i + block, whole); i < end; i += kLanes<T>) {
      const Vec<T> e = exp_nonpositive<T>(load(x + i) - peak);
      store(out + i, e);
      sums += e;
    }
    total[0] = sum_lanes<T>(sums);
    if (i == whole) break;
    blocks.take_held(total);
  }
  blocks.finish_held(total);

  const T scale = 1 / total[0];
  for (i = 0; i < whole; i += kLanes<T>) store(out + i, load(out + i) * scale);
  store_first(out + whole, out_tail * scale, rest);
}

// kLanes rows that are each shorter than a vector, one in each lane. The terms are added in the
// order of sum_lanes, so the bits are those of softmax_row.
template <class T>
GE_INLINE void softmax_short_rows(const T* x, T* out, int length) {
  Vec<T> columns[kLanes<T>], sums[kLanes<T>] = {}, peaks = splat(T(-__builtin_inf()));
  for (int i = 0; i < length; ++i) {
    columns[i] = load_strided<T>(reinterpret_cast<const char*>(x + i), length * sizeof(T));
    peaks = peaks > columns[i] ? peaks : columns[i];
  }
  for (int i = 0; i < length; ++i) sums[i] = columns[i] = exp_nonpositive<T>(columns[i] - peaks);
  GE_UNROLL
  for (int half = kLanes<T> / 2; half > 0; half /= 2) {
    GE_UNROLL
    for (int i = 0; i < half; ++i) sums[i] += sums[i + half];
  }
  const Vec<T> scales = 1 / sums[0];
  for (int i = 0; i < length; ++i) {
    const Vec<T> shares = columns[i] * scales;
    GE_UNROLL
    for (int lane = 0; lane < kLanes<T>; ++lane) out[lane * length + i] = shares[lane];
  }
}

template <class T>
int softmax(ge_context* context) {
  const ge_operand* operands = ge_operands(context);
  const T* x = static_cast<const T*>(operands[0].chain->data);
  T* out = static_cast<T*>(operands[1].chain->data);
  const int64_t rows = operands[0].desc->shape[0], length = operands[0].desc->shape[1];
  int64_t row = 0;
  for (; length < kLanes<T> && row + kLanes<T> <= rows; row += kLanes<T>)
    softmax_short_rows(x + row * length, out + row * length, length);
  for (; row < rows; ++row) softmax_row(x + row * length, out + row * length, length);
  return GE_OK;
}

}  // namespace
