from dispatch.storage cimport Value


cdef Value from_nested(object items, int wanted)
cdef Value from_array(object item, int wanted)
cpdef object unlisted(object item)
