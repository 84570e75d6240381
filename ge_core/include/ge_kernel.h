/* The interface between ge_core and a kernel, built in or not. Valid C99 and C++.
 *
 * A kernel is `int kernel(ge_context*)` and returns 0 for success. It runs without the GIL,
 * maybe on several threads at once. It never writes its inputs, and keeps no pointer past its
 * return. Users' kernels get tensors that are C-contiguous, aligned and in native byte order.
 * Outputs and workspace start with arbitrary contents, and overlap nothing.
 *
 * Read a context through the functions below. Fields never move; later versions append fields,
 * and raise ge_abi_version(), so a compiled kernel keeps working.
 */
#ifndef GE_KERNEL_H
#define GE_KERNEL_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GE_ABI_VERSION 1
#define GE_MAX_RANK 32
#define GE_MESSAGE_BYTES 512

/* Any status but GE_OK is a failure. GE_BAD_INDEX also makes the Python error an IndexError. */
enum { GE_OK = 0, GE_FAILED = 1, GE_BAD_INDEX = -1001, GE_CANCELLED = -1002 };

typedef enum ge_dtype {
  GE_NO_DTYPE = 0,
  GE_BOOL = 1,
  GE_INT8 = 2,
  GE_INT16 = 3,
  GE_INT32 = 4,
  GE_INT64 = 5,
  GE_UINT8 = 6,
  GE_UINT16 = 7,
  GE_UINT32 = 8,
  GE_UINT64 = 9,
  GE_FLOAT16 = 10,
  GE_FLOAT32 = 11,
  GE_FLOAT64 = 12,
  GE_COMPLEX64 = 13,
  GE_COMPLEX128 = 14,
  GE_OBJECT = 15 /* the slot holds a PyObject* */
} ge_dtype;

typedef void (*ge_deleter)(void* data);

/* One edge of a graph. A tensor's slot holds the address of its first element. */
typedef struct ge_chain {
  void* data;
  ge_deleter deleter; /* NULL when the slot borrows its value */
} ge_chain;

typedef struct ge_tensor_desc {
  int32_t dtype; /* a ge_dtype */
  int32_t rank;
  int64_t itemsize;
  int64_t size;     /* elements */
  int64_t* shape;   /* [rank] */
  int64_t* strides; /* [rank], in bytes */
  int64_t last_use; /* of a value that its chain owns: release it after this kernel */
} ge_tensor_desc;

/* A producer and its consumers share a chain, but each may see it through its own descriptor. */
typedef struct ge_operand {
  ge_chain* chain;
  ge_tensor_desc* desc;
} ge_operand;

typedef enum ge_attribute_kind {
  GE_ATTR_INTS = 1,   /* int64_t[count] */
  GE_ATTR_FLOATS = 2, /* double[count] */
  GE_ATTR_STRING = 3, /* char[count], then a NUL */
  GE_ATTR_PORT = 4    /* int64_t[2]: the first position and the count of a declared input */
} ge_attribute_kind;

typedef struct ge_attribute {
  const char* name; /* NULL ends a list */
  int64_t kind;
  int64_t count;
  const void* data;
} ge_attribute;

typedef struct ge_node_info {
  const char* name; /* UTF-8 */
  const char* type;
  const ge_attribute* attributes; /* or NULL */
} ge_node_info;

/* What all the contexts of one run share. */
typedef struct ge_run {
  int32_t abi_version;
  int32_t failed_task;
  const ge_node_info* nodes; /* indexed by ge_context.task */
  int64_t node_bytes;        /* the step between them */
  void* released_thread;     /* the caller's PyThreadState while it has let go of the GIL */
  char message[GE_MESSAGE_BYTES];
  struct ge_run* root; /* that of the call, where this is a branch's or a loop body's */
  int64_t next_poll;   /* of the root: when a loop next looks for signals; 0 at the start */
  int64_t counts_uses; /* whether the run loop releases values, so that last_use means nothing */
  const void* watched; /* of the root: what may cancel the run */
} ge_run;

/* Followed in memory by its operands: inputs, outputs, then the workspace if it has one. */
typedef struct ge_context {
  int32_t input_count;
  int32_t output_count;
  int32_t workspace_count;
  int32_t task;
  void* user_data;
  ge_run* run;
} ge_context;

typedef int (*ge_kernel)(ge_context* context);

static inline ge_operand* ge_operands(const ge_context* c) { return (ge_operand*)(c + 1); }

static inline int ge_abi_version(const ge_context* c) { return c->run->abi_version; }
static inline int ge_input_count(const ge_context* c) { return c->input_count; }
static inline int ge_output_count(const ge_context* c) { return c->output_count; }
static inline void* ge_user_data(const ge_context* c) { return c->user_data; }

static inline const ge_node_info* ge_node(const ge_context* c) {
  return (const ge_node_info*)((const char*)c->run->nodes + c->task * c->run->node_bytes);
}
static inline const char* ge_node_name(const ge_context* c) { return ge_node(c)->name; }
static inline const char* ge_node_type(const ge_context* c) { return ge_node(c)->type; }

/* Tensors. An index out of range gives NULL, and every getter gives NULL or 0 for NULL. */

static inline const ge_operand* ge_input(const ge_context* c, int index) {
  return index >= 0 && index < c->input_count ? ge_operands(c) + index : NULL;
}
static inline const ge_operand* ge_output(const ge_context* c, int index) {
  return index >= 0 && index < c->output_count ? ge_operands(c) + c->input_count + index : NULL;
}
/* Scratch bytes, shared by the tasks of one node during one run. NULL if none were asked for. */
static inline const ge_operand* ge_workspace(const ge_context* c) {
  const ge_operand* operand = ge_operands(c) + c->input_count + c->output_count;
  return c->workspace_count && operand->desc->size ? operand : NULL;
}

static inline void* ge_data(const ge_operand* t) { return t ? t->chain->data : NULL; }
static inline int ge_dtype_of(const ge_operand* t) { return t ? t->desc->dtype : 0; }
static inline int ge_rank(const ge_operand* t) { return t ? t->desc->rank : 0; }
static inline int64_t ge_size(const ge_operand* t) { return t ? t->desc->size : 0; }
static inline int64_t ge_bytes(const ge_operand* t) {
  return t ? ge_size(t) * t->desc->itemsize : 0;
}
static inline int64_t ge_dim(const ge_operand* t, int axis) {
  return axis >= 0 && axis < ge_rank(t) ? t->desc->shape[axis] : 0;
}

/* Attributes. Each call searches the node's list by name. */

static inline const ge_attribute* ge_attr(const ge_context* c, const char* name, int kind) {
  const ge_attribute* attribute = ge_node(c)->attributes;
  for (; attribute && attribute->name; ++attribute)
    if (attribute->kind == kind && strcmp(attribute->name, name) == 0) return attribute;
  return NULL;
}
/* NULL, with a count of 0, if there is no such attribute. `count` may be NULL. */
static inline const void* ge_attr_items(const ge_context* c, const char* name, int kind,
                                        int64_t* count) {
  const ge_attribute* attribute = ge_attr(c, name, kind);
  if (count) *count = attribute ? attribute->count : 0;
  return attribute ? attribute->data : NULL;
}
static inline const int64_t* ge_attr_ints(const ge_context* c, const char* name, int64_t* count) {
  return (const int64_t*)ge_attr_items(c, name, GE_ATTR_INTS, count);
}
/* Integer attributes can be read as floats too. */
static inline const double* ge_attr_floats(const ge_context* c, const char* name, int64_t* count) {
  return (const double*)ge_attr_items(c, name, GE_ATTR_FLOATS, count);
}
static inline const char* ge_attr_string(const ge_context* c, const char* name) {
  return (const char*)ge_attr_items(c, name, GE_ATTR_STRING, NULL);
}
static inline int64_t ge_attr_int(const ge_context* c, const char* name, int64_t otherwise) {
  int64_t count;
  const int64_t* items = ge_attr_ints(c, name, &count);
  return count == 1 ? items[0] : otherwise;
}
static inline double ge_attr_float(const ge_context* c, const char* name, double otherwise) {
  int64_t count;
  const double* items = ge_attr_floats(c, name, &count);
  return count == 1 ? items[0] : otherwise;
}

/* Declared inputs. An absent optional one takes no position, and a variadic one takes many. */

static inline int ge_port_count(const ge_context* c, const char* port) {
  const int64_t* span = (const int64_t*)ge_attr_items(c, port, GE_ATTR_PORT, NULL);
  return span ? (int)span[1] : 0;
}
static inline const ge_operand* ge_port_input(const ge_context* c, const char* port, int index) {
  const int64_t* span = (const int64_t*)ge_attr_items(c, port, GE_ATTR_PORT, NULL);
  return span && index >= 0 && index < span[1] ? ge_input(c, (int)span[0] + index) : NULL;
}

/* Use as `return ge_fail(context, "why");`. The message is copied, and cut to fit. */
static inline int ge_fail(ge_context* c, const char* message) {
  size_t length = strlen(message);
  if (length >= GE_MESSAGE_BYTES) length = GE_MESSAGE_BYTES - 1;
  memcpy(c->run->message, message, length);
  c->run->message[length] = 0;
  return GE_FAILED;
}

#ifdef __cplusplus
}
#endif
#endif
