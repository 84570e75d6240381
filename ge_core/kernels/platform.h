/* What depends on the processor or on the interpreter's version. */
#ifndef GE_PLATFORM_H
#define GE_PLATFORM_H

#include <Python.h>
#include <time.h>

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

/* PyErr_Occurred without the GIL: only its own thread writes this field. */
static inline int ge_exception_pending(void) {
  PyThreadState* thread = PyGILState_GetThisThreadState();
#if PY_VERSION_HEX >= 0x030C0000
  return thread->current_exception != NULL;
#else
  return thread->curexc_type != NULL;
#endif
}

/* Good to a few milliseconds, and cheap enough to read at every trip of a loop. */
static inline int64_t ge_coarse_milliseconds(void) {
  struct timespec now;
#ifdef CLOCK_MONOTONIC_COARSE
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
#else
  clock_gettime(CLOCK_MONOTONIC, &now);
#endif
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* The value of a float, a complex or a NumPy scalar follows the object's head. */
static inline char* ge_scalar_data(PyObject* scalar) { return (char*)(scalar + 1); }

/* Makes calls of `object` go to the vectorcallfunc stored at `field`, inside it. Cython can't ask
 * for that, and before Python 3.12 a subclass doesn't inherit it. */
static inline void ge_enable_vectorcall(PyObject* object, void* field) {
  Py_TYPE(object)->tp_vectorcall_offset = (char*)field - (char*)object;
  Py_TYPE(object)->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
}

/* Evaluates `condition` until it holds, at most 64 times, each time from a copy of its code. */
#define GE_ANY_OF_4(condition) ((condition) || (condition) || (condition) || (condition))
#define GE_ANY_OF_64(condition) \
  GE_ANY_OF_4(GE_ANY_OF_4(GE_ANY_OF_4(__builtin_expect(condition, 0))))

#endif
