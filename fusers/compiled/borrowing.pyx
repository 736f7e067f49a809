"""NumPy arrays as arguments: for the call, each is a tensor on the same memory."""

cimport numpy as cnp

from dispatch.layout cimport Layout
from dispatch.storage cimport Value, cpu
from dispatch.tensor cimport Tensor, wrap

from dispatch.data.sharing import share
from dispatch.memory import foreign_buffer
from dispatch.storage import borrow, stored
from dispatch.tensor import from_array, read, value_of
from functionalize import handles

cnp.import_array()


cdef list in_common(list members, low, high):
    """Overlapping arrays as views of one base, so that a trace sees how they overlap."""
    dtype = members[0][1].layout.dtype
    steps = [high - low]
    for _, value in members:
        steps += [value.address - low, *value.layout.strides]
    if any([step % dtype.itemsize for step in steps]):
        return None
    span = Layout(((high - low) // dtype.itemsize,), dtype)
    buffer = foreign_buffer([array for array, _ in members], low, high - low, True)
    base = wrap(stored(cpu, span, buffer), span)
    return [
        handles.new_view(base, (value.layout, value.address - low, not array.flags.writeable, True))
        for array, value in members
    ]


cdef bint has_whole_steps(array) except -1:
    return not any([step % array.itemsize for step in array.strides])


cdef class Borrowing:
    """`tensors` are the leaves, with a tensor for each array. `_arrays` has the array of each, by
    its identity."""

    cdef readonly list tensors
    cdef readonly dict _arrays
    cdef readonly bint _gives_arrays
    cdef list copies

    def __init__(self, list leaves, bint gives_arrays):
        cdef dict arrays = {id(x): x for x in leaves if not isinstance(x, Tensor)}, tensors = {}
        cdef list extents = [], members, views
        cdef Value value
        cdef Py_ssize_t first = 0, last
        self._gives_arrays, self.copies = gives_arrays, []
        for key, array in arrays.items():
            value = borrow(array)
            if value is None or not (value.layout.dense or has_whole_steps(array)):
                tensors[key] = self.copy(array)
            else:
                low = (<object>value.buffer).address
                extents.append((low, low + value.buffer.nbytes, key, value))
        extents.sort()
        while first < len(extents):
            low, high, key, value = extents[first]
            last = first + 1
            while last < len(extents) and extents[last][0] < high:
                high, last = max(high, extents[last][1]), last + 1
            members = [(arrays[each[2]], each[3]) for each in extents[first:last]]
            views = in_common(members, low, high) if len(members) > 1 else None
            for place, (array, value) in enumerate(members):
                tensors[id(array)] = (
                    views[place] if views else share(value, cnp.PyArray_ISWRITEABLE(array))
                )
            first = last
        self._arrays = {id(tensor): arrays[key] for key, tensor in tensors.items()}
        self.tensors = [tensors.get(id(leaf), leaf) for leaf in leaves]

    cdef object copy(self, array):
        """Loops cannot read an unaligned or byte-swapped array where it is."""
        tensor = from_array(array, cpu, False)
        value = value_of(tensor)
        tensor = handles.new_base(value, tensor.layout, (False, not array.flags.writeable))
        self.copies.append((array, tensor, value))
        return tensor

    def write_back(self):
        for array, tensor, before in self.copies:
            if value_of(tensor) is not before and array.flags.writeable:
                array[...] = read(tensor)
