"""Where a tensor's elements lie, and copies between such places.

Nothing here lets go of the GIL, so a call is one step to other threads and to signal handlers. An
address holds only until Python code next runs, as it may in computing a value, dropping one or
making a tensor. So a call first computes its operands, then allocates, and last takes addresses.
"""

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from dispatch.data.scalars cimport new_scalar
from dispatch.storage cimport allocate, cpu, scalar_value
from dispatch.tensor cimport wrap
from dispatch.tools.callers cimport caller_takes_numbers

cdef struct Pair:
    uint64_t low, high

ctypedef fused Item:
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    Pair

cdef enum:
    # From this many items, a row is worth a call of memcpy.
    LONG_ROW = 16


cdef void plan_walk(
    Walk* walk, int ndim, const Py_ssize_t* dims, const Py_ssize_t* to, const Py_ssize_t* source,
    Py_ssize_t itemsize,
) noexcept:
    """The axes go by the target's strides. There must be at least one element."""
    cdef int axis, place, count = 0
    for axis in range(ndim):
        if dims[axis] == 1:
            continue
        place = count
        while place and labs(walk.to[place - 1]) < labs(to[axis]):
            walk.dims[place], walk.to[place] = walk.dims[place - 1], walk.to[place - 1]
            walk.source[place] = walk.source[place - 1]
            place -= 1
        walk.dims[place], walk.to[place], walk.source[place] = dims[axis], to[axis], source[axis]
        count += 1
    if not count:
        walk.dims[0], walk.to[0], walk.source[0] = 1, itemsize, itemsize
    place = 0
    for axis in range(1, count):
        if walk.to[place] == walk.to[axis] * walk.dims[axis] and (
            walk.source[place] == walk.source[axis] * walk.dims[axis]
        ):
            walk.dims[place] *= walk.dims[axis]
        else:
            place += 1
            walk.dims[place] = walk.dims[axis]
        walk.to[place], walk.source[place] = walk.to[axis], walk.source[axis]
    walk.ndim, walk.itemsize = place + 1, itemsize


cdef inline void copy_row(
    Item* target, Py_ssize_t to, const char* source, Py_ssize_t step, Py_ssize_t count
) noexcept:
    cdef Py_ssize_t index, size = sizeof(Item), first = count
    if to == size and count >= LONG_ROW and step == size:
        memcpy(target, source, count * size)
        return
    if to == size and count >= 4 * LONG_ROW and not step:
        first = LONG_ROW
    for index in range(first):
        (<Item*>(<char*>target + index * to))[0] = (<const Item*>(source + index * step))[0]
    while first < count:
        index = min(first, count - first)
        memcpy(target + first, target, index * size)
        first += index


cdef void copy_from_axis(const Walk* walk, int axis, Item* target, const char* source) noexcept:
    cdef Py_ssize_t index, to = walk.to[axis], step = walk.source[axis]
    cdef int last = walk.ndim - 1
    cdef Item* row
    if axis == last:
        copy_row(target, to, source, step, walk.dims[axis])
        return
    for index in range(walk.dims[axis]):
        row = <Item*>(<char*>target + index * to)
        if axis + 1 == last:
            copy_row(row, walk.to[last], source + index * step, walk.source[last], walk.dims[last])
        else:
            copy_from_axis(walk, axis + 1, row, source + index * step)


cdef void copy_walk(const Walk* walk, char* target, const char* source) noexcept:
    if walk.itemsize == 8:
        copy_from_axis(walk, 0, <uint64_t*>target, source)
    elif walk.itemsize == 4:
        copy_from_axis(walk, 0, <uint32_t*>target, source)
    elif walk.itemsize == 16:
        copy_from_axis(walk, 0, <Pair*>target, source)
    elif walk.itemsize == 2:
        copy_from_axis(walk, 0, <uint16_t*>target, source)
    else:
        copy_from_axis(walk, 0, <uint8_t*>target, source)


cdef void move(char* target, Layout into, const char* source, const Py_ssize_t* steps) noexcept:
    """Fill a block from one that it does not overlap."""
    cdef Walk walk
    if into.size:
        plan_walk(&walk, into.ndim, into.dims, into.steps, steps, into.itemsize)
        copy_walk(&walk, target, source)


cdef bint stretched(Layout layout, Layout target, Py_ssize_t* steps) noexcept:
    """Find the strides that broadcast `layout` to the shape of `target`, if any do. As in an
    assignment, it may have more axes, of one element each."""
    cdef int axis, shift = target.ndim - layout.ndim
    for axis in range(-shift):
        if layout.dims[axis] != 1:
            return False
    for axis in range(target.ndim):
        steps[axis] = 0
        if axis >= shift and layout.dims[axis - shift] != 1:
            if layout.dims[axis - shift] != target.dims[axis]:
                return False
            steps[axis] = layout.steps[axis - shift]
    return True


cdef bint overlap(const char* first, Layout one, const char* second, Layout other) noexcept:
    cdef Py_ssize_t low, high, start, stop
    one.extent(&low, &high)
    other.extent(&start, &stop)
    return first + low < second + stop and second + start < first + high


cdef bint store(char* target, Layout into, const char* source, Layout layout) except -1:
    """Assign, from elements of the same dtype that may overlap. False if the shapes do not fit."""
    cdef Py_ssize_t steps[MAX_RANK]
    cdef Value between
    if not stretched(layout, into, steps):
        return False
    if overlap(target, into, source, layout):
        if target == source and same_layout(into, layout):
            return True
        between = allocate(cpu, layout.compact())
        move(between.data, between.layout, source, layout.steps)
        source = between.data
        stretched(between.layout, into, steps)
    move(target, into, source, steps)
    return True


cdef Value copy_of(Tensor tensor, Layout layout):
    """A computed tensor's elements, in a dense layout of the same shape."""
    cdef Value value = allocate(cpu, layout)
    move(value.data, layout, data_of(tensor), tensor.layout.steps)
    return value


cdef object scalar_result(const char* element, int code):
    """A number for a user, and a scalar tensor for keyfuse's own code."""
    if caller_takes_numbers():
        return new_scalar(element, code)
    cdef Value value = scalar_value(code)
    memcpy(value.data, element, value.layout.itemsize)
    return wrap(value, value.layout, True)
