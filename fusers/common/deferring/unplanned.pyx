"""Work that runs with no plan, one operator at a time: at the call if it is tiny, and later if a
plan would not pay."""

cimport cython
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM

from dispatch.layout cimport same_layout, scalar_layouts
from dispatch.memory cimport Buffer, untouched_buffer
from dispatch.rules.pointwise cimport FROM_LITERAL, FROM_TENSOR, MAX_INPUTS
from dispatch.storage cimport allocate, cpu, references, scalar_value, window
from dispatch.tensor cimport Tensor
from dispatch.tools.timing cimport leave, timing
from fusers.common.charging cimport enter_unplanned
from fusers.common.deferring.pending cimport CONCATENATE, MAP, REDUCE, SCATTER, VIEW, Work, fulfil
from fusers.common.deferring.spec cimport can_donate, resolve_view
from fusers.common.handle cimport AGAIN, DONE, counts

from dispatch.storage import copy_pieces
from fusers.common.planning.costs import is_real_arithmetic
from fusers.common.planning.descriptors import scatter_parts

cdef dict arithmetic_forms = {}


@cython.boundscheck(False)
@cython.wraparound(False)
cdef Value run_form(Fuser fuser, Form form, tuple args, tuple inputs, Device device, Layout layout):
    """One elementwise operator, on a call's `args` or else on pending work's `inputs`. None if the
    fuser declines."""
    cdef char* data[MAX_INPUTS]
    cdef PyObject* layouts[MAX_INPUTS]
    cdef double numbers[2 * MAX_INPUTS]
    cdef PyObject* value
    cdef int place, outcome = AGAIN
    cdef bint is_scalar = not layout.ndim and device is cpu
    cdef Value result = scalar_value(layout.code) if is_scalar else allocate(device, layout)
    for place in range(form.count):
        layouts[place] = NULL
        if form.kinds[place] == FROM_LITERAL:
            data[place] = (<Value>form.literals[place]).data
        elif inputs is None and form.kinds[place] != FROM_TENSOR:
            data[place] = <char*>&numbers[2 * place]
            if not form.pack_input(place, args, data[place]):
                return None
    while outcome == AGAIN:
        for place in range(form.count):
            if inputs is not None:
                value = <PyObject*>inputs[place]
            elif form.kinds[place] == FROM_TENSOR:
                value = <PyObject*>(<Tensor>args[form.positions[place]]).value
            else:
                continue
            if <object>value is None or (<Value>value).work is not None:
                return None  # another thread has just written to its base
            data[place] = (<Value>value).data
            layouts[place] = <PyObject*>(<Value>value).layout
        outcome = fuser.run_now(form, data, layouts, result)
    return result if outcome == DONE else None


cdef bint take_untouched(Value value) except -1:
    """Give a large fill with zeros fresh pages, in place of a loop."""
    cdef Work work = <Work>value.work
    if work.kind != MAP or len(work.inputs) != 1 or value.device is not cpu:
        return False
    cdef Value number = <Value>work.inputs[0]
    if number.work is not None or number.layout.size != 1:
        return False
    if any(<bytes>number.data[:number.layout.itemsize]) or (<Form>work.detail).body.instructions:
        return False
    cdef Buffer buffer = untouched_buffer(value.layout.size * value.layout.itemsize)
    if buffer is not None and value.work is not None:
        fulfil(value, buffer, buffer.data)
    return buffer is not None


cdef bint may_overwrite(Form form) except -1:
    """Whether it is one exact loop, whose result may take the place of an operand."""
    found = arithmetic_forms.get(form.serial)
    if found is None:
        steps = form.body.instructions
        found = form.count == 2 and len(steps) == 1 and is_real_arithmetic(steps[0])
        arithmetic_forms[form.serial] = found
    return found


cdef bint ran_in_place(Value value, Fuser fuser) except -1:
    """Compute a map over an operand that nothing else can see, if it has one."""
    cdef char* data[2]
    cdef PyObject* layouts[2]
    cdef PyObject* given
    cdef Value result = None
    cdef Work work = <Work>value.work
    cdef int place
    if work.kind != MAP or timing or not may_overwrite(<Form>work.detail):
        return False
    for place in range(2):
        given = PyTuple_GET_ITEM(work.inputs, place)
        if references(given) == 1 and can_donate(<Value>given):
            result = <Value>given if same_layout((<Value>given).layout, value.layout) else result
        data[place], layouts[place] = (<Value>given).data, <PyObject*>(<Value>given).layout
    # Unless it gives up, the fuser runs no Python code.
    if result is None or value.work is not work:
        return False
    if fuser.run_now(<Form>work.detail, data, layouts, result) != DONE:
        return False
    counts.launches += 1
    fulfil(value, result.buffer, result.data)
    return True


cdef Value result_of(Work work, Value value, Fuser fuser):
    if not timing:
        return computed(work, value, fuser)
    enter_unplanned(value)
    try:
        return computed(work, value, fuser)
    finally:
        leave()


cdef Value computed(Work work, Value value, Fuser fuser):
    cdef tuple inputs = work.inputs
    if work.looks_up:
        inputs = window(<Value>inputs[0], <Layout>scalar_layouts[value.layout.code], 0), inputs[1]
    if work.kind == MAP:
        return run_form(fuser, <Form>work.detail, None, inputs, value.device, value.layout)
    cdef Value result = allocate(value.device, value.layout)
    cdef int outcome = AGAIN if work.kind == REDUCE else DONE
    if work.kind == CONCATENATE:
        copy_pieces(work.inputs, work.detail, result)
    while outcome == AGAIN:
        outcome = fuser.reduce_now(work.detail, <Value>work.inputs[0], result)
    return result if outcome == DONE else None


cdef int store_sources(tuple sources, Value place) except -1:
    """Several do not read the base, so a write that is cut short can be made again."""
    if len(sources) == 1:
        place.device.copy(place, <Value>sources[0])
        return 0
    parts = [
        window(place, part, start) for part, start in scatter_parts(place.layout, len(sources))
    ]
    for each, source in zip(parts, sources):
        place.device.copy(<Value>each, <Value>source)
    return 0


cdef int run_unplanned(list values, Value place, Value whole, Fuser fuser, Planner plan) except -1:
    """Compute values that are in topological order, and use up the list. A scatter writes to
    `place`, a window on `whole`. What the fuser declines goes to `plan`."""
    cdef Value value, result
    cdef Work work
    values.reverse()
    while values:
        value = values.pop()
        work = <Work>value.work
        if work is None:
            continue
        if work.kind == VIEW:
            resolve_view(value)
        elif work.kind == SCATTER:
            store_sources(work.inputs[1:], place)
            fulfil(value, whole.buffer, whole.data)
        elif not ran_in_place(value, fuser):
            result, work = result_of(work, value, fuser), None
            if result is None:
                plan(value)
                continue
            counts.launches += 1
            if value.work is not None:
                fulfil(value, result.buffer, result.data)
            result = None
    return 0
