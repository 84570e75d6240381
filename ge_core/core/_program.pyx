"""Runs the integer program of a plan with open sizes."""

cimport cython
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree

import struct


cdef extern from * nogil:
    bint sum_overflows "__builtin_add_overflow"(int64_t a, int64_t b, int64_t* result)
    bint product_overflows "__builtin_mul_overflow"(int64_t a, int64_t b, int64_t* result)


cdef inline bint step(int code, int64_t a, int64_t b, int64_t* result) noexcept nogil:
    if code == ADD:
        return not sum_overflows(a, b, result)
    if code == MULTIPLY:
        return not product_overflows(a, b, result)
    if code == DIVIDE:
        if b > 0:
            result[0] = a // b - (a % b < 0)
        return b > 0
    if code == MIN or code == MAX:
        result[0] = min(a, b) if code == MIN else max(a, b)
        return True
    result[0] = 0
    if code == EQUAL:
        return a == b
    if code == AT_MOST:
        return a <= b
    return a == 0 if code == IS_ZERO else a != 0 if code == IS_NOT_ZERO else a >= 0


@cython.final
cdef class Program:
    """`instructions` are (code, a, b)."""

    def __cinit__(self, Py_ssize_t size_count, instructions, bint is_pinned):
        self.size_count, self.register_count = size_count, size_count + len(instructions)
        self.is_pinned = is_pinned
        self.instructions = <Instruction*>PyMem_RawCalloc(len(instructions), sizeof(Instruction))
        if self.instructions == NULL:
            raise MemoryError()
        for i, (code, a, b) in enumerate(instructions):
            self.instructions[i] = Instruction(a, b, code)

    def __dealloc__(self):
        PyMem_RawFree(self.instructions)

    def passes(self, sizes):
        """Whether a call with these sizes passes the guards."""
        cdef bytearray words = bytearray(struct.pack(f"{self.size_count}q", *sizes))
        words += bytes(sizeof(int64_t) * self.register_count)
        return self.run(<int64_t*><char*>words, <int64_t*><char*>words)

    cdef bint run(self, const int64_t* sizes, int64_t* registers) noexcept nogil:
        cdef const Instruction* now = self.instructions
        cdef Py_ssize_t i
        for i in range(self.size_count):
            registers[i] = sizes[i]
        for i in range(self.size_count, self.register_count):
            if now.code == CONSTANT:
                registers[i] = now.a
            elif not step(now.code, registers[now.a], registers[now.b], &registers[i]):
                return False
            now += 1
        return True
