from cpython.object cimport PyObject

from dispatch.rules.pointwise cimport Form
from dispatch.storage cimport Device, Value

# What `run_now` did. AGAIN: it ran Python code, during which another thread may have moved the
# operands, so the caller must fetch them again.
cdef enum Outcome:
    DECLINED, DONE, AGAIN

cdef struct Counts:
    Py_ssize_t operators, launches, compiled_launches, compiles, plans

cdef Counts counts
# Whether launches are being logged or timed, so that each must go through `Runnable.start`.
cdef bint watched


cdef class Runnable:
    cdef public object plan
    # Whether the next run reads memory that a signal handler could overwrite half way through.
    cdef bint reads_shared
    # If it was planned with stand-ins for sizes, the true ones of the next run.
    cdef const Py_ssize_t* sizes

    cdef int start(self, char** addresses, int count) except -1
    cdef int run(self, char** addresses, int count) except -1


cdef class Fuser:
    cdef public Py_ssize_t tiny
    # Set if its launches are only noted, to be replayed: a plan then always pays.
    cdef bint rehearses
    # Whether it has `prepare_general`.
    cdef public bint binds_sizes
    # Whether its phases can go on from the rows of a matrix to reduce its columns.
    cdef public bint joins_columns
    # The prepared plans, by the digests of their specs.
    cdef dict plans

    cdef int run_now(self, Form form, char** data, PyObject** layouts, Value result) except -1
    cdef int reduce_now(self, object reducing, Value operand, Value result) except -1


cdef Fuser fuser_for(Device device)
