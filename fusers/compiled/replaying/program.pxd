cimport cython

# What a program may do to an input's memory.
cdef enum Mode:
    KEPT = 0  # nothing
    WRITABLE = 1  # scatters may go in place
    STAYS = 2  # and the input's last value must end up there


@cython.final
cdef class State:
    cdef list buffers, backups, journal
    cdef char** addresses
    cdef bint is_locked


cdef class Commit:
    cdef int commit(self) except -1


@cython.final
cdef class Program:
    cdef list layouts, steps, outputs, buffers
    cdef object last
    cdef bytes modes
    cdef bint has_calls, is_in_order
    cdef char** addresses
    cdef readonly list notes

    cdef bint fits(self, list values, bytes modes) noexcept
    cdef State start(self, list values)
    cdef list run(self, State state, Commit commit)
