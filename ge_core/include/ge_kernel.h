/* The interface between ge_core and a kernel, built in or not. Valid C99 and C++.
 *
 * A kernel is `int kernel(ge_context*)` and returns 0 for success. It runs without the GIL,
 * never writes its inputs, and keeps no pointer past its return.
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
enum { GE_OK = 0, GE_FAILED = 1, GE_BAD_INDEX = -1001 };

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
} ge_tensor_desc;

/* A producer and its consumers share a chain, but each may see it through its own descriptor. */
typedef struct ge_operand {
  ge_chain* chain;
  ge_tensor_desc* desc;
} ge_operand;

typedef struct ge_node_info {
  const char* name; /* UTF-8 */
  const char* type;
} ge_node_info;

/* What all the contexts of one run share. */
typedef struct ge_run {
  int32_t abi_version;
  int32_t failed_task;
  const ge_node_info* nodes; /* indexed by ge_context.task */
  char message[GE_MESSAGE_BYTES];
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
static inline const char* ge_node_name(const ge_context* c) { return c->run->nodes[c->task].name; }
static inline const char* ge_node_type(const ge_context* c) { return c->run->nodes[c->task].type; }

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
