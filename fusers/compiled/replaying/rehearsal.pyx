"""Runs a graph through the Fusion key and its scheduler, on a device that only takes notes.

So a replay has no planner of its own. What fuses, when it runs, which buffers are reused and which
writes are in place are decided by the code that decides them for the plain function, and by the
same reference counts. A value is dropped here at its last use in the graph, which is as early as
any program could drop it.
"""

cimport cython

from dispatch.layout cimport Layout, Region
from dispatch.memory cimport Buffer
from dispatch.operators cimport Operator, roles
from dispatch.storage cimport Value, copied, meta, ready, select
from dispatch.tensor cimport Tensor, own, wrap
from fusers.common.deferring.pending cimport Work
from fusers.common.deferring.scheduler cimport defer_scatter
from fusers.common.key cimport folding_code, fused, operand
from fusers.compiled.replaying.program cimport KEPT, STAYS
from fusers.compiled.replaying.stage cimport Log, Stage, locate

from dispatch.tools.graph import substituted
from fusers.common.deferring.scheduler import evaluate
from fusers.compiled.replaying.steps import Call, Script, Spot


@cython.final
cdef class Rehearsal:
    """Of one schedule, for inputs that are stored in `layouts`, each with its `Mode`."""

    cdef object schedule, script, uses
    cdef bytes modes
    cdef Log log
    cdef dict stages, live, numbers
    cdef set outputs
    # Holding a buffer keeps it from being overwritten, as an exported array would.
    cdef list held
    # By input: the number of the buffer that stands for its memory now.
    cdef list homes

    def __init__(self, schedule, list layouts, bytes modes):
        cdef Value value
        self.schedule, self.modes, self.log = schedule, modes, Log()
        self.stages, self.live, self.numbers, self.held = {}, {}, {}, []
        graph = schedule.graph
        self.script = Script(self.log.events, self.log.sizes, layouts, modes)
        self.outputs, self.uses = set(graph.outputs), graph.use_counts()
        self.homes = list(range(len(layouts)))
        for var, layout, mode in zip(graph.inputs, layouts, modes):
            value = self.stage_of(var).given(layout)
            value.buffer.is_reserved = True
            if mode == KEPT:
                self.held.append(value.buffer)
            self.put(var, value)
        self.script.is_in_order = not schedule.sets_gradients and all([
            number in schedule.chains and modes[number] != KEPT for number in schedule.finals
        ])
        for number in self.replaced_in_place():
            self.uses[graph.inputs[number]] += 1

    cdef list replaced_in_place(self):
        """The inputs that get a whole new value, which must end up in their memory."""
        return [
            number for number in self.schedule.finals
            if self.modes[number] == STAYS and number not in self.schedule.chains
        ]

    cdef Stage stage_of(self, var):
        if var.device not in self.stages:
            self.stages[var.device] = Stage(var.device, self.log)
        return self.stages[var.device]

    # Values.

    cdef int put(self, var, Value value) except -1:
        # One that only later nodes need counts as backward's do: it may be computed again.
        value.saves += var not in self.outputs
        self.live[var] = wrap(value, var.layout)
        return 0

    def tensor(self, var):
        cdef Value value
        if var not in self.live:
            value = self.stage_of(var).given(ready(var.constant).layout)
            self.held.append(value.buffer)
            self.script.constants[locate(value.address)[0]] = var.constant
            self.put(var, value)
        return self.live[var]

    cdef int drop_unused(self, variables) except -1:
        for var in variables:
            if not self.uses[var] and var in self.live:
                (<Tensor>self.live.pop(var)).value.saves -= var not in self.outputs
        self.held = [buffer for buffer in self.held if (<Buffer>buffer).value_count]
        return 0

    cdef int release(self, variables) except -1:
        self.uses.subtract(variables)
        return self.drop_unused(variables)

    cdef object spot(self, Value value, Layout layout):
        return Spot(*locate(ready(value).address), value.layout, layout)

    def spot_of(self, var):
        return self.spot((<Tensor>self.tensor(var)).value, var.layout)

    # Nodes.

    cdef Value fuse(self, node):
        """The node's result, unless its own kernel must run."""
        cdef Operator op = node.op
        if not (op.is_fusable and node.fused) or node.has_effects:
            return None
        result = node.results[0]
        if result.device is meta:
            return None
        if op is roles.view_copy and not node.args[1].is_in_whole_elements():
            return None
        cdef tuple args = substituted(node.args, self.tensor)
        cdef Tensor first = args[0] if isinstance(args[0], Tensor) else None
        if op.reduction is not None:
            # The bits of a small sum are those of the back end.
            if folding_code(op.reduction, first.layout, result.device, result.layout.code) < 0:
                return None
            ordered = Layout(first.shape, first.dtype, order=node.order)
            args = (wrap(first.value, ordered), *args[1:])
        cdef Tensor tensor = fused(op, args, result.layout)
        if tensor is None:
            return select(first.value, <Region>args[1]) if op is roles.view_copy else None
        if tensor.value.work is not None:
            self.note_numbers(<Work>tensor.value.work)
        return tensor.value

    cdef int note_numbers(self, Work work) except -1:
        """Keep the numbers that it reads. They never change, so equal ones can be one operand."""
        cdef Value value, first
        inputs = list(work.inputs)
        for position, value in enumerate(work.inputs):
            if type(value.device) is not Stage:
                key = value.layout.code, value.data[:value.layout.itemsize]
                inputs[position] = first = self.numbers.setdefault(key, value)
                self.script.numbers[first.address] = first
        old, work.inputs = work.inputs, tuple(inputs)
        for value, first in zip(old, inputs):
            value.readers -= 1
            first.readers += 1
        return 0

    cdef int call(self, node) except -1:
        cdef Tensor base = None
        if node.operands:
            evaluate(*map(self.tensor, node.operands))
        args, operands = node.args, node.operands
        if self.schedule.may_write_in_place(node):
            # The region counts bytes in its own base's layout, which the value may not have yet.
            base = wrap((<Tensor>self.tensor(args[0])).value, args[1].base)
            self.release(operands[:1])
            own(base)
            args, operands = (self.spot(base.value, base.layout), *args[1:]), operands[1:]
        args = tuple([arg if type(arg) is Spot else substituted(arg, self.spot_of) for arg in args])
        if node.op.reduction is not None:
            ordered = Layout(args[0].layout.shape, args[0].layout.dtype, order=node.order)
            args = (args[0]._replace(layout=ordered), *args[1:])
        if node.has_effects:
            # A user's kernel may keep the arrays that it was given.
            self.hold(operands)
        for var in node.results:
            self.put(var, self.stage_of(var).given(var.layout) if base is None else base.value)
        results = [self.spot_of(var) for var in node.results]
        is_journaled = node in self.schedule.journaled
        if is_journaled:
            self.hold(node.results)
        can_fail = node in self.schedule.fallible
        self.log.events.append(
            ("call", Call(node, args, results, base is not None, can_fail, is_journaled))
        )
        return self.release(operands)

    cdef int hold(self, variables) except -1:
        for var in variables:
            self.held.append((<Tensor>self.tensor(var)).value.buffer)
            self.script.seen.add(self.spot_of(var).buffer)
        return 0

    cdef int write(self, node, Value value) except -1:
        """Run a pending scatter. Sweeps of a stencil take turns between the input's own memory and
        one more buffer: what lies outside their region is there already."""
        number = self.schedule.sweeps.get(node)
        cdef bint is_free = (
            number is not None and self.modes[number] != KEPT
            and self.homes[number] in self.log.freed and self.homes[number] not in self.script.seen
        )
        first_new = len(self.log.sizes)
        buffer = locate(ready(value).address)[0]
        if is_free and buffer >= first_new:
            self.script.returns[buffer], self.homes[number] = number, buffer
            value.buffer.is_reserved = True
        return 0

    cdef Buffer spared_by(self, node):
        """An input's memory takes no writes but its own, even where its old value is dead."""
        if not self.schedule.may_write_in_place(node) or node in self.schedule.chained:
            return None
        cdef Buffer buffer = (<Tensor>self.tensor(node.args[0])).value.buffer
        return buffer if buffer is not None and buffer.is_reserved else None

    cdef int perform(self, node) except -1:
        cdef Buffer spared = self.spared_by(node)
        cdef Value value = self.fuse(node)
        if value is None:
            self.call(node)
        else:
            self.release(node.operands)
            if node.op is roles.scatter and not node.args[1].is_whole():
                self.write(node, value)
            self.put(node.results[0], value)
            value = None
        del spared
        if node in self.schedule.chained:
            buffer = self.spot_of(node.results[0]).buffer
            self.script.is_in_order &= buffer == self.schedule.chained[node]
        return self.drop_unused(node.results)

    # The end.

    cdef Value written_over(self, var, final):
        cdef Region whole = Region(var.layout, var.layout)
        return defer_scatter(operand(self.tensor(var)), operand(self.tensor(final)), whole)

    cdef list outputs_now(self):
        """The outputs' values, with whole new values of inputs written over the old if possible."""
        graph = self.schedule.graph
        values = [None] * len(graph.outputs)
        for number in self.replaced_in_place():
            output = self.schedule.finals[number]
            values[output] = self.written_over(graph.inputs[number], graph.outputs[output])
            self.release((graph.inputs[number], graph.outputs[output]))
            ready(values[output])
        for output, var in enumerate(graph.outputs):
            values[output] = values[output] or (<Tensor>self.tensor(var)).value
        if values:
            evaluate([wrap(each) for each in values])
        return values

    cdef object finish(self):
        """Leave each input that must stay with its last value, and no other output in its way."""
        cdef list values = self.outputs_now()
        finals, count = self.schedule.finals, len(self.modes)
        owners = {output: number for number, output in finals.items()}
        astray = {
            number for number, output in finals.items()
            if self.modes[number] == STAYS and self.input_under(values[output]) != number
        }
        for output, var in enumerate(self.schedule.graph.outputs):
            under = self.input_under(values[output])
            if under in astray or under < count and owners.get(output, under) != under:
                values[output] = copied(values[output], var.layout)
        spots = [
            self.spot(value, var.layout) for value, var in zip(values, self.schedule.graph.outputs)
        ]
        for number in astray:
            self.script.write_back(number, spots[finals[number]], self.schedule.regions[number])
            spots[finals[number]] = spots[finals[number]]._replace(buffer=number, offset=0)
        return self.script.program(spots)

    cdef Py_ssize_t input_under(self, Value value) except -1:
        """The input in whose memory a value lies, or else a number that no input has."""
        buffer = locate(value.address)[0]
        return self.script.returns.get(buffer, buffer)

    def program(self):
        """Call this with the evaluation lock."""
        self.drop_unused(self.schedule.graph.inputs)
        for node in self.schedule.graph.nodes:
            self.perform(node)
        return self.finish()
