cimport cython

from dispatch.layout cimport Layout
from dispatch.storage cimport Value
from dispatch.tensor cimport Tensor


@cython.final
cdef class Ref:
    cdef readonly int table
    cdef readonly Py_ssize_t number
    cdef readonly tuple view


cpdef object rebuilt(object leaf, tuple tables)
cpdef Tensor root_of(Tensor tensor)
cpdef bint is_linked(Tensor tensor) noexcept
cpdef tuple place_of(Tensor tensor)
cpdef Tensor set_place(Tensor base, tuple place)
cpdef set_value(Tensor base, Value value)
cpdef Tensor new_base(Value value, Layout layout, tuple flags)
cpdef Tensor new_view(Tensor tensor, tuple spec)
cpdef bint overlap_in_memory(Tensor a, Tensor b) except -1
