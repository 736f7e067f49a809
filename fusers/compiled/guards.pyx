"""What must hold, beyond the key, for a trace to serve a call."""

cimport cython

from dispatch.layout cimport Layout, same_layout
from dispatch.storage cimport is_shared
from dispatch.tensor cimport Tensor, needs_gradient
from functionalize.handles cimport overlap_in_memory, place_of, root_of

from dispatch.autograd.node import holder_of


cpdef int state_of(Tensor tensor) except -1:
    """All that decides whether a write to the tensor is refused, and what backward does at it."""
    cdef Tensor root = root_of(tensor)
    if root.node is None:
        return tensor.readonly
    cdef bint is_leaf = root.node.is_leaf
    return (
        tensor.readonly | 2 | is_leaf << 2 | (tensor is root) << 3 | tensor.follows_gradient << 4
        | (is_leaf and bool(root.node.hooks)) << 5
        | (is_leaf and holder_of(root.node) is tensor.gradient) << 6
    )


cdef inline object grad_of(Tensor tensor):
    return None if tensor.gradient is None else tensor.gradient.value


@cython.final
cdef class Outside:
    """An input that is no argument. `source` is a weak reference to it, or the number of the input
    whose `.grad` it is. A tensor that has died is no longer the one that the function would use.
    """

    cdef object source, device
    cdef Layout layout
    cdef bint scalar, has_place

    def __init__(self, source, Tensor tensor not None, bint has_place):
        self.source, self.layout, self.device = source, tensor.layout, tensor.place
        self.scalar, self.has_place = tensor.scalar, has_place

    cdef Tensor fetch(self, list inputs):
        found = grad_of(inputs[self.source]) if type(self.source) is int else self.source()
        cdef Tensor tensor = found
        if (
            tensor is None or tensor.parent is not None or tensor.place is not self.device
            or tensor.scalar != self.scalar or needs_gradient(tensor) != self.has_place
            or not same_layout(tensor.layout, self.layout)
        ):
            return None
        return tensor


@cython.final
cdef class Guards:
    """Each list holds pairs: `states` of an input and its `state_of`; `readonly` of an argument and
    its flag; `grads` of an input and the input that is its `.grad`, or None; `twins` of inputs in
    one place of the backward graph. `changed` are the inputs whose value or `.grad` may change."""

    def __init__(self, outside, states, readonly, grads, twins, changed):
        self.outside, self.states, self.readonly = outside, states, readonly
        self.grads, self.twins, self.changed = grads, twins, changed

    cpdef list inputs_for(self, Arguments arguments):
        """All the inputs of the graph, or None if the trace does not fit."""
        cdef list inputs = arguments.inputs
        if self.outside:
            inputs = inputs[:]
            for outside in self.outside:
                tensor = (<Outside>outside).fetch(inputs)
                if tensor is None:
                    return None
                inputs.append(tensor)
        for number, state in self.states:
            if state_of(inputs[number]) != state:
                return None
        for position, readonly in self.readonly:
            if (<Tensor>arguments.tensors[position]).readonly != readonly:
                return None
        for number, grad in self.grads:
            if grad_of(inputs[number]) is not (None if grad is None else inputs[grad]):
                return None
        for number, other in self.twins:
            if place_of(inputs[number]) != place_of(inputs[other]):
                return None
        return inputs

    cpdef bint conflicts(self, list inputs) except -1:
        """Whether an input that changes is, or overlaps, another. The graph takes them as apart."""
        cdef Py_ssize_t place, first_outside = len(inputs) - len(self.outside)
        if not self.changed or len(inputs) < 2:
            return False
        if self.outside:
            # Arguments on one base are known not to overlap.
            holders = {id(root_of(<Tensor>each)): 1 for each in inputs[:first_outside]}
            for place in range(first_outside, len(inputs)):
                holders[id(inputs[place])] = holders.get(id(inputs[place]), 0) + 1
            for number in self.changed:
                if holders[id(root_of(<Tensor>inputs[number]))] > 1:
                    return True
        for number in self.changed:
            if is_shared(root_of(<Tensor>inputs[number]).value):
                for place in range(len(inputs)):
                    if place != number and overlap_in_memory(inputs[number], inputs[place]):
                        return True
        return False
