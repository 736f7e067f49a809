cimport cython

from dispatch.state cimport Keys


cdef class Level:
    cdef readonly Py_ssize_t depth
    cdef readonly bint is_open
    cdef readonly Level outer
    # The watcher under which it began, if any.
    cdef readonly object watcher
    # For the leaves that are made while it is the innermost: see autograd/tape.pyx.
    cdef public Level tape
    cdef object token

    cdef object apply(self, object op, Keys keys, tuple args)


@cython.final
cdef class Parts:
    cdef readonly Level level
    # Tensors, which are bases that nothing else holds.
    cdef object inner, tangent


# The depth of the newest level, and how many are open on any thread.
cdef Py_ssize_t newest_depth, open_levels

cpdef Level innermost()
