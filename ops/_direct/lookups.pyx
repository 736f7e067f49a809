"""Large reads at an advanced index, left pending so that they fuse with what uses them.

    y = w * f[i, j]       # the indices are checked now, and the loop that multiplies loads `f`
    x[m] = x[m] + y[m]    # nothing is picked out: it becomes `x[...] = where(m, x + y, x)`

Values never change, so an index that was within bounds at the call still is when its loop runs.
"""

from libc.string cimport memcmp

from dispatch.data.dtypes cimport BOOL, DTYPE_COUNT, INT8, INT64, UINT8, UINT64, dtypes, unpack
from dispatch.layout cimport Layout, ordered, same_layout, same_shape
from dispatch.operators cimport Operator
from dispatch.rules.pointwise cimport Form, cast_form
from dispatch.storage cimport Value, allocate, cpu, is_shared, window
from dispatch.tensor cimport current, wrap
from fusers.common.deferring.pending cimport MAP, PICK, Work, defer
from fusers.common.deferring.scheduler cimport keep_bounded
from fusers.common.deferring.thresholds cimport thresholds
from fusers.common.handle cimport counts, fuser_for
from fusers.common.key cimport reduced_now
from ops._core.geometry cimport is_integer, whole_number
from ops._direct.arithmetic cimport call_pointwise
from ops._direct.places cimport computes, home_of, is_computed, is_fusing, is_plain
from ops._direct.selection cimport Selection, count_set

from dispatch import get_op
from dispatch.rules.typed import Body, Instruction, Source, Typed
from fusers.common.planning.costs import instruction_cost

cdef enum:
    # A mask that selects less than one in so many elements is quicker to use at once.
    SPARSE = 4
    # What picking an element out or putting it back costs, in additions.
    MOVE_COST = 6
    MOST_OPERATORS = 64

cdef list forms = [None] * DTYPE_COUNT


cdef Form lookup_form(int code):
    if forms[code] is None:
        inputs = dtypes[code], dtypes[INT64]
        body = Body(inputs, (Instruction("take", inputs[0], (0, 1)),), (2,))
        sources = tuple([Source("tensor", place, each) for place, each in enumerate(inputs)])
        forms[code] = Form(Typed(body, sources, True), None)
    return <Form>forms[code]


cdef Value private_value(Tensor tensor):
    """The computed value of a plain tensor, if it is contiguous and nobody else can change it."""
    if not (tensor.layout.contiguous and computes(tensor) and is_computed(tensor)):
        return None
    cdef Value value = current(tensor).value
    is_usable = value.work is None and same_layout(value.layout, tensor.layout)
    return value if is_usable and not is_shared(value) else None


cdef Tensor checked_indices(Tensor indices, Py_ssize_t length):
    """A snapshot of them as int64, or None unless all are from 0 to below `length`."""
    cdef int code = indices.layout.code, unsigned = code
    cdef Value value = private_value(indices)
    if value is None:
        return None
    if code < UINT8:
        unsigned += UINT8 - INT8
        length = length if code == INT64 else min(length, 1LL << 8 * value.layout.itemsize - 1)
    cdef Value bits = window(value, ordered(1, &value.layout.size, NULL, unsigned), 0)
    cdef Value most = reduced_now("maximum", bits, (0,), False, unsigned)
    if most is None or unpack(most.data, unsigned) >= length:
        return None
    if code != INT64:
        value = defer(MAP, cpu, value.layout.compact(INT64), (value,), cast_form(code, INT64))
    return wrap(value)


cdef Tensor looked_up(Tensor tensor, tuple entries):
    """`entries` are an integer or a tensor of integers for each axis."""
    cdef Layout layout = tensor.layout
    cdef Operator add = get_op("ops::add"), multiply = get_op("ops::multiply")
    cdef Py_ssize_t index, step, start = tensor.offset // layout.itemsize
    cdef Tensor term, places = None, base = <Tensor>home_of(tensor)
    if tensor.offset % layout.itemsize or base.layout.code != layout.code:
        return None
    for axis, entry in enumerate(entries):
        if layout.steps[axis] % layout.itemsize:
            return None
        step = layout.steps[axis] // layout.itemsize
        if is_integer(entry):
            index = whole_number(entry)
            if not -layout.dims[axis] <= index < layout.dims[axis]:
                return None
            start += step * (index + layout.dims[axis] if index < 0 else index)
            continue
        term = checked_indices(<Tensor>entry, layout.dims[axis])
        if term is None:
            return None
        term = term if step == 1 else call_pointwise(multiply, (term, step))
        try:
            places = term if places is None else call_pointwise(add, (places, term))
        except ValueError:
            return None
    places = call_pointwise(add, (places, start)) if start else places
    keep_bounded()
    if not (places.layout.contiguous and computes(tensor) and is_computed(tensor)):
        return None
    cdef Value table = base.value
    if is_shared(table) or not same_layout(table.layout, base.layout):
        return None
    cdef Value result = defer(
        MAP, cpu, places.layout.compact(layout.code), (table, places.value),
        lookup_form(layout.code),
    )
    (<Work>result.work).looks_up = True
    counts.operators += 1
    return wrap(result)


def pick(Value table not None, Value mask not None, Layout layout not None):
    cdef Value result = allocate(cpu, layout)
    cdef Selection found = Selection.__new__(Selection)
    found.mask, found.mask_step, found.count = mask, layout.itemsize, layout.size
    found.move_masked(table.data, result.data, layout.itemsize, layout.itemsize, True)
    return result


cdef Tensor masked(Tensor tensor, Tensor key):
    keep_bounded()
    cdef Value mask = private_value(key), table = None if mask is None else private_value(tensor)
    if table is None:
        return None
    cdef Py_ssize_t count = count_set(mask.data, mask.layout.size)
    if count * SPARSE < mask.layout.size or count < 2:
        return None
    counts.operators += 1
    return wrap(defer(PICK, cpu, ordered(1, &count, NULL, table.layout.code), (table, mask), pick))


cdef inline bint is_whole_mask(Tensor tensor, object key) noexcept:
    return (
        tensor.layout.size >= thresholds.worth_a_lookup and isinstance(key, Tensor)
        and (<Tensor>key).layout.code == BOOL and same_shape((<Tensor>key).layout, tensor.layout)
    )


cdef inline bint may_defer(Tensor tensor) except -1:
    return is_plain(tensor) and is_fusing() and not fuser_for(cpu).rehearses


cdef Tensor selected_later(Tensor tensor, object key):
    """`tensor[key]`, pending, if the key picks many single elements. Or None."""
    cdef double most = 1
    cdef Layout layout
    if is_whole_mask(tensor, key):
        return masked(tensor, <Tensor>key) if may_defer(tensor) else None
    if isinstance(key, Tensor) and (<Tensor>key).layout.size < thresholds.worth_a_lookup:
        return None
    cdef tuple entries = <tuple>key if type(key) is tuple else (key,)
    cdef Py_ssize_t last_size = 0
    if len(entries) != tensor.layout.ndim:
        return None
    for entry in entries:
        if isinstance(entry, Tensor):
            layout = (<Tensor>entry).layout
            if not (BOOL < layout.code < UINT64 and layout.ndim and layout.contiguous):
                return None
            # Indices of one size seldom broadcast against each other, unless they span a grid.
            is_grid = layout.size == layout.dims[layout.ndim - 1] and layout.ndim > 1
            most *= layout.size if layout.size != last_size or is_grid else 1
            last_size = layout.size
        elif not is_integer(entry):
            return None
    if most < max(thresholds.worth_a_lookup, 2) or not may_defer(tensor):
        return None
    return looked_up(tensor, entries)


cdef inline bint are_equal(Value mask, Value other) noexcept:
    return mask is other or same_layout(mask.layout, other.layout) and not memcmp(
        mask.data, other.data, mask.layout.size
    )


cdef list maps_of_picks(Value value, Value mask):
    """The pending values that it comes from, operands first. None unless those are maps of single
    elements and of picks by this mask, and cost less at the other places than the picks would."""
    cdef double gain = MOVE_COST * value.layout.size
    cdef Py_ssize_t left_out = mask.layout.size - value.layout.size
    cdef Layout layout = value.layout
    cdef Work work
    found, stack = {}, [value]
    while stack:
        value = stack[len(stack) - 1]
        work = <Work>value.work
        if work is None or not same_shape(value.layout, layout) or work.looks_up:
            return None
        if work.kind == MAP:
            needed = [x for x in work.inputs if (<Value>x).layout.size > 1 and id(x) not in found]
            if len(stack) + len(found) > MOST_OPERATORS:
                return None
            if needed:
                stack.append(needed[0])
                continue
            gain -= left_out * sum(map(instruction_cost, (<Form>work.detail).body.instructions))
        elif work.kind == PICK and are_equal(<Value>work.inputs[1], mask):
            gain += MOVE_COST * value.layout.size
        else:
            return None
        found[id(value)] = stack.pop(), work
    return list(found.values()) if gain > 0 else None


cdef Tensor at_every_place(Tensor tensor, object mask, object source):
    """For `tensor[mask] = source`: the work that is pending for the source, made for the whole
    tensor in place of what the mask picks. Or None."""
    cdef Value value
    cdef Work work
    if not (is_whole_mask(tensor, mask) and isinstance(source, Tensor) and may_defer(tensor)):
        return None
    cdef Tensor given = <Tensor>source
    if given.parent is not None or not is_plain(given) or given.value.work is None:
        return None
    if given.layout.code != tensor.layout.code or given.layout.ndim != 1 or given.layout.size < 2:
        return None
    if tensor.layout.overlaps_itself() or is_shared((<Tensor>home_of(tensor)).value):
        return None
    cdef Value chosen = private_value(<Tensor>mask)
    if chosen is None or count_set(chosen.data, chosen.layout.size) != given.layout.size:
        return None
    steps = maps_of_picks(given.value, chosen)
    if steps is None:
        return None
    wholes = {}
    for value, work in steps:
        whole = work.inputs[0]
        if work.kind == MAP:
            inputs = tuple([wholes.get(id(each), each) for each in work.inputs])
            whole = defer(MAP, cpu, chosen.layout.compact(value.layout.code), inputs, work.detail)
        wholes[id(value)] = whole
    return wrap(<Value>whole)
