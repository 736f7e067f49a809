from dispatch.storage cimport Value

cdef int compute(list targets, Value place, Value whole) except -1
cdef bint resolve_views(Value scatter, Value place) except -1
