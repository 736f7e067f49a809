from dispatch.layout cimport Layout
from dispatch.operators cimport Operator
from dispatch.storage cimport Device, Value
from dispatch.tensor cimport Tensor

cdef Value operand(Tensor tensor)
cdef int folding_code(str name, Layout source, Device device, int code) except -2
cdef Tensor fused(Operator op, tuple args, Layout layout)
