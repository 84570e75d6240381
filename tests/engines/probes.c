/* Kernels that report what the header shows them. */
#include <Python.h>
#include <stdio.h>

#include "ge_kernel.h"

int add(ge_context* c) {
  const double *a = ge_data(ge_input(c, 0)), *b = ge_data(ge_input(c, 1));
  double* sum = ge_data(ge_output(c, 0));
  for (int64_t i = 0; i < ge_size(ge_output(c, 0)); ++i) sum[i] = a[i] + b[i];
  return GE_OK;
}

/* user_data is {log, id}. The log is a count, the id that should fail, then the ids in order. */
int log_firing(ge_context* c) {
  const int64_t* data = ge_user_data(c);
  int64_t* log = (int64_t*)data[0];
  log[2 + log[0]++] = data[1];
  return data[1] == log[1] ? 7 : GE_OK;
}

/* The same for several threads. The log is a clock, the id that should fail, then each id's time.
 */
void stamp(int64_t* log, int id) { log[2 + id] = __atomic_add_fetch(log, 1, __ATOMIC_RELAXED); }

int stamp_firing(ge_context* c) {
  const int64_t* data = ge_user_data(c);
  int64_t* log = (int64_t*)data[0];
  stamp(log, (int)data[1]);
  return data[1] == log[1] ? ge_fail(c, "as asked") : GE_OK;
}

/* A slice of a copy. user_data is {which, of how many}. */
int copy_slice(ge_context* c) {
  const int64_t *part = ge_user_data(c), size = ge_bytes(ge_input(c, 0));
  const int64_t start = size * part[0] / part[1], end = size * (part[0] + 1) / part[1];
  memcpy((char*)ge_data(ge_output(c, 0)) + start, (char*)ge_data(ge_input(c, 0)) + start,
         (size_t)(end - start));
  return GE_OK;
}

int holds_gil(ge_context* c) {
  *(int64_t*)ge_data(ge_output(c, 0)) = PyGILState_Check();
  return GE_OK;
}

int reverse_through_workspace(ge_context* c) {
  const int64_t count = ge_size(ge_input(c, 0));
  double *scratch = ge_data(ge_workspace(c)), *out = ge_data(ge_output(c, 0));
  if (ge_bytes(ge_workspace(c)) < ge_bytes(ge_input(c, 0))) return ge_fail(c, "no room");
  for (int64_t i = 0; i < count; ++i) scratch[i] = ((double*)ge_data(ge_input(c, 0)))[i];
  for (int64_t i = 0; i < count; ++i) out[i] = scratch[count - 1 - i];
  return GE_OK;
}

/* Each of these fails on purpose, with what it saw as its message. */
#define REPORT(...)                         \
  char text[2 * GE_MESSAGE_BYTES];          \
  snprintf(text, sizeof text, __VA_ARGS__); \
  return ge_fail(c, text)

int show_node(ge_context* c) {
  REPORT("%s|%s|%d|%d|%d", ge_node_name(c), ge_node_type(c), ge_input_count(c), ge_output_count(c),
         ge_abi_version(c));
}

int show_tensor(ge_context* c) {
  const ge_operand* t = ge_input(c, (int)ge_attr_int(c, "index", 0));
  REPORT("%d|%d|%ld|%ld|%ld|%ld|%d", ge_dtype_of(t), ge_rank(t), (long)ge_dim(t, 0),
         (long)ge_dim(t, 1), (long)ge_dim(t, 2), (long)ge_bytes(t), ge_data(t) != NULL);
}

int show_attributes(ge_context* c) {
  int64_t ints, floats;
  const int64_t* list = ge_attr_ints(c, "list", &ints);
  const char* word = ge_attr_string(c, "word");
  ge_attr_floats(c, "list", &floats);
  REPORT("%ld|%g|%s|%ld|%ld|%ld", (long)ge_attr_int(c, "n", -1), ge_attr_float(c, "n", -1),
         word ? word : "none", (long)ints, (long)floats, ints ? (long)list[ints - 1] : -1);
}

int show_ports(ge_context* c) {
  REPORT("%d|%d|%ld|%ld", ge_port_count(c, "bias"), ge_port_count(c, "rest"),
         (long)ge_size(ge_port_input(c, "rest", 1)), (long)ge_size(ge_port_input(c, "bias", 0)));
}

int show_user_data(ge_context* c) { REPORT("%s", (const char*)ge_user_data(c)); }
