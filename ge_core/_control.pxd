# Loops on this thread stop at their next trip once the flag is set, also in nested calls. Any
# thread may set it. NULL watches nothing. Returns the flag that was watched before.
cdef const int* watch_for_cancellation(const int* flag) noexcept nogil
