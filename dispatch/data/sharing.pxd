from dispatch.tensor cimport Tensor


cpdef bint is_holdable(object array) except -1
cpdef Tensor share_array(object array)
cpdef bint can_lend(Tensor tensor) except -1
cpdef object lend(Tensor tensor, bint for_life=*)
cpdef object read_only_copy(Tensor tensor)
