from dispatch.operators cimport Kernel, Operator


cdef class PythonKernel(Kernel):
    cdef readonly object function
    # Which keywords the function takes; None until a call has some.
    cdef object keywords
    # How the function should have been written, up to the operator's own arguments.
    cdef str form

    cdef object invoke(self, object function, Operator op, tuple leading, tuple args)
