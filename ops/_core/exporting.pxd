from dispatch.tensor cimport Tensor


cpdef object exported(Tensor tensor)
