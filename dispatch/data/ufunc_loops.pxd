ctypedef void (*InnerLoop)(char**, Py_ssize_t*, Py_ssize_t*, void*) noexcept nogil

cdef struct Loop:
    InnerLoop run
    void* data

cdef Loop loop_of(object ufunc, str types) except *
cdef void call_on_numbers(
    const Loop* loop, const void* first, const void* second, int itemsize, void* result,
    int result_size,
) noexcept
