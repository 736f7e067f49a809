cimport cython
from cpython.object cimport PyObject


@cython.final
@cython.no_gc
cdef class Buffer:
    cdef char* data
    cdef readonly Py_ssize_t nbytes
    cdef readonly object owner
    # This may outlast the sharing. `storage.is_shared` brings it up to date: see loans.pyx.
    cdef bint shared
    # Whether `owner` is a NumPy array that others may still hold, and how many loans are out.
    cdef bint is_borrowed
    cdef Py_ssize_t loans
    # It stands for memory that is a tensor's for good, so it is never reused for another value.
    cdef bint is_reserved
    cdef char* block
    cdef int size_class
    # The values stored here, as a list of borrowed pointers that storage.pyx keeps.
    cdef int value_count
    cdef PyObject* first_value
    cdef double room[8]


cdef Buffer host_buffer(Py_ssize_t nbytes)
cdef Buffer untouched_buffer(Py_ssize_t nbytes)
cdef void stop_tracing(Buffer buffer) noexcept
cpdef Buffer foreign_buffer(object owner, size_t address, Py_ssize_t nbytes, bint shared)
