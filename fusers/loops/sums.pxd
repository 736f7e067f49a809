from libc.stdint cimport int64_t

cdef object array_at(const void* data, dtype, int64_t count)
cdef int sum_in_python(
    int kind, const void* source, void* target, int64_t outer, int64_t reduced, int64_t inner
) except -1
cdef bint summed_natively(
    int kind, const void* source, void* target, int64_t outer, int64_t reduced, int64_t inner,
    int64_t tiny,
) noexcept nogil
