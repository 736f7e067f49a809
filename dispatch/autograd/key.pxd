from dispatch.autograd.node cimport Node
from dispatch.operators cimport Operator

cdef Node started(Operator op, tuple args, Py_ssize_t depth)
cdef object finished(Node node, object result)
cdef object with_scalars(Operator op, object result, object device)
