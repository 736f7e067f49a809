from dispatch.layout cimport Layout
from dispatch.operators cimport Operator
from dispatch.storage cimport Device
from dispatch.tensor cimport Tensor

cpdef list split_results(Operator op, object result)
cdef object checked_result(object declared, object result, object to_tensor, object context)
cdef int check_unused(object result, tuple args) except -1
cdef Tensor conformed(Operator op, object result, Layout layout, Device device)
cdef Tensor as_promised(Operator op, tuple args, Tensor fresh)
cdef Tensor unseen_copy(Tensor tensor, Layout layout)
