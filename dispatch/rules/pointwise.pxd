cimport cython
from libc.stdint cimport uint64_t

from dispatch.layout cimport Layout

cdef enum:
    MAX_INPUTS = 64

cdef enum SourceKind:
    FROM_TENSOR, FROM_NUMBER, FROM_LITERAL, FROM_TERM


@cython.final
cdef class Form:
    cdef readonly object body
    cdef readonly int code, count
    cdef readonly bint deferrable
    cdef readonly Py_ssize_t serial
    cdef object expression
    cdef SourceKind kinds[MAX_INPUTS]
    cdef int positions[MAX_INPUTS]
    cdef int codes[MAX_INPUTS]
    cdef list literals
    # The keys of the devices whose fusers are known to support it.
    cdef uint64_t supported
    # For the fuser of the host to keep what it has prepared for this form.
    cdef object prepared

    cdef bint pack_input(self, int place, tuple args, char* target) except -1


@cython.final
cdef class Pointwise:
    cdef readonly object expression
    cdef readonly bint gives_scalars
    cdef dict forms
    cdef uint64_t last_key
    cdef Form last_form

    cpdef Form form(self, tuple args)


cpdef Form cast_form(int source, int target)
cpdef Layout result_layout(tuple args, int code)
