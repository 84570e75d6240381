/* Which builds of the SIMD kernels this processor can run. */
#ifndef GE_USABLE_TIERS_H
#define GE_USABLE_TIERS_H

#include "tier.h"

extern const ge_tier ge_tier_baseline, ge_tier_avx2, ge_tier_avx512;

/* Writes the tiers that this processor runs, slowest first, and returns their count. */
static inline int ge_usable_tiers(const ge_tier* tiers[GE_MAX_TIERS]) {
  int count = 0;
  tiers[count++] = &ge_tier_baseline;
#if GE_X86_TIERS
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return count;
  tiers[count++] = &ge_tier_avx2;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw"))
    tiers[count++] = &ge_tier_avx512;
#endif
  return count;
}

#endif
