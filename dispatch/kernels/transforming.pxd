from dispatch.levels cimport Level, Parts
from dispatch.operators cimport Operator
from dispatch.tensor cimport Tensor

cpdef Level level_of(Tensor tensor)
cdef Tensor enclosed(Level level, Tensor inner, Tensor tangent)
cdef list values_beneath(Tensor tensor)
cdef Tensor private(Tensor tensor)
cdef tuple inner_arguments(Level level, tuple args)
cdef bint may_reuse(Operator op, Level level, tuple args) except -1
cdef Tensor writable(Tensor tensor, object layout, bint is_spent)
cdef object call_inner(Operator op, tuple args, bint is_spent)
cpdef Tensor grafted(Tensor old, Tensor new)
cdef int check_stored(Tensor base, Tensor new) except -1


cdef inline bint belongs(object arg, Level level) noexcept:
    """For an argument that the key has brought up to date."""
    return isinstance(arg, Tensor) and (<Tensor>arg).value.depth == level.depth


cdef inline Tensor inner_of(Tensor tensor):
    return <Tensor>(<Parts>tensor.value.work).inner
