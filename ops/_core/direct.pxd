from dispatch.operators cimport Operator
from dispatch.tensor cimport Tensor


cdef struct Operands:
    # Whether pending operands are computed, and how many elements there may be in all.
    bint waits
    Py_ssize_t room
    # The product of the integers among them, which may be lengths or counts.
    double scale


cdef class Direct:
    cdef object attempt(self, tuple args, dict options)
    cdef object attempt_alone(self, object arg)


cdef object declined

cdef object for_numpy(object item, Operands* operands, int depth)
cdef object options_for_numpy(dict options, Operands* operands)
cdef object from_numpy(object result)
cdef object call_quietly(object function, tuple args, dict options)
cdef object gathered(Tensor tensor, object key)
cdef bint assigned(Tensor tensor, object key, object source) except -1
