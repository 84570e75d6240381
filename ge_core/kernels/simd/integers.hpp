// Vectors of small integers for the tier being built. As in simd.hpp, intrinsics stay in here.
#pragma once

#include "simd.hpp"

// Keeps the compiler from putting off additions, for which it would run out of registers.
#if defined(__SSE2__)
#define GE_IN_REGISTER(vector) asm("" : "+v"(vector))
#else
#define GE_IN_REGISTER(vector) asm("" : "+w"(vector))
#endif

namespace {

typedef int32_t Ints __attribute__((vector_size(kVectorBytes)));
typedef int16_t Shorts __attribute__((vector_size(kVectorBytes)));
constexpr int kIntLanes = kLanes<float>;

template <class V>
GE_INLINE V load_as(const void* source) {
  V values;
  memcpy(&values, source, sizeof values);
  return values;
}

#if defined(__SSE2__)
GE_INLINE __m128i eight_bytes(const void* source) {
  return _mm_loadl_epi64((const __m128i*)source);
}
GE_INLINE __m128i sixteen_bytes(const void* source) { return load_as<__m128i>(source); }
#endif

// widened_weights: 2 * kIntLanes signed bytes. widened_bytes: kIntLanes unsigned ones.
// pair_products: each lane is the sum of the products of its two halves, which can't saturate.
// store_low_bytes: of each lane, which must be from 0 to 255.
#if defined(__AVX512F__)
GE_INLINE Shorts widened_weights(const int8_t* source) {
  return Shorts(_mm512_cvtepi8_epi16(load_as<__m256i>(source)));
}
GE_INLINE Ints widened_bytes(const uint8_t* source) {
  return Ints(_mm512_maskz_cvtepu8_epi32(0xffff, sixteen_bytes(source)));
}
GE_INLINE Ints pair_products(Shorts a, Shorts b) {
  return Ints(_mm512_madd_epi16(__m512i(a), __m512i(b)));
}
GE_INLINE void store_low_bytes(uint8_t* target, Ints values) {
  _mm_storeu_si128((__m128i*)target, _mm512_maskz_cvtepi32_epi8(0xffff, __m512i(values)));
}
#elif defined(__AVX2__)
GE_INLINE Shorts widened_weights(const int8_t* source) {
  return Shorts(_mm256_cvtepi8_epi16(sixteen_bytes(source)));
}
GE_INLINE Ints widened_bytes(const uint8_t* source) {
  return Ints(_mm256_cvtepu8_epi32(eight_bytes(source)));
}
GE_INLINE Ints pair_products(Shorts a, Shorts b) {
  return Ints(_mm256_madd_epi16(__m256i(a), __m256i(b)));
}
GE_INLINE void store_low_bytes(uint8_t* target, Ints values) {
  const __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128(__m256i(values)),
                                         _mm256_extracti128_si256(__m256i(values), 1));
  _mm_storel_epi64((__m128i*)target, _mm_packus_epi16(shorts, shorts));
}
#elif defined(__SSE2__)
GE_INLINE Shorts widened_weights(const int8_t* source) {
  return Shorts(_mm_unpacklo_epi8(eight_bytes(source), eight_bytes(source))) >> 8;
}
GE_INLINE Ints widened_bytes(const uint8_t* source) {
  const __m128i bytes = _mm_cvtsi32_si128(load_as<int32_t>(source)), zero = {};
  return Ints(_mm_unpacklo_epi16(_mm_unpacklo_epi8(bytes, zero), zero));
}
GE_INLINE Ints pair_products(Shorts a, Shorts b) {
  return Ints(_mm_madd_epi16(__m128i(a), __m128i(b)));
}
GE_INLINE void store_low_bytes(uint8_t* target, Ints values) {
  const __m128i shorts = _mm_packs_epi32(__m128i(values), __m128i(values));
  const int32_t bytes = _mm_cvtsi128_si32(_mm_packus_epi16(shorts, shorts));
  memcpy(target, &bytes, sizeof bytes);
}
#else
GE_INLINE Shorts widened_weights(const int8_t* source) { return vmovl_s8(vld1_s8(source)); }
GE_INLINE Ints widened_bytes(const uint8_t* source) {
  return Ints(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(load_as<uint32_t>(source))))));
}
GE_INLINE Ints pair_products(Shorts a, Shorts b) {
  return vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
}
GE_INLINE void store_low_bytes(uint8_t* target, Ints values) {
  for (int lane = 0; lane < kIntLanes; ++lane) target[lane] = values[lane];
}
#endif

// Eight bytes, each changed by `flip`, as 16-bit numbers.
GE_INLINE void widen_eight(const uint8_t* source, uint8_t flip, int16_t* target) {
#if defined(__SSE2__)
  const __m128i bytes = _mm_xor_si128(eight_bytes(source), _mm_set1_epi8(flip));
  _mm_storeu_si128((__m128i*)target, _mm_unpacklo_epi8(bytes, __m128i{}));
#else
  vst1q_s16(target, vreinterpretq_s16_u16(vmovl_u8(veor_u8(vld1_u8(source), vdup_n_u8(flip)))));
#endif
}

// Adds to each lane the products of its four unsigned bytes in `a` and its signed ones in `b`.
// Only processors with VNNI may run it. It is in assembly so that the tier needs no flag for that.
template <class V>
GE_INLINE void add_quad_products(V& sums, V a, V b) {
#if defined(__AVX512F__)
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#elif defined(__AVX2__)
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
#endif
}

}  // namespace
