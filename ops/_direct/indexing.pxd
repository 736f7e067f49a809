from dispatch.tensor cimport Tensor

cdef enum Combine:
    STORE, ADD, SUBTRACT

cdef object picked(Tensor tensor, object key)
cdef bint put(Tensor tensor, object key, object source, Combine combine) except -1
