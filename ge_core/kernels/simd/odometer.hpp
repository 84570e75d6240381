// Walks the axes of strided operands in step.
#pragma once

#include "ge_kernel.h"
#include "simd.hpp"

namespace {

// Walks axes [first, end) of the output in C order, keeping the byte offsets of Count operands.
template <int Count>
struct Odometer {
  const ge_tensor_desc* const* descs;  // the output's comes first
  int first, end;
  int64_t offsets[Count];
  int64_t index[GE_MAX_RANK];

  GE_INLINE Odometer(const ge_tensor_desc* const* descs, int first, int end)
      : descs(descs), first(first), end(end), offsets{} {
    for (int axis = first; axis < end; ++axis) index[axis] = 0;
  }

  GE_INLINE bool advance() {
    for (int axis = end - 1; axis >= first; --axis) {
      const bool inside = ++index[axis] < descs[0]->shape[axis];
      const int64_t distance = inside ? 1 : 1 - index[axis];
      for (int i = 0; i < Count; ++i) offsets[i] += distance * descs[i]->strides[axis];
      if (inside) return true;
      index[axis] = 0;
    }
    return false;
  }
};

}  // namespace
