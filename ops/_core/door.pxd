from dispatch.operators cimport Operator
from ops._core.direct cimport Direct


cdef class Door:
    cdef readonly object function, twin
    cdef readonly bint takes_any, writes_first
    cdef public Direct direct
    cdef Operator op
    # Where Python looks for the function that takes a call's arguments with no tuple.
    cdef void* vectorcall
    cdef dict __dict__
    cdef object __weakref__

    cdef object run(self, tuple args, dict options, int holders=*)
    cdef object invoke(self, tuple args, dict options)


cpdef bint is_foreign(object item) except -1
