from dispatch.operators cimport Kernel, Operator

cdef object view_in_transform(Kernel kernel, Operator op, tuple args)
cdef object with_own_derivative(Kernel kernel, Operator op, tuple args, object result, tuple place)
