from dispatch.operators cimport Operator
from dispatch.state cimport Keys
from dispatch.tensor cimport Tensor

# Computes `op(*args)` straight into a target in shared memory, with no temporary. False if it
# leaves that to the usual route.
ctypedef bint (*Writer)(Tensor target, Operator op, tuple args) except -1

cdef void set_writer(Writer chosen) noexcept
cdef int assign(Keys keys, Tensor target, Tensor source) except -1
