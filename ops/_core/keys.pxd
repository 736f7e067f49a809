from dispatch.tensor cimport Tensor


cpdef tuple as_index(Tensor x, object key)
cdef bint has_tensor(tuple index) noexcept
