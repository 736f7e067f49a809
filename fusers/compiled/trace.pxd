cimport cython

from dispatch.reads.guard cimport Guard
from functionalize.arguments cimport Arguments
from fusers.compiled.replaying.replay cimport Replay
from fusers.compiled.signature cimport Call


@cython.final
cdef class Trace:
    cdef Guard guard
    cdef bytes key
    cdef list declared, grads, states, readonly, twins, arrays
    cdef public Replay replay
    cdef public str description
    cdef public Py_ssize_t last_used, hits, misfits, nbytes

    cdef Arguments arguments_for(self, Call call, list reached)
    cpdef bint conflicts(self, list inputs, list found) except -1
    cdef object serve(self, Call call)
    cdef object replayed(self, Call call, list reached, list found)
