cpdef bint called_by_user() except -1
