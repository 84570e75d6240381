"""Random numbers from a Mersenne Twister (MT19937), in the order of NumPy's RandomState.

One kernel at a time draws from a stream. Its lock holds the id of the process that took it, so a
forked child can tell a lock that no thread of its own will release.
"""

cimport cython
from libc.math cimport log, sqrt
from libc.stdint cimport int64_t, uint32_t, uintptr_t
from libc.string cimport memcpy
from posix.unistd cimport getpid

from ge_core._chain cimport GE_OK, KernelContext, Operand, operands_of

import os


cdef extern from "platform.h" nogil:
    int64_t swap "ge_atomic_swap"(int64_t* word, int64_t value)
    void release "ge_atomic_write"(int64_t* word, int64_t value)


cdef extern from "<sched.h>" nogil:
    int sched_yield()


cdef enum:
    WORDS = 624
    SHIFT = 397

cdef struct Twister:
    int64_t lock  # 0 if free; each swap that takes it pairs with the last holder's release
    size_t used   # how many of the words
    uint32_t words[WORDS]


cdef inline uint32_t twisted(uint32_t word, uint32_t following, uint32_t far) noexcept nogil:
    cdef uint32_t joined = word & 0x80000000U | following & 0x7fffffffU
    return far ^ joined >> 1 ^ -(joined & 1U) & 0x9908b0dfU


cdef void refill(uint32_t* words) noexcept nogil:
    cdef int i
    for i in range(WORDS - SHIFT):
        words[i] = twisted(words[i], words[i + 1], words[i + SHIFT])
    for i in range(WORDS - SHIFT, WORDS - 1):
        words[i] = twisted(words[i], words[i + 1], words[i + SHIFT - WORDS])
    words[WORDS - 1] = twisted(words[WORDS - 1], words[0], words[SHIFT - 1])


cdef inline uint32_t next_word(Twister* twister) noexcept nogil:
    if twister.used >= WORDS:
        refill(twister.words)
        twister.used = 0
    cdef uint32_t word = twister.words[twister.used]
    twister.used += 1
    word ^= word >> 11
    word ^= word << 7 & 0x9d2c5680U
    word ^= word << 15 & 0xefc60000U
    return word ^ word >> 18


cdef inline double next_fraction(Twister* twister) noexcept nogil:
    """In [0, 1), with 53 random bits."""
    cdef int64_t high = next_word(twister) >> 5
    return <double>(high << 26 | next_word(twister) >> 6) * (1.0 / 9007199254740992.0)


cdef void fill_normal(Twister* twister, double* out, int64_t count) noexcept nogil:
    """By Marsaglia's polar method, which gives two numbers at a time."""
    cdef double x, y, square, factor
    cdef int64_t i = 0
    while i < count:
        x = 2 * next_fraction(twister) - 1
        y = 2 * next_fraction(twister) - 1
        square = x * x + y * y
        if 0 < square < 1:
            factor = sqrt(-2 * log(square) / square)
            out[i] = factor * y
            if i + 1 < count:
                out[i + 1] = factor * x
            i += 2


cdef int draw(KernelContext* context) noexcept nogil:
    """Fills contiguous float64s. user_data is two int64s: a stream's address, and `is_normal`."""
    cdef const int64_t* params = <int64_t*>context.user_data
    cdef Twister* twister = <Twister*><uintptr_t>params[0]
    cdef const Operand* result = operands_of(context)
    cdef double* out = <double*>result.chain.data
    cdef int64_t i, process = getpid()
    while swap(&twister.lock, process) == process:
        sched_yield()
    if params[1]:
        fill_normal(twister, out, result.desc.size)
    else:
        for i in range(result.desc.size):
            out[i] = next_fraction(twister)
    release(&twister.lock, 0)
    return GE_OK


@cython.final
cdef class RandomStream:
    """The state of one random node, which all its plans share. Without a seed it starts from the
    system's entropy, and so does each copy that pickle makes."""

    cdef Twister twister
    cdef object seed

    def __cinit__(self, seed=None, bytes words=None, size_t used=WORDS):
        cdef int i
        cdef uint32_t word
        self.seed, self.twister.used = seed, used
        if seed is None:
            words = os.urandom(sizeof(self.twister.words))
        if words is None:
            word = seed & 0xffffffff
            for i in range(WORDS):
                self.twister.words[i] = word
                word = 1812433253U * (word ^ word >> 30) + i + 1
        elif <size_t>len(words) == sizeof(self.twister.words):
            memcpy(self.twister.words, <char*>words, len(words))
        else:
            raise ValueError("that is not the state of a RandomStream")

    def __reduce__(self):
        if self.seed is None:
            return RandomStream, ()
        words = (<char*>self.twister.words)[:sizeof(self.twister.words)]
        return RandomStream, (self.seed, words, self.twister.used)

    @property
    def address(self):
        return <uintptr_t>&self.twister


KERNELS = {"draw": <uintptr_t>&draw}
