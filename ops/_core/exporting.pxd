from dispatch.tensor cimport Tensor


cdef object apparent_class(Tensor tensor)
cpdef object exported(Tensor tensor)
