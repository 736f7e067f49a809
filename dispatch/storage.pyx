"""Values, the devices that store them, and the rule for when memory may be overwritten.

A tensor holds a value, and a value lies in a buffer. A value never changes, as far as anyone can
tell: a write gives the tensor a new one. But the new value takes the old one's memory if nobody
could notice, and reference counts say who could.

    x = ops.ones(10_000)    # once computed: one value, alone in its buffer
    x[0] = 2                # only `x` holds the value, so this writes in place

    y = x + 1               # pending work holds it too, as one of its `readers`
    x[0] = 3                # `y` is computed first, and the write is in place

    head = x[:8].detach()   # another value, a window on the same buffer
    x[0] = 4                # the window is small, so it moves out, and the write is in place

    old = x.detach()        # a second tensor holds the value
    x[0] = 5                # `x` gets a copy, and `old` keeps the buffer

So there are two counts. Tensors, values saved for backward and pending work hold the value. Values
and read-only arrays hold the buffer. `is_alone` reads the second count. `claim` reads both, and
first clears away the holders that are cheaper to deal with than a copy.

Memory that is shared with a user's array is the exception. Writes must reach it, so it is always
written in place, and whoever keeps such a value copies it. data/loans.pyx says when that ends.
"""

cimport cython
cimport numpy as cnp
from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from libc.stdint cimport uintptr_t
from libc.string cimport memcpy, memmove

from dispatch.data.dtypes cimport dtypes, native_code, unholdable
from dispatch.kernels.errstate cimport enter_isolated, leave_quiet
from dispatch.layout cimport MAX_RANK, blank, same_layout, scalar_layouts, translate
from dispatch.memory cimport foreign_buffer, host_buffer
from dispatch.state cimport CPU, META

import numpy

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(
        type subtype, cnp.dtype descr, int ndim, Py_ssize_t* dims, Py_ssize_t* strides,
        void* data, int flags, PyObject* template,
    )


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Value:
    """The elements of a tensor at one moment. `layout` says how they are, or will be, stored."""

    cdef void attach(self, Buffer buffer, char* data) noexcept:
        self.detach()
        self.buffer = buffer
        self.data = data
        self.previous = NULL
        self.next = buffer.first_value
        if self.next != NULL:
            (<Value>self.next).previous = <PyObject*>self
        buffer.first_value = <PyObject*>self
        buffer.value_count += 1

    cdef void detach(self) noexcept:
        if self.buffer is None:
            return
        if self.previous == NULL:
            self.buffer.first_value = self.next
        else:
            (<Value>self.previous).next = self.next
        if self.next != NULL:
            (<Value>self.next).previous = self.previous
        self.buffer.value_count -= 1

    def __dealloc__(self):
        self.detach()

    @property
    def address(self):
        return <uintptr_t>self.data

    @property
    def is_shared(self):
        """Whether someone outside can read or write its memory."""
        return is_shared(self)


def stored(Device device not None, Layout layout not None, Buffer buffer not None, offset=0):
    """A value that starts `offset` bytes into `buffer`."""
    cdef Value value = unfilled(device, layout)
    value.attach(buffer, buffer.data + <Py_ssize_t>offset)
    return value


cdef class Scheduler:
    """What storage needs from whoever defers work. The Fusion key installs one."""

    cdef int force(self, Value value) except -1:
        """Compute a pending value."""
        return 0

    cdef int run_readers(self, Value value) except -1:
        """Compute all pending work that reads the buffer of `value`."""
        return 0

    cdef int lock(self) except -1:
        """Keep other threads from evaluating, moving or writing values. It is reentrant."""
        return 0

    cdef void unlock(self) noexcept:
        pass


scheduler = Scheduler()


cdef void set_scheduler(Scheduler chosen) noexcept:
    global scheduler
    scheduler = chosen


cdef class Device:
    """Where values live. A back end subclasses this and calls `register_device`."""

    def __init__(self, str name, Keys key):
        self.name = name
        self.key = key

    cpdef Buffer allocate(self, Py_ssize_t nbytes):
        raise NotImplementedError

    cpdef copy(self, Value target, Value source):
        """Overwrite `target` with `source`, broadcast and cast. They may overlap."""
        raise NotImplementedError

    cpdef object export(self, Value value, bint writable):
        """An array of the back end's own type on the value's memory. It must hold the buffer."""
        raise NotImplementedError

    cpdef Value adopt(self, object array, bint owned):
        """A dense value equal to `array`. If `owned`, only the caller refers to the array."""
        raise NotImplementedError

    def to_host(self, Value value):
        """The value as a read-only NumPy array."""
        return self.export(value, False)

    @property
    def namespace(self):
        """The module with the back end's array functions."""
        return numpy

    def __enter__(self):
        """Make this the device that its array functions run on."""
        return self

    def __exit__(self, *_):
        pass

    def __reduce__(self):
        return get_device, (self.name,)

    def __repr__(self):
        return self.name


cdef enum:
    # So many elements are copied sooner than NumPy would have begun.
    FEW = 1024


cdef inline void copy_line(
    char* target, Py_ssize_t to, const char* source, Py_ssize_t step, Py_ssize_t count,
    Py_ssize_t itemsize,
) noexcept:
    cdef Py_ssize_t index
    if itemsize == 8:
        for index in range(count):
            memcpy(target + index * to, source + index * step, 8)
    else:
        for index in range(count):
            memcpy(target + index * to, source + index * step, itemsize)


cdef bint is_few_lines(Layout into, Layout source) noexcept:
    """Whether `copied_lines` takes such a copy wherever it lies, or there is nothing to copy."""
    cdef int axis, long_axes = 0
    for axis in range(into.ndim):
        long_axes += into.dims[axis] > 1
    return not into.size or (
        into.size <= FEW and long_axes <= 2 and into.code == source.code
        and source.ndim <= into.ndim
    )


cdef bint copied_lines(Value target, Value source) except -1:
    """Copy few elements of one dtype on the host, along at most two axes. They may overlap. False
    if this is no such copy. It keeps the GIL."""
    cdef Layout into = target.layout
    cdef Py_ssize_t steps[MAX_RANK]
    cdef double between[2 * FEW]
    cdef Py_ssize_t rows = 1, count = 1, row_step = 0, step = 0, to_row = 0, to = 0
    cdef Py_ssize_t row, size = into.itemsize
    cdef const char* given = source.data
    cdef char* line
    cdef int axis
    cdef bint may_overlap = target.buffer is source.buffer or source.buffer.shared
    cdef bint is_one_line = into.ndim == 1 >= source.layout.ndim and into.code == source.layout.code
    if not (is_few_lines(into, source.layout) or is_one_line and size == 8 and not may_overlap):
        return False
    if not into.size:
        return True
    source.layout.stretch(into, steps)
    for axis in range(into.ndim):
        if into.dims[axis] > 1:
            rows, row_step, to_row = count, step, to
            count, step, to = into.dims[axis], steps[axis], into.steps[axis]
    if may_overlap:
        for row in range(rows):
            line = <char*>between + row * count * size
            copy_line(line, size, given + row * row_step, step, count, size)
        given, row_step, step = <char*>between, count * size, size
    for row in range(rows):
        copy_line(target.data + row * to_row, to, given + row * row_step, step, count, size)
    return True


@cython.final
cdef class Host(Device):
    cpdef Buffer allocate(self, Py_ssize_t nbytes):
        return host_buffer(nbytes)

    cpdef copy(self, Value target, Value source):
        cdef Layout into = target.layout, layout = source.layout
        if into.size == 0:
            return
        if into.dense and same_layout(into, layout) or (
            into.size == 1 and layout.size == 1 and into.code == layout.code
        ):
            memmove(target.data, source.data, into.size * into.itemsize)
            return
        if copied_lines(target, source):
            return
        written, given = self.export(target, True), self.export(source, False)
        # NumPy takes overlapping vectors to be in step, and only picks the end to start from.
        if into.ndim == 1 and not same_layout(into, layout):
            given = given.copy() if numpy.may_share_memory(written, given) else given
        token = enter_isolated()
        try:
            cnp.PyArray_CopyInto(written, given)
        finally:
            leave_quiet(token)

    cpdef object export(self, Value value, bint writable):
        cdef Layout layout = value.layout
        descr = dtypes[layout.code]
        Py_INCREF(descr)
        array = PyArray_NewFromDescr(
            cnp.ndarray, descr, layout.ndim, layout.dims, layout.steps, value.data,
            cnp.NPY_ARRAY_WRITEABLE if writable else 0, NULL,
        )
        cnp.set_array_base(array, value.buffer)
        return array

    cpdef Value adopt(self, object array, bint owned):
        if not cnp.PyArray_CheckExact(array):
            array, owned = numpy.asarray(array), False
        cdef cnp.ndarray source = array
        cdef Layout layout = layout_of(source)
        cdef Py_ssize_t nbytes = layout.size * layout.itemsize
        cdef Value value
        cdef bint plain = layout.dense and is_native(source)
        if plain and owned and nbytes > 64 and holds_memory_alone(source, nbytes):
            value = unfilled(self, layout)
            value.attach(foreign_buffer(source, <size_t>source.data, nbytes, False), source.data)
            return value
        value = allocate(self, layout.compact())
        if plain:
            memcpy(value.data, source.data, nbytes)
        else:
            cnp.PyArray_CopyInto(self.export(value, True), source)
        return value


cdef inline bint is_native(cnp.ndarray array) noexcept:
    return cnp.PyArray_ISNOTSWAPPED(array) and cnp.PyArray_ISALIGNED(array)


cdef bint holds_memory_alone(cnp.ndarray array, Py_ssize_t nbytes) noexcept:
    cdef PyObject* base = cnp.PyArray_BASE(array)
    if base == NULL:
        return cnp.PyArray_CHKFLAGS(array, cnp.NPY_ARRAY_OWNDATA)
    return (
        references(base) == 1
        and cnp.PyArray_CheckExact(<object>base)
        and cnp.PyArray_CHKFLAGS(<cnp.ndarray>base, cnp.NPY_ARRAY_OWNDATA)
        and cnp.PyArray_NBYTES(<cnp.ndarray>base) == nbytes
    )


cdef Layout layout_of(cnp.ndarray array):
    cdef int axis, code = native_code(array.descr)
    if code < 0:
        raise unholdable(array.descr)
    if array.ndim == 0:
        return <Layout>scalar_layouts[code]
    cdef Layout layout = blank(array.ndim, code)
    for axis in range(array.ndim):
        layout.dims[axis] = array.shape[axis]
        layout.steps[axis] = array.strides[axis]
    return layout.finish()


def borrow(cnp.ndarray array not None):
    """A shared value on the memory of `array`, or None if loops cannot read it where it is."""
    cdef Layout layout = layout_of(array)
    cdef Py_ssize_t low, high
    if not is_native(array):
        return None
    layout.extent(&low, &high)
    cdef Value value = unfilled(cpu, layout)
    value.attach(foreign_buffer(array, <size_t>(array.data + low), high - low, False), array.data)
    value.buffer.shared = value.buffer.is_borrowed = True
    return value


@cython.final
cdef class Shapes(Device):
    """The meta device, whose values have a layout and no elements."""

    cpdef Buffer allocate(self, Py_ssize_t nbytes):
        return host_buffer(0)

    cpdef copy(self, Value target, Value source):
        pass

    cpdef object export(self, Value value, bint writable):
        raise RuntimeError(f"a meta tensor ({value.layout}) has a shape and dtype but no values")

    cpdef Value adopt(self, object array, bint owned):
        return allocate(self, Layout(array.shape, array.dtype, array.strides).compact())


cpu = Host("cpu", CPU)
meta = Shapes("meta", META)
cdef dict devices = {"cpu": cpu, "meta": meta}
cdef dict openers = {}


def register_device(str kind, opener):
    """Have `opener(name)` make the Device for "kind" or "kind:n" on first use."""
    openers[kind] = opener


cpdef Device get_device(object name):
    if name is None:
        return cpu
    if isinstance(name, Device):
        return <Device>name
    device = devices.get(name) if isinstance(name, str) else None
    if device is None:
        opener = openers.get(name.partition(":")[0]) if isinstance(name, str) else None
        if opener is None:
            known = ", ".join([repr(each) for each in dict.fromkeys([*devices, *openers])])
            raise ValueError(f"unknown device {name!r}; the devices are {known}")
        device = devices[name] = opener(name)
    return device


cdef Value unfilled(Device device, Layout layout):
    cdef Value value = Value.__new__(Value)
    value.device = device
    value.layout = layout
    return value


cpdef Value allocate(Device device, Layout layout):
    """An uninitialised value with a dense layout."""
    cdef Py_ssize_t nbytes = layout.size * layout.itemsize
    cdef Buffer buffer = host_buffer(nbytes) if device is cpu else device.allocate(nbytes)
    cdef Value value = unfilled(device, layout)
    value.attach(buffer, buffer.data)
    return value


cdef list recent_scalars = [None] * 16
cdef unsigned int scalar_turn = 0


cdef Value scalar_value(int code):
    """An uninitialised 0-d value on the host. These come and go so fast that they are recycled."""
    global scalar_turn
    scalar_turn += 1
    cdef PyObject* old = PyList_GET_ITEM(recent_scalars, scalar_turn % 16)
    cdef Value value
    if references(old) == 1 and (<Value>old).tag is None and is_alone(<Value>old):
        value = <Value>old
        if value.data == <char*>value.buffer.room:
            value.layout = <Layout>scalar_layouts[code]
            value.buffer.nbytes = value.layout.itemsize
            return value
    value = recent_scalars[scalar_turn % 16] = allocate(cpu, <Layout>scalar_layouts[code])
    return value


def is_recent_scalar(Value value):
    """Whether one of its references is only that of the list for recycling."""
    return value in recent_scalars


cdef Value window(Value value, Layout layout, Py_ssize_t offset):
    cdef Value result = unfilled(value.device, layout)
    result.attach(value.buffer, value.data + offset)
    return result


cpdef Value copied(Value value, Layout layout):
    """A copy in a buffer of its own, broadcast and cast to the dense `layout`."""
    ready(value)
    cdef Value result = allocate(value.device, layout)
    if not is_shared(value):
        value.device.copy(result, value)
        return result
    # Another thread may be half way through a write to it.
    scheduler.lock()
    try:
        value.device.copy(result, value)
    finally:
        scheduler.unlock()
    return result


def copy_pieces(pieces, int axis, Value result not None):
    """Fill a new value with computed ones, side by side along an axis."""
    cdef Layout whole = result.layout
    cdef Py_ssize_t offset = 0
    cdef Value piece
    for piece in pieces:
        part = Layout(piece.layout.shape, whole.dtype, whole.strides)
        result.device.copy(window(result, part, offset), piece)
        offset += piece.layout.dims[axis] * whole.steps[axis]


cdef Value select(Value value, Region region):
    """The elements of `region`: a window on the same buffer wherever strides can express it."""
    cdef Layout view = region.view
    cdef Py_ssize_t offset = region.offset
    cdef Py_ssize_t steps[MAX_RANK]
    cdef Value result
    cdef int axis
    ready(value)
    if view.size == 0:
        return allocate(value.device, view.compact())
    if not same_layout(value.layout, region.base):
        if view.code == region.base.code and translate(
            view, offset, region.base, value.layout.steps, steps, &offset
        ):
            view = blank(view.ndim, view.code)
            for axis in range(view.ndim):
                view.dims[axis] = region.view.dims[axis]
                view.steps[axis] = steps[axis]
            view.finish()
        else:
            value, offset = copied(value, region.base), region.offset
    if view.ndim == 0 and value.device is cpu and not is_shared(value):
        # One element must not keep a large buffer alive.
        result = allocate(cpu, view)
        memcpy(result.data, value.data + offset, view.itemsize)
        return result
    result = window(value, view, offset)
    if not is_aligned(view, offset):
        move_out(result)
    return result


cdef bint is_aligned(Layout layout, Py_ssize_t offset) noexcept:
    cdef int axis
    for axis in range(layout.ndim):
        offset |= layout.steps[axis]
    return offset & (min(layout.itemsize, 8) - 1) == 0


cdef Layout without_repeats(Layout layout):
    """The layout with each broadcast axis cut to one element."""
    cdef Layout result = blank(layout.ndim, layout.code)
    cdef int axis
    for axis in range(layout.ndim):
        result.dims[axis] = layout.dims[axis] if layout.steps[axis] else min(layout.dims[axis], 1)
        result.steps[axis] = layout.steps[axis]
    return result.finish()


cdef int move_out(Value value) except -1:
    """Give a value a buffer of its own, keeping its order of axes and its broadcasting."""
    # A plan that another thread is running relies on the value's strides.
    scheduler.lock()
    try:
        return move_out_now(value)
    finally:
        scheduler.unlock()


cdef int move_out_now(Value value) except -1:
    cdef Layout layout = value.layout
    cdef Layout distinct = layout if layout.dense else without_repeats(layout)
    cdef Value moved = copied(window(value, distinct, 0), distinct.compact())
    cdef int axis
    if distinct.size == layout.size:
        value.layout = moved.layout
    else:
        layout = blank(layout.ndim, layout.code)
        for axis in range(layout.ndim):
            layout.dims[axis] = value.layout.dims[axis]
        moved.layout.stretch(layout, layout.steps)
        value.layout = layout.finish()
    value.attach(moved.buffer, moved.data)
    return 0


cdef bint is_alone(Value value) noexcept:
    """Whether the value fills a private buffer that no other value or array refers to."""
    return fills_among(value, 0)


cdef inline bint fills_among(Value value, Py_ssize_t others) noexcept:
    return (
        references(<PyObject*>value.buffer) == 1 + others
        and not is_shared(value)
        and value.layout.dense
        and value.layout.size * value.layout.itemsize == value.buffer.nbytes
    )


cdef bint may_stay(Value other, Value base, Region region) noexcept:
    """Whether a window that backward has saved lies clear of a write to a region of `base`. The
    rows so far of a growing table are then all kept in one place."""
    cdef Py_ssize_t low, high, start, stop
    if region is None or not other.saves or other.layout.size < FEW // 8:
        return False
    other.layout.extent(&low, &high)
    region.view.extent(&start, &stop)
    cdef char* place = base.data + region.offset
    return other.data + high <= place + start or place + stop <= other.data + low


cdef int claim(Value value, Py_ssize_t holders, Region region) except -1:
    """Try to make a computed value safe to overwrite, given that `holders` references to it are
    the writer's own. Pending readers run first and small windows move out. Returns whether it did.
    With a `region`, only that will be written, and no Python code runs meanwhile.
    """
    cdef PyObject* other
    cdef Py_ssize_t moving = 0, staying = 0
    cdef bint pending = False
    if is_shared(value) or references(<PyObject*>value) == holders and is_alone(value):
        return True
    if references(<PyObject*>value) - value.readers > holders:
        return False
    other = value.buffer.first_value
    while other != NULL:
        pending = pending or (<Value>other).readers
        other = (<Value>other).next
    if pending:
        try:
            scheduler.run_readers(value)
        except MemoryError:
            return False
    if references(<PyObject*>value.buffer) > value.buffer.value_count:
        return False
    windows = []
    other = value.buffer.first_value
    while other != NULL:
        if other != <PyObject*>value and may_stay(<Value>other, value, region):
            staying += 1
        elif other != <PyObject*>value:
            windows.append(<Value>other)
            moving += without_repeats((<Value>other).layout).size * (<Value>other).layout.itemsize
        other = (<Value>other).next
    if 2 * moving > value.buffer.nbytes:
        return False
    for each in windows:
        move_out(<Value>each)
    return references(<PyObject*>value) == holders and fills_among(value, staying)
