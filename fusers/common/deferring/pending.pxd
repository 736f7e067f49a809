cimport cython
from cpython.object cimport PyObject

from dispatch.layout cimport Layout
from dispatch.memory cimport Buffer
from dispatch.storage cimport Device, Value, references

cdef extern from *:
    """
    static inline size_t call_site(void) {
        PyFrameObject* frame = PyEval_GetFrame();
        if (frame == NULL) return 1;
        PyCodeObject* code = PyFrame_GetCode(frame);
        Py_DECREF(code);
        return (size_t)code * 31 + (size_t)PyFrame_GetLasti(frame);
    }
    """
    # A number for the instruction that Python is at.
    size_t call_site() noexcept

cdef enum Kind:
    INPUT, MAP, VIEW, REDUCE, CONCATENATE, SCATTER, PICK


@cython.final
@cython.no_gc
cdef class Work:
    cdef Kind kind
    cdef tuple inputs
    # A Form, a Region, a Reducing or an axis; for a scatter, the Region written. A pick is what a
    # mask selects: no plan has one, and this is the function that computes it from its inputs.
    cdef object detail
    cdef str site
    cdef bint skipped
    # Whether it is a map that reads anywhere in its first input, at the indices in its second.
    cdef bint looks_up
    # Whether the tensor that holds it seems to be a temporary, which will go with the call.
    cdef bint is_passing
    # The last search for the readers of a buffer that reached this.
    cdef size_t found_by
    # Borrowed: the value that this computes, and its neighbours among all pending work.
    cdef PyObject* value
    cdef PyObject* older
    cdef PyObject* newer


cdef struct Backlog:
    PyObject* oldest
    PyObject* newest
    Py_ssize_t count
    # Bytes of computed inputs taken on since they were last added up.
    Py_ssize_t taken
    # Whether they were then found to include many dead ones.
    bint has_many_terms
    # Set while work runs only because there is too much of it.
    bint overflows

cdef Backlog backlog

cdef Value defer(Kind kind, Device device, Layout layout, tuple inputs, object detail)
cdef int redefer(Value value, tuple inputs, object detail) except -1
cdef int fulfil(Value value, Buffer buffer, char* data) except -1
cdef list held_values(Buffer reading)
cdef bint holds_too_much() noexcept


cdef inline bint is_held(PyObject* value) noexcept:
    """Whether anything but pending work refers to a value."""
    return references(value) > (<Value>value).readers
