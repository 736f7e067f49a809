from dispatch.tensor cimport Tensor


cpdef tuple as_index(Tensor x, object key)
cpdef bint has_tensor(tuple index) noexcept
