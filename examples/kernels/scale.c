/* y = factor * x, for float32 tensors of any shape. */
#include "ge_kernel.h"

int scale(ge_context* context) {
  const ge_operand *x = ge_input(context, 0), *y = ge_output(context, 0);
  if (ge_dtype_of(x) != GE_FLOAT32) return ge_fail(context, "scale takes float32");
  const float factor = (float)ge_attr_float(context, "factor", 1.0);
  const float* source = ge_data(x);
  float* target = ge_data(y);
  for (int64_t i = 0; i < ge_size(x); ++i) target[i] = factor * source[i];
  return GE_OK;
}
