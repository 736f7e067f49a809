cimport cython

from dispatch.memory cimport Buffer


@cython.final
@cython.no_gc
cdef class Loan:
    cdef Buffer buffer
    # A weak reference to the base whose memory this is.
    cdef object lender


cdef Buffer lent(Buffer buffer, object lender, bint for_life)
cdef Loan loan_beneath(object array)
cdef bint stays_shared(Buffer buffer) noexcept
