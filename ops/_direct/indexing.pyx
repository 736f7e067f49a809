"""Reads, writes and `add.at` at an advanced index."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport labs

from dispatch.data.dtypes cimport FLOAT32, FLOAT64, INT32, INT64, pack
from dispatch.data.scalars cimport scalar_code, scalar_data
from dispatch.layout cimport Layout, scalar_layouts
from dispatch.storage cimport Value, allocate, cpu, is_shared
from dispatch.tensor cimport wrap
from dispatch.tools.timing cimport enter, leave, timing
from ops._direct.nested cimport from_nested
from ops._direct.places cimport (
    Walk,
    computes,
    copy_walk,
    data_of,
    home_of,
    is_computed,
    is_in_c_order,
    is_plain,
    is_unseen,
    move,
    overlap,
    plan_walk,
    room_of,
    stretched,
)
from ops._direct.selection cimport MOST_AXES, MOST_ELEMENTS, Selection, selection_of

from dispatch.tools.timing import leave_undone

ctypedef fused Item:
    uint8_t
    uint32_t
    uint64_t

ctypedef fused Number:
    int32_t
    int64_t
    float
    double

cdef enum:
    # Blocks of up to so many evenly spaced items are moved by a plain loop.
    SHORT = 8


cdef void pick_short(Item* result, const char* data, Selection found, const Walk* walk) noexcept:
    cdef const Py_ssize_t* offsets = <Py_ssize_t*>found.offsets.data
    cdef Py_ssize_t place, item, count = found.count, length = walk.dims[0], step = walk.source[0]
    if length == 1:
        for place in range(count):
            result[place] = (<const Item*>(data + offsets[place]))[0]
        return
    for place in range(count):
        for item in range(length):
            result[place * length + item] = (<const Item*>(data + offsets[place] + item * step))[0]


cdef void pick(char* result, const char* data, Selection found, Py_ssize_t itemsize) noexcept:
    cdef const Py_ssize_t* offsets = <Py_ssize_t*>found.offsets.data
    cdef Py_ssize_t steps[MOST_AXES]
    cdef Py_ssize_t place, block_bytes = itemsize
    cdef Walk walk
    for place in range(found.ndim - 1, -1, -1):
        steps[place] = block_bytes
        block_bytes *= found.dims[place]
    plan_walk(&walk, found.ndim, found.dims, steps, found.steps, itemsize)
    cdef bint is_short = walk.ndim == 1 and walk.dims[0] <= SHORT
    if is_short and itemsize == 8:
        pick_short(<uint64_t*>result, data, found, &walk)
    elif is_short and itemsize == 4:
        pick_short(<uint32_t*>result, data, found, &walk)
    elif is_short and itemsize == 1:
        pick_short(<uint8_t*>result, data, found, &walk)
    else:
        for place in range(found.count):
            copy_walk(&walk, result + place * block_bytes, data + offsets[place])


cdef Selection selected(Tensor tensor, object key, bint waits):
    if not (is_plain(tensor) and is_unseen()):
        return None
    try:
        return selection_of(tensor, key, waits)
    except (TypeError, ValueError):
        return None


cdef inline bint is_plain_pick(Tensor tensor, object key) except -1:
    """Whether a vector of 8-byte items has a vector of indices, both at hand. It is the commonest
    case by far, and needs no list of offsets."""
    if tensor.layout.ndim != 1 or tensor.layout.itemsize != 8 or not is_computed(key):
        return False
    cdef Layout layout = (<Tensor>key).layout
    return (
        layout.ndim == 1 and layout.code == INT64 and layout.contiguous
        and layout.size <= MOST_ELEMENTS and is_computed(tensor) and is_unseen() and not timing
    )


cdef object picked_from_vector(Tensor tensor, Tensor key):
    cdef Layout layout = key.layout.compact(tensor.layout.code)
    cdef Value value = allocate(cpu, layout)
    cdef const char* data = data_of(tensor)
    cdef const int64_t* indices = <int64_t*>data_of(key)
    cdef uint64_t* result = <uint64_t*>value.data
    cdef Py_ssize_t place, index, size = tensor.layout.size, step = tensor.layout.steps[0]
    if data == NULL or indices == NULL:
        return None
    for place in range(layout.size):
        index = indices[place]
        if <size_t>index >= <size_t>size:
            if not -size <= index < 0:
                return None
            index += size
        result[place] = (<const uint64_t*>(data + index * step))[0]
    return wrap(value, layout)


cdef object picked(Tensor tensor, object key):
    """`tensor[key]`, or None."""
    if is_plain_pick(tensor, key):
        return picked_from_vector(tensor, <Tensor>key)
    if not timing:
        return gathered(tensor, key)
    enter("unfused", "index", "")
    result = None
    try:
        result = gathered(tensor, key)
    finally:
        if result is None:
            leave_undone()
        else:
            leave()
    return result


cdef object gathered(Tensor tensor, object key):
    cdef Selection found = selected(tensor, key, True)
    if found is None or not is_in_c_order(found.ndim, found.dims, found.steps):
        return None
    cdef Layout layout = found.result_layout(tensor.layout.code)
    cdef Value value = allocate(cpu, layout)
    if not computes(tensor) or data_of(tensor) == NULL:
        return None
    if found.mask is not None:
        found.move_masked(data_of(tensor), value.data, layout.itemsize, layout.itemsize, True)
    elif layout.size:
        pick(value.data, data_of(tensor) + found.start, found, layout.itemsize)
    return wrap(value, layout)


cdef void store_short(
    char* data, const Item* source, Py_ssize_t stride, Selection found, const Walk* walk
) noexcept:
    cdef const Py_ssize_t* offsets = <Py_ssize_t*>found.offsets.data
    cdef Py_ssize_t place, item, count = found.count, length = walk.dims[0]
    cdef Py_ssize_t to = walk.to[0], step = walk.source[0]
    cdef const char* given = <const char*>source
    if length == 1:
        for place in range(count):
            (<Item*>(data + offsets[place]))[0] = (<const Item*>(given + place * stride))[0]
        return
    for place in range(count):
        for item in range(length):
            (<Item*>(data + offsets[place] + item * to))[0] = (
                (<const Item*>(given + place * stride + item * step))[0]
            )


cdef void accumulate(
    char* data, const Number* source, Py_ssize_t stride, Selection found, const Walk* walk,
    bint adds,
) noexcept:
    cdef const Py_ssize_t* offsets = <Py_ssize_t*>found.offsets.data
    cdef Py_ssize_t place, item, count = found.count, length = walk.dims[0]
    cdef Py_ssize_t to = walk.to[0], step = walk.source[0]
    cdef Number* total
    cdef Number term
    for place in range(count):
        for item in range(length):
            total = <Number*>(data + offsets[place] + item * to)
            term = (<const Number*>(<const char*>source + place * stride + item * step))[0]
            total[0] = total[0] + term if adds else total[0] - term


cdef bint spread(
    char* data, const char* source, const Py_ssize_t* steps, Selection found, Layout layout,
    Combine combine,
) noexcept:
    """`steps` take the source through the selection's `layout`. False if they are too uneven."""
    cdef const Py_ssize_t* offsets = <Py_ssize_t*>found.offsets.data
    cdef Py_ssize_t within[MOST_AXES]
    cdef Py_ssize_t place
    cdef Walk walk
    cdef int axis
    plan_walk(&walk, found.rank, found.shape, layout.steps + found.before, steps + found.before, 1)
    if walk.ndim > 1:
        return False
    cdef Py_ssize_t stride = walk.source[0]
    for axis in range(found.ndim):
        within[axis] = steps[axis if axis < found.before else axis + found.rank]
    plan_walk(&walk, found.ndim, found.dims, found.steps, within, layout.itemsize)
    cdef bint is_short = walk.ndim == 1 and walk.dims[0] <= SHORT
    if combine != STORE:
        if walk.ndim > 1:
            return False
        if layout.code == FLOAT64:
            accumulate(data, <const double*>source, stride, found, &walk, combine == ADD)
        elif layout.code == FLOAT32:
            accumulate(data, <const float*>source, stride, found, &walk, combine == ADD)
        elif layout.code == INT64:
            accumulate(data, <const int64_t*>source, stride, found, &walk, combine == ADD)
        elif layout.code == INT32:
            accumulate(data, <const int32_t*>source, stride, found, &walk, combine == ADD)
        else:
            return False
    elif is_short and layout.itemsize == 8:
        store_short(data, <const uint64_t*>source, stride, found, &walk)
    elif is_short and layout.itemsize == 4:
        store_short(data, <const uint32_t*>source, stride, found, &walk)
    elif is_short and layout.itemsize == 1:
        store_short(data, <const uint8_t*>source, stride, found, &walk)
    else:
        for place in range(found.count):
            copy_walk(&walk, data + offsets[place], source + place * stride)
    return True


cdef bint packed(object number, int code, Combine combine, char* element) except -1:
    """Store a number that is sure to be taken as this dtype."""
    if scalar_code(number) == code:
        move(element, <Layout>scalar_layouts[code], scalar_data(number), NULL)
        return True
    if type(number) is float:
        # `add.at` takes a Python float for a float64.
        if not (code == FLOAT64 or code == FLOAT32 and combine == STORE):
            return False
    elif type(number) is not int and type(number) is not bool:
        return False
    elif combine != STORE and code != FLOAT64 and code != INT64:
        return False
    try:
        pack(number, code, element)
    except OverflowError:
        return False
    return True


cdef inline bint may_overlap(Value value, Tensor tensor) noexcept:
    return value.buffer is (<Tensor>home_of(tensor)).value.buffer or value.buffer.shared


cdef bint put_in_vector(
    Tensor tensor, Tensor key, object source, const char* values, Layout given, Combine combine
) except -1:
    """For a plain pick, with no list of offsets. `values` are a number's, if the source is one."""
    cdef Py_ssize_t place, count = key.layout.size, size = tensor.layout.size
    cdef Py_ssize_t to = tensor.layout.steps[0], step = given.steps[0] if given.size > 1 else 0
    if labs(to) < 8 or given.ndim > 1 or given.size != 1 and given.size != count:
        return False
    # Others could change shared indices once they have been checked.
    if is_shared((<Tensor>home_of(key)).value):
        return False
    cdef char* room = room_of(tensor)
    cdef const int64_t* indices = <int64_t*>data_of(key)
    if isinstance(source, Tensor):
        values = data_of(<Tensor>source)
    if room == NULL or values == NULL or indices == NULL:
        return False
    if overlap(room, tensor.layout, values, given):
        return False
    if overlap(room, tensor.layout, <const char*>indices, key.layout):
        return False
    cdef uint64_t outside = 0
    for place in range(count):
        outside |= <uint64_t>indices[place] | <uint64_t>(size - 1 - indices[place])
    if outside >> 63:
        return False
    if combine == STORE:
        for place in range(count):
            (<uint64_t*>(room + indices[place] * to))[0] = (<uint64_t*>(values + place * step))[0]
    elif combine == ADD:
        for place in range(count):
            (<double*>(room + indices[place] * to))[0] += (<double*>(values + place * step))[0]
    else:
        for place in range(count):
            (<double*>(room + indices[place] * to))[0] -= (<double*>(values + place * step))[0]
    return True


cdef bint put(Tensor tensor, object key, object source, Combine combine) except -1:
    """Write at an advanced index, or do nothing and give False."""
    if not timing:
        return scattered(tensor, key, source, combine)
    enter("unfused", "index_put_", "")
    cdef bint result = False
    try:
        result = scattered(tensor, key, source, combine)
    finally:
        if not result:
            leave_undone()
        else:
            leave()
    return result


cdef bint scattered(Tensor tensor, object key, object source, Combine combine) except -1:
    cdef double element[2]
    cdef Py_ssize_t steps[2 * MOST_AXES]
    cdef int code = tensor.layout.code
    cdef Layout given = <Layout>scalar_layouts[code]
    cdef const char* values = <char*>element
    cdef Value listed = from_nested(source, code)
    if listed is not None:
        source = wrap(listed, listed.layout)
    if isinstance(source, Tensor):
        given = (<Tensor>source).layout
        if given.code != code or not is_plain(<Tensor>source):
            return False
    elif not packed(source, code, combine, <char*>element):
        return False
    if is_plain_pick(tensor, key) and (combine == STORE or code == FLOAT64):
        if put_in_vector(tensor, <Tensor>key, source, values, given, combine):
            return True
    # A fill under a pending mask fuses with what makes the mask.
    cdef bint waits = given.ndim or combine != STORE or not (
        isinstance(key, Tensor) and (<Tensor>key).layout.size == tensor.layout.size
    )
    if not (waits or is_computed(tensor)) or tensor.layout.overlaps_itself():
        return False
    cdef Selection found = selected(tensor, key, waits)
    if found is None or not computes(tensor):
        return False
    cdef Layout layout = found.result_layout(code)
    if given.ndim > layout.ndim or not stretched(given, layout, steps):
        return False
    if isinstance(source, Tensor) and not computes(source):
        return False
    if found.mask is not None and (combine != STORE or may_overlap(found.mask, tensor)):
        found.list_offsets()
    cdef char* room = room_of(tensor)
    if isinstance(source, Tensor):
        values = data_of(<Tensor>source)
    if room == NULL or values == NULL or overlap(room, tensor.layout, values, given):
        return False
    if found.mask is not None:
        found.move_masked(room, <char*>values, steps[0], layout.itemsize, False)
        return True
    return not layout.size or spread(room + found.start, values, steps, found, layout, combine)


def combined_at(Tensor tensor not None, key, operand, bint adds):
    """`add.at` or `subtract.at`. False if nothing was done."""
    return put(tensor, key, operand, ADD if adds else SUBTRACT)
