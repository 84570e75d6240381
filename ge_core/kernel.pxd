# include/ge_kernel.h for kernels written in Cython: `from ge_core.kernel cimport ...`.
# Compile with ge_core.get_include() among the include directories.

from libc.stdint cimport int64_t


cdef extern from "ge_kernel.h" nogil:
    enum:
        GE_ABI_VERSION
        GE_OK, GE_FAILED, GE_BAD_INDEX

    enum:
        GE_BOOL, GE_INT8, GE_INT16, GE_INT32, GE_INT64
        GE_UINT8, GE_UINT16, GE_UINT32, GE_UINT64
        GE_FLOAT16, GE_FLOAT32, GE_FLOAT64, GE_COMPLEX64, GE_COMPLEX128, GE_OBJECT

    ctypedef struct ge_context
    ctypedef struct ge_operand

    int ge_abi_version(const ge_context* context)
    int ge_input_count(const ge_context* context)
    int ge_output_count(const ge_context* context)
    void* ge_user_data(const ge_context* context)
    const char* ge_node_name(const ge_context* context)
    const char* ge_node_type(const ge_context* context)
    int ge_fail(ge_context* context, const char* message)

    const ge_operand* ge_input(const ge_context* context, int index)
    const ge_operand* ge_output(const ge_context* context, int index)
    const ge_operand* ge_workspace(const ge_context* context)
    int ge_port_count(const ge_context* context, const char* port)
    const ge_operand* ge_port_input(const ge_context* context, const char* port, int index)

    void* ge_data(const ge_operand* tensor)
    int ge_dtype_of(const ge_operand* tensor)
    int ge_rank(const ge_operand* tensor)
    int64_t ge_dim(const ge_operand* tensor, int axis)
    int64_t ge_size(const ge_operand* tensor)
    int64_t ge_bytes(const ge_operand* tensor)

    int64_t ge_attr_int(const ge_context* context, const char* name, int64_t otherwise)
    double ge_attr_float(const ge_context* context, const char* name, double otherwise)
    const char* ge_attr_string(const ge_context* context, const char* name)
    const int64_t* ge_attr_ints(const ge_context* context, const char* name, int64_t* count)
    const double* ge_attr_floats(const ge_context* context, const char* name, int64_t* count)
