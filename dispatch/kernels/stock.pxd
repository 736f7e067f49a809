from dispatch.operators cimport Operator
from dispatch.tensor cimport Tensor

cdef Tensor view_by_rule(Operator op, tuple args)
cdef Tensor view_copy(Tensor base, object region)
