// The vector type of the tier being built. Intrinsics appear only here and in integers.hpp.
//
// Everything in the kernel headers sits in an unnamed namespace and uses no standard-library
// template, so the linker can never hand one tier's code to another.
#pragma once

#include <stdint.h>
#include <string.h>

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#else
#error "ge_core needs x86-64 or AArch64"
#endif

#define GE_INLINE inline __attribute__((always_inline))
#define GE_UNROLL _Pragma("GCC unroll 24")
#if defined(__clang__)  // unrolled, it keeps the row pointers on the stack
#define GE_UNROLL_DEPTH _Pragma("nounroll")
#else
#define GE_UNROLL_DEPTH _Pragma("GCC unroll 2")
#endif

namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(__SSE2__)
constexpr int kVectorBytes = 16, kRegisters = 16;
#else
constexpr int kVectorBytes = 16, kRegisters = 32;
#endif

typedef float Floats __attribute__((vector_size(kVectorBytes)));
typedef double Doubles __attribute__((vector_size(kVectorBytes)));
typedef uint32_t Words __attribute__((vector_size(kVectorBytes)));
typedef uint64_t LongWords __attribute__((vector_size(kVectorBytes)));

template <class T>
struct VectorOf;
template <>
struct VectorOf<float> {
  using Values = Floats;
  using Bits = Words;
};
template <>
struct VectorOf<double> {
  using Values = Doubles;
  using Bits = LongWords;
};

template <class T>
using Vec = typename VectorOf<T>::Values;
template <class T>
using Bits = typename VectorOf<T>::Bits;
template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T>
GE_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};  // unlike adding zero, this keeps the sign of -0.0
}

template <class T>
GE_INLINE Vec<T> load(const T* source) {
  Vec<T> values;
  memcpy(&values, source, sizeof values);
  return values;
}

template <class T>
GE_INLINE void store(T* target, Vec<T> values) {
  memcpy(target, &values, sizeof values);
}

#if defined(__AVX512F__)
GE_INLINE Floats mul_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
GE_INLINE Doubles mul_add(Doubles a, Doubles b, Doubles c) { return _mm512_fmadd_pd(a, b, c); }
GE_INLINE Floats square_root(Floats x) { return _mm512_maskz_sqrt_ps(0xffff, x); }
GE_INLINE Doubles square_root(Doubles x) { return _mm512_maskz_sqrt_pd(0xff, x); }
#elif defined(__AVX2__)
GE_INLINE Floats mul_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
GE_INLINE Doubles mul_add(Doubles a, Doubles b, Doubles c) { return _mm256_fmadd_pd(a, b, c); }
GE_INLINE Floats square_root(Floats x) { return _mm256_sqrt_ps(x); }
GE_INLINE Doubles square_root(Doubles x) { return _mm256_sqrt_pd(x); }
#elif defined(__SSE2__)
GE_INLINE Floats mul_add(Floats a, Floats b, Floats c) { return a * b + c; }
GE_INLINE Doubles mul_add(Doubles a, Doubles b, Doubles c) { return a * b + c; }
GE_INLINE Floats square_root(Floats x) { return _mm_sqrt_ps(x); }
GE_INLINE Doubles square_root(Doubles x) { return _mm_sqrt_pd(x); }
#else
GE_INLINE Floats mul_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
GE_INLINE Doubles mul_add(Doubles a, Doubles b, Doubles c) { return vfmaq_f64(c, a, b); }
GE_INLINE Floats square_root(Floats x) { return vsqrtq_f32(x); }
GE_INLINE Doubles square_root(Doubles x) { return vsqrtq_f64(x); }
#endif

// The first `count` lanes from memory, the rest `fill`. Reads nothing past them.
template <class T>
GE_INLINE Vec<T> load_first(const T* source, int count, T fill = 0) {
  Vec<T> values = splat(fill);
#if defined(__AVX512F__)
  const unsigned mask = (1u << count) - 1;
  if constexpr (sizeof(T) == 4) {
    return _mm512_mask_loadu_ps(values, mask, source);
  } else {
    return _mm512_mask_loadu_pd(values, mask, source);
  }
#elif defined(__AVX2__)
  if constexpr (sizeof(T) == 4) {
    const auto mask = Words{0, 1, 2, 3, 4, 5, 6, 7} < uint32_t(count);
    return mask ? Floats(_mm256_maskload_ps(source, __m256i(mask))) : values;
  } else {
    const auto mask = LongWords{0, 1, 2, 3} < uint64_t(count);
    return mask ? Doubles(_mm256_maskload_pd(source, __m256i(mask))) : values;
  }
#else
  GE_UNROLL
  for (int lane = 0; lane < kLanes<T>; ++lane)
    if (lane < count) values[lane] = source[lane];
  return values;
#endif
}

// Stores the first `count` lanes, where count < kLanes. Masked stores are slower on AMD.
template <class T>
GE_INLINE void store_first(T* target, Vec<T> values, int count) {
  T lanes[kLanes<T>];
  store(lanes, values);
  int done = 0;
  GE_UNROLL
  for (int piece = kLanes<T> / 2; piece > 0; piece /= 2) {
    if (count & piece) {
      memcpy(target + done, lanes + done, piece * sizeof(T));
      done += piece;
    }
  }
}

// A vector is made of 16-byte pieces. Shuffles within the pieces are the cheap ones.
template <class T>
constexpr int kPieceLanes = 16 / sizeof(T);

// A vector whose piece n is read at `source + n * step`.
template <class T>
GE_INLINE Vec<T> load_pieces(const char* source, [[maybe_unused]] int64_t step) {
#if defined(__AVX2__)
  const auto pair = [=](int n) {
    const auto piece = [=](int i) { return _mm_loadu_ps((const float*)(source + i * step)); };
    return _mm256_insertf128_ps(_mm256_castps128_ps256(piece(n)), piece(n + 1), 1);
  };
#if defined(__AVX512F__)
  return Vec<T>(_mm512_insertf32x8(_mm512_castps256_ps512(pair(0)), pair(2), 1));
#else
  return Vec<T>(pair(0));
#endif
#else
  return load(reinterpret_cast<const T*>(source));
#endif
}

// In each piece, alternates the lanes of the low halves of `a` and `b`, or of the high halves.
#if defined(__AVX512F__)
GE_INLINE Floats zip_low(Floats a, Floats b) { return _mm512_maskz_unpacklo_ps(0xffff, a, b); }
GE_INLINE Floats zip_high(Floats a, Floats b) { return _mm512_maskz_unpackhi_ps(0xffff, a, b); }
GE_INLINE Doubles zip_low(Doubles a, Doubles b) { return _mm512_maskz_unpacklo_pd(0xff, a, b); }
GE_INLINE Doubles zip_high(Doubles a, Doubles b) { return _mm512_maskz_unpackhi_pd(0xff, a, b); }
#elif defined(__AVX2__)
GE_INLINE Floats zip_low(Floats a, Floats b) { return _mm256_unpacklo_ps(a, b); }
GE_INLINE Floats zip_high(Floats a, Floats b) { return _mm256_unpackhi_ps(a, b); }
GE_INLINE Doubles zip_low(Doubles a, Doubles b) { return _mm256_unpacklo_pd(a, b); }
GE_INLINE Doubles zip_high(Doubles a, Doubles b) { return _mm256_unpackhi_pd(a, b); }
#elif defined(__SSE2__)
GE_INLINE Floats zip_low(Floats a, Floats b) { return _mm_unpacklo_ps(a, b); }
GE_INLINE Floats zip_high(Floats a, Floats b) { return _mm_unpackhi_ps(a, b); }
GE_INLINE Doubles zip_low(Doubles a, Doubles b) { return _mm_unpacklo_pd(a, b); }
GE_INLINE Doubles zip_high(Doubles a, Doubles b) { return _mm_unpackhi_pd(a, b); }
#else
GE_INLINE Floats zip_low(Floats a, Floats b) { return vzip1q_f32(a, b); }
GE_INLINE Floats zip_high(Floats a, Floats b) { return vzip2q_f32(a, b); }
GE_INLINE Doubles zip_low(Doubles a, Doubles b) { return vzip1q_f64(a, b); }
GE_INLINE Doubles zip_high(Doubles a, Doubles b) { return vzip2q_f64(a, b); }
#endif

// Reads one piece from each of kLanes rows, `step` bytes apart. Lane r of columns[c] is element c
// of row r.
template <class T>
GE_INLINE void load_columns(const char* source, int64_t step, Vec<T>* columns) {
  const auto rows = [=](int r) { return load_pieces<T>(source + r * step, kPieceLanes<T> * step); };
  const Vec<T> first = rows(0), second = rows(1);
  if constexpr (kPieceLanes<T> == 2) {
    columns[0] = zip_low(first, second), columns[1] = zip_high(first, second);
  } else {
    const Vec<T> third = rows(2), fourth = rows(3);
    const Vec<T> even_low = zip_low(first, third), even_high = zip_high(first, third);
    const Vec<T> odd_low = zip_low(second, fourth), odd_high = zip_high(second, fourth);
    columns[0] = zip_low(even_low, odd_low), columns[1] = zip_high(even_low, odd_low);
    columns[2] = zip_low(even_high, odd_high), columns[3] = zip_high(even_high, odd_high);
  }
}

// The first `count` lanes from elements `step` bytes apart, and the rest zero.
template <class T>
GE_INLINE Vec<T> load_strided(const char* source, int64_t step, int count = kLanes<T>) {
  Vec<T> values{};
  GE_UNROLL
  for (int lane = 0; lane < kLanes<T>; ++lane)
    if (lane < count) values[lane] = *reinterpret_cast<const T*>(source + lane * step);
  return values;
}

// Between float and half precision, a vector at a time, where the processor has instructions.
#if defined(__AVX512F__)
GE_INLINE Floats load_halves(const void* source) {
  return _mm512_maskz_cvtph_ps(0xffff, _mm256_loadu_si256((const __m256i*)source));
}
GE_INLINE void store_halves(void* target, Floats x) {
  _mm256_storeu_si256((__m256i*)target, _mm512_maskz_cvtps_ph(0xffff, x, 0));
}
#elif defined(__AVX2__)
GE_INLINE Floats load_halves(const void* source) {
  return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*)source));
}
GE_INLINE void store_halves(void* target, Floats x) {
  _mm_storeu_si128((__m128i*)target, _mm256_cvtps_ph(x, 0));
}
#endif

// Combines all lanes pairwise.
template <class T, class Combine>
GE_INLINE T fold_lanes(Vec<T> values, Combine combine) {
  T lanes[kLanes<T>];
  store(lanes, values);
  GE_UNROLL
  for (int half = kLanes<T> / 2; half > 0; half /= 2) {
    GE_UNROLL
    for (int lane = 0; lane < half; ++lane) lanes[lane] = combine(lanes[lane], lanes[lane + half]);
  }
  return lanes[0];
}

template <class T>
GE_INLINE T sum_lanes(Vec<T> values) {
  return fold_lanes<T>(values, [](T a, T b) { return a + b; });
}

template <class T>
GE_INLINE Bits<T> sign_bits(Vec<T> x) {
  return Bits<T>(x) & Bits<T>(splat(T(-0.0)));
}

template <class T>
GE_INLINE Vec<T> magnitude(Vec<T> x) {
  return Vec<T>(Bits<T>(x) ^ sign_bits<T>(x));
}

template <class T>
constexpr T smaller(T a, T b) {
  return b < a ? b : a;
}

}  // namespace
