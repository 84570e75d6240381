// A convolution in which each channel has a filter of its own. See ge_depthwise_params.
//
//   x     [batch, height, width, channels]  channel stride of one element
//   w     [rows, columns, channels]         contiguous
//   bias  [channels]                        contiguous
//   out   [batch, height, width, channels]  channel stride of one element; not empty
//
// Each result sums the taps that meet the input, in order and in blocks, and then adds the bias.
#pragma once

#include "activation.hpp"
#include "block_sums.hpp"

namespace {

// Enough for the blocks of the largest filter, which has 2^20 taps.
constexpr int kFilterLevels = 13;

// One row of outputs, and the rows of the filter that meet the input there.
template <class T>
struct FilterRows {
  const T *x, *w, *bias;  // the first two at the first of those rows
  T* out;
  int64_t rows, columns, channels;
  int64_t x_row, x_tap, x_pixel, out_pixel;  // steps, in elements
  Activation<T> activation;
};

// `x` is under the first of `taps` columns of the filter, which begin at `w`. `Deep` says that
// the taps may fill several blocks.
template <class T, int Pixels, bool Deep, bool Whole>
GE_INLINE void filter_pixels(const FilterRows<T>& f, const T* x, const T* w, int64_t taps, T* out,
                             int64_t channel) {
  const int used = Whole ? kLanes<T> : f.channels;
  const auto read = [=](const T* at) { return Whole ? load(at + channel) : load_first(at, used); };
  const int64_t x_pixel = f.x_pixel, x_tap = f.x_tap, channels = f.channels;
  Vec<T> sums[Pixels] = {}, levels[Deep ? kFilterLevels * Pixels : 1];
  BlockSums<Vec<T>> blocks{levels, Pixels};
  int64_t room = kBlockTerms;
  for (int64_t row = 0; row < f.rows; ++row) {
    const T *under = x + row * f.x_row, *tap = w + row * f.columns * channels;
    for (int64_t left = taps; left > 0; --left, under += x_tap, tap += channels) {
      if (Deep && room-- == 0) blocks.take_held(sums), room = kBlockTerms - 1;
      const Vec<T> weight = read(tap);
      GE_UNROLL
      for (int p = 0; p < Pixels; ++p)
        sums[p] = mul_add(read(under + p * x_pixel), weight, sums[p]);
    }
  }
  if (Deep) blocks.finish_held(sums);
  const Vec<T> bias = read(f.bias);
  const int64_t out_pixel = f.out_pixel;
  with_cheap_activation<T>(f.activation, [&](auto activate) __attribute__((always_inline)) {
    GE_UNROLL
    for (int p = 0; p < Pixels; ++p) {
      const Vec<T> value = activate(sums[p] + bias);
      Whole ? store(out + p * out_pixel + channel, value)
            : store_first(out + p * out_pixel, value, used);
    }
  });
}

template <class T, int Pixels, bool Deep>
__attribute__((noinline)) void filter_channels(const FilterRows<T>& f, const T* x, const T* w,
                                               int64_t taps, T* out) {
  if (f.channels < kLanes<T>) return filter_pixels<T, Pixels, Deep, false>(f, x, w, taps, out, 0);
  // The last vector may overlap the one before it.
  for (int64_t channel = 0; channel < f.channels; channel += kLanes<T>)
    filter_pixels<T, Pixels, Deep, true>(f, x, w, taps, out,
                                         smaller(channel, f.channels - kLanes<T>));
}

// The taps [first, end) that meet an axis of `size`, when tap 0 lies at `origin`.
struct Taps {
  int64_t first, end;

  GE_INLINE Taps(int64_t origin, int64_t dilation, int64_t count, int64_t size)
      : first(0), end(count) {
    while (first < end && origin + first * dilation < 0) ++first;
    while (first < end && origin + (end - 1) * dilation >= size) --end;
  }
};

template <class T, bool Deep>
int depthwise(ge_context* context) {
  constexpr int kPixels = 8;
  const auto& params = *static_cast<const ge_depthwise_params*>(context->user_data);
  const ge_operand* operands = ge_operands(context);
  const ge_tensor_desc &x = *operands[0].desc, &w = *operands[1].desc, &out = *operands[3].desc;
  const auto data = [=](int i) { return static_cast<T*>(operands[i].chain->data); };
  const auto step = [](const ge_tensor_desc& desc, int axis) {
    return desc.strides[axis] / int64_t(sizeof(T));
  };

  FilterRows<T> f;
  f.bias = data(2), f.columns = w.shape[1], f.channels = w.shape[2];
  f.x_row = step(x, 1) * params.dilations[0], f.x_tap = step(x, 2) * params.dilations[1];
  f.x_pixel = step(x, 2) * params.strides[1], f.out_pixel = step(out, 2);
  f.activation = params.activation;
  const auto origin_of = [&](int axis, int64_t at) {
    return at * params.strides[axis] - params.before[axis];
  };
  const int64_t reach = (f.columns - 1) * params.dilations[1];
  int64_t inner_end = out.shape[2];  // of the pixels whose taps don't pass the right edge
  while (inner_end > 0 && origin_of(1, inner_end - 1) + reach >= x.shape[2]) --inner_end;

  for (int64_t image = 0; image < out.shape[0]; ++image) {
    for (int64_t row = 0; row < out.shape[1]; ++row) {
      const Taps rows(origin_of(0, row), params.dilations[0], w.shape[0], x.shape[1]);
      f.rows = rows.end - rows.first;
      f.x = data(0) + image * step(x, 0) + origin_of(0, row) * step(x, 1) + rows.first * f.x_row;
      f.w = data(1) + rows.first * f.columns * f.channels;
      f.out = data(3) + image * step(out, 0) + row * step(out, 1);
      for (int64_t pixel = 0; pixel < out.shape[2];) {
        // The last block may overlap the one before it.
        const int64_t start = smaller(pixel, inner_end - kPixels);
        if (pixel < inner_end && start >= 0 && origin_of(1, start) >= 0) {
          filter_channels<T, kPixels, Deep>(f, f.x + origin_of(1, start) * step(x, 2), f.w,
                                            f.columns, f.out + start * f.out_pixel);
          pixel = start + kPixels;
          continue;
        }
        const Taps taps(origin_of(1, pixel), params.dilations[1], f.columns, x.shape[2]);
        filter_channels<T, 1, Deep>(
            f, f.x + origin_of(1, pixel) * step(x, 2) + taps.first * f.x_tap,
            f.w + taps.first * f.channels, taps.end - taps.first, f.out + pixel * f.out_pixel);
        ++pixel;
      }
    }
  }
  return GE_OK;
}

}  // namespace
