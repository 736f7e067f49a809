from dispatch.layout cimport Layout
from dispatch.tensor cimport Tensor


cdef class Sparse:
    cdef public Py_ssize_t size

    cpdef Tensor total(self, Tensor dense, list parts, Layout layout)
