cimport cython
from cpython.object cimport PyObject

from dispatch.layout cimport Layout
from dispatch.storage cimport Device, Value
from fusers.common.deferring.sizes cimport Sizes

cdef extern from "Python.h":
    bint PyGC_Disable() noexcept
    bint PyGC_Enable() noexcept


@cython.final
cdef class Spec:
    # The values in topological order, borrowed: valid until Python code next runs.
    cdef PyObject** values
    cdef int* uses
    cdef int count, room
    cdef Py_ssize_t* words
    cdef Py_ssize_t length, capacity
    cdef size_t digest, structure
    # How many operators there are, and how many elements they go through in all.
    cdef Py_ssize_t operators
    cdef double elements
    cdef Device device
    # Whether the words have stand-ins for sizes, and if so which.
    cdef bint is_general
    cdef Sizes sizes

    cdef int gather(self, list targets, Value place) except -1
    cdef bint read(self, list targets, Value place) except -1
    cdef int visit(self, PyObject* root) except -1
    cdef int add(self, PyObject* value) except -1
    cdef int last_with_fixed_sizes(self) noexcept
    cdef bint generalise(self, list targets, Value place) except -1
    cdef Py_ssize_t* put(self, Py_ssize_t* word, Layout layout) noexcept
    cdef int encode(self, int slot, Value place) except -1
    cdef Py_ssize_t* reserve(self, Py_ssize_t words) except NULL
    cdef bytes key(self)
    cdef bint matches(self, bytes key) noexcept
    cdef list hold(self)
    cdef tuple describe(self, list values, Value place)


cdef int resolve_view(Value value) except -1
cdef bint can_donate(Value value) noexcept
cdef int resolve_pick(Value value) except -1


cdef inline list blank_list(Py_ssize_t length):
    """Python 3.11 may start the cycle collector to make a list, and a finalizer would spoil the
    spec in hand."""
    cdef bint collects = PyGC_Disable()
    try:
        return [None] * length
    finally:
        if collects:
            PyGC_Enable()
