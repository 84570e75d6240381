// The exponential of non-positive numbers, and the activations built on it.
//
// Error: under 4 units in the last place, except that a result below twice the smallest normal
// number may come out as zero. NaN gives NaN.
#pragma once

#include "simd.hpp"

namespace {

template <class T>
struct ExpConstants;
template <>
struct ExpConstants<float> {
  static constexpr int kMantissaBits = 23, kBias = 127, kDegree = 7;
  static constexpr float kLowest = -87.0f;
  // ln 2 in two parts; the first has few enough bits that n times it is exact.
  static constexpr float kLn2High = 0x1.62ep-1f, kLn2Low = 0x1.0bfbe8p-15f;
};
template <>
struct ExpConstants<double> {
  static constexpr int kMantissaBits = 52, kBias = 1023, kDegree = 13;
  static constexpr double kLowest = -708.0;
  static constexpr double kLn2High = 0x1.62e42fefp-1, kLn2Low = 0x1.473de6af278edp-34;
};

constexpr double taylor_coefficient(int factor, int k) {
  return k == 0 ? 1.0 : taylor_coefficient(factor, k - 1) * factor / k;
}

template <int Exponent, class V>
GE_INLINE V raised(V r) {
  if constexpr (Exponent == 1) {
    return r;
  } else {
    return raised<Exponent / 2>(r) * raised<Exponent / 2>(r);
  }
}

// Terms [First, First + Count) of the series of e^(Factor r) - 1, divided by r^First. Halving the
// range at each step (Estrin's scheme) has less latency than Horner's rule.
template <class T, int Factor, int First, int Count>
GE_INLINE Vec<T> taylor_terms(Vec<T> r) {
  constexpr int half = Count / 2;
  if constexpr (Count == 1) {
    return splat(T(taylor_coefficient(Factor, First)));
  } else if constexpr (First + half > ExpConstants<T>::kDegree) {
    return taylor_terms<T, Factor, First, half>(r);
  } else if constexpr (First == 0 && Count == 2) {
    return r * T(Factor);
  } else {
    return mul_add(taylor_terms<T, Factor, First + half, half>(r), raised<half>(r),
                   taylor_terms<T, Factor, First, half>(r));
  }
}

// e^(Factor x), where that exponent isn't positive, as scale * (1 + excess) with `scale` a power of
// two. Without `Relative`, tiny results are accurate only next to 1, which saves a step.
template <class T, int Factor, bool Relative = true>
struct SplitExp {
  Vec<T> scale, excess;

  GE_INLINE explicit SplitExp(Vec<T> x) {
    using C = ExpConstants<T>;
    const auto underflows = x * T(Factor) < C::kLowest;
    // Adding this leaves round(exponent / ln 2) + bias in the low mantissa bits.
    const Vec<T> rounder = splat(T(3 * (int64_t(1) << (C::kMantissaBits - 1)) + C::kBias));
    const Vec<T> shifted = mul_add(x, splat(T(Factor * 1.4426950408889634)), rounder);
    const Vec<T> n = shifted - rounder;
    Vec<T> r = mul_add(n, splat(-(C::kLn2High + (Relative ? 0 : C::kLn2Low)) / Factor), x);
    if constexpr (Relative) r = mul_add(n, splat(-C::kLn2Low / Factor), r);
    excess = underflows ? Vec<T>{} : taylor_terms<T, Factor, 0, 16>(r);
    scale = underflows ? Vec<T>{} : Vec<T>(Bits<T>(shifted) << C::kMantissaBits);
  }

  GE_INLINE Vec<T> plus(T addend) const { return mul_add(scale, excess, scale + addend); }
  GE_INLINE Vec<T> value() const { return mul_add(scale, excess, scale); }
};

template <class T>
GE_INLINE Vec<T> exp_nonpositive(Vec<T> x) {
  return SplitExp<T, 1>(x).value();
}

template <class T>
GE_INLINE Vec<T> relu(Vec<T> x) {
  // -0.0 gives 0.0, as does the fmax that clang makes of this on NEON in some loops.
  return x <= 0 ? Vec<T>{} : x;
}

template <class T>
GE_INLINE Vec<T> sigmoid(Vec<T> x) {
  const Vec<T> e = SplitExp<T, -1>(magnitude<T>(x)).value();
  return (x < 0 ? e : splat(T(1))) / (e + 1);
}

template <class T>
GE_INLINE Vec<T> hyperbolic_tangent(Vec<T> x) {
  // Working with e^y - 1 keeps the relative error small near zero.
  const SplitExp<T, -2, false> e(magnitude<T>(x));
  const Vec<T> below_one = mul_add(-e.scale, e.excess, 1 - e.scale);
  return Vec<T>(Bits<T>(below_one / e.plus(1)) | sign_bits<T>(x));
}

}  // namespace
