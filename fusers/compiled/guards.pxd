cimport cython

from functionalize.arguments cimport Arguments


@cython.final
cdef class Guards:
    cdef list outside, states, readonly, grads, twins, changed

    cpdef list inputs_for(self, Arguments arguments)
    cpdef bint conflicts(self, list inputs) except -1
