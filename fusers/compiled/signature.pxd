cimport cython

from functionalize.arguments cimport Arguments


@cython.final
cdef class Call:
    cdef readonly Arguments arguments
    cdef readonly object borrowed
    cdef readonly tuple key
    cdef readonly list roots
    cdef list tokens, leaves
    cdef readonly Py_ssize_t arrays, scalars

    cdef bint walk(self, object tree, int depth) except -1
    cdef int add_value(self, object item) except -1


cpdef Call take_apart(tuple args, dict kwargs, bint is_method)
cpdef Py_ssize_t route_version() except -2
