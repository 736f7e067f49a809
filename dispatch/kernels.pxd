from dispatch.operators cimport Kernel, Operator


cdef class PythonKernel(Kernel):
    cdef readonly object function
    # The names that the function takes as keywords, or None for any.
    cdef object keywords
    # How the function should have been written, up to the operator's own arguments.
    cdef str form

    cdef object invoke(self, object function, Operator op, tuple leading, tuple args)
