from dispatch.layout cimport Layout
from dispatch.operators cimport Operator
from dispatch.rules.pointwise cimport Form
from dispatch.storage cimport Device, Value
from dispatch.tensor cimport Tensor
from fusers.common.handle cimport Fuser

cdef Value operand(Tensor tensor)
cdef int folding_code(str name, Layout source, Device device, int code) except -2
cdef bint is_supported(Fuser fuser, Form form, Device device) except -1
cdef Tensor fused(Operator op, tuple args, Layout layout)
cdef Value reduced_now(str name, Value source, tuple axes, bint keepdims, int code)
