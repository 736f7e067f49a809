cdef int keep_spares(type kind) except -1
