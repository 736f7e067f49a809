from dispatch.operators cimport Operator
from dispatch.tensor cimport Tensor


cdef object call_pointwise(Operator op, tuple args)
cdef bint wrote_result(Operator op, tuple args, Tensor target) except -1
cdef bint wrote_where(Operator op, tuple args, Tensor target, object mask) except -1
cdef object converted_at_once(Tensor tensor, int code)
cdef Tensor on_its_memory(object array)
