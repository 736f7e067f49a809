cimport cython

from dispatch.layout cimport Layout
from dispatch.operators cimport Kernel, Operator
from dispatch.state cimport Keys
from dispatch.tensor cimport Tensor


@cython.final
@cython.trashcan(True)
cdef class Link:
    cdef Kernel kernel
    # The view operator, and its `*_copy` form.
    cdef Operator op, reader
    cdef readonly Tensor source
    cdef tuple rest, place
    # Set if strides could express it, and it is linked only for the sake of its derivative.
    cdef bint is_strided

    cdef Tensor read(self, Keys keys, Tensor source)
    cdef Tensor inverted(self, Tensor value)


cdef Tensor linked(Kernel kernel, Operator op, tuple args, Layout layout, tuple place)
