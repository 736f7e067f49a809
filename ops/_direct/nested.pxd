from dispatch.storage cimport Value


cdef Value from_nested(object items, int wanted)
cpdef object unlisted(object item)
