cimport cython

from dispatch.layout cimport Layout
from dispatch.storage cimport Device, Value


@cython.final
cdef class Stage(Device):
    cdef readonly Device real
    cdef Log log

    cdef Value given(self, Layout stored)


@cython.final
cdef class Log:
    cdef readonly list events, sizes
    cdef set freed


cpdef tuple locate(size_t address)
