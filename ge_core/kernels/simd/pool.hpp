// The largest element, or the sum, of each window of each channel. See ge_pool_params.
//
//   x    [batch, height, width, channels]  channel stride of one element
//   out  [batch, height, width, channels]  likewise; not empty
//
// Only the taps that meet the input count, in order. A NaN is the largest.
#pragma once

#include "depthwise.hpp"

namespace {

template <class T, bool Largest>
int pool(ge_context* context) {
  const ge_pool_params params = *static_cast<const ge_pool_params*>(context->user_data);
  const ge_operand* operands = ge_operands(context);
  const ge_tensor_desc &x = *operands[0].desc, &out = *operands[1].desc;
  const int64_t channels = out.shape[3], width = x.shape[2], out_width = out.shape[2];
  const int64_t row_step = x.strides[1] * params.dilations[0], x_pixel = x.strides[2];
  const int64_t tap_step = x_pixel * params.dilations[1], out_pixel = out.strides[2];

  const auto reduced = [=](const char* first, Taps rows, Taps taps, auto read) {
    Vec<T> total = splat(Largest ? T(-__builtin_inf()) : T(0));
    for (int64_t row = rows.first; row < rows.end; ++row) {
      for (int64_t tap = taps.first; tap < taps.end; ++tap) {
        const Vec<T> value = read((const T*)(first + row * row_step + tap * tap_step));
        total = !Largest ? total + value : value != value ? value : value > total ? value : total;
      }
    }
    return total;
  };
  for (int64_t image = 0; image < out.shape[0]; ++image) {
    for (int64_t row = 0; row < out.shape[1]; ++row) {
      const int64_t top = row * params.strides[0] - params.before[0];
      const Taps rows(top, params.dilations[0], params.taps[0], x.shape[1]);
      const char* line = (char*)operands[0].chain->data + image * x.strides[0] + top * x.strides[1];
      char* results =
          (char*)operands[1].chain->data + image * out.strides[0] + row * out.strides[1];
      for (int64_t pixel = 0; pixel < out_width; ++pixel) {
        const int64_t left = pixel * params.strides[1] - params.before[1];
        const Taps taps(left, params.dilations[1], params.taps[1], width);
        const char* first = line + left * x_pixel;
        T* target = (T*)(results + pixel * out_pixel);
        if (channels < kLanes<T>) {
          const auto read = [=](const T* at) { return load_first(at, channels); };
          store_first(target, reduced(first, rows, taps, read), channels);
          continue;
        }
        // The last vector may overlap the one before it.
        for (int64_t channel = 0; channel < channels; channel += kLanes<T>) {
          const int64_t start = smaller(channel, channels - kLanes<T>);
          const auto read = [=](const T* at) { return load(at + start); };
          store(target + start, reduced(first, rows, taps, read));
        }
      }
    }
  }
  return GE_OK;
}

}  // namespace
