cimport cython
from libc.stdint cimport int64_t

cdef enum:
    LOGGED = 1 << 13


cdef struct Call:
    # `count` is the size of the array that is asked for, or -1 for a number.
    int64_t site, count
    double x, y


@cython.final
cdef class Callouts:
    cdef list sites
    cdef readonly list sources
    # The bit generator whose lock is held.
    cdef object locked
    cdef dict at_base, at_kept
    cdef int64_t base
    cdef Call* log

    cdef int make(self, Call* call, void* out) except -1
    cdef int unlock(self) except -1
    cdef int call(self, Call call, void* out, int64_t* drawn, int64_t kept) except -1
    cdef int pause(self, int64_t drawn, int64_t kept) except -1
    cdef int rewind(self, int64_t drawn, int64_t kept) except -1
