from dispatch.layout cimport Layout
from dispatch.tensor cimport Tensor

cdef Tensor read_element(Tensor tensor, Layout layout, Py_ssize_t offset)
cdef bint write_small(Tensor tensor, Layout layout, Py_ssize_t offset, object source) except -1
