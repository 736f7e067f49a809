"""A call's tensor arguments as the inputs of a graph, which are dense and never overlap.

A dense argument that overlaps no other is its own input. Other arguments are views of an input
that spans their part of the base. Where that part begins is of no concern to the graph.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize

from dispatch.layout cimport Layout, put_layout
from dispatch.state cimport BUILT_IN
from dispatch.tensor cimport Tensor, base_of, keys_of, make_view, needs_gradient
from functionalize.handles cimport is_linked


cdef Tensor spanning(list members, Py_ssize_t low, Py_ssize_t high):
    cdef Tensor member, base = base_of(<Tensor>members[0])
    cdef Py_ssize_t itemsize = base.layout.itemsize
    member = <Tensor>members[0]
    if member.layout.dense and all([each is member for each in members]):
        return member
    if any([each is base for each in members]):
        return base
    low -= low % itemsize
    span = Layout(((high - low + itemsize - 1) // itemsize,), base.layout.dtype)
    member = make_view(base, span, low)
    member.follows_gradient = any([(<Tensor>each).follows_gradient for each in members])
    return member


@cython.final
cdef class Arguments:
    """`inputs` for `tensors`, and a `key` that is equal for calls that one graph can serve."""

    cdef int group(self) except -1:
        cdef Tensor tensor
        cdef Py_ssize_t low, high, position
        by_base = {}
        for position, tensor in enumerate(self.tensors):
            low = high = 0
            if tensor.layout.size:
                tensor.layout.extent(&low, &high)
            owner = id(base_of(tensor) if tensor.layout.size else tensor)
            extent = (tensor.offset + low, tensor.offset + high, position)
            by_base.setdefault(owner, []).append(extent)
        groups = []
        for extents in by_base.values():
            last = None
            for low, high, position in sorted(extents):
                if last is None or low >= last[2] > last[1]:
                    last = [[], low, high]
                    groups.append(last)
                last[0].append(position)
                last[2] = max(last[2], high)
        for each in groups:
            each[0].sort()
        self.inputs, self.owners = [], [0] * len(self.tensors)
        for positions, low, high in sorted(groups):
            for position in positions:
                self.owners[position] = len(self.inputs)
            self.inputs.append(spanning([self.tensors[each] for each in positions], low, high))
        return 0

    cdef int encode(self) except -1:
        cdef Tensor tensor, owner
        cdef Py_ssize_t length = 0, position
        for tensor in self.tensors:
            length += 3 + 2 * tensor.layout.ndim
        cdef bytes key = PyBytes_FromStringAndSize(NULL, length * sizeof(Py_ssize_t))
        cdef Py_ssize_t* word = <Py_ssize_t*>PyBytes_AS_STRING(key)
        for position in range(len(self.tensors)):
            tensor = <Tensor>self.tensors[position]
            word[0] = <Py_ssize_t><void*>tensor.place
            word[1] = tensor.scalar | needs_gradient(tensor) << 1
            word = put_layout(word + 2, tensor.layout)
        if self.owners is not None:
            firsts, relations = {}, []
            for position, tensor in enumerate(self.tensors):
                owner = <Tensor>self.inputs[self.owner(position)]
                first = firsts.setdefault(id(tensor), position)
                if owner is not tensor:
                    where = self.owner(position), owner.layout, tensor.offset - owner.offset
                    relations.append((position, first, where, tensor.follows_gradient))
                elif first != position:
                    relations.append((position, first))
            key += repr(relations).encode() if relations else b""
        self.key = key
        return 0

    cpdef Py_ssize_t owner(self, Py_ssize_t position):
        """Which input holds the tensor at `position`."""
        return position if self.owners is None else self.owners[position]

    def start(self, Py_ssize_t number):
        """Where an input begins in its base, in bytes."""
        return (<Tensor>self.inputs[number]).offset


cpdef Arguments grouped(list tensors):
    cdef Arguments arguments = Arguments.__new__(Arguments)
    cdef Tensor tensor
    cdef bint plain = True
    for tensor in tensors:
        plain = plain and tensor.layout.dense
        arguments.is_unusual |= is_linked(tensor) or keys_of(tensor) > BUILT_IN
    if plain and len(tensors) == 2:
        plain = base_of(<Tensor>tensors[0]) is not base_of(<Tensor>tensors[1])
    elif plain and len(tensors) > 2:
        plain = len({id(base_of(tensor)) for tensor in tensors}) == len(tensors)
    arguments.tensors = arguments.inputs = tensors
    if not plain:
        arguments.group()
    arguments.encode()
    return arguments
