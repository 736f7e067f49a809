cimport cython


@cython.final
cdef class Spelling:
    cdef object function
    # The parameters by position, with None for one that no keyword can name.
    cdef tuple names
    # For each keyword: its position or -1, and its default.
    cdef dict keywords

    cdef int read_signature(self) except -1
    cdef tuple plainest(self, tuple args, dict options)
