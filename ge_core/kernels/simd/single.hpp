// Elementwise kernels for operands of one element, with the bits of the loops that they stand for.
// A loop takes several times as long to read its counts and strides as to do the arithmetic.
#pragma once

#include "simd.hpp"
#include "tier.h"

namespace {

template <class T>
GE_INLINE T& element(ge_context* context, int position) {
  return *static_cast<T*>(ge_operands(context)[position].chain->data);
}

#define GE_SINGLE_UNARY(name, expression)  \
  template <class T>                       \
  int single_##name(ge_context* context) { \
    const T x = element<T>(context, 0);    \
    element<T>(context, 1) = (expression); \
    return GE_OK;                          \
  }
#define GE_SINGLE_BINARY(name, Result, sign)                                          \
  template <class T>                                                                  \
  int single_##name(ge_context* context) {                                            \
    element<Result>(context, 2) = element<T>(context, 0) sign element<T>(context, 1); \
    return GE_OK;                                                                     \
  }

GE_SINGLE_UNARY(negative, -x)
GE_SINGLE_UNARY(absolute, __builtin_fabs(x))
GE_SINGLE_UNARY(square, (x * x))
GE_SINGLE_BINARY(add, T, +)
GE_SINGLE_BINARY(subtract, T, -)
GE_SINGLE_BINARY(multiply, T, *)
GE_SINGLE_BINARY(divide, T, /)
GE_SINGLE_BINARY(less, bool, <)
GE_SINGLE_BINARY(less_equal, bool, <=)
GE_SINGLE_BINARY(greater, bool, >)
GE_SINGLE_BINARY(greater_equal, bool, >=)
GE_SINGLE_BINARY(equal, bool, ==)
GE_SINGLE_BINARY(not_equal, bool, !=)

template <class T>
int single_where(ge_context* context) {
  element<T>(context, 3) = element<T>(context, element<char>(context, 0) ? 1 : 2);
  return GE_OK;
}

// Runs the task's own loop, whose address and data are its user_data.
__attribute__((noinline)) int run_loop_once(ge_context* context) {
  struct LoopParams {
    void (*loop)(char** args, const intptr_t* counts, const intptr_t* steps, void* data);
    void* data;
  };
  const auto& params = *static_cast<const LoopParams*>(context->user_data);
  char* pointers[4];
  intptr_t steps[4], count = 1;
  for (int i = 0; i <= context->input_count; ++i) {
    pointers[i] = &element<char>(context, i);
    steps[i] = ge_operands(context)[i].desc->strides[0];
  }
  params.loop(pointers, &count, steps, params.data);
  return GE_OK;
}

// Ties and NaNs are left to NumPy, since which zero or NaN it gives depends on its build.
template <class T, bool IsMaximum>
int single_extreme(ge_context* context) {
  const T a = element<T>(context, 0), b = element<T>(context, 1);
  if (!__builtin_islessgreater(a, b)) return run_loop_once(context);
  element<T>(context, 2) = IsMaximum ? (a > b ? a : b) : (a < b ? a : b);
  return GE_OK;
}

template <class T>
int single_clip(ge_context* context) {
  const T x = element<T>(context, 0), low = element<T>(context, 1), high = element<T>(context, 2);
  const T raised = x > low ? x : low;
  if (!__builtin_islessgreater(x, low) || !__builtin_islessgreater(raised, high))
    return run_loop_once(context);
  element<T>(context, 3) = raised < high ? raised : high;
  return GE_OK;
}

}  // namespace
