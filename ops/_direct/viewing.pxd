from dispatch.tensor cimport Tensor

cdef bint may_view(Tensor x) except -1
cdef tuple items_of(tuple args, bint is_method)
