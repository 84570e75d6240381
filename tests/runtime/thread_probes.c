/* Kernels and helpers for the tests of signals and of floating-point modes. */
#include <fenv.h>
#include <signal.h>
#include <stdint.h>
#include <time.h>

#include "ge_kernel.h"

/* user_data is {firings so far, the one that raises SIGINT, milliseconds that each takes}. */
int nap(ge_context* c) {
  int64_t* data = ge_user_data(c);
  if (__atomic_add_fetch(data, 1, __ATOMIC_RELAXED) == data[1]) raise(SIGINT);
  if (data[2]) nanosleep(&(struct timespec){0, data[2] * 1000000}, NULL);
  return GE_OK;
}

void round_upward(int is_on) { fesetround(is_on ? FE_UPWARD : FE_TONEAREST); }

void flush_to_zero(int is_on) {
#if defined(__x86_64__)
  __builtin_ia32_ldmxcsr((__builtin_ia32_stmxcsr() & ~0x8040u) | (is_on ? 0x8040u : 0));
#else
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  mode = (mode & ~(UINT64_C(1) << 24)) | (uint64_t)is_on << 24;
  __asm__ volatile("msr fpcr, %0" : : "r"(mode));
#endif
}
