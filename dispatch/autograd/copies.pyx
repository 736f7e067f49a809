"""Backward keeps a copy of shared memory. A matrix that every step of a loop uses is kept once."""

cimport cython
from libc.string cimport memcmp

from dispatch.layout cimport same_layout
from dispatch.storage cimport cpu
from dispatch.tensor cimport snapshot
from dispatch.tools.watch cimport watching

from weakref import WeakValueDictionary

cdef enum:
    WORTH_FINDING = 1 << 12

# By the address and layout of the shared memory, its latest copy.
cdef object latest = WeakValueDictionary()


@cython.final
cdef class Copy:
    pass


cdef Copy kept_copy(Tensor tensor):
    cdef Value value = tensor.value
    cdef Py_ssize_t nbytes = value.layout.size * value.layout.itemsize
    # A tracer tells values apart by their identity.
    cdef bint is_sought = value.device is cpu and nbytes >= WORTH_FINDING and not watching
    cdef Copy copy = latest.get((<size_t>value.data, value.layout)) if is_sought else None
    if copy is not None and same_layout(copy.value.layout, value.layout):
        if not memcmp(copy.value.data, value.data, nbytes):
            return copy
    copy = Copy.__new__(Copy)
    copy.value = snapshot(tensor).value
    if is_sought:
        latest[<size_t>value.data, value.layout] = copy
    return copy
