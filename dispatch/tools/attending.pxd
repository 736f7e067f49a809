from dispatch.state cimport Guard

# How many attendants exist. While there is none, nobody need look for one.
cdef Py_ssize_t attendants_alive


cdef class Attendant(Guard):
    cpdef dict before(self, door, tuple args, dict options)
    cpdef object after(self, door, tuple args, dict options, result)
    cpdef passed(self)


cpdef list attendants()
