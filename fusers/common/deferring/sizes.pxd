cimport cython

from dispatch.layout cimport Layout

cdef enum:
    MOST_SIZES = 16


@cython.final
cdef class Sizes:
    cdef int count
    # Cleared once a size has been met for which there is no stand-in.
    cdef bint fits
    cdef Py_ssize_t true[MOST_SIZES]
    cdef Py_ssize_t primes[MOST_SIZES]

    cdef Py_ssize_t stand_in(self, Py_ssize_t size) noexcept
    cdef Py_ssize_t* put(self, Py_ssize_t* word, Layout layout) noexcept
    cdef Layout described(self, Layout layout)
