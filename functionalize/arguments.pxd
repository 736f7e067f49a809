cimport cython


@cython.final
cdef class Arguments:
    cdef readonly list tensors, inputs
    cdef readonly bytes key
    # For each tensor, the number of its input; or None if each is its own.
    cdef list owners
    # Whether one has a user's key, or is a view that strides cannot express.
    cdef readonly bint is_unusual

    cdef int group(self) except -1
    cdef int encode(self) except -1
    cpdef Py_ssize_t owner(self, Py_ssize_t position)


cpdef Arguments grouped(list tensors)
