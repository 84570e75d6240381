// out[i] is the sum of taps[k] * signal[first + i + k], over the taps that meet the signal. There
// is no padding, which an infinite tap would turn into NaN. See ge_correlate_params.
//
//   signal, taps, out  contiguous vectors; `taps` is no longer than `signal`
//   workspace          as in dots.hpp
#pragma once

#include "dots.hpp"

namespace {

// The sum for one position, which may hang over either end of the signal.
template <class T>
T correlate_at(const T* signal, int64_t length, const T* taps, int64_t tap_count,
               int64_t position) {
  const int64_t skipped = position < 0 ? -position : 0;
  const int64_t terms = smaller(tap_count, length - position) - skipped;
  const Factor a{reinterpret_cast<const char*>(signal + position + skipped), 0, sizeof(T)};
  const Factor b{reinterpret_cast<const char*>(taps + skipped), 0, sizeof(T)};
  // Even a short sum is cut into enough blocks to go abreast.
  const int64_t vectors = smaller(kBlockTerms, terms / (kAbreast * kLanes<T>));
  return lone_dot<T, true>(a, b, terms, (vectors < kAbreast ? kBlockTerms : vectors) * kLanes<T>);
}

template <class T>
int correlate(ge_context* context) {
  const auto& params = *static_cast<const ge_correlate_params*>(context->user_data);
  const ge_operand* operands = ge_operands(context);
  const T* signal = static_cast<const T*>(operands[0].chain->data);
  const T* taps = static_cast<const T*>(operands[1].chain->data);
  T* out = static_cast<T*>(operands[2].chain->data);
  Vec<T>* sums = static_cast<Vec<T>*>(operands[3].chain->data);
  const int64_t length = operands[0].desc->size, tap_count = operands[1].desc->size;
  // The positions at which every tap meets the signal share their work, if they fill a few vectors.
  const int64_t inside =
      length - tap_count + 1 >= kAbreast * kLanes<T> ? length - tap_count + 1 : 0;
  const Factor b{reinterpret_cast<const char*>(taps), 0, sizeof(T)};

  const int64_t end = params.first + operands[2].desc->size;
  for (int64_t position = params.first; position < end;) {
    if (position < 0 || position >= inside) {
      *out++ = correlate_at(signal, length, taps, tap_count, position++);
      continue;
    }
    const int64_t count =
        smaller(params.strip_vectors * kLanes<T>, smaller(end, inside) - position);
    const Factor a{reinterpret_cast<const char*>(signal + position), sizeof(T), sizeof(T)};
    across_results<T, true>(a, b, tap_count, count, false, sums);
    memcpy(out, sums, count * sizeof(T));
    out += count, position += count;
  }
  return GE_OK;
}

}  // namespace
