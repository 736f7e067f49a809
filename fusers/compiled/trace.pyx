"""A trace, and what must hold beyond the key of a call for the trace to serve it."""

cimport cython

from dispatch.reads.following cimport following, share_guard
from dispatch.storage cimport cpu, is_shared, scheduler
from dispatch.tensor cimport Tensor
from functionalize.arguments cimport grouped
from functionalize.handles cimport overlap_in_memory, place_of, root_of

from numpy import may_share_memory

from dispatch.autograd.leaves import holder_of
from fusers.compiled.replaying.program import Diverged

cdef object misfit = object()
MISFIT = misfit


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


@cython.final
cdef class Trace:
    """The tensors of a call are its arguments, then those that the `guard` finds, the `declared`
    ones, and the `.grad` of some of all these. Their `Arguments` must have the `key`.

    The other lists hold pairs: `grads` of a tensor and whether it has a `.grad`; `states` of an
    input and its `state_of`; `readonly` of a tensor and its flag; `twins` of inputs in one place of
    the backward graph. `arrays` are the guard's steps that find one.
    """

    def __init__(
        self, Guard guard not None, Replay replay not None, *, key, declared, grads, states,
        readonly, twins, arrays,
    ):
        self.guard, self.replay, self.key, self.declared = guard, replay, key, declared
        self.grads, self.states, self.readonly = grads, states, readonly
        self.twins, self.arrays = twins, arrays

    cdef Arguments arguments_for(self, Call call, list reached):
        cdef Arguments arguments = call.arguments
        if reached or self.declared or self.grads:
            tensors = arguments.tensors + reached + self.declared
            for position, is_set in self.grads:
                holder = (<Tensor>tensors[position]).gradient
                grad = None if holder is None else holder.value
                if (grad is not None) != is_set or is_set and (<Tensor>grad).parent is not None:
                    return None
                tensors += [grad] * is_set
            arguments = grouped(tensors)
            if arguments.key != self.key or arguments.is_unusual:
                return None
        for number, state in self.states:
            if state_of(arguments.inputs[number]) != state:
                return None
        for position, readonly in self.readonly:
            if (<Tensor>arguments.tensors[position]).readonly != readonly:
                return None
        for number, other in self.twins:
            if place_of(arguments.inputs[number]) != place_of(arguments.inputs[other]):
                return None
        return arguments

    cpdef bint conflicts(self, list inputs, list found) except -1:
        """Whether shared memory that is written is also another input's, or a guarded array's."""
        cdef Py_ssize_t place
        for number, _, _ in self.replay.written:
            value = root_of(<Tensor>inputs[number]).value
            if not is_shared(value):
                continue
            for place in range(len(inputs)):
                if place != number and overlap_in_memory(inputs[number], inputs[place]):
                    return True
            for step in self.arrays if value.device is cpu else ():
                if may_share_memory(cpu.export(value, False), found[step]):
                    return True
        return False

    def fits(self, Call call not None):
        reached = []
        found = self.guard.check(call.roots, reached)
        arguments = None if found is None else self.arguments_for(call, reached)
        return arguments is not None and not self.conflicts(arguments.inputs, found)

    cdef object serve(self, Call call):
        """The result of the call, or MISFIT."""
        cdef list reached = [], found = self.guard.check(call.roots, reached)
        if found is None:
            return misfit
        if not self.replay.changes_inputs:
            return self.replayed(call, reached, found)
        # No other thread may write to an input, or replace its `.grad`, from here to the end.
        scheduler.lock()
        try:
            return self.replayed(call, reached, found)
        finally:
            scheduler.unlock()

    cdef object replayed(self, Call call, list reached, list found):
        cdef Arguments arguments = self.arguments_for(call, reached)
        if arguments is None:
            return misfit
        if self.conflicts(arguments.inputs, found):
            raise Diverged()
        if following:
            share_guard(self.guard, call.roots)
        return self.replay.run(arguments, found)
