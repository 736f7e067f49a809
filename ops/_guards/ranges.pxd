from dispatch.operators cimport Operator
from dispatch.storage cimport Value

cdef bint is_finite(Value value) except -1
cdef bint is_bounded(Operator op, tuple args, Value result) except -1
cdef void forget_scans() noexcept
cdef int check_scans(Operator op, tuple args) except -1
