"""The replay loop. A program's state is one buffer and one address in each slot.

A program that is stopped must leave a state that the function could have left. One that makes every
write in place, in the function's order, does so wherever it stops. Any other changes its inputs
wholly or not at all. Its last step may write to them, since a launch runs whole or not at all.
Whatever an earlier step overwrites is backed up, and put back if a later one fails.

Before a call that can diverge every write is backed up, since the function itself will then run.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from libc.string cimport memcpy

from dispatch.layout cimport Layout, same_layout, same_shape
from dispatch.data.loans cimport lent
from dispatch.memory cimport Buffer
from dispatch.operators cimport Operator
from dispatch.state cimport Keys
from dispatch.storage cimport (
    Device,
    Value,
    copied,
    is_alone,
    ready,
    references,
    scheduler,
    unfilled,
)
from dispatch.tensor cimport Tensor, current, wrap
from fusers.common.handle cimport Runnable, counts

from dispatch.kernels.races import Overtaken
from dispatch.tools import trees
from dispatch.tools.watcher import Misfit


class Diverged(Exception):
    """A call did not do what it did in the trace, and the function itself must run.

    `reason` is set if other calls will do so too, and `is_misfit` if another trace would serve. The
    inputs are as they were. `journal` has each operator with effects that has run, and what it
    returned or raised.
    """

    def __init__(self, reason=None, is_misfit=False):
        self.reason, self.is_misfit, self.journal = reason, is_misfit, []


cdef void* block_of(Py_ssize_t words) except NULL:
    cdef void* block = PyMem_Malloc((words + 1) * sizeof(char*))
    if block == NULL:
        raise MemoryError()
    return block


@cython.final
@cython.freelist(4)
cdef class State:
    def __dealloc__(self):
        PyMem_Free(self.addresses)


@cython.final
cdef class Operand:
    """A value that is `stored` at an offset in a slot, and has the logical `layout`."""

    cdef int slot
    cdef Py_ssize_t offset
    cdef Layout stored, layout
    cdef Device device

    def __init__(self, int slot, Py_ssize_t offset, Layout stored, Layout layout, Device device):
        self.slot, self.offset = slot, offset
        self.stored, self.layout, self.device = stored, layout, device

    cdef Value value(self, State state):
        cdef Value value = unfilled(self.device, self.stored)
        value.attach(<Buffer>state.buffers[self.slot], state.addresses[self.slot] + self.offset)
        return value


cdef class Commit:
    cdef int commit(self) except -1:
        """Called with the evaluation lock, before the inputs change for good. It may raise."""
        raise NotImplementedError


cdef class Step:
    cdef int run(self, State state) except -1:
        raise NotImplementedError


@cython.final
cdef class Allocate(Step):
    cdef int slot
    cdef Device device
    cdef Py_ssize_t nbytes

    def __init__(self, int slot, Device device not None, Py_ssize_t nbytes):
        self.slot, self.device, self.nbytes = slot, device, nbytes

    cdef int run(self, State state) except -1:
        cdef Buffer buffer = self.device.allocate(self.nbytes)
        state.buffers[self.slot], state.addresses[self.slot] = buffer, buffer.data
        return 0


@cython.final
cdef class Free(Step):
    cdef list slots

    def __init__(self, list slots not None):
        self.slots = slots

    cdef int run(self, State state) except -1:
        for slot in self.slots:
            state.buffers[<int>slot] = None
        return 0


@cython.final
cdef class Run(Step):
    """Some launches, prepared as one. `places` are the slot and offset of each of their arrays."""

    cdef Runnable runnable
    cdef Py_ssize_t* places
    cdef int count, launches

    def __cinit__(self, Runnable runnable not None, list places not None, int launches):
        cdef int place
        self.runnable, self.count, self.launches = runnable, len(places), launches
        self.places = <Py_ssize_t*>block_of(2 * self.count)
        for place in range(self.count):
            self.places[2 * place], self.places[2 * place + 1] = places[place]

    def __dealloc__(self):
        PyMem_Free(self.places)

    cdef int run(self, State state) except -1:
        cdef char* nearby[128]
        cdef char** arrays = nearby
        cdef Py_ssize_t compiled = counts.compiled_launches
        cdef int place
        if self.count > 128:
            arrays = <char**>block_of(self.count)
        for place in range(self.count):
            arrays[place] = state.addresses[self.places[2 * place]] + self.places[2 * place + 1]
        try:
            self.runnable.start(arrays, self.count)
        finally:
            if arrays != nearby:
                PyMem_Free(arrays)
        # It was counted as one launch.
        counts.launches += self.launches - 1
        counts.compiled_launches += (self.launches - 1) * (counts.compiled_launches > compiled)
        return 0


cdef tuple bound(tuple args, State state):
    return tuple([
        wrap((<Operand>arg).value(state), (<Operand>arg).layout) if type(arg) is Operand
        else bound(<tuple>arg, state) if type(arg) is tuple else arg
        for arg in args
    ])


@cython.final
cdef class BackUp(Step):
    """Notes the elements of an input that are about to be overwritten."""

    cdef Operand part
    cdef tuple index

    def __init__(self, Operand part not None, tuple index not None):
        self.part, self.index = part, index

    cdef int run(self, State state) except -1:
        cdef Device device = self.part.device
        memory = device.export(self.part.value(state), True)
        index = tuple([
            device.export((<Operand>entry).value(state), False).copy()
            if type(entry) is Operand else entry
            for entry in self.index
        ])
        try:
            state.backups.append((memory, index, memory[index].copy()))
        except IndexError as error:
            raise Diverged() from error
        return 0


cdef int lock_again() except -1:
    """An interrupt that comes during the wait is raised only once the lock is held."""
    try:
        return scheduler.lock()
    except BaseException:
        lock_again()
        raise


@cython.final
cdef class Call(Step):
    """An operator that runs on its own kernel."""

    cdef Operator op
    cdef Keys keys
    cdef tuple args
    cdef list results
    cdef bint in_place, can_fail, is_journaled, is_users

    def __init__(self, call, Keys keys, tuple args, list results):
        self.op, self.keys, self.args, self.results = call.node.op, keys, args, results
        self.in_place, self.can_fail = call.in_place, call.can_fail
        self.is_journaled, self.is_users = call.is_journaled, call.node.is_users

    cdef int overwrite(self, tuple args) except -1:
        cdef Tensor base = <Tensor>args[0]
        # The rehearsal has shown that nobody can tell. Shared memory is written whoever holds it.
        stand_in = lent(base.value.buffer, None, False)
        base.spent = True
        try:
            result = self.op.dispatch(self.keys, args)
        finally:
            del stand_in
        if ready((<Tensor>result).value) is not base.value:
            base.place.copy(base.value, (<Tensor>result).value)
        return 0

    cdef object dispatch(self, State state):
        if not (self.is_users and state.is_locked):
            return self.op.dispatch(self.keys, bound(self.args, state))
        # A user's kernel may wait for a thread that needs the lock.
        scheduler.unlock()
        try:
            return self.op.dispatch(self.keys, bound(self.args, state))
        finally:
            lock_again()

    cdef int run(self, State state) except -1:
        try:
            if self.in_place:
                return self.overwrite(bound(self.args, state))
            result = self.dispatch(state)
        except Exception as error:
            if not self.can_fail or isinstance(error, MemoryError) and not self.is_users:
                raise
            if self.is_journaled:
                state.journal.append((self.op, error))
            raise Diverged(is_misfit=isinstance(error, Misfit)) from error
        if self.is_journaled:
            state.journal.append((self.op, result))
        if isinstance(result, Tensor):
            return self.take([result], state)
        return self.take([leaf for leaf in trees.flatten(result)[0] if leaf is not None], state)

    cdef int take(self, list tensors, State state) except -1:
        cdef Operand wanted
        cdef Value value
        cdef Py_ssize_t place
        if len(tensors) != len(self.results):
            raise Diverged(f"the number of results of {self.op.name} depends on values")
        for place in range(len(tensors)):
            wanted = <Operand>self.results[place]
            value = ready(current(<Tensor?>tensors[place]).value)
            if value.layout.code != wanted.layout.code or not same_shape(
                value.layout, wanted.layout
            ):
                raise Diverged(f"the shape of the result of {self.op.name} depends on values")
            # The two references allowed are the tensor's and `value`.
            if not (
                same_layout(value.layout, wanted.layout) and is_alone(value)
                and references(<PyObject*>value) == 2
            ):
                value = copied(value, wanted.layout)
            state.buffers[wanted.slot], state.addresses[wanted.slot] = value.buffer, value.data
        return 0


@cython.final
cdef class Program:
    """The steps for inputs that are stored in `layouts`. The inputs take the first slots. `last` is
    the final step, if that writes to them. It `is_in_order` if its writes are its only effects, and
    are all in place."""

    def __cinit__(
        self, list layouts, bytes modes, int slots, list constants, list steps, Step last,
        list outputs, list notes, bint is_in_order,
    ):
        cdef Value value
        cdef int slot
        self.layouts, self.modes, self.steps, self.last = layouts, modes, steps, last
        self.outputs, self.notes, self.buffers = outputs, notes, [None] * slots
        self.is_in_order = is_in_order
        self.has_calls = any([type(step) is Call or type(step) is BackUp for step in steps])
        self.addresses = <char**>block_of(slots)
        for slot, value in constants:
            self.buffers[slot], self.addresses[slot] = value.buffer, value.data

    def __dealloc__(self):
        PyMem_Free(self.addresses)

    cdef bint fits(self, list values, bytes modes) noexcept:
        cdef Py_ssize_t slot
        for slot in range(len(values)):
            if not same_layout((<Value>values[slot]).layout, <Layout>self.layouts[slot]):
                return False
        return modes is self.modes or modes == self.modes

    cdef State start(self, list values):
        cdef State state = State.__new__(State)
        cdef Py_ssize_t slot
        state.buffers = self.buffers[:]
        state.addresses = <char**>block_of(len(self.buffers))
        memcpy(state.addresses, self.addresses, len(self.buffers) * sizeof(char*))
        # Holding each buffer keeps other threads from overwriting it.
        for slot in range(len(values)):
            state.buffers[slot] = (<Value>values[slot]).buffer
            state.addresses[slot] = (<Value>values[slot]).data
        return state

    cdef list run(self, State state, Commit commit):
        """The graph's outputs, which may be windows on the inputs."""
        state.is_locked = commit is not None
        if self.has_calls:
            state.backups, state.journal = [], []
        try:
            if commit is not None and self.is_in_order:
                commit.commit()
            for step in self.steps:
                (<Step>step).run(state)
                PyErr_CheckSignals()
            outputs = [(<Operand>each).value(state) for each in self.outputs]
            if commit is not None and not self.is_in_order:
                commit.commit()
            if self.last is not None:
                (<Step>self.last).run(state)
            return outputs
        except BaseException as error:
            runs_again = isinstance(error, (Diverged, Overtaken))
            while state.backups and (runs_again or not self.is_in_order):
                memory, index, elements = state.backups.pop()
                memory[index] = elements
            if not runs_again:
                raise
            diverged = error if isinstance(error, Diverged) else Diverged()
            diverged.journal = state.journal or []
            raise diverged from None

    def evaluate(self, list values):
        """The outputs, from computed values that the program does not write to."""
        return self.run(self.start(values), None)
