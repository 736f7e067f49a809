"""A hit: run a trace's program on the inputs, then give its outputs to their tensors.

A hit that changes its inputs is one write to all of them, made as the Functionalize key makes one.
It holds the evaluation lock, so threads and `fork` wait for it. It is listed among the writes under
way, and gives way to one that a signal handler makes meanwhile. All that can fail comes first.
After the program no Python code runs, so no interrupt can part a value from its gradient.
"""

cimport cython

from dispatch.data.loans cimport lent
from dispatch.kernels.races cimport Write, begin_write
from dispatch.storage cimport Value, copied, is_shared, meta, ready, window
from dispatch.tensor cimport Tensor, base_of, current, forget_views, needs_gradient, own
from functionalize.handles cimport Ref, new_base, place_of, rebuilt, set_place, set_value
from fusers.compiled.replaying.program cimport KEPT, STAYS, WRITABLE, Commit

from dispatch.autograd.leaves import gradient_holder
from dispatch.kernels.races import Overtaken
from functionalize.results import FRESH
from fusers.compiled.replaying.nodes import CallNode, place_after_write
from fusers.compiled.replaying.program import Diverged

cdef enum:
    MOST_PROGRAMS = 8


cdef Value private(Value value):
    """An output that no write to shared memory reaches, and that pins no buffer for one element."""
    if value.work is None and (
        is_shared(value) or not value.layout.ndim and value.buffer.nbytes > 64
    ):
        return copied(value, value.layout.compact())
    return value


cdef inline bint must_stay(Tensor tensor) noexcept:
    """Whether a new value has to be put in its memory, and cannot simply replace the old."""
    return tensor.parent is not None or is_shared(tensor.value)


cdef inline Value memory_of(Tensor tensor):
    return window(base_of(tensor).value, tensor.layout, tensor.offset)


@cython.final
cdef class Writes(Commit):
    """`bases` has each base that is written, with its Write. `grads` has each holder of a `.grad`
    that is set, with what it holds."""

    cdef dict bases
    cdef list grads

    cdef int commit(self) except -1:
        for holder, grad in self.grads:
            if holder.value is not grad:
                raise Overtaken()
        for _, write in self.bases.values():
            (<Write>write).commit()
        return 0


@cython.final
cdef class Replay:
    """The graph's outputs are the `fresh` bases, the `written` inputs, and the tape's saved values.

    `fresh` has (layout, flags, place), and `written` has (input, whether its place moves, place),
    with places numbered as `CallNode.place` takes them. `grads` has (tensor, its last `.grad`).
    """

    def __init__(self, schedule, tape, fresh, written, grads, leaves, structure):
        self.schedule, self.tape, self.programs = schedule, tape, []
        self.fresh, self.written, self.grads = fresh, written, grads
        self.leaves, self.structure = leaves, structure
        self.all_kept = bytes(len(schedule.graph.inputs))
        self.has_places = any([each[2] is not None for each in fresh + written])
        self.changes_inputs = bool(written or grads)
        only = leaves[0] if structure.kind is None else None
        self.gives_one = type(only) is Ref and only.table == FRESH and only.view is None

    cpdef Program program_for(self, list values, bytes modes):
        cdef Program program
        while True:
            for program in self.programs:
                if program.fits(values, modes):
                    return program
            program = self.schedule.program([value.layout for value in values], modes)
            # Another thread may have moved a value meanwhile, so look again.
            self.programs = [program, *self.programs[:MOST_PROGRAMS - 1]]

    cpdef tuple new_places(self, list inputs):
        """The call's node in the backward graph, and by id each base that moves, with its place."""
        cdef Tensor tensor, base
        node, moved = None, {}
        if self.has_places:
            places = [place_of(tensor) if needs_gradient(tensor) else None for tensor in inputs]
            node = CallNode(self.tape, places)
        for number, moves, place in self.written:
            tensor = <Tensor>inputs[number]
            base, place = base_of(tensor), None if place is None else node.place(place)
            if moves and tensor is not base:
                before = moved[id(base)][1] if id(base) in moved else place_of(base)
                place = place_after_write(tensor, before, place)
            if moves:
                moved[id(base)] = base, place
        return node, moved

    cdef bytes modes_for(self, list inputs):
        cdef Tensor tensor
        modes = bytearray(self.all_kept)
        for number, moves, _ in self.written:
            tensor = <Tensor>inputs[number]
            if moves and is_shared(base_of(tensor).value):
                # The function itself will refuse to lose this gradient, at its own line.
                raise Diverged()
            if tensor.place is meta or not tensor.layout.size:
                continue
            if must_stay(tensor):
                modes[number] = STAYS
            elif number in self.schedule.writable:
                modes[number] = WRITABLE
        return bytes(modes)

    cdef object run(self, Arguments arguments, list found):
        cdef list inputs = arguments.inputs, values
        cdef tuple places = self.new_places(inputs) if self.has_places or self.written else None
        cdef Program program
        if self.changes_inputs:
            return self.finish(arguments, found, self.write(arguments), places)
        values = [current(<Tensor>tensor).value for tensor in inputs]
        for value in values:
            ready(<Value>value)
        program = self.program_for(values, self.all_kept)
        return self.finish(arguments, found, program.run(program.start(values), None), places)

    cdef list write(self, Arguments arguments):
        """Run the program, and give the written inputs their values. Returns all the outputs."""
        cdef list inputs = arguments.inputs, loans = []
        cdef bytes modes = self.modes_for(inputs)
        cdef Writes writes = Writes.__new__(Writes)
        cdef Py_ssize_t number
        cdef Tensor base
        cdef Write write
        holders = [gradient_holder(arguments.tensors[position]) for position, _ in self.grads]
        writes.bases, writes.grads = {}, [(holder, holder.value) for holder in holders]
        try:
            for number, moves, _ in self.written:
                base = base_of(<Tensor>inputs[number])
                if base.node is not None and not moves:
                    base.node.note_write()
                if id(base) not in writes.bases:
                    write = begin_write(base)
                    write.is_locked, writes.bases[id(base)] = True, (base, write)
                if modes[number] != KEPT:
                    own(base)
                    # Until the end it counts as shared, so nothing else keeps a value on it.
                    loans.append(lent(base.value.buffer, None, False))
            values = [
                current(<Tensor>inputs[number]).value if modes[number] == KEPT
                else memory_of(<Tensor>inputs[number])
                for number in range(len(inputs))
            ]
            for value in values:
                ready(<Value>value)
            program = self.program_for(values, modes)
            outputs = program.run(program.start(values), writes)
            for output, (number, _, _) in enumerate(self.written, len(self.fresh)):
                base = <Tensor>inputs[number]
                if modes[number] != STAYS and base.parent is None and base.layout.size:
                    set_value(base, outputs[output])
            return outputs
        finally:
            del loans[:]
            for base, write in writes.bases.values():
                write.end()
                forget_views(base)

    def adopt(self, Arguments arguments, list found, list outputs, tuple places):
        """After a miss: the result of a hit with these outputs. One is None if its input has it."""
        cdef Tensor tensor
        for output, (number, _, _) in enumerate(self.written, len(self.fresh)):
            tensor = <Tensor>arguments.inputs[number]
            if outputs[output] is None:
                continue
            if must_stay(tensor):
                own(base_of(tensor))
                tensor.place.copy(memory_of(tensor), outputs[output])
            else:
                set_value(tensor, private(outputs[output]))
        return self.finish(arguments, found, outputs, places)

    cdef object finish(self, Arguments arguments, list found, list outputs, tuple places):
        """The function's result, and its effects on gradients, from the graph's outputs."""
        cdef Tensor tensor
        node = None
        if places is not None:
            node = places[0]
            for base, place in (<dict>places[1]).values():
                set_place(base, place)
        if node is not None:
            node.values = [private(each) for each in outputs[len(self.fresh) + len(self.written):]]
        cdef list fresh = []
        for layout, flags, place in self.fresh:
            tensor = new_base(private(outputs[len(fresh)]), layout, flags)
            fresh.append(tensor if place is None else set_place(tensor, node.place(place)))
        if self.gives_one and not self.grads:
            return fresh[0]
        tables = (arguments.tensors, arguments.inputs, fresh, found)
        for position, grad in self.grads:
            gradient_holder(arguments.tensors[position]).value = rebuilt(grad, tables)
        return self.structure([rebuilt(leaf, tables) for leaf in self.leaves])
