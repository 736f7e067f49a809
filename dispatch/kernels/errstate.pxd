cpdef bint is_strict() except -1
cpdef bint is_any_strict() except -1
cdef object enter_quiet()
cdef object enter_isolated()
cdef int leave_quiet(object token) except -1
