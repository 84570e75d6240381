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

  template <class T>
  GE_INLINE Vec<T> addend_at(int64_t column, int used) const {
    const T* first = reinterpret_cast<const T*>(addend) + column;
    return used == kLanes<T> ? load(first) : load_first(first, used);
  }

  template <class T>
  GE_INLINE void put(int64_t column, int used, Vec<T> value) const {
    T* first = reinterpret_cast<T*>(out) + column;
    used == kLanes<T> ? store(first, value) : store_first(first, value, used);
  }
};

template <class T>
struct Epilogue {
  T alpha, beta;
  Activation<T> activation;
  bool has_addend;
  bool addend_is_scalar;  // one value for a whole row
  bool simple_finish;     // at most an unscaled addend and a clip or a hard swish

  template <class Params>
  GE_INLINE Epilogue(const Params& params, bool has_addend, int64_t addend_step)
      : alpha(params.alpha),
        beta(params.beta),
        activation(params.activation),
        has_addend(has_addend),
        addend_is_scalar(has_addend && addend_step == 0),
        simple_finish(alpha == 1 && beta == 1 && !addend_is_scalar &&
                      activation.kind <= GE_HARD_SWISH) {}

  // All but the activation.
  GE_INLINE Vec<T> scaled(Vec<T> sum, const Row& row, int64_t column, int used) const {
    if (!has_addend) return sum * alpha;
    return sum * alpha + beta * (addend_is_scalar ? splat(*reinterpret_cast<const T*>(row.addend))
                                                  : row.addend_at<T>(column, used));
  }
};

// Finishes `sums`, and stores them in columns [first, end) of a row.
template <class T>
__attribute__((noinline)) void finish_row(const Epilogue<T> e, const Row row, int64_t first,
                                          int64_t end, Vec<T>* sums, int vectors) {
  const auto each = [&](auto visit) {
    for (int v = 0; v < vectors; ++v) {
      const int64_t column = first + v * kLanes<T>;
      visit(sums[v], column, smaller<int64_t>(end - column, kLanes<T>));
    }
  };
  if (e.alpha != 1 || e.has_addend)
    each([&](Vec<T>& sum, int64_t column, int used) { sum = e.scaled(sum, row, column, used); });
  if (e.activation.kind != GE_IDENTITY) activate_all<T>(e.activation, sums, vectors);
  each([&](Vec<T> sum, int64_t column, int used) { row.put<T>(column, used, sum); });
}

}  // namespace
