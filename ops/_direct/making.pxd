from dispatch.layout cimport Layout

cdef Layout c_layout(object shape, int code)
