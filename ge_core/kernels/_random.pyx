"""Random numbers from a Mersenne Twister (MT19937), in the order of NumPy's RandomState.

One kernel at a time draws from a stream. Its lock holds the id of the process that took it, so a
forked child can tell a lock that no thread of its own will release.
"""

cimport cython
from libc.math cimport log, sqrt
from libc.stdint cimport int32_t, int64_t, uint32_t, uintptr_t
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
    FRACTIONS = WORDS // 2

cdef struct Twister:
    int64_t lock  # 0 if free; each swap that takes it pairs with the last holder's release
    size_t used   # how many of the fractions
    uint32_t words[WORDS]
    double fractions[FRACTIONS]  # each is made of two of the words


cdef inline uint32_t twisted(uint32_t word, uint32_t following, uint32_t far) noexcept nogil:
    cdef uint32_t joined = word & 0x80000000U | following & 0x7fffffffU
    return far ^ joined >> 1 ^ -(joined & 1U) & 0x9908b0dfU


cdef inline uint32_t tempered(uint32_t word) noexcept nogil:
    word ^= word >> 11
    word ^= word << 7 & 0x9d2c5680U
    word ^= word << 15 & 0xefc60000U
    return word ^ word >> 18


cdef void make_fractions(Twister* twister) noexcept nogil:
    """Each is in [0, 1), with 53 random bits."""
    cdef int32_t bits[WORDS]
    cdef int i
    for i in range(WORDS):
        bits[i] = tempered(twister.words[i]) >> 5
    for i in range(FRACTIONS):
        twister.fractions[i] = (bits[2 * i] + (bits[2 * i + 1] >> 1) / 67108864.0) / 134217728.0


cdef void refill(Twister* twister) noexcept nogil:
    """The long loops make a multiple of four trips, so that the compiler vectorises them."""
    cdef int i
    for i in range(224):
        twister.words[i] = twisted(twister.words[i], twister.words[i + 1], twister.words[i + SHIFT])
    for i in range(224, WORDS - SHIFT):
        twister.words[i] = twisted(twister.words[i], twister.words[i + 1], twister.words[i + SHIFT])
    for i in range(WORDS - SHIFT, WORDS - 1):
        twister.words[i] = twisted(
            twister.words[i], twister.words[i + 1], twister.words[i + SHIFT - WORDS]
        )
    twister.words[WORDS - 1] = twisted(
        twister.words[WORDS - 1], twister.words[0], twister.words[SHIFT - 1]
    )
    make_fractions(twister)
    twister.used = 0


cdef inline double next_fraction(Twister* twister) noexcept nogil:
    if twister.used >= FRACTIONS:
        refill(twister)
    twister.used += 1
    return twister.fractions[twister.used - 1]


cdef void fill_pairs(Twister* twister, double* out, int64_t pairs) noexcept nogil:
    """Normal numbers, by Marsaglia's polar method. It rejects a fifth of its points, so they are
    gathered without a branch, and their logarithms are taken in a second pass."""
    cdef double x, y, square, factor
    cdef int64_t i = 0
    while i < pairs:
        x = out[2 * i + 1] = 2 * next_fraction(twister) - 1
        y = out[2 * i] = 2 * next_fraction(twister) - 1
        square = x * x + y * y
        i += (0 < square) & (square < 1)
    for i in range(pairs):
        x, y = out[2 * i + 1], out[2 * i]
        square = x * x + y * y
        factor = sqrt(-2 * log(square) / square)
        out[2 * i], out[2 * i + 1] = factor * y, factor * x


cdef void fill_normal(Twister* twister, double* out, int64_t count) noexcept nogil:
    cdef double last[2]
    fill_pairs(twister, out, count // 2)
    if count % 2:
        fill_pairs(twister, last, 1)
        out[count - 1] = last[0]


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

    def __cinit__(self, seed=None, bytes words=None, size_t used=FRACTIONS):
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
        make_fractions(&self.twister)

    def __reduce__(self):
        if self.seed is None:
            return RandomStream, ()
        words = (<char*>self.twister.words)[:sizeof(self.twister.words)]
        return RandomStream, (self.seed, words, self.twister.used)

    @property
    def address(self):
        return <uintptr_t>&self.twister


KERNELS = {"draw": <uintptr_t>&draw}
