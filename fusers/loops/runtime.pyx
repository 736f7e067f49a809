"""One run of a compiled loop nest: its buffers, its tape, and the calls that it makes to us."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int64_t, intptr_t
from libc.stdlib cimport calloc, free, malloc, realloc
from libc.string cimport memcpy
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from dispatch.data.dtypes cimport dtypes
from dispatch.data.scalars cimport is_own_scalar, new_scalar, scalar_code
from dispatch.layout cimport MAX_RANK
from dispatch.storage cimport cpu
from dispatch.tools.timing cimport enter, leave, timing
from fusers.common.handle cimport fuser_for
from fusers.loops.callouts cimport Call, Callouts
from fusers.loops.sums cimport array_at, sum_in_python, summed_natively

import numpy

from dispatch.data.sharing import share_array
from dispatch.tensor import from_array

cnp.import_array()

cdef extern from "../cpu/nests.h":
    ctypedef struct kf_slot:
        pass
    ctypedef struct kf_prebuilt:
        pass
    ctypedef struct kf_buffer:
        char* data
        char* shadow
        int64_t nbytes, site
    ctypedef struct kf_context
    ctypedef struct kf_python:
        int (*kind_of)(void*) noexcept
        void* (*new_scalar)(int, const void*) noexcept
        void* (*new_array)(kf_context*, int, const int64_t*) noexcept
        int (*call_out)(kf_context*, int64_t, double, double, int64_t, void*) noexcept
        void* (*call)(kf_context*, int64_t, void*) noexcept
    ctypedef struct kf_context:
        kf_buffer* buffers
        const kf_prebuilt* loops
        char* top
        char* end
        int (*poll)(kf_context*) noexcept nogil
        int (*grow)(kf_context*, int64_t) noexcept nogil
        int64_t (*allocate)(
            kf_context*, int64_t, int64_t, int64_t, int64_t, const int64_t*
        ) noexcept nogil
        int (*sum)(kf_context*, int, const void*, void*, int64_t, int64_t, int64_t) noexcept nogil
        void* owner
        const kf_python* python
        void* fixed
        int64_t drawn, kept

cdef extern from "numpy/arrayobject.h":
    object PyArray_Scalar(void* data, cnp.dtype descr, void* base)

cdef extern from *:
    """
    #include <sys/mman.h>
    #ifdef MADV_HUGEPAGE
    #define ask_for_huge_pages(start, length) madvise(start, length, MADV_HUGEPAGE)
    #else
    #define ask_for_huge_pages(start, length) 0
    #endif
    """
    int ask_for_huge_pages(void* start, size_t length) noexcept nogil

ctypedef int (*Entry)(kf_context*, const kf_slot*, kf_slot*) noexcept nogil

cdef enum:
    # Taking the GIL can mean waiting for another thread's turn to end.
    POLL_NANOSECONDS = 50_000_000
    # One tape of at most this size is kept for the next run, which then faults in no pages.
    SPARE_BYTES = 1 << 27
    ALIGNMENT = 64

SLOT = sizeof(kf_slot)
# What a call raises of itself, unlike a signal handler.
cdef tuple ORDINARY = (ArithmeticError, IndexError, MemoryError, TypeError, ValueError, Warning)


cdef struct Memory:
    # The first buffers are the inputs. `blocks` has what malloc gave for each of the others.
    int64_t inputs, count, room
    char** blocks
    # For each place in the program that allocates, its newest buffer; for each buffer, the next.
    int64_t sites
    int64_t* newest
    int64_t* older
    char* tape
    int64_t deadline
    # A sum of at most this many of a tensor's elements has NumPy's order.
    int64_t tiny
    bint is_taped, holds_gil
    void* run


cdef char* spare = NULL
cdef int64_t spare_bytes = 0


cdef int add_in_python(
    Run run, int kind, const void* source, void* target, int64_t outer, int64_t reduced,
    int64_t inner,
) noexcept:
    try:
        return sum_in_python(kind, source, target, outer, reduced, inner)
    except BaseException as error:
        run.error = error
        return 1


cdef int add_up(
    kf_context* context, int kind, const void* source, void* target, int64_t outer, int64_t reduced,
    int64_t inner,
) noexcept nogil:
    cdef Memory* memory = <Memory*>context.owner
    if summed_natively(kind, source, target, outer, reduced, inner, memory.tiny):
        return 0
    with gil:
        return add_in_python(<Run>memory.run, kind, source, target, outer, reduced, inner)


# Python's objects.

def element_kind(str type, bint is_ours):
    return 2 * dtypes.index(numpy.dtype(type)) + is_ours


cdef int kind_of(void* item) noexcept:
    cdef int code = scalar_code(<object>item)
    return -1 if code < 0 else 2 * code + is_own_scalar(<object>item)


cdef void* released(object made) noexcept:
    Py_INCREF(made)
    return <void*>made


cdef void* scalar_of(int kind, const void* element) noexcept:
    try:
        if kind % 2:
            return released(new_scalar(<const char*>element, kind // 2))
        return released(PyArray_Scalar(<void*>element, dtypes[kind // 2], NULL))
    except MemoryError:
        return NULL


cdef void* array_of(kf_context* context, int is_copy, const int64_t* given) noexcept:
    cdef Run run = <Run>(<Memory*>context.owner).run
    cdef cnp.dtype dtype = dtypes[given[0] // 2]
    cdef cnp.npy_intp strides[MAX_RANK]
    cdef int64_t axis, rank = given[2]
    for axis in range(rank):
        strides[axis] = given[3 + rank + axis] * dtype.itemsize
    try:
        array = cnp.PyArray_New(
            cnp.ndarray, rank, <cnp.npy_intp*>&given[3], dtype.num, strides, <void*>given[1], 0, 0,
            None,
        )
        if is_copy:
            return released(from_array(array, cpu, False) if given[0] % 2 else array.copy())
        cnp.set_array_base(array, run)
        return released(share_array(array) if given[0] % 2 else array)
    except BaseException as error:
        run.note(error)
        return NULL


cdef int call_out(
    kf_context* context, int64_t site, double x, double y, int64_t count, void* out
) noexcept:
    cdef Run run = <Run>(<Memory*>context.owner).run
    try:
        return run.callouts.call(Call(site, count, x, y), out, &context.drawn, context.kept)
    except BaseException as error:
        run.note(error)
        return 1


cdef void* call_routine(kf_context* context, int64_t site, void* arguments) noexcept:
    cdef Run run = <Run>(<Memory*>context.owner).run
    try:
        if run.callouts is not None:
            run.callouts.unlock()
        return released(run.routines[site](<object>arguments))
    except BaseException as error:
        run.note(error)
        return NULL


cdef kf_python python = kf_python(kind_of, scalar_of, array_of, call_out, call_routine)


cdef int let_others_run(Run run) noexcept:
    try:
        if run.callouts is not None:
            run.callouts.pause(run.context.drawn, run.context.kept)
    except BaseException as error:
        run.error = error
        return 1
    with nogil:
        pass
    return 0


# Signals and memory.

cdef int64_t nanoseconds() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return now.tv_sec * <int64_t>1_000_000_000 + now.tv_nsec


cdef int handle_signals(Run run) noexcept:
    try:
        PyErr_CheckSignals()
        return run.is_stale is not None and run.is_stale()
    except BaseException as error:
        run.error = error
        return 1


cdef int poll(kf_context* context) noexcept nogil:
    cdef Memory* memory = <Memory*>context.owner
    if memory.holds_gil:
        with gil:
            if let_others_run(<Run>memory.run):
                return 1
    cdef int64_t now = nanoseconds()
    if memory.deadline and now < memory.deadline:
        return 0
    if not memory.deadline:
        memory.deadline = now + POLL_NANOSECONDS
        return 0
    memory.deadline = now + POLL_NANOSECONDS
    with gil:
        return handle_signals(<Run>memory.run)


cdef int no_memory(Memory* memory) noexcept with gil:
    (<Run>memory.run).error = MemoryError
    return -1


cdef int grow(kf_context* context, int64_t nbytes) noexcept nogil:
    cdef Memory* memory = <Memory*>context.owner
    cdef int64_t used = context.top - memory.tape
    cdef int64_t size = max(used + nbytes, 2 * used, 1 << 12)
    cdef char* tape = <char*>realloc(memory.tape, size)
    if tape == NULL:
        return no_memory(memory)
    if size >= 1 << 22:
        ask_for_huge_pages(tape - (<intptr_t>tape & 4095), size + 4096)
    memory.tape, context.top, context.end = tape, tape + used, tape + size
    return 0


cdef bint resize(void** items, int64_t count, size_t size) noexcept nogil:
    cdef void* moved = realloc(items[0], count * size)
    if moved != NULL:
        items[0] = moved
    return moved != NULL


cdef bint is_among(int64_t buffer, int64_t count, const int64_t* live) noexcept nogil:
    cdef int64_t place
    for place in range(count):
        if live[place] == buffer:
            return True
    return False


cdef bint make_room(kf_context* context, int64_t site) noexcept nogil:
    cdef Memory* memory = <Memory*>context.owner
    cdef int64_t room = 2 * memory.count + 8
    if site >= memory.sites:
        if not resize(<void**>&memory.newest, site + 16, sizeof(int64_t)):
            return False
        while memory.sites < site + 16:
            memory.newest[memory.sites] = -1
            memory.sites += 1
    if memory.count == memory.room:
        if not (
            resize(<void**>&context.buffers, room, sizeof(kf_buffer))
            and resize(<void**>&memory.blocks, room, sizeof(char*))
            and resize(<void**>&memory.older, room, sizeof(int64_t))
        ):
            return False
        memory.room = room
    return True


cdef int64_t allocate(
    kf_context* context, int64_t site, int64_t count, int64_t itemsize, int64_t held,
    const int64_t* live,
) noexcept nogil:
    """A buffer that this site made before and that nothing holds, or else a new one. With a tape
    none is freed, since the backward pass knows each by its number."""
    cdef Memory* memory = <Memory*>context.owner
    cdef int64_t buffer = -1, small = -1, nbytes = count * itemsize
    if count < 0 or count > (<int64_t>1 << 56):
        return no_memory(memory)
    if 0 <= site < memory.sites:
        buffer = memory.newest[site]
    while buffer >= 0:
        if not is_among(buffer, held, live):
            if context.buffers[buffer].nbytes >= nbytes:
                return buffer
            small = buffer
        buffer = memory.older[buffer]
    if small >= 0:
        nbytes = max(nbytes, 2 * context.buffers[small].nbytes)
    cdef char* block = <char*>malloc(nbytes + ALIGNMENT)
    if block == NULL or not make_room(context, site):
        free(block)
        return no_memory(memory)
    if small >= 0 and not memory.is_taped:
        buffer = small
        free(memory.blocks[buffer])
    else:
        buffer = memory.count
        memory.count += 1
        if site >= 0:
            memory.older[buffer], memory.newest[site] = memory.newest[site], buffer
    memory.blocks[buffer] = block
    block += -<intptr_t>block & (ALIGNMENT - 1)
    context.buffers[buffer] = kf_buffer(block, NULL, nbytes, site)
    return buffer


def taken_from(bytearray slots, Py_ssize_t place):
    """The object that was handed over in a slot, or None."""
    cdef void** slot = <void**>(<char*>slots + place * sizeof(kf_slot))
    if slot[0] == NULL:
        return None
    found, slot[0] = <object>slot[0], NULL
    Py_DECREF(found)
    return found


@cython.final
cdef class Run:
    """`arrays` are the first buffers. `error` is what made the last call stop, if anything did.
    A long call also stops if `is_stale()`, which it asks whenever signal handlers may run.
    With a tuple of `fixed` lists, even an empty one, the first call holds the GIL."""

    cdef kf_context context
    cdef Memory memory
    cdef object loops, shadows
    cdef char* own_shadows
    cdef char* summit
    cdef bytearray finals
    cdef public object arrays, error, is_stale, routines
    cdef public tuple fixed
    cdef public Callouts callouts
    cdef readonly double seconds

    def __cinit__(self, list arrays, bytes loops, bint is_taped):
        global spare
        cdef int64_t place
        self.arrays, self.loops = arrays, loops
        self.context.loops = <const kf_prebuilt*><const char*>loops
        self.context.poll, self.context.grow = poll, grow
        self.context.python = &python
        self.context.allocate, self.context.sum = allocate, add_up
        self.context.owner, self.memory.run = &self.memory, <void*>self
        self.memory.is_taped, self.memory.tiny = is_taped, fuser_for(cpu).tiny
        self.memory.inputs = self.memory.count = self.memory.room = len(arrays)
        if not make_room(&self.context, 0):
            raise MemoryError
        # A variable that has not been assigned yet names buffer 0.
        self.context.buffers[0] = kf_buffer(NULL, NULL, 0, -1)
        for place in range(len(arrays)):
            self.context.buffers[place] = kf_buffer(
                <char*>cnp.PyArray_DATA(<cnp.ndarray?>arrays[place]), NULL, 0, -1
            )
        if is_taped and spare != NULL:
            self.memory.tape = self.context.top = spare
            self.context.end, spare = spare + spare_bytes, NULL

    def __dealloc__(self):
        global spare, spare_bytes
        cdef int64_t buffer, size = self.context.end - self.memory.tape
        for buffer in range(self.memory.inputs, self.memory.count):
            free(self.memory.blocks[buffer])
        free(self.context.buffers)
        free(self.memory.blocks)
        free(self.memory.newest)
        free(self.memory.older)
        free(self.own_shadows)
        if 0 < size <= SPARE_BYTES and (spare == NULL or spare_bytes < size):
            self.memory.tape, spare, spare_bytes = spare, self.memory.tape, size
        free(self.memory.tape)

    @property
    def tape_bytes(self):
        return self.summit - self.memory.tape

    def call(self, size_t function, bytes inputs, Py_ssize_t outputs):
        """The number of the exit that was taken, and the slots that it filled. Each call after the
        first starts from the top of the first one's tape."""
        cdef int number
        cdef int64_t start
        results = bytearray(outputs * sizeof(kf_slot) + 1)
        cdef const kf_slot* given = <const kf_slot*><const char*>inputs
        cdef kf_slot* filled = <kf_slot*><char*>results
        self.memory.deadline = 0
        if self.summit != NULL:
            self.context.top = self.summit
        cdef bint is_timed = timing
        if is_timed:
            enter("fused", "a loop of jit's", "loop")
        self.memory.holds_gil, self.context.fixed = self.fixed is not None, <void*>self.fixed
        if self.memory.holds_gil:
            start = nanoseconds()
            number = (<Entry>function)(&self.context, given, filled)
            self.seconds = (nanoseconds() - start) * 1e-9
            self.finish_draws()
        else:
            with nogil:
                start = nanoseconds()
                number = (<Entry>function)(&self.context, given, filled)
                self.seconds = (nanoseconds() - start) * 1e-9
        if is_timed:
            leave(True)
        # Were a late signal handled after this, the run's variables would be lost.
        if self.error is None:
            self.is_stale = None
            handle_signals(self)
        if self.summit == NULL:
            self.summit = self.context.top
        return number, results

    cdef void note(self, object error) noexcept:
        """Python will meet an ordinary error again, when it runs the statement."""
        if not isinstance(error, ORDINARY):
            self.error = error

    cdef void finish_draws(self) noexcept:
        try:
            if self.callouts is not None:
                self.callouts.rewind(self.context.drawn, self.context.kept)
        except BaseException as error:
            self.error = error
        self.callouts = self.fixed = None

    def contents(self, int64_t buffer, dtype, bint shadow=False):
        """An array on a buffer that the program allocated, or on its shadow."""
        if not self.memory.inputs <= buffer < self.memory.count:
            raise IndexError(buffer)
        cdef kf_buffer found = self.context.buffers[buffer]
        cdef char* data = found.shadow if shadow else found.data
        array = array_at(data, dtype, found.nbytes // dtype.itemsize)
        cnp.set_array_base(array, self)
        return array

    def replace(self, Py_ssize_t place, cnp.ndarray array not None):
        """Put an input on other memory, with the same strides."""
        self.arrays[place] = array
        self.context.buffers[place].data = <char*>cnp.PyArray_DATA(array)

    def reset_own(self):
        """Have the buffers that the program allocated be as they were at the first call of this."""
        cdef int64_t buffer, total = 0
        cdef kf_buffer* buffers = self.context.buffers
        cdef bint is_first = self.finals is None
        if is_first:
            for buffer in range(self.memory.inputs, self.memory.count):
                total += buffers[buffer].nbytes
            self.finals = bytearray(total)
        cdef char* place = self.finals
        for buffer in range(self.memory.inputs, self.memory.count):
            if is_first:
                memcpy(place, buffers[buffer].data, buffers[buffer].nbytes)
            else:
                memcpy(buffers[buffer].data, place, buffers[buffer].nbytes)
            place += buffers[buffer].nbytes

    def drop_shadows(self):
        free(self.own_shadows)
        self.shadows, self.own_shadows = None, NULL

    def give_shadows(self, list shadows):
        """Take an array or None for each input, and give each other buffer a shadow of zeros."""
        cdef int64_t buffer, total = 0
        cdef kf_buffer* buffers = self.context.buffers
        self.shadows = shadows
        for buffer in range(self.memory.inputs):
            if shadows[buffer] is not None:
                buffers[buffer].shadow = <char*>cnp.PyArray_DATA(<cnp.ndarray?>shadows[buffer])
        for buffer in range(self.memory.inputs, self.memory.count):
            total += (buffers[buffer].nbytes + ALIGNMENT - 1) & -ALIGNMENT
        free(self.own_shadows)
        self.own_shadows = <char*>calloc(total + ALIGNMENT, 1)
        if self.own_shadows == NULL:
            raise MemoryError
        total = -<intptr_t>self.own_shadows & (ALIGNMENT - 1)
        for buffer in range(self.memory.inputs, self.memory.count):
            buffers[buffer].shadow = self.own_shadows + total
            total += (buffers[buffer].nbytes + ALIGNMENT - 1) & -ALIGNMENT
