// The product of matrices that are too small to be worth packing, with any strides.
//
// Each result is the same chain of multiply-adds as in gemm_tile.hpp, and so has the same bits.
#pragma once

#include "simd.hpp"
#include "tier.h"

namespace {

template <class T, int Columns>
struct TinyRow {
  static constexpr int kVectors = (Columns + kLanes<T> - 1) / kLanes<T>;
  Vec<T> parts[kVectors] = {};

  static GE_INLINE TinyRow read(const char* data, int64_t step) {
    TinyRow row;
    if (Columns % kLanes<T> == 0 && step == sizeof(T)) {
      GE_UNROLL
      for (int v = 0; v < kVectors; ++v) row.parts[v] = load((const T*)data + v * kLanes<T>);
    } else {
      GE_UNROLL
      for (int n = 0; n < Columns; ++n)
        row.parts[n / kLanes<T>][n % kLanes<T>] = *(const T*)(data + n * step);
    }
    return row;
  }
};

struct TinyMatrix {
  char* data;
  int64_t row_step, column_step;

  GE_INLINE TinyMatrix(const ge_operand& operand, int64_t batch)
      : data((char*)operand.chain->data + batch * operand.desc->strides[0]),
        row_step(operand.desc->strides[1]),
        column_step(operand.desc->strides[2]) {}
};

// Operands are a, b, maybe an addend, and the output, whose rows are contiguous. Each is
// [batch, rows, columns].
template <class T, int Columns>
int tiny_product(ge_context* context) {
  using Row = TinyRow<T, Columns>;
  const ge_operand* operands = ge_operands(context);
  const int inputs = context->input_count;
  const int64_t* shape = operands[0].desc->shape;
  const int64_t batches = shape[0], rows = shape[1], depth = shape[2];
  for (int64_t batch = 0; batch < batches; ++batch) {
    const TinyMatrix a(operands[0], batch), b(operands[1], batch), out(operands[inputs], batch);
    Vec<T> held[GE_TINY][Row::kVectors];
    for (int64_t k = 0; k < depth; ++k) {
      const Row row = Row::read(b.data + k * b.row_step, b.column_step);
      GE_UNROLL
      for (int v = 0; v < Row::kVectors; ++v) held[k][v] = row.parts[v];
    }
    for (int64_t r = 0; r < rows; ++r) {
      Row sum;
      for (int64_t k = 0; k < depth; ++k) {
        const Vec<T> factor = splat(*(const T*)(a.data + r * a.row_step + k * a.column_step));
        GE_UNROLL
        for (int v = 0; v < Row::kVectors; ++v)
          sum.parts[v] = mul_add(factor, held[k][v], sum.parts[v]);
      }
      if (inputs == 3) {
        const TinyMatrix addend(operands[2], batch);
        const Row extra = Row::read(addend.data + r * addend.row_step, addend.column_step);
        GE_UNROLL
        for (int v = 0; v < Row::kVectors; ++v) sum.parts[v] += extra.parts[v];
      }
      GE_UNROLL
      for (int v = 0; v < Row::kVectors; ++v) {
        T* target = (T*)(out.data + r * out.row_step) + v * kLanes<T>;
        const int used = Columns - v * kLanes<T>;
        used >= kLanes<T> ? store(target, sum.parts[v]) : store_first(target, sum.parts[v], used);
      }
    }
  }
  return GE_OK;
}

}  // namespace
