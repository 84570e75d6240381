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

constexpr double inverse_factorial(int n) { return n < 2 ? 1.0 : inverse_factorial(n - 1) / n; }

// The sum of r^(k - First) / k! for k from First to the degree, two terms a step to cut latency.
template <class T, int First>
GE_INLINE Vec<T> taylor_tail(Vec<T> r, Vec<T> r_squared) {
  constexpr T even = inverse_factorial(First), odd = inverse_factorial(First + 1);
  const Vec<T> pair = mul_add(r, splat(odd), splat(even));
  if constexpr (First + 1 == ExpConstants<T>::kDegree) {
    return pair;
  } else {
    return mul_add(taylor_tail<T, First + 2>(r, r_squared), r_squared, pair);
  }
}

// e^x as scale * (1 + excess), where scale is a power of two.
template <class T>
struct SplitExp {
  Vec<T> scale, excess;

  GE_INLINE explicit SplitExp(Vec<T> x) {
    using C = ExpConstants<T>;
    const auto underflows = x < C::kLowest;
    // Adding this leaves round(x / ln 2) + bias in the low mantissa bits.
    const Vec<T> rounder = splat(T(3 * (int64_t(1) << (C::kMantissaBits - 1)) + C::kBias));
    const Vec<T> shifted = mul_add(x, splat(T(1.4426950408889634)), rounder);
    const Vec<T> n = shifted - rounder;
    const Vec<T> r = mul_add(n, splat(-C::kLn2Low), mul_add(n, splat(-C::kLn2High), x));
    const Vec<T> r_squared = r * r;
    excess = underflows ? Vec<T>{} : mul_add(taylor_tail<T, 2>(r, r_squared), r_squared, r);
    scale = underflows ? Vec<T>{} : Vec<T>(Bits<T>(shifted) << C::kMantissaBits);
  }
};

template <class T>
GE_INLINE Vec<T> exp_nonpositive(Vec<T> x) {
  const SplitExp<T> e(x);
  return mul_add(e.scale, e.excess, e.scale);
}

template <class T>
GE_INLINE Vec<T> relu(Vec<T> x) {
  return Vec<T>{} > x ? Vec<T>{} : x;
}

template <class T>
GE_INLINE Vec<T> sigmoid(Vec<T> x) {
  const Vec<T> e = exp_nonpositive<T>(-magnitude<T>(x));
  return (x < 0 ? e : splat(T(1))) / (e + 1);
}

template <class T>
GE_INLINE Vec<T> hyperbolic_tangent(Vec<T> x) {
  // Working with e^y - 1 keeps the relative error small near zero.
  const SplitExp<T> e(magnitude<T>(x) * -2);
  const Vec<T> minus_one = mul_add(e.scale, e.excess, e.scale - 1);
  const Vec<T> plus_one = mul_add(e.scale, e.excess, e.scale + 1);
  return Vec<T>(Bits<T>(magnitude<T>(minus_one) / plus_one) | sign_bits<T>(x));
}

}  // namespace
