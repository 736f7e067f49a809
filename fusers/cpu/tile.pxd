ctypedef void (*Task)(void* context, int thread, Py_ssize_t start, Py_ssize_t stop) noexcept nogil

cdef int most_threads() noexcept
cdef void share_out(Task task, void* context, Py_ssize_t total, int threads) noexcept nogil
