/* Which builds of the SIMD kernels this processor can run. */
#ifndef GE_USABLE_TIERS_H
#define GE_USABLE_TIERS_H

#include "tier.h"

#if GE_X86_TIERS
#include <cpuid.h>
#endif

extern const ge_tier ge_tier_baseline, ge_tier_avx2, ge_tier_avx512;

/* Writes the tiers that this processor runs, slowest first, and returns their count. */
static inline int ge_usable_tiers(const ge_tier* tiers[GE_MAX_TIERS]) {
  int count = 0;
  tiers[count++] = &ge_tier_baseline;
#if GE_X86_TIERS
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return count;
  unsigned a, b, c, d;
  if (!__get_cpuid(1, &a, &b, &c, &d) || !(c & bit_F16C)) return count;
  tiers[count++] = &ge_tier_avx2;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw"))
    tiers[count++] = &ge_tier_avx512;
#endif
  return count;
}

/* Whether this processor has VNNI for the vectors of a tier that it runs. */
static inline int ge_has_vnni(const ge_tier* tier) {
#if GE_X86_TIERS
  unsigned a, b, c, d;
  if (tier == &ge_tier_baseline || !__get_cpuid_count(7, 0, &a, &b, &c, &d)) return 0;
  if (tier == &ge_tier_avx512) return c >> 11 & 1;
  return a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1;
#else
  return 0;
#endif
}

#endif
