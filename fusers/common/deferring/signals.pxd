cdef int hold_signals() except -1
cdef void release_signals() noexcept
