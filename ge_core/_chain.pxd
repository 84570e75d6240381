# Chains and kernel contexts. Their layouts are those of include/ge_kernel.h.
#
# - A chain never frees itself: its owner releases it, and so runs its deleter, exactly once.
# - A context refers to chains and descriptors that live in the same owner's block.
# - Python reaches an owner only inside its critical section. While `running` is set its block
#   belongs to a kernel, and it refuses to be changed or closed.
# - A built-in kernel fails by setting a Python exception and returning a status. A user's may leave
#   a message instead. Whoever called the kernel moves either into a Failure, by record_failure,
#   and only that record travels further.

cimport cython
from cpython.exc cimport PyErr_SetString
from cpython.ref cimport PyObject
from libc.stdint cimport int32_t, int64_t


cdef extern from "ge_kernel.h" nogil:
    enum:
        GE_ABI_VERSION
        GE_MAX_RANK
        GE_MESSAGE_BYTES
        GE_OK
        GE_FAILED
        GE_BAD_INDEX
        GE_CANCELLED

    enum:
        GE_BOOL, GE_INT8, GE_INT16, GE_INT32, GE_INT64
        GE_UINT8, GE_UINT16, GE_UINT32, GE_UINT64
        GE_FLOAT16, GE_FLOAT32, GE_FLOAT64, GE_COMPLEX64, GE_COMPLEX128, GE_OBJECT

    ctypedef void (*Deleter "ge_deleter")(void* data) noexcept nogil

    ctypedef struct Chain "ge_chain":
        void* data
        Deleter deleter

    ctypedef struct TensorDesc "ge_tensor_desc":
        int32_t dtype
        int32_t rank
        int64_t itemsize
        int64_t size
        int64_t* shape    # [rank]
        int64_t* strides  # [rank], in bytes
        int64_t last_use

    ctypedef struct Operand "ge_operand":
        Chain* chain
        TensorDesc* desc

    enum:
        GE_ATTR_INTS, GE_ATTR_FLOATS, GE_ATTR_STRING, GE_ATTR_PORT

    ctypedef struct Attribute "ge_attribute":
        const char* name
        int64_t kind
        int64_t count
        const void* data

    ctypedef struct NodeInfo "ge_node_info":
        const char* name  # borrowed from a BufferPool
        const char* type
        const Attribute* attributes

    ctypedef struct RunInfo "ge_run":
        int32_t abi_version
        int32_t failed_task
        const NodeInfo* nodes  # [tasks]
        int64_t node_bytes
        void* released_thread
        char message[GE_MESSAGE_BYTES]
        RunInfo* root
        int64_t next_poll
        int64_t counts_uses
        const void* watched

    ctypedef struct KernelContext "ge_context":
        int32_t input_count
        int32_t output_count
        int32_t workspace_count
        int32_t task
        void* user_data
        RunInfo* run

    ctypedef int (*Kernel "ge_kernel")(KernelContext* context) noexcept nogil

    Operand* operands_of "ge_operands"(const KernelContext* context)


cdef enum:
    BOXED = -1  # the rank of an operand whose chain holds a Box (see _box.pxd)
    NO_NODE = -1  # the task of a failure that a signal, a subscriber or a cancellation caused

# The first failure of a run. The thread that changes `status` from GE_OK writes the other fields,
# which are read only when the run has ended.
cdef struct Failure:
    int32_t status
    int32_t task
    PyObject* exception  # owned, or NULL


cdef inline void set_chain(Chain* chain, void* data, Deleter deleter) noexcept nogil:
    # The slot is updated first, so a deleter that comes back to it can't run twice.
    cdef Chain old = chain[0]
    chain.data = data
    chain.deleter = deleter
    if old.deleter != NULL:
        old.deleter(old.data)


cdef extern from "Python.h" nogil:
    void* PyEval_SaveThread()
    void PyEval_RestoreThread(void* thread)


# A run lets go of the GIL and takes it back as its kernels need, so these two go by its own record.
cdef inline void release_gil(RunInfo* run) noexcept nogil:
    if run.released_thread == NULL:
        run.released_thread = PyEval_SaveThread()


cdef inline void hold_gil(RunInfo* run) noexcept nogil:
    if run.released_thread != NULL:
        PyEval_RestoreThread(run.released_thread)
        run.released_thread = NULL


cdef inline void fail(void* kind, const char* message) noexcept nogil:
    """Sets a Python exception from a kernel, with or without the GIL."""
    with gil:
        PyErr_SetString(<object>kind, message)


cdef inline void start_run_info(RunInfo* run, const NodeInfo* nodes) noexcept nogil:
    run.abi_version = GE_ABI_VERSION
    run.nodes = nodes
    run.root = run
    run.node_bytes = sizeof(NodeInfo)


cdef inline void start_thread_info(RunInfo* run, void* released_thread) noexcept nogil:
    """For a thread that takes part in parallel runs. `run` may be uninitialised."""
    start_run_info(run, NULL)
    run.released_thread, run.next_poll, run.counts_uses = released_thread, 0, True
    run.message[0], run.watched = 0, NULL


cdef inline bint is_last_use(const RunInfo* run, const Operand* operand) noexcept nogil:
    return operand.desc.last_use and not run.counts_uses


# `desc.shape` and `desc.strides` must already point at room for the rank. No shape is rank BOXED.
cdef int describe(TensorDesc* desc, dtype, shape, strides) except -1
# `params` is None, an address, bytes, or an object for a Python kernel. The caller keeps it alive.
cdef void* params_address(params) except? NULL
# Like `fail`, for an error with no type of its own. The user gets a KernelError with this text.
cdef void fail_with_text(const char* text) noexcept nogil
# Takes the thread's exception or `run`'s message, with or without the GIL. A later failure is lost.
cdef void record_failure(Failure* failure, RunInfo* run, int32_t task, int status) noexcept nogil
# Empties the record, and gives its exception or None.
cdef object take_exception(Failure* failure)


@cython.final
cdef class BufferPool:
    cdef list payloads
    cdef dict ids

    cpdef Py_ssize_t add(self, item) except -1
    cdef const char* intern(self, item) except NULL
    cdef const Attribute* intern_attributes(self, attributes) except? NULL


cdef class ChainOwner:
    cdef char* block    # owned; NULL once closed
    cdef Chain* chains  # [chain_count], inside the block
    cdef readonly Py_ssize_t chain_count
    cdef dict held      # slot -> (value, deleter), for chains that were set from Python
    cdef bint releases_backwards
    cdef bint running
    cdef bint is_nested  # part of another owner, and so freed only when that is
    cdef readonly bint closed

    cdef int allocate(self, size_t size) except -1
    cdef int check_idle(self) except -1
    cdef tuple replace(self, Py_ssize_t slot, value, deleter)
