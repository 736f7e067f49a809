"""The part of `x.flat` that a loop meets at every element."""

from dispatch.data.scalars cimport new_scalar
from dispatch.layout cimport Layout
from dispatch.tensor cimport Tensor
from dispatch.tools.callers cimport caller_takes_numbers
from ops._members.shortcuts cimport element_at, wrote_element


cdef tuple unravelled(Layout layout, Py_ssize_t place):
    """As in NumPy, the first axis takes what is left."""
    cdef list places = [0] * layout.ndim
    cdef int axis
    for axis in range(layout.ndim - 1 if layout.size else -1, -1, -1):
        places[axis] = place % layout.dims[axis] if axis else place
        place //= layout.dims[axis]
    return tuple(places)


cdef object element_of(Tensor tensor, Py_ssize_t place):
    cdef Py_ssize_t offset = 0, rest = place
    cdef int axis
    for axis in range(tensor.layout.ndim - 1, -1, -1):
        offset += rest % tensor.layout.dims[axis] * tensor.layout.steps[axis]
        rest //= tensor.layout.dims[axis]
    cdef const char* element = element_at(tensor, offset) if caller_takes_numbers() else NULL
    if element == NULL:
        return tensor[unravelled(tensor.layout, place)]
    return new_scalar(element, tensor.layout.code)


cdef class Cursor:
    """A tensor's elements in C order. A subclass has `_read` and `_write` for any key."""

    cdef readonly Tensor base
    # The place of the element that comes next. As in NumPy, indexing starts the iteration again.
    cdef readonly Py_ssize_t index

    def __init__(self, Tensor base not None):
        self.base = base

    @property
    def coords(self):
        """The place of the next element, on each axis."""
        return unravelled(self.base.layout, self.index)

    def __len__(self):
        return self.base.layout.size

    def __iter__(self):
        return self

    def __next__(self):
        if self.index >= self.base.layout.size:
            raise StopIteration
        element = element_of(self.base, self.index)
        self.index += 1
        return element

    def __getitem__(self, key):
        self.index = 0
        if type(key) is int and 0 <= key < self.base.layout.size:
            return element_of(self.base, key)
        return self._read(key)

    def __setitem__(self, key, values):
        self.index = 0
        if type(key) is int and 0 <= key < self.base.layout.size:
            if wrote_element(self.base, unravelled(self.base.layout, key), values):
                return
        self._write(key, values)

    def __delitem__(self, key):
        raise TypeError("flat: cannot delete elements")
