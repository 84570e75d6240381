// Conversions between all tensor dtypes, as inner loops. NumPy exports none of its own.
//
// Results are NumPy's. A float that its integer type can't hold gives an unspecified value, as
// there, and never a trap.
#pragma once

#include "simd.hpp"
#include "tier.h"

namespace {

struct Bool {
  uint8_t byte;
};
struct Half {
  uint16_t bits;
};
template <class T>
struct Complex {
  T real, imaginary;
};

// What each type holds, as a built-in number.
template <class T>
GE_INLINE T number(T x) {
  return x;
}
template <class T>
GE_INLINE T number(Complex<T> x) {
  return x.real;
}
GE_INLINE uint8_t number(Bool x) { return x.byte != 0; }
inline float number(Half x) {
  const uint32_t rest = x.bits & 0x7fff;
  float value = rest * 0x1p-24f;  // right for subnormals
  if (rest >= 0x400) {
    const uint32_t bits = (rest << 13) + ((rest >= 0x7c00 ? 255 - 31 : 127 - 15) << 23);
    memcpy(&value, &bits, sizeof value);
  }
  return x.bits & 0x8000 ? -value : value;
}

// Rounds once, to the nearest with ties to even.
inline Half to_half(double x) {
  uint64_t bits;
  memcpy(&bits, &x, sizeof bits);
  const uint16_t sign = bits >> 48 & 0x8000;
  const double size = __builtin_fabs(x);
  if (!(size < 65520)) return {uint16_t(sign | (size == size ? 0x7c00 : 0x7e00))};
  if (size < 0x1p-14) return {uint16_t(sign | int(size * 0x1p24 + 0x1p52 - 0x1p52))};
  constexpr int dropped = 52 - 10;
  bits = (bits << 1 >> 1) - (uint64_t(1023 - 15) << 52);
  bits += (uint64_t(1) << (dropped - 1)) - 1 + (bits >> dropped & 1);
  return {uint16_t(sign | bits >> dropped)};
}

template <class T>
constexpr bool kIsFloat = T(0.5) != T(0);

template <class To, class From>
GE_INLINE void convert(To& to, From from) {
  const auto x = number(from);
  // Through a signed type, so that a negative float wraps as it does in NumPy.
  if constexpr (kIsFloat<To> || !kIsFloat<decltype(x)>) {
    to = To(x);
  } else if constexpr (To(-1) < To(1)) {
    to = sizeof(To) < 8 ? To(int32_t(x)) : To(int64_t(x));
  } else if constexpr (sizeof(To) < 8) {
    to = sizeof(To) < 4 ? To(int32_t(x)) : To(int64_t(x));
  } else {
    to = x < 0 ? To(int64_t(x)) : To(x);
  }
}
template <class From>
GE_INLINE void convert(Half& to, From from) {
  to = to_half(number(from));
}
template <class From>
GE_INLINE void convert(Bool& to, From from) {
  to.byte = number(from) != 0;
}
template <class T>
GE_INLINE void convert(Bool& to, Complex<T> from) {
  to.byte = from.real != 0 || from.imaginary != 0;
}
template <class T, class From>
GE_INLINE void convert(Complex<T>& to, From from) {
  to = {T(number(from)), 0};
}
template <class T, class U>
GE_INLINE void convert(Complex<T>& to, Complex<U> from) {
  to = {T(from.real), T(from.imaginary)};
}

// Converts as many elements as the processor has an instruction for, and gives their number.
template <class To, class From>
GE_INLINE intptr_t convert_vectors(To*, const From*, intptr_t) {
  return 0;
}
#if defined(__AVX2__)
GE_INLINE intptr_t convert_vectors(float* to, const Half* from, intptr_t count) {
  count -= count % kLanes<float>;
  for (intptr_t i = 0; i < count; i += kLanes<float>) store(to + i, load_halves(from + i));
  return count;
}
GE_INLINE intptr_t convert_vectors(Half* to, const float* from, intptr_t count) {
  count -= count % kLanes<float>;
  for (intptr_t i = 0; i < count; i += kLanes<float>) store_halves(to + i, load(from + i));
  return count;
}
#endif

template <class From, class To>
void cast_loop(char** args, const intptr_t* counts, const intptr_t* steps, void*) {
  const intptr_t count = counts[0], from_step = steps[0], to_step = steps[1];
  char *const from = args[0], *const to = args[1];
  intptr_t i = 0;
  if (from_step == sizeof(From) && to_step == sizeof(To)) {
    i = convert_vectors((To*)to, (const From*)from, count);
    // Blocks of a fixed length, which the compiler turns into vector code.
    constexpr int block = kVectorBytes / smaller(sizeof(From), sizeof(To));
    for (; i + block <= count; i += block) {
      To converted[block];
      for (int j = 0; j < block; ++j) convert(converted[j], ((const From*)from)[i + j]);
      memcpy((To*)to + i, converted, sizeof converted);
    }
  }
  for (; i < count; ++i) convert(*(To*)(to + i * to_step), *(const From*)(from + i * from_step));
}

template <class... Types>
struct CastTable {
  template <class From>
  static constexpr ge_loop kFrom[] = {cast_loop<From, Types>...};
  static constexpr const ge_loop* kRows[] = {kFrom<Types>...};
};

// In the order of ge_dtype.
using Casts = CastTable<Bool, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t,
                        uint64_t, Half, float, double, Complex<float>, Complex<double>>;

}  // namespace
