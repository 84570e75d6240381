/* Tells ThreadSanitizer how free-threaded Python orders threads, which it can't see in an
 * interpreter that was built without it. `make check-free-threads` puts this in every extension.
 *
 * - A critical section is a lock. A thread that waits in one loses it and regains it unseen, and
 *   learns what others did there when it next passes through the lock below.
 * - The interpreter hands objects and their memory from thread to thread by atomics of its own. So
 *   making or freeing an object counts as passing through one lock for the process. A race is
 *   found if neither thread did that between the two accesses, which is why the tests repeat calls.
 */
#ifndef __cplusplus /* the SIMD kernels use no Python */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <sanitizer/tsan_interface.h>

#define GE_TSAN_PROCESS_LOCK (&PyBaseObject_Type)

static inline void ge_tsan_begin(PyCriticalSection* section, PyObject* item) {
  PyCriticalSection_Begin(section, item);
  __tsan_acquire(&item->ob_mutex);
}

static inline void ge_tsan_end(PyCriticalSection* section) {
  if (section->_cs_mutex) __tsan_release(section->_cs_mutex); /* none if it had the lock already */
  __tsan_release(GE_TSAN_PROCESS_LOCK);
  PyCriticalSection_End(section);
}

static inline void ge_tsan_begin2(PyCriticalSection2* section, PyObject* a, PyObject* b) {
  PyCriticalSection2_Begin(section, a, b);
  __tsan_acquire(&a->ob_mutex);
  __tsan_acquire(&b->ob_mutex);
}

static inline void ge_tsan_end2(PyCriticalSection2* section) {
  if (section->_cs_base._cs_mutex) __tsan_release(section->_cs_base._cs_mutex);
  if (section->_cs_mutex2) __tsan_release(section->_cs_mutex2);
  PyCriticalSection2_End(section);
}

/* What a thread did with an object comes before another frees it. */
static inline void ge_tsan_decref(PyObject* item) {
  if (!item || _Py_IsImmortal(item)) return;
  if (!_Py_IsOwnedByCurrentThread(item) || _Py_atomic_load_ssize_relaxed(&item->ob_ref_shared))
    __tsan_release(GE_TSAN_PROCESS_LOCK);
  Py_DECREF(item);
}

#undef Py_DECREF
#undef Py_XDECREF
#define Py_DECREF(item) ge_tsan_decref((PyObject*)(item))
#define Py_XDECREF(item) ge_tsan_decref((PyObject*)(item))
#define PyCriticalSection_Begin ge_tsan_begin
#define PyCriticalSection_End ge_tsan_end
#define PyCriticalSection2_Begin ge_tsan_begin2
#define PyCriticalSection2_End ge_tsan_end2

static PyMemAllocatorEx ge_tsan_allocator;

static inline void ge_tsan_pass(void) {
  __tsan_release(GE_TSAN_PROCESS_LOCK);
  __tsan_acquire(GE_TSAN_PROCESS_LOCK);
}

static int ge_tsan_trace(PyObject* item, PyRefTracerEvent event, void* unused) {
  ge_tsan_pass();
  return 0;
}

static void ge_tsan_free(void* context, void* memory) {
  ge_tsan_pass();
  ge_tsan_allocator.free(context, memory);
}

/* The first extension to be loaded does it for all. */
__attribute__((constructor)) static void ge_tsan_start(void) {
  void* unused;
  if (PyRefTracer_GetTracer(&unused)) return;
  PyRefTracer_SetTracer(ge_tsan_trace, NULL);
  PyMem_GetAllocator(PYMEM_DOMAIN_OBJ, &ge_tsan_allocator);
  PyMemAllocatorEx watched = ge_tsan_allocator;
  watched.free = ge_tsan_free;
  PyMem_SetAllocator(PYMEM_DOMAIN_OBJ, &watched);
}
#endif
