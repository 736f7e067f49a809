cimport cython


@cython.final
cdef class Guard:
    cdef list steps
    # The numbers of the steps that must find different objects, as they did at first.
    cdef list distinct

    cdef Py_ssize_t walk(self, list roots, list found, list tensors) except -2
    cdef bint are_distinct(self, list found) except -1
    cpdef list check(self, list roots, list tensors)
