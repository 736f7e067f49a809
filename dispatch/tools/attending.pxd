from dispatch.state cimport Guard, Keys

# How many attendants exist. While there is none, nobody need look for one.
cdef Py_ssize_t attendants_alive


cdef class Attendant(Guard):
    cpdef dict before(self, door, tuple args, dict options)
    cpdef object after(self, door, tuple args, dict options, result)
    cpdef passed(self)
    cdef Keys waived(self) noexcept


cpdef list attendants()
cdef bint is_waived(Keys carried, Keys custom) except -1
