cimport cython

from ops._core.direct cimport Direct


@cython.final
cdef class Lone(Direct):
    cdef int job
    cdef Direct otherwise

    cdef object attempt_alone(self, object arg)
