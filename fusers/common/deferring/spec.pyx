"""The argument spec: all that a plan depends on, as a string of words that is quick to compare.

It has the operators, wiring, layouts and owners of some pending work. It has no addresses and no
scalar values, so a plan serves every call with the same spec.

The spec is a pure function of the work, which is first brought to a normal form: no pending view
reads a computed value. A pending view counts on its operand being dense. In

    y = x[::2][1:]

with `x` computed meanwhile, the inner view becomes a strided window, so the outer one must become
a window too, before any word is written. Nor does the normal form have a pick.

A *general* spec has stand-ins for the sizes, as sizes.pyx explains. Its plan is told the true ones
when it runs.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM
from libc.string cimport memcmp

from dispatch.layout cimport Region, make_region, put_layout, same_layout
from dispatch.rules.pointwise cimport Form
from dispatch.storage cimport is_alone, references, select
from fusers.common.deferring.pending cimport (
    CONCATENATE,
    INPUT,
    MAP,
    PICK,
    REDUCE,
    SCATTER,
    VIEW,
    Work,
    fulfil,
)

from fusers.common.planning.descriptors import Descriptor, Kind

cdef enum:
    TARGET = 1
    HELD = 2
    WANTED = 4
    SKIPPED = 8
    DONOR = 16
    ALIAS = 32
    HOST = 64
    PASSING = 128

cdef tuple KINDS = tuple(Kind)
cdef dict reducer_numbers = {}


cdef struct Visit:
    PyObject* value
    Py_ssize_t next_input


cdef void* grown(void* block, size_t nbytes) except NULL:
    block = PyMem_Realloc(block, nbytes)
    if block == NULL:
        raise MemoryError()
    return block


cdef int resolve_view(Value value) except -1:
    """Make a pending view of a computed value a window on it."""
    cdef Work work = <Work>value.work
    cdef Value result = select(<Value>work.inputs[0], <Region>work.detail)
    value.layout = result.layout
    return fulfil(value, result.buffer, result.data)


cdef int resolve_pick(Value value) except -1:
    """Compute a value if it is a pending pick."""
    cdef Work work = <Work>value.work
    if work is None or work.kind != PICK:
        return 0
    cdef Value result = work.detail(*work.inputs, value.layout)
    return 0 if value.work is None else fulfil(value, result.buffer, result.data)


cdef inline bint is_resolvable(PyObject* value) noexcept:
    cdef PyObject* work = <PyObject*>(<Value>value).work
    return <object>work is not None and (
        (<Work>work).kind == PICK or (<Work>work).kind == VIEW
        and (<Value>PyTuple_GET_ITEM((<Work>work).inputs, 0)).work is None
    )


cdef bint can_donate(Value value) noexcept:
    return value.layout.ndim and is_alone(value) and not value.buffer.is_reserved


cdef inline Py_ssize_t first_input(Work work) noexcept:
    """A scatter's base is not part of the work: the caller has dealt with it."""
    return work.kind == SCATTER


cdef bint only_moves_axes(Region region) noexcept:
    """Whether a view has each axis of its dense base, and besides those only broadcasts."""
    cdef Layout base = region.base, view = region.view
    cdef Py_ssize_t covered = 1
    cdef int axis, other
    for axis in range(view.ndim):
        if view.dims[axis] > 1 and view.steps[axis]:
            for other in range(base.ndim):
                if base.dims[other] == view.dims[axis] and base.steps[other] == view.steps[axis]:
                    break
            else:
                return False
            covered *= view.dims[axis]
    return covered == base.size and not region.offset


cdef inline size_t mix(size_t digest, size_t word) noexcept:
    digest = (digest ^ word) * <size_t>0x9E3779B97F4A7C15ULL
    return digest ^ digest >> 29


cdef Visit* stack = NULL
cdef int stack_room = 0


@cython.final
cdef class Spec:
    def __cinit__(self):
        self.sizes = Sizes()

    def __dealloc__(self):
        PyMem_Free(self.values)
        PyMem_Free(self.uses)
        PyMem_Free(self.words)

    cdef int gather(self, list targets, Value place) except -1:
        """Describe what `targets` need. A scatter among them writes to `place`."""
        self.is_general = False
        while not self.read(targets, place):
            for value in self.hold():
                resolve_pick(<Value>value)
                if is_resolvable(<PyObject*>value):
                    resolve_view(<Value>value)
            value = None
        return 0

    cdef bint read(self, list targets, Value place) except -1:
        """Write the words, changing nothing. False if the work is not in normal form."""
        cdef int slot
        cdef Py_ssize_t word
        self.elements = 0
        self.count = self.length = self.operators = self.structure = self.digest = 0
        self.device = (<Value>targets[0]).device
        self.sizes.count, self.sizes.fits = 0, True
        self.reserve(1)[0] = <Py_ssize_t><PyObject*>self.device + self.is_general
        self.length = 1
        try:
            for target in targets:
                self.visit(<PyObject*>target)
            for target in targets:
                self.uses[(<Value>target).mark - 1] = -1
            target = None
            for slot in range(self.count):
                if is_resolvable(self.values[slot]):
                    return False
                self.encode(slot, place)
        finally:
            for slot in range(self.count):
                (<Value>self.values[slot]).mark = 0
        for word in range(self.length):
            self.digest = mix(self.digest, self.words[word])
        return True

    cdef int add(self, PyObject* value) except -1:
        if self.count == self.room:
            self.values = <PyObject**>grown(self.values, (2 * self.room + 64) * sizeof(PyObject*))
            self.uses = <int*>grown(self.uses, (2 * self.room + 64) * sizeof(int))
            self.room = 2 * self.room + 64
        self.values[self.count] = value
        self.uses[self.count] = 0
        self.count += 1
        (<Value>value).mark = self.count
        return 0

    cdef int visit(self, PyObject* root) except -1:
        """Add a value after all that it needs, counting in `uses` how often each is read."""
        global stack, stack_room
        cdef int depth = 0
        cdef PyObject* value = root
        cdef PyObject* work
        while True:
            work = <PyObject*>(<Value>value).work
            if not (<Value>value).mark:
                if <object>work is None:
                    self.add(value)
                else:
                    if depth == stack_room:
                        stack = <Visit*>grown(stack, (2 * depth + 64) * sizeof(Visit))
                        stack_room = 2 * depth + 64
                    stack[depth] = Visit(value, first_input(<Work>work))
                    depth += 1
            while depth:
                if (<Value>value).mark:
                    self.uses[(<Value>value).mark - 1] += 1
                value = stack[depth - 1].value
                work = <PyObject*>(<Value>value).work
                if stack[depth - 1].next_input < len((<Work>work).inputs):
                    value = PyTuple_GET_ITEM((<Work>work).inputs, stack[depth - 1].next_input)
                    stack[depth - 1].next_input += 1
                    break
                self.add(value)
                depth -= 1
            else:
                return 0

    cdef Py_ssize_t* reserve(self, Py_ssize_t words) except NULL:
        if self.length + words > self.capacity:
            self.words = <Py_ssize_t*>grown(self.words, 2 * (self.length + words) * 8)
            self.capacity = 2 * (self.length + words)
        return self.words + self.length

    cdef int last_with_fixed_sizes(self) noexcept:
        """The last slot that a plan could not serve at other sizes, or -1."""
        cdef PyObject* work
        cdef int slot
        for slot in range(self.count - 1, -1, -1):
            work = <PyObject*>(<Value>self.values[slot]).work
            if <object>work is not None and (
                (<Work>work).kind == CONCATENATE
                or (<Work>work).kind == VIEW and not only_moves_axes(<Region>(<Work>work).detail)
            ):
                return slot
        return -1

    cdef bint generalise(self, list targets, Value place) except -1:
        """Just after `gather`, describe the same work with stand-ins, if its sizes all have one."""
        self.is_general = True
        self.read(targets, place)
        if not self.sizes.fits:
            self.gather(targets, place)
        return self.is_general

    cdef Py_ssize_t* put(self, Py_ssize_t* word, Layout layout) noexcept:
        return self.sizes.put(word, layout) if self.is_general else put_layout(word, layout)

    cdef int encode(self, int slot, Value place) except -1:
        """Append one value's words, and replace its count in `uses` by its Use flags."""
        cdef PyObject* pointer = self.values[slot]
        cdef Py_ssize_t others = references(pointer) - (<Value>pointer).readers, position
        cdef Value value = <Value>pointer
        cdef Work work = <Work>value.work
        cdef int use = 0, reads = self.uses[slot]
        cdef Py_ssize_t* word = self.reserve(400 + (0 if work is None else len(work.inputs)))
        if work is None:
            if value.device is not self.device:
                use = HOST
            elif not others and value.readers == reads and can_donate(value):
                use = DONOR
            elif place is not None and value.data == place.data:
                use = ALIAS if same_layout(value.layout, place.layout) else 0
            word[0] = use << 8 | INPUT
            word = self.put(word + 1, value.layout)
        else:
            use = TARGET if reads < 0 else (
                (HELD if others > value.saves else 0)
                | (WANTED if value.saves or value.readers > reads else 0)
            )
            use |= PASSING if work.is_passing and use & HELD else 0
            use |= SKIPPED if work.skipped and use & (HELD | WANTED) else 0
            word[0] = use << 8 | work.kind | len(work.inputs) << 16
            word = self.put(word + 1, place.layout if work.kind == SCATTER else value.layout)
            for position in range(first_input(work), len(work.inputs)):
                word[0] = (<Value>PyTuple_GET_ITEM(work.inputs, position)).mark
                self.structure = mix(self.structure, word[0])
                word += 1
            word[0] = 0
            if work.kind == MAP:
                word[0] = (<Form>work.detail).serial
            elif work.kind == VIEW:
                word = self.put(word, (<Region>work.detail).view)
                word[0] = (<Region>work.detail).offset
            elif work.kind == REDUCE:
                word[0] = reducer_numbers.setdefault(work.detail, len(reducer_numbers))
            elif work.kind == CONCATENATE:
                word[0] = work.detail
            self.structure = mix(self.structure, work.kind if work.kind == VIEW else word[0])
            word += 1
        if work is not None and work.kind != VIEW:
            self.operators += 1
            if work.kind == SCATTER or work.kind == REDUCE:
                value = place if work.kind == SCATTER else <Value>work.inputs[0]
            self.elements += value.layout.size
        self.uses[slot] = use
        self.length = word - self.words
        return 0

    cdef bytes key(self):
        return PyBytes_FromStringAndSize(<char*>self.words, self.length * 8)

    cdef bint matches(self, bytes key) noexcept:
        return len(key) == self.length * 8 and not memcmp(
            PyBytes_AS_STRING(key), self.words, len(key)
        )

    cdef list hold(self):
        cdef list values = blank_list(self.count)
        cdef int slot
        for slot in range(self.count):
            values[slot] = <Value>self.values[slot]
        return values

    cdef tuple describe(self, list values, Value place):
        """The descriptors of the values that `hold` gave, and the stand-ins in them."""
        cdef bint collects = PyGC_Disable()
        try:
            nodes = fields_of(self, values, place)
            primes = [self.sizes.primes[k] for k in range(self.sizes.count)]
        finally:
            if collects:
                PyGC_Enable()
        # Only now may other code run: a finalizer or a signal handler could compute these values.
        return [Descriptor(*fields) for fields in nodes], primes


cdef Layout described(Spec spec, Layout layout):
    return spec.sizes.described(layout) if spec.is_general else layout


cdef object planned_detail(Spec spec, Work work):
    """The planner is told nothing that the spec leaves out, such as where a scatter lands."""
    if work.kind == MAP:
        return (<Form>work.detail).body
    if work.kind == VIEW and spec.is_general:
        return make_region(described(spec, work.detail.base), described(spec, work.detail.view), 0)
    return None if work.kind == SCATTER else work.detail


cdef list fields_of(Spec spec, list values, Value place):
    cdef Value value
    cdef Work work
    cdef int slot
    slots = {id(value): slot for slot, value in enumerate(values)}
    nodes = []
    for slot, value in enumerate(values):
        work = <Work>value.work
        if work is None:
            nodes.append((KINDS[INPUT], described(spec, value.layout), spec.uses[slot]))
            continue
        nodes.append((
            KINDS[work.kind],
            described(spec, place.layout if work.kind == SCATTER else value.layout),
            spec.uses[slot],
            tuple([slots[id(each)] for each in work.inputs[first_input(work):]]),
            planned_detail(spec, work),
            work.site,
        ))
    return nodes
