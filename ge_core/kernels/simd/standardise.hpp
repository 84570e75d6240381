// (x - mean) / sqrt(variance + epsilon) over the rows of a contiguous [rows, length] input, into an
// output of the same form. user_data points at epsilon, a double.
#pragma once

#include "block_sums.hpp"

namespace {

// The sum of term(x - centre) over a row.
template <class T, class Term>
GE_INLINE double sum_about(const T* x, int64_t length, T centre, Term term) {
  constexpr int64_t lanes = kLanes<T>, block = 64 * lanes;
  double total[1] = {}, levels[kMaxLevels];
  BlockSums<double> blocks{levels, 1};
  int64_t i = 0;
  while (i + 2 * lanes <= length) {
    if (i) blocks.take_held(total);
    Vec<T> even{}, odd{};
    for (const int64_t end = smaller(i + block, length); i + 2 * lanes <= end; i += 2 * lanes) {
      even += term(load(x + i) - centre);
      odd += term(load(x + i + lanes) - centre);
    }
    total[0] = sum_lanes<T>(even + odd);
  }
  for (; i < length; ++i) total[0] += term(x[i] - centre);
  blocks.finish_held(total);
  return total[0];
}

template <class T>
int standardise(ge_context* context) {
  const ge_operand* operands = ge_operands(context);
  const T* x = static_cast<const T*>(operands[0].chain->data);
  T* out = static_cast<T*>(operands[1].chain->data);
  const double epsilon = *static_cast<const double*>(context->user_data);
  const int64_t rows = operands[0].desc->shape[0], length = operands[0].desc->shape[1];
  for (int64_t row = 0; row < rows; ++row, x += length, out += length) {
    const T mean = sum_about(x, length, T(0), [](auto d) { return d; }) / length;
    const double variance = sum_about(x, length, mean, [](auto d) { return d * d; }) / length;
    const T scale = 1 / __builtin_sqrt(variance + epsilon);
    int64_t i = 0;
    for (; i + kLanes<T> <= length; i += kLanes<T>) store(out + i, (load(x + i) - mean) * scale);
    for (; i < length; ++i) out[i] = (x[i] - mean) * scale;
  }
  return GE_OK;
}

}  // namespace
