"""The replay loop. A program's state is one buffer and one address in each slot."""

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
from dispatch.storage cimport Device, Value, copied, is_alone, ready, references, unfilled
from dispatch.tensor cimport Tensor, current, wrap
from fusers.common.handle cimport Runnable, counts

from dispatch.tools import trees

STAYS = <int>MUST_STAY


class Diverged(Exception):
    """A call did not do what it did in the trace. The inputs are as they were.

    If the call raised, that error is the cause. Otherwise the argument says what differs.
    """


cdef void* block_of(Py_ssize_t words) except NULL:
    cdef void* block = PyMem_Malloc((words + 1) * sizeof(char*))
    if block == NULL:
        raise MemoryError()
    return block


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

    cdef Value value(self, list buffers, char** addresses):
        cdef Value value = unfilled(self.device, self.stored)
        value.attach(<Buffer>buffers[self.slot], addresses[self.slot] + self.offset)
        return value


cdef class Step:
    cdef int run(self, list buffers, char** addresses) except -1:
        raise NotImplementedError


@cython.final
cdef class Allocate(Step):
    cdef int slot
    cdef Device device
    cdef Py_ssize_t nbytes

    def __init__(self, int slot, Device device not None, Py_ssize_t nbytes):
        self.slot, self.device, self.nbytes = slot, device, nbytes

    cdef int run(self, list buffers, char** addresses) except -1:
        cdef Buffer buffer = self.device.allocate(self.nbytes)
        buffers[self.slot], addresses[self.slot] = buffer, buffer.data
        return 0


@cython.final
cdef class Free(Step):
    cdef list slots

    def __init__(self, list slots not None):
        self.slots = slots

    cdef int run(self, list buffers, char** addresses) except -1:
        for slot in self.slots:
            buffers[<int>slot] = None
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

    cdef int run(self, list buffers, char** addresses) except -1:
        cdef char* nearby[128]
        cdef char** arrays = nearby
        cdef Py_ssize_t compiled = counts.compiled_launches
        cdef int place
        if self.count > 128:
            arrays = <char**>block_of(self.count)
        for place in range(self.count):
            arrays[place] = addresses[self.places[2 * place]] + self.places[2 * place + 1]
        try:
            self.runnable.start(arrays, self.count)
        finally:
            if arrays != nearby:
                PyMem_Free(arrays)
        # It was counted as one launch.
        counts.launches += self.launches - 1
        counts.compiled_launches += (self.launches - 1) * (counts.compiled_launches > compiled)
        return 0


cdef tuple bound(tuple args, list buffers, char** addresses):
    return tuple([
        wrap((<Operand>arg).value(buffers, addresses), (<Operand>arg).layout)
        if type(arg) is Operand
        else bound(<tuple>arg, buffers, addresses) if type(arg) is tuple else arg
        for arg in args
    ])


@cython.final
cdef class BackUp(Step):
    """Notes, in the last slot, the elements of an input that are about to be overwritten."""

    cdef Operand part
    cdef tuple index

    def __init__(self, Operand part not None, tuple index not None):
        self.part, self.index = part, index

    cdef int run(self, list buffers, char** addresses) except -1:
        cdef Device device = self.part.device
        memory = device.export(self.part.value(buffers, addresses), True)
        index = tuple([
            device.export((<Operand>entry).value(buffers, addresses), False).copy()
            if type(entry) is Operand else entry
            for entry in self.index
        ])
        try:
            elements = memory[index].copy()
        except IndexError as error:
            raise Diverged() from error
        buffers[len(buffers) - 1] = (memory, index, elements, buffers[len(buffers) - 1])
        return 0


@cython.final
cdef class Call(Step):
    """An operator that runs on its own kernel. A scatter may be `in_place`."""

    cdef Operator op
    cdef Keys keys
    cdef tuple args
    cdef list results
    cdef bint in_place, can_fail

    def __init__(self, Operator op, Keys keys, tuple args, list results, in_place, can_fail):
        self.op, self.keys, self.args, self.results = op, keys, args, results
        self.in_place, self.can_fail = in_place, can_fail

    cdef int overwrite(self, tuple args) except -1:
        cdef Tensor base = <Tensor>args[0]
        cdef Buffer buffer = base.value.buffer
        # The schedule has shown that nobody can tell. Shared memory is written whoever holds it.
        stand_in = lent(buffer, None, False)
        base.spent = True
        try:
            result = self.op.dispatch(self.keys, args)
        finally:
            del stand_in
        if ready((<Tensor>result).value) is not base.value:
            base.place.copy(base.value, (<Tensor>result).value)
        return 0

    cdef int run(self, list buffers, char** addresses) except -1:
        cdef Operand wanted
        cdef Value value
        cdef Py_ssize_t place
        try:
            if self.in_place:
                return self.overwrite(bound(self.args, buffers, addresses))
            result = self.op.dispatch(self.keys, bound(self.args, buffers, addresses))
        except Exception as error:
            if self.can_fail and not isinstance(error, MemoryError):
                raise Diverged() from error
            raise
        if isinstance(result, Tensor):
            tensors = [result]
        else:
            tensors = [leaf for leaf in trees.flatten(result)[0] if leaf is not None]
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
            buffers[wanted.slot], addresses[wanted.slot] = value.buffer, value.data
        return 0


@cython.final
cdef class Program:
    """The steps for inputs that are stored in `layouts`. The inputs take the first slots."""

    def __cinit__(
        self, list layouts, bytes modes, int slots, list constants, list steps, list outputs,
        list notes,
    ):
        cdef Value value
        cdef int slot
        self.layouts, self.modes, self.steps, self.outputs = layouts, modes, steps, outputs
        self.notes, self.buffers = notes, [None] * (slots + 1)
        self.addresses = <char**>block_of(slots + 1)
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

    cpdef list run(self, list values):
        """The graph's outputs, which may be windows on the inputs. The values must be computed."""
        cdef list buffers = self.buffers[:]
        cdef char** addresses = <char**>block_of(len(buffers))
        cdef Py_ssize_t slot
        memcpy(addresses, self.addresses, len(buffers) * sizeof(char*))
        try:
            # Holding each buffer keeps other threads from overwriting it.
            for slot in range(len(values)):
                buffers[slot] = (<Value>values[slot]).buffer
                addresses[slot] = (<Value>values[slot]).data
            for step in self.steps:
                (<Step>step).run(buffers, addresses)
                PyErr_CheckSignals()
            return [(<Operand>each).value(buffers, addresses) for each in self.outputs]
        except Diverged:
            backup = buffers.pop()
            while backup is not None:
                memory, index, elements, backup = backup
                memory[index] = elements
            raise
        finally:
            PyMem_Free(addresses)
