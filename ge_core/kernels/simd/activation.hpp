// The exponential of non-positive numbers, and the activations built on it.
//
// Error: under 4 units in the last place, except that a result below twice the smallest normal
// number may come out as zero. NaN gives NaN. erf, in float, is within 8 units.
#pragma once

#include "simd.hpp"
#include "tier.h"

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

// From the constant term up. Taking the terms in pairs halves the latency of Horner's rule.
template <class T, class... Rest>
GE_INLINE Vec<T> polynomial(Vec<T> x, T constant, T linear, Rest... rest) {
  const Vec<T> pair = mul_add(x, splat(linear), splat(constant));
  if constexpr (sizeof...(rest) == 0) {
    return pair;
  } else if constexpr (sizeof...(rest) == 1) {
    return mul_add(splat(T(rest))..., x * x, pair);
  } else {
    return mul_add(polynomial<T>(x, rest...), x * x, pair);
  }
}

// -log(erfc) in float, for size >= 0. It gives erfc within 1e-7, or 4e-4 of itself if that is less,
// and 0 beyond 4.
GE_INLINE Floats tail_exponent(Floats size) {
  const Floats fitted =
      size * polynomial<float>(size, 1.12838329f, 0.636547508f, 0.103184908f, -0.02021434f,
                               0.00129885218f, 0.000550212216f, -0.000157952918f, 1.32000454e-05f);
  return size > 4 ? splat(__builtin_inff()) : fitted;
}

GE_INLINE Floats tail_of(Floats exponent) { return SplitExp<float, -1, false>(exponent).value(); }

template <class T>
GE_INLINE Vec<T> error_function(Vec<T> x) {
  if constexpr (sizeof(T) == 8) {
    for (int lane = 0; lane < kLanes<T>; ++lane) x[lane] = __builtin_erf(x[lane]);
    return x;
  } else {
    const Vec<T> size = magnitude<T>(x);
    const Vec<T> near_zero =
        size * polynomial<T>(x * x, 1.12837917f, -0.376126271f, 0.112836002f, -0.0268544464f,
                             0.0051895384f, -0.000802086566f, 7.88919409e-05f);
    return Vec<T>(Bits<T>(size < 1 ? near_zero : 1 - tail_of(tail_exponent(size))) |
                  sign_bits<T>(x));
  }
}

// By erfc, since 1 + erf loses the negative tail. It has two halves, for `activate_all`.
template <class T>
GE_INLINE Vec<T> gelu_begun(Vec<T> x) {
  const Vec<T> size = magnitude<T>(x) * T(0.7071067811865476);
  if constexpr (sizeof(T) == 8) {
    return size;
  } else {
    return tail_exponent(size);
  }
}

template <class T>
GE_INLINE Vec<T> gelu_ended(Vec<T> x, Vec<T> tail) {
  if constexpr (sizeof(T) == 8) {
    for (int lane = 0; lane < kLanes<T>; ++lane) tail[lane] = __builtin_erfc(tail[lane]);
  } else {
    tail = tail_of(tail);
  }
  return x * T(0.5) * (x < 0 ? tail : 2 - tail);
}

template <class T>
GE_INLINE Vec<T> gelu(Vec<T> x) {
  return gelu_ended<T>(x, gelu_begun<T>(x));
}

// (1 + tanh y) / 2 is the sigmoid of 2y.
template <class T>
GE_INLINE Vec<T> gelu_tanh(Vec<T> x) {
  constexpr double twice = 1.5957691216057308;
  return x * sigmoid<T>(x * polynomial<T>(x * x, twice, T(twice * 0.044715)));
}

template <class T>
GE_INLINE Vec<T> hard_swish(Vec<T> x) {
  Vec<T> gate = mul_add(x, splat(T(1) / 6), splat(T(0.5)));
  gate = gate > 0 ? gate : Vec<T>{};
  return x * (gate < 1 ? gate : splat(T(1)));
}

template <class T>
GE_INLINE Vec<T> silu(Vec<T> x) {
  return x * sigmoid<T>(x);
}

template <class T>
GE_INLINE Vec<T> leaky_relu(Vec<T> x, Vec<T> slope) {
  return x < 0 ? x * slope : x;
}

template <class T>
struct Activation {
  int kind;
  T low, high, slope;

  GE_INLINE Activation(const ge_activation& given = {})
      : kind(given.kind), low(given.low), high(given.high), slope(given.slope) {}

  GE_INLINE Vec<T> clipped(Vec<T> x) const {
    x = x <= low ? splat(low) : x;  // as relu does it
    return splat(high) < x ? splat(high) : x;
  }
};

// In place. It is one loop for each kind, so that the vectors' long chains overlap.
template <class T>
__attribute__((noinline)) void activate_all(const Activation<T> activation, Vec<T>* values,
                                            int count) {
  const int kind = activation.kind;
  const auto apply = [=](auto function) __attribute__((always_inline)) {
    for (int i = 0; i < count; ++i) values[i] = function(values[i]);
  };
  if (kind == GE_CLIP) apply([=](Vec<T> x) { return activation.clipped(x); });
  if (kind == GE_LEAKY_RELU)
    apply([=](Vec<T> x) { return leaky_relu<T>(x, splat(activation.slope)); });
  if (kind == GE_SILU) apply([](Vec<T> x) { return silu<T>(x); });
  if (kind == GE_HARD_SWISH) apply([](Vec<T> x) { return hard_swish<T>(x); });
  if (kind == GE_SIGMOID) apply([](Vec<T> x) { return sigmoid<T>(x); });
  if (kind == GE_TANH) apply([](Vec<T> x) { return hyperbolic_tangent<T>(x); });
  if (kind == GE_GELU) {  // its whole chain is too long for the processor to overlap
    Vec<T> begun[count];
    for (int i = 0; i < count; ++i) begun[i] = gelu_begun<T>(values[i]);
    for (int i = 0; i < count; ++i) values[i] = gelu_ended<T>(values[i], begun[i]);
  }
  if (kind == GE_GELU_TANH) apply([](Vec<T> x) { return gelu_tanh<T>(x); });
}

// For the kinds up to GE_HARD_SWISH, which are cheap enough to do in registers: calls `use` with
// the function, so that a loop in it has little to test.
template <class T, class Use>
GE_INLINE void with_cheap_activation(const Activation<T> activation, Use use) {
  if (activation.kind == GE_HARD_SWISH) return use([](Vec<T> x) { return hard_swish<T>(x); });
  use([=](Vec<T> x) { return activation.kind == GE_CLIP ? activation.clipped(x) : x; });
}

}  // namespace
