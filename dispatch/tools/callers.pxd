cpdef bint called_by_user() except -1
cdef bint caller_takes_numbers() except -1
