from dispatch.autograd.node cimport Lean, Node
from dispatch.layout cimport Layout
from dispatch.operators cimport Operator
from dispatch.tensor cimport Tensor

cdef bint is_recording() except -1
cdef bint read_double(object item, double* number) noexcept
cdef Tensor result_of(Lean node, Operator op, double number)
cdef Tensor placed(double number, Node node, int output)
cdef int add_edge(list edges, Node node, int output, int position, Layout layout) except -1
cdef object tracked_result(Operator op, tuple args)
