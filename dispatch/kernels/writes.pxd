from dispatch.layout cimport Layout
from dispatch.operators cimport Operator
from dispatch.tensor cimport Tensor

cdef list written_tensors(Operator op, tuple args)
cdef int check_writable(Tensor target) except -1
cdef int check_result(Layout target, Layout result) except -1
cdef tuple pure_arguments(Operator op, tuple args)
cdef object returned(Operator op, tuple args, object others)
cdef int write_back(Tensor view, Tensor value) except -1


cdef inline object joined(list results):
    """A call's results as it returns them: None, the only one, or a tuple."""
    return tuple(results) if len(results) > 1 else results[0] if results else None
