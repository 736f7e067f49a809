from dispatch.tensor cimport Tensor

cdef Tensor tracked_element(Tensor tensor, Py_ssize_t offset)
cdef bint wrote_tracked(Tensor tensor, Py_ssize_t offset, object source) except -1
