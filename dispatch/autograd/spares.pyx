"""Keeps the memory of some freed lean nodes for the next graph.

Python's allocator gives the pages of a freed graph back to the system. A loop over elements that is
differentiated again and again would spend a sixth of its time on getting them anew.
"""

from cpython.object cimport PyObject, PyTypeObject
from libc.string cimport memset

cdef extern from "Python.h":
    """
    #define set_allocator(type, take, give) \\
        ((type)->tp_alloc = (allocfunc)(take), (type)->tp_free = (freefunc)(give))
    """
    void set_allocator(PyTypeObject* kind, void* take, void* give) noexcept
    PyObject* PyType_GenericAlloc(PyTypeObject* kind, Py_ssize_t items) noexcept
    PyObject* PyObject_Init(PyObject* item, PyTypeObject* kind) noexcept
    void PyObject_GC_Track(void* item) noexcept
    void PyObject_GC_Del(void* item) noexcept

cdef enum:
    KINDS = 4
    MOST_BYTES = 1 << 23

# The nodes of one class, each of which points to the next from just after its header.
cdef struct Spares:
    PyTypeObject* kind
    PyObject* first

cdef Spares spares[KINDS]
cdef int kinds = 0
cdef Py_ssize_t held = 0


cdef inline Spares* spares_of(PyTypeObject* kind) noexcept:
    cdef Spares* found = spares
    while found.kind != kind:
        found += 1
    return found


cdef inline PyObject** next_of(PyObject* item) noexcept:
    return <PyObject**>(<char*>item + sizeof(PyObject))


cdef PyObject* take(PyTypeObject* kind, Py_ssize_t items) noexcept:
    global held
    cdef Spares* found = spares_of(kind)
    cdef PyObject* item = found.first
    if item == NULL:
        return PyType_GenericAlloc(kind, items)
    found.first = next_of(item)[0]
    held -= kind.tp_basicsize
    memset(item, 0, kind.tp_basicsize)
    PyObject_GC_Track(PyObject_Init(item, kind))
    return item


cdef void give(PyObject* item) noexcept:
    global held
    cdef Spares* found = spares_of(item.ob_type)
    if held >= MOST_BYTES:
        PyObject_GC_Del(item)
        return
    held += found.kind.tp_basicsize
    next_of(item)[0], found.first = found.first, item


cdef int keep_spares(type kind) except -1:
    """For a final class of nodes."""
    global kinds
    assert kinds < KINDS
    spares[kinds].kind = <PyTypeObject*>kind
    kinds += 1
    set_allocator(<PyTypeObject*>kind, <void*>take, <void*>give)
    return 0
