cdef int acquire() except -1
cdef void release() noexcept
