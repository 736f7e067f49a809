cimport cython

# What a program may do to an input's memory.
cdef enum Mode:
    READ_ONLY = 0
    WRITABLE = 1  # scatters may go in place
    MUST_STAY = 2  # and the input's last value must end up there


@cython.final
cdef class Program:
    cdef list layouts, steps, outputs, buffers
    cdef bytes modes
    cdef char** addresses
    cdef readonly list notes

    cdef bint fits(self, list values, bytes modes) noexcept
    cpdef list run(self, list values)
