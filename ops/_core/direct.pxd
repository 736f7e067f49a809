from dispatch.operators cimport Operator
from dispatch.tensor cimport Tensor


cdef class Direct:
    cdef object attempt(self, tuple args, dict options)


cdef object gathered(Tensor tensor, object key)
cdef bint assigned(Tensor tensor, object key, object source) except -1
