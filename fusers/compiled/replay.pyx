"""A hit: run a trace's program on the inputs, then give its outputs to their tensors."""

cimport cython

from dispatch.layout cimport same_layout
from dispatch.operators cimport roles
from dispatch.storage cimport Value, copied, is_shared, ready, window
from dispatch.tensor cimport Tensor, base_of, current, forget_views, needs_gradient, own, wrap
from functionalize.handles cimport new_base, place_of, set_place, set_value
from fusers.compiled.program cimport MUST_STAY, WRITABLE, Program

from dispatch.autograd import enable_grad, no_grad
from dispatch.autograd.node import gradient_holder
from functionalize.results import FRESH, Ref, rebuilt
from fusers.compiled.nodes import CallNode
from fusers.compiled.program import Diverged

cdef enum:
    MOST_PROGRAMS = 8


cdef Value private(Value value):
    """An output that no write to shared memory reaches, and that pins no buffer for one element."""
    if value.work is None and (
        is_shared(value) or not value.layout.ndim and value.buffer.nbytes > 64
    ):
        return copied(value, value.layout.compact())
    return value


cdef bint is_home(Tensor tensor, Value value) except -1:
    """Whether a value is the tensor's present memory."""
    cdef Tensor base = base_of(tensor)
    if value.work is not None or base.value.work is not None:
        return False
    return (
        value.buffer is base.value.buffer and value.data == base.value.data + tensor.offset
        and same_layout(value.layout, tensor.layout) and same_layout(base.value.layout, base.layout)
    )


cdef int store(Tensor tensor, Value value, bint moves, tuple place) except -1:
    """Give an input its last value, which is None if it has it; and if it `moves`, its place."""
    cdef Tensor base = base_of(tensor)
    forget_views(base)
    if tensor is base:
        if value is not None and is_shared(base.value):
            base.place.copy(base.value, ready(value))
        elif value is not None:
            set_value(base, value)
        if moves:
            set_place(base, place)
    elif value is not None or moves:
        source = wrap(current(tensor).value if value is None else value, tensor.layout)
        with enable_grad() if moves else no_grad():
            roles.copy.call((tensor, set_place(source, place if moves else None)))
    return 0


@cython.final
cdef class Replay:
    """The graph's outputs are the `fresh` bases, the `written` inputs, and the tape's saved values.

    `fresh` has (layout, flags, place), and `written` has (input, whether its place moves, place),
    with places numbered as `CallNode.place` takes them. `grads` has (input, its last `.grad`).
    """

    cdef readonly object schedule, tape
    cdef readonly list programs
    cdef list fresh, written, grads, leaves
    cdef object structure
    cdef bytes read_only
    cdef bint has_places, gives_one

    def __init__(self, schedule, tape, fresh, written, grads, leaves, structure):
        self.schedule, self.tape, self.programs = schedule, tape, []
        self.fresh, self.written, self.grads = fresh, written, grads
        self.leaves, self.structure = leaves, structure
        self.read_only = bytes(len(schedule.graph.inputs))
        self.has_places = any([each[2] is not None for each in fresh + written])
        self.gives_one = (
            structure.kind is None and type(leaves[0]) is Ref and leaves[0] == Ref(FRESH, 0)
        )

    cpdef Program program_for(self, list values, bytes modes):
        cdef Program program
        while True:
            for program in self.programs:
                if program.fits(values, modes):
                    return program
            program = self.schedule.program([value.layout for value in values], modes)
            # Another thread may have moved a value meanwhile, so look again.
            self.programs = [program, *self.programs[:MOST_PROGRAMS - 1]]

    cdef bytes claim(self, list inputs):
        """Choose each input's mode, and make the memory that may be written the input's own."""
        cdef Tensor tensor, base
        modes = bytearray(self.read_only)
        for number, moves, _ in self.written:
            tensor = <Tensor>inputs[number]
            base = base_of(tensor)
            if moves and is_shared(base.value):
                # The function itself will refuse to lose this gradient, at its own line.
                raise Diverged()
            if tensor is base and not is_shared(base.value):
                modes[number] = WRITABLE if number in self.schedule.chains else 0
            elif tensor is base or not moves:
                modes[number] = MUST_STAY if tensor.place.name != "meta" else 0
            if modes[number]:
                own(base)
            if base.node is not None and not moves:
                base.node.note_write()
        return bytes(modes)

    def run(self, list tensors, list inputs):
        cdef Tensor tensor
        cdef Py_ssize_t number
        cdef list places = None, values = []
        if self.has_places:
            places = [place_of(tensor) if needs_gradient(tensor) else None for tensor in inputs]
        cdef bytes modes = self.claim(inputs) if self.written else self.read_only
        for number in range(len(inputs)):
            tensor = <Tensor>inputs[number]
            if modes[number]:
                values.append(window(base_of(tensor).value, tensor.layout, tensor.offset))
            else:
                values.append(current(tensor).value)
        for value in values:
            ready(<Value>value)
        try:
            values = self.program_for(values, modes).run(values)
        finally:
            for each in self.written:
                forget_views(base_of(<Tensor>inputs[each[0]]))
        return self.finish(tensors, inputs, places, values)

    cpdef object finish(self, list tensors, list inputs, list places, list outputs):
        """The function's result, and its effects, from the graph's outputs."""
        cdef Py_ssize_t number, first_saved = len(self.fresh) + len(self.written)
        for number in range(len(outputs)):
            if len(self.fresh) <= number < first_saved and is_home(
                inputs[self.written[number - len(self.fresh)][0]], outputs[number]
            ):
                outputs[number] = None
            else:
                outputs[number] = private(<Value>outputs[number])
        node = CallNode(self.tape, outputs[first_saved:], places) if self.has_places else None
        fresh = []
        for layout, flags, place in self.fresh:
            tensor = new_base(outputs[len(fresh)], layout, flags)
            fresh.append(tensor if place is None else set_place(tensor, node.place(place)))
        number = len(fresh)
        for target, moves, place in self.written:
            place = None if place is None else node.place(place)
            store(inputs[target], outputs[number], moves, place)
            number += 1
        tables = (tensors, inputs, fresh)
        for target, grad in self.grads:
            (gradient_holder(inputs[target]).value,) = rebuilt([grad], tables)
        return fresh[0] if self.gives_one else self.structure(rebuilt(self.leaves, tables))
