cimport cython

from dispatch.storage cimport Value
from dispatch.tensor cimport Tensor


@cython.final
cdef class Copy:
    cdef Value value
    cdef object __weakref__


cdef Copy kept_copy(Tensor tensor)
