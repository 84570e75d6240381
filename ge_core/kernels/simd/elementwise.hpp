// Elementwise inner loops, with the signature of NumPy's so that one driver runs both kinds.
//
// An element's result never depends on its position or on the strides. The output may be one of
// the inputs, but never overlaps one partly.
#pragma once

#include "activation.hpp"
#include "ge_kernel.h"

namespace {

#define GE_FUNCTOR(Name, costly, parameters, expression)             \
  template <class T>                                                 \
  struct Name {                                                      \
    using V = Vec<T>;                                                \
    static constexpr bool kCostly = costly;                          \
    GE_INLINE V operator() parameters const { return (expression); } \
  }

GE_FUNCTOR(Add, false, (V a, V b), a + b);
GE_FUNCTOR(Subtract, false, (V a, V b), a - b);
GE_FUNCTOR(Multiply, false, (V a, V b), (a * b));
GE_FUNCTOR(Divide, false, (V a, V b), a / b);
GE_FUNCTOR(Negative, false, (V x), -x);
GE_FUNCTOR(Absolute, false, (V x), magnitude<T>(x));
GE_FUNCTOR(Square, false, (V x), (x * x));
GE_FUNCTOR(Sqrt, false, (V x), square_root(x));
GE_FUNCTOR(Relu, false, (V x), relu<T>(x));
GE_FUNCTOR(Sigmoid, true, (V x), sigmoid<T>(x));
GE_FUNCTOR(Tanh, true, (V x), hyperbolic_tangent<T>(x));
GE_FUNCTOR(Erf, true, (V x), error_function<T>(x));
GE_FUNCTOR(Gelu, true, (V x), gelu<T>(x));
GE_FUNCTOR(GeluTanh, true, (V x), gelu_tanh<T>(x));
GE_FUNCTOR(Silu, true, (V x), silu<T>(x));
GE_FUNCTOR(LeakyRelu, false, (V x, V slope), leaky_relu<T>(x, slope));
GE_FUNCTOR(HardSwish, false, (V x), hard_swish<T>(x));

// Fills `out` with at(i), for count >= kLanes. The last vector overlaps the one before it, and is
// computed first in case the output is also an input.
template <class T, class At>
GE_INLINE void fill_contiguous(T* out, intptr_t count, At at) {
  const intptr_t last = count - kLanes<T>;
  const Vec<T> tail = at(last);
  for (intptr_t i = 0; i < last; i += kLanes<T>) store(out + i, at(i));
  store(out + last, tail);
}

template <class T>
struct Strided {
  char* data;
  intptr_t step;

  GE_INLINE T& operator[](intptr_t i) const { return *reinterpret_cast<T*>(data + i * step); }
  GE_INLINE T* begin() const { return reinterpret_cast<T*>(data); }
  GE_INLINE bool contiguous() const { return step == sizeof(T); }
};

template <class F, class T>
GE_INLINE void map(F apply, intptr_t count, Strided<T> x, Strided<T> out) {
  if (__builtin_expect(count >= kLanes<T> && x.contiguous() && out.contiguous(), true)) {
    fill_contiguous(out.begin(), count, [=](intptr_t i) { return apply(load(x.begin() + i)); });
  } else if constexpr (F::kCostly) {
    for (intptr_t i = 0; i < count; i += kLanes<T>) {
      const int used = smaller<intptr_t>(count - i, kLanes<T>);
      T lanes[kLanes<T>] = {};
      for (int lane = 0; lane < used; ++lane) lanes[lane] = x[i + lane];
      store(lanes, apply(load(lanes)));
      for (int lane = 0; lane < used; ++lane) out[i + lane] = lanes[lane];
    }
  } else {
    for (intptr_t i = 0; i < count; ++i) out[i] = apply(splat(x[i]))[0];
  }
}

template <class F, class T>
GE_INLINE void map(F apply, intptr_t count, Strided<T> a, Strided<T> b, Strided<T> out) {
  if (__builtin_expect(count >= kLanes<T> && out.contiguous(), true)) {
    const auto a_at = [=](intptr_t i) { return load(a.begin() + i); };
    const auto b_at = [=](intptr_t i) { return load(b.begin() + i); };
    const auto fill = [=](auto at) { fill_contiguous(out.begin(), count, at); };
    if (a.contiguous() && b.contiguous())
      return fill([=](intptr_t i) { return apply(a_at(i), b_at(i)); });
    if (a.contiguous() && b.step == 0)
      return fill([=, same = splat(b[0])](intptr_t i) { return apply(a_at(i), same); });
    if (a.step == 0 && b.contiguous())
      return fill([=, same = splat(a[0])](intptr_t i) { return apply(same, b_at(i)); });
  }
  // The first few are written out, since on vectors of two or three the jumps would cost most.
  intptr_t i = 0;
  GE_UNROLL
  for (; i < 4; ++i) {
    if (__builtin_expect(i == count, false)) return;
    out[i] = apply(splat(a[i]), splat(b[i]))[0];
  }
  for (; i < count; ++i) out[i] = apply(splat(a[i]), splat(b[i]))[0];
}

// `Operand` counts 0, 1 for a unary functor and 0, 1, 2 for a binary one.
template <class T, template <class> class Functor, int... Operand>
void map_loop(char** args, const intptr_t* counts, const intptr_t* steps, void*) {
  map(Functor<T>{}, counts[0], Strided<T>{args[Operand], steps[Operand]}...);
}

// The same as a whole kernel, for contiguous operands of rank 1; the one at position `Scalar` is
// a single element. On 16 floats, a driver and the checks of strides would double the time.
template <class T, template <class> class Functor, int Scalar, int... Operand>
int map_kernel(ge_context* context) {
  const ge_operand* operands = ge_operands(context);
  map(Functor<T>{}, operands[sizeof...(Operand) - 1].desc->size,
      Strided<T>{static_cast<char*>(operands[Operand].chain->data),
                 Operand == Scalar ? 0 : intptr_t(sizeof(T))}...);
  return GE_OK;
}

}  // namespace
