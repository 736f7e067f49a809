from dispatch.storage cimport Value

cdef int compute(list targets, Value place, Value whole) except -1
