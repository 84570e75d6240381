// What a product does to its sums before it stores them: activation(alpha * sum + beta * addend).
#pragma once

#include "activation.hpp"
#include "tier.h"

namespace {

// Where one row of results, its addend and its left factor begin.
struct Row {
  const char* a;
  const char* addend;
  char* out;
};

template <class T>
struct Epilogue {
  T alpha, beta;
  int activation;
  bool has_addend;
  bool addend_is_scalar;  // one value for a whole row
  bool simple_finish;     // at most an unscaled addend and a ReLU or a hard swish

  template <class Params>
  GE_INLINE Epilogue(const Params& params, bool has_addend, int64_t addend_step)
      : alpha(params.alpha),
        beta(params.beta),
        activation(params.activation),
        has_addend(has_addend),
        addend_is_scalar(has_addend && addend_step == 0),
        simple_finish(alpha == 1 && beta == 1 && !addend_is_scalar && activation <= GE_HARD_SWISH) {
  }
};

// Finishes and stores `sums`, which is [row_count, vectors], in columns [first_column, end_column).
template <class T>
__attribute__((noinline)) void finish_rows(const Epilogue<T>& e, const Row* rows, int row_count,
                                           int64_t first_column, int64_t end_column, Vec<T>* sums,
                                           int vectors) {
  const auto each = [&](auto visit) {
    for (int r = 0; r < row_count; ++r) {
      const Row row = rows[r];
      for (int v = 0; v < vectors; ++v) {
        const int64_t column = first_column + v * kLanes<T>;
        visit(row, sums[r * vectors + v], column, smaller<int64_t>(end_column - column, kLanes<T>));
      }
    }
  };
  if (e.alpha != 1 || e.has_addend) {
    each([e](const Row& row, Vec<T>& sum, int64_t column, int used) {
      sum *= e.alpha;
      if (!e.has_addend) return;
      const T* addend = reinterpret_cast<const T*>(row.addend);
      sum += e.beta * (e.addend_is_scalar  ? splat(*addend)
                       : used == kLanes<T> ? load(addend + column)
                                           : load_first(addend + column, used));
    });
  }
  if (e.activation != GE_IDENTITY) activate_all<T>(e.activation, sums, row_count * vectors);
  each([](const Row& row, Vec<T>& sum, int64_t column, int used) {
    T* out = reinterpret_cast<T*>(row.out) + column;
    used == kLanes<T> ? store(out, sum) : store_first(out, sum, used);
  });
}

}  // namespace
