cimport cython

from dispatch.state cimport Keys

cdef enum ArgumentKind:
    TENSOR, OPERAND, SCALAR, INT, AXIS, FLOAT, COMPLEX, BOOL, STR
    DTYPE, DEVICE, INDEX, LAYOUT, REGION, ANY


@cython.final
cdef class Binder:
    cdef object schema
    cdef tuple arguments
    cdef int count, positional
    cdef bint keeps_operands
    cdef ArgumentKind kinds[64]
    cdef bint lists[64]
    cdef bint sized[64]

    cdef tuple arrange(self, tuple args, dict kwargs)
    cdef tuple bind(self, tuple args, Keys* keys)
    cdef tuple convert(self, tuple args)
    cdef object convert_argument(self, int position, object arg, object device)
    cdef object convert_item(self, int position, object item, object device)


cdef Keys keys_in(object arg) noexcept
