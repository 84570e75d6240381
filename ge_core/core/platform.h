/* What depends on the processor, the system's threads or the interpreter's version. */
#ifndef GE_PLATFORM_H
#define GE_PLATFORM_H

#include <Python.h>
#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <time.h>

/* PyErr_Occurred without the GIL: only its own thread writes this field. */
static inline int ge_exception_pending(void) {
  PyThreadState* thread = PyGILState_GetThisThreadState();
  if (!thread) return 0; /* the interpreter has ended under a thread that is still at work */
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

static inline int64_t ge_nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* The system's, which unlike pthread's doesn't pass to the next thread. Asking for it is slow. */
static inline unsigned long ge_thread_id(void) {
  static __thread unsigned long id;
  return id ? id : (id = PyThread_get_thread_native_id());
}

/* From then on, any other thread that asks for the GIL never returns. */
static inline int ge_is_exiting(void) {
#if PY_VERSION_HEX >= 0x030D0000
  return Py_IsFinalizing();
#else
  return _Py_IsFinalizing();
#endif
}

/* How this thread rounds, and whether it flushes subnormal numbers to zero. Each thread has its own
 * mode. The flags of exceptions that have occurred are no part of it. */
#if defined(__x86_64__)
#define GE_MXCSR_FLAGS 0x3fu
static inline uint64_t ge_float_mode(void) {
  uint16_t x87; /* fesetround sets both units, and fegetround may read either */
  __asm__ volatile("fnstcw %0" : "=m"(x87));
  return (uint64_t)x87 << 32 | (__builtin_ia32_stmxcsr() & ~GE_MXCSR_FLAGS);
}
static inline void ge_set_float_mode(uint64_t mode) {
  const uint16_t x87 = (uint16_t)(mode >> 32);
  __asm__ volatile("fldcw %0" : : "m"(x87));
  __builtin_ia32_ldmxcsr((uint32_t)mode | (__builtin_ia32_stmxcsr() & GE_MXCSR_FLAGS));
}
#elif defined(__aarch64__)
static inline uint64_t ge_float_mode(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
static inline void ge_set_float_mode(uint64_t mode) {
  __asm__ volatile("msr fpcr, %0" : : "r"(mode));
}
#else
static inline uint64_t ge_float_mode(void) { return (uint64_t)fegetround(); }
static inline void ge_set_float_mode(uint64_t mode) { fesetround((int)mode); }
#endif

/* Gives the mode that it replaces. Reading is cheap, and writing is not. */
static inline uint64_t ge_swap_float_mode(uint64_t mode) {
  const uint64_t before = ge_float_mode();
  if (before != mode) ge_set_float_mode(mode);
  return before;
}

/* Reads acquire, writes release, and the others do both. */
#define ge_atomic_read(word) __atomic_load_n(word, __ATOMIC_ACQUIRE)
#define ge_atomic_write(word, value) __atomic_store_n(word, value, __ATOMIC_RELEASE)
#define ge_atomic_swap(word, value) __atomic_exchange_n(word, value, __ATOMIC_ACQ_REL)
#define ge_atomic_add(word, amount) __atomic_add_fetch(word, amount, __ATOMIC_ACQ_REL)
/* These three give the value that the word had. The last writes only if that was `expected`. */
#define ge_atomic_or(word, bits) __atomic_fetch_or(word, bits, __ATOMIC_ACQ_REL)
#define ge_atomic_and(word, bits) __atomic_fetch_and(word, bits, __ATOMIC_ACQ_REL)
#define ge_atomic_replace(word, expected, value) __sync_val_compare_and_swap(word, expected, value)

/* The empty statement keeps GCC from dropping a loop that does nothing else. */
static inline void ge_prefetch(const void* address) {
  __builtin_prefetch(address);
  __asm__ volatile("");
}

static inline void ge_pause(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  __asm__ volatile("yield");
#endif
}

/* After the first few microseconds it offers its core to any thread that is waiting for one. */
static inline void ge_spin_while_equal(const int32_t* word, int32_t value, int64_t nanoseconds) {
  const int64_t start = ge_nanoseconds();
  for (int64_t spent = 0; spent < nanoseconds; spent = ge_nanoseconds() - start) {
    if (spent > 10000) sched_yield();
    for (int i = 0; i < 32; ++i) {
      if (ge_atomic_read(word) != value) return;
      ge_pause();
    }
  }
}

typedef pthread_mutex_t ge_mutex;
typedef pthread_cond_t ge_signal;

static inline void ge_init_mutex(ge_mutex* mutex) { pthread_mutex_init(mutex, NULL); }
static inline void ge_unlock(ge_mutex* mutex) { pthread_mutex_unlock(mutex); }
/* It is held for nanoseconds, and waking from a sleep takes tens of microseconds. */
static inline void ge_lock(ge_mutex* mutex) {
  for (int i = 0; i < 256; ++i) {
    if (pthread_mutex_trylock(mutex) == 0) return;
    ge_pause();
  }
  pthread_mutex_lock(mutex);
}

static inline void ge_init_signal(ge_signal* signal) { pthread_cond_init(signal, NULL); }
static inline void ge_wake_one(ge_signal* signal) { pthread_cond_signal(signal); }
static inline void ge_wake_all(ge_signal* signal) { pthread_cond_broadcast(signal); }
/* A negative time never runs out. */
static inline void ge_sleep(ge_signal* signal, ge_mutex* mutex, int64_t nanoseconds) {
  struct timespec end;
  if (nanoseconds < 0) {
    pthread_cond_wait(signal, mutex);
    return;
  }
  clock_gettime(CLOCK_REALTIME, &end);
  nanoseconds += end.tv_nsec;
  end.tv_sec += nanoseconds / 1000000000;
  end.tv_nsec = nanoseconds % 1000000000;
  pthread_cond_timedwait(signal, mutex, &end);
}

/* The value of a float, a complex or a NumPy scalar follows the object's head. */
static inline char* ge_scalar_data(PyObject* scalar) { return (char*)(scalar + 1); }

static inline PyObject* ge_allocate(PyObject* kind) {
  return ((PyTypeObject*)kind)->tp_alloc((PyTypeObject*)kind, 0);
}

static inline int ge_is_only_reference(PyObject* item) {
#if PY_VERSION_HEX >= 0x030E0000
  return PyUnstable_Object_IsUniquelyReferenced(item);
#elif defined(Py_GIL_DISABLED)
  return 0; /* its count is in two parts, which can't be read together */
#else
  return Py_REFCNT(item) == 1;
#endif
}

/* See _lanes.pxd. */
#ifdef Py_GIL_DISABLED
#define GE_LANE_COUNT 64
#else
#define GE_LANE_COUNT 1
#endif

#ifdef Py_GIL_DISABLED
typedef struct {
  PyObject** items;
  size_t count;
} ge_objects;

static inline int ge_note_if_locked(PyObject* item, void* found) {
  ge_objects* locked = (ge_objects*)found;
  if (!(item->ob_mutex._bits & _Py_LOCKED)) return 1;
  PyObject** items = (PyObject**)realloc(locked->items, (locked->count + 1) * sizeof(PyObject*));
  if (!items) return 0;
  locked->items = items;
  items[locked->count++] = item;
  return 1;
}
#endif

/* For a forked child, while it has one thread. Python hands a contended object's lock straight to a
 * waiting thread, which may have been stopped for the fork before it could use or release it. */
static inline void ge_unlock_objects(void) {
#ifdef Py_GIL_DISABLED
  ge_objects locked = {NULL, 0};
  PyUnstable_GC_VisitObjects(ge_note_if_locked, &locked);
  PyThreadState* thread = PyEval_SaveThread(); /* this suspends its own critical sections */
  for (size_t i = 0; i < locked.count; ++i) locked.items[i]->ob_mutex._bits = 0;
  PyEval_RestoreThread(thread);
  free(locked.items);
#endif
}

/* These three are for lists that never change their length. They need no lock. */
static inline PyObject* ge_list_item(PyObject* list, int index) {
  return ge_atomic_read(&((PyListObject*)list)->ob_item[index]);
}

/* Gives the list's reference to the item that was there. */
static inline PyObject* ge_swap_item(PyObject* list, int index, PyObject* item) {
  PyObject** place = &((PyListObject*)list)->ob_item[index];
  Py_INCREF(item);
#ifdef Py_GIL_DISABLED
  return ge_atomic_swap(place, item);
#else
  PyObject* old = *place;
  *place = item;
  return old;
#endif
}

/* Does nothing unless None is there. */
static inline void ge_offer_item(PyObject* list, int index, PyObject* item) {
  PyObject** place = &((PyListObject*)list)->ob_item[index];
  Py_INCREF(item);
#ifdef Py_GIL_DISABLED
  const int is_taken = ge_atomic_replace(place, Py_None, item) == Py_None;
#else
  const int is_taken = *place == Py_None;
  if (is_taken) *place = item;
#endif
  Py_DECREF(is_taken ? Py_None : item);
}

/* Lets bytecode use the object without writing its reference count, as it does a function. Only
 * the garbage collector can free it afterwards. */
static inline void ge_defer_counting(PyObject* item) {
#if PY_VERSION_HEX >= 0x030E0000
  PyUnstable_Object_EnableDeferredRefcount(item);
#endif
}

/* A number that no other dict has, nor this one after a change. It is 0 where Python keeps none,
 * and for an instance's dict, whose values can change behind its back. */
static inline uint64_t ge_dict_version(PyObject* dict) {
#if PY_VERSION_HEX >= 0x030E0000 || defined(Py_GIL_DISABLED)
  return 0;
#else
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  return ((PyDictObject*)dict)->ma_values ? 0 : ((PyDictObject*)dict)->ma_version_tag;
#pragma GCC diagnostic pop
#endif
}

static inline int ge_has_attributes(PyObject* item) { return Py_TYPE(item)->tp_dictoffset != 0; }

/* For an object of a built-in type that can have them. */
static inline int ge_has_weak_references(PyObject* item) {
  return *(PyObject**)((char*)item + Py_TYPE(item)->tp_weaklistoffset) != NULL;
}

/* These four give a new reference, to `absent` if there is nothing there. */
static inline PyObject* ge_list_entry(PyObject* list, Py_ssize_t index, PyObject* absent) {
  const Py_ssize_t length = PyList_GET_SIZE(list), position = index < 0 ? index + length : index;
  if (position < 0 || position >= length) return Py_NewRef(absent);
#ifdef Py_GIL_DISABLED
  PyObject* found = PyList_GetItemRef(list, position);
  if (!found) PyErr_Clear(); /* another thread has shortened it */
  return found ? found : Py_NewRef(absent);
#else
  return Py_NewRef(PyList_GET_ITEM(list, position));
#endif
}

static inline PyObject* ge_cell_contents(PyObject* cell, PyObject* absent) {
  PyObject* found = PyCell_Get(cell);
  return found ? found : Py_NewRef(absent);
}

static inline PyObject* ge_dict_entry(PyObject* dict, PyObject* key, PyObject* absent) {
  PyObject* found;
#if PY_VERSION_HEX >= 0x030D0000
  if (PyDict_GetItemRef(dict, key, &found) < 0) return NULL;
#else
  found = Py_XNewRef(PyDict_GetItemWithError(dict, key));
  if (!found && PyErr_Occurred()) return NULL;
#endif
  return found ? found : Py_NewRef(absent);
}

static inline PyObject* ge_class_member(PyObject* kind, PyObject* name, PyObject* absent) {
#if PY_VERSION_HEX >= 0x030D0000
  PyObject* found = _PyType_LookupRef((PyTypeObject*)kind, name);
#else
  PyObject* found = Py_XNewRef(_PyType_Lookup((PyTypeObject*)kind, name));
#endif
  return found ? found : Py_NewRef(absent);
}

/* Makes calls of `object` go to the vectorcallfunc stored at `field`, inside it. Cython can't ask
 * for that, and before Python 3.12 a subclass doesn't inherit it. */
static inline void ge_enable_vectorcall(PyObject* object, void* field) {
  PyTypeObject* kind = Py_TYPE(object);
  const Py_ssize_t offset = (char*)field - (char*)object;
  /* Other threads read the type all the time, so it is written only once. */
  if (ge_atomic_read(&kind->tp_vectorcall_offset) != offset)
    ge_atomic_write(&kind->tp_vectorcall_offset, offset);
  if (!(ge_atomic_read(&kind->tp_flags) & Py_TPFLAGS_HAVE_VECTORCALL))
    ge_atomic_or(&kind->tp_flags, Py_TPFLAGS_HAVE_VECTORCALL);
}

/* Evaluates `condition` until it holds, at most 64 times, each time from a copy of its code. */
#define GE_ANY_OF_4(condition) ((condition) || (condition) || (condition) || (condition))
#define GE_ANY_OF_64(condition) \
  GE_ANY_OF_4(GE_ANY_OF_4(GE_ANY_OF_4(__builtin_expect(condition, 0))))

#endif
