cimport cython
from cpython.object cimport PyObject

from dispatch.operators cimport Operator
from dispatch.state cimport Keys
from dispatch.tensor cimport Tensor

ctypedef int (*Attempt)(Keys keys, Operator op, Tensor target, tuple args) except -1


@cython.final
@cython.no_gc
cdef class Write:
    cdef PyObject* base
    cdef PyObject* older
    cdef unsigned long thread
    cdef bint is_locked, is_overtaken, is_committed

    cdef bint commit(self) except -1
    cdef void end(self) noexcept


# The writes under way on all threads, newest first, or NULL.
cdef PyObject* newest

cdef Write begin_write(Tensor base)
cdef int write_whole(Attempt attempt, Keys keys, Operator op, Tensor target, tuple args) except -1
cdef void note_locked(Tensor base) noexcept
cdef bint commit(Tensor base) except -1
cdef bint has_write(PyObject* base) noexcept


cdef inline bint is_being_written(PyObject* base) noexcept:
    return newest != NULL and has_write(base)
