// Inner loops between float and 8-bit integers. Each takes the elements, scales and zero points.
//
// A signed byte is handled as the unsigned one that is 128 higher, by flipping its top bit.
#pragma once

#include "integers.hpp"
#include "tier.h"

namespace {

template <class Byte>
constexpr uint8_t kFlip = Byte(-1) < 0 ? 0x80 : 0;

// Rounds to the nearest, with ties to even, and adds `zero`. It saturates, and NaN gives 0.
GE_INLINE Ints to_unsigned_byte(Floats x, Ints zero) {
  const Floats low = __builtin_convertvector(-zero, Floats), high = low + 255;
  x = x > low ? x : low;
  x = x < high ? x : high;
  constexpr float rounder = 0x1.8p23f;  // adding it leaves the integer in the low bits
  return Ints(x + rounder) - Ints(splat(rounder)) + zero;
}

GE_INLINE void put_bytes(uint8_t* target, Ints values, int used) {
  if (used == kIntLanes) return store_low_bytes(target, values);
  for (int lane = 0; lane < used; ++lane) target[lane] = values[lane];
}

template <class T, class V>
GE_INLINE V gathered(const char* source, intptr_t step, int used) {
  V values{};
  for (int lane = 0; lane < used; ++lane) values[lane] = *(const T*)(source + lane * step);
  return values;
}

// Calls `convert(i, used, contiguous, scale, zero)` for each vector. `zero` is unsigned.
template <class Byte, class Convert>
GE_INLINE void for_each_vector(char** args, intptr_t count, const intptr_t* steps, bool contiguous,
                               Convert convert) {
  const char *const scales = args[1], *const zeros = args[2];
  intptr_t i = 0;
  if (contiguous && steps[2] == 0 && count >= kIntLanes) {
    const Ints zero = Ints{} + (*(const uint8_t*)zeros ^ kFlip<Byte>);
    if (steps[1] == 0) {
      const Floats scale = splat(*(const float*)scales);
      for (; i + kIntLanes <= count; i += kIntLanes) convert(i, kIntLanes, true, scale, zero);
    } else if (steps[1] == sizeof(float)) {
      for (; i + kIntLanes <= count; i += kIntLanes)
        convert(i, kIntLanes, true, load((const float*)scales + i), zero);
    }
  }
  for (; i < count; i += kIntLanes) {
    const int used = smaller<intptr_t>(count - i, kIntLanes);
    convert(i, used, false, gathered<float, Floats>(scales + i * steps[1], steps[1], used),
            gathered<uint8_t, Ints>(zeros + i * steps[2], steps[2], used) ^ kFlip<Byte>);
  }
}

template <class Byte, bool Divides>
void quantise_loop(char** args, const intptr_t* counts, const intptr_t* steps, void*) {
  char *const from = args[0], *const to = args[3];
  const auto convert = [=](intptr_t i, int used, bool contiguous, Floats scale,
                           Ints zero) __attribute__((always_inline)) {
    const Floats x = contiguous ? load((const float*)from + i)
                                : gathered<float, Floats>(from + i * steps[0], steps[0], used);
    const Ints bytes = to_unsigned_byte(Divides ? x / scale : x * scale, zero) ^ kFlip<Byte>;
    if (contiguous) return store_low_bytes((uint8_t*)to + i, bytes);
    for (int lane = 0; lane < used; ++lane) to[(i + lane) * steps[3]] = bytes[lane];
  };
  for_each_vector<Byte>(args, counts[0], steps, steps[0] == 4 && steps[3] == 1, convert);
}

template <class Byte>
void dequantise_loop(char** args, const intptr_t* counts, const intptr_t* steps, void*) {
  char *const from = args[0], *const to = args[3];
  const auto convert = [=](intptr_t i, int used, bool contiguous, Floats scale,
                           Ints zero) __attribute__((always_inline)) {
    const Ints bytes = contiguous ? widened_bytes((const uint8_t*)from + i)
                                  : gathered<uint8_t, Ints>(from + i * steps[0], steps[0], used);
    const Floats x = __builtin_convertvector((bytes ^ kFlip<Byte>)-zero, Floats) * scale;
    if (contiguous) return store((float*)to + i, x);
    for (int lane = 0; lane < used; ++lane) *(float*)(to + (i + lane) * steps[3]) = x[lane];
  };
  for_each_vector<Byte>(args, counts[0], steps, steps[0] == 1 && steps[3] == 4, convert);
}

}  // namespace
