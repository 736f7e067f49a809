from dispatch.layout cimport Layout

cdef Layout basic_index(Layout layout, object key, Py_ssize_t* offset, bint* is_element)
