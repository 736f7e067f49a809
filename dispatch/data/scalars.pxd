from dispatch.tensor cimport Tensor


cdef int scalar_code(object item) noexcept
cpdef bint is_own_scalar(object item) noexcept
cdef char* scalar_data(object scalar) noexcept
cdef object new_scalar(const char* data, int code)
cpdef Tensor boxed(object scalar)
cpdef object as_numbers(object result, int depth=*)
cdef object returned_to_user(object result)
cpdef object own_scalar(object item)
