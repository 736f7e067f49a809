"""When pending work runs: on a read, before a write reaches it, or when there is too much.

At most one scatter is pending, and nothing pending reads it. By the time it runs, the temporaries
of its statement are gone, so it can usually write straight into the base.

It can take on the writes that follow it, if they are of one shape and evenly spaced:

    v[:, 0] = cos(t) * r     # a scatter to a region of shape (n,)
    v[:, 1] = sin(t) * r     # now one to a region (2, n), with a source for each first index

Wherever Python code runs, as it does in planning, a finalizer or a signal handler may come in and
start an evaluation inside this one. It may compute any of the values in hand, and defer a scatter
of its own. It cannot overwrite them, since they are held here.
"""

cimport cython
from cpython.object cimport PyObject
from libc.stdlib cimport labs

from dispatch.kernels.races cimport commit
from dispatch.kernels.transforming cimport values_beneath
from dispatch.layout cimport MAX_RANK, Layout, blank, make_region, same_layout
from dispatch.memory cimport Buffer
from dispatch.storage cimport (
    Scheduler,
    allocate,
    copied,
    cpu,
    is_shared,
    may_stay,
    move_out,
    ready,
    references,
    set_scheduler,
    unfilled,
    window,
)
from dispatch.tensor cimport Tensor, current
from fusers.common.deferring.lock cimport acquire, release
from fusers.common.deferring.pending cimport (
    MAP,
    SCATTER,
    VIEW,
    Kind,
    Work,
    backlog,
    call_site,
    defer,
    fulfil,
    held_values,
    holds_too_much,
    is_held,
    redefer,
)
from fusers.common.deferring.signals cimport hold_signals, release_signals
from fusers.common.deferring.spec cimport PyGC_Disable, PyGC_Enable, resolve_view
from fusers.common.deferring.specialisations cimport compute, resolve_views
from fusers.common.deferring.thresholds cimport thresholds

from numpy import generic

from dispatch.tools import trees
from fusers.common.planning.borders import borders
from fusers.common.deferring.specialisations import descriptors_for

cdef enum:
    MOST_SOURCES = 12

cdef size_t last_site = 0
# The operators deferred since the backlog was due to run.
cdef int waited = 0
cdef bint scatter_is_open = False
cdef size_t scatters_deferred = 0
# How many evaluations are under way, each inside the last.
cdef int evaluations = 0
# While this is not zero, a scatter runs as soon as it is deferred.
cdef int insisting = 0


cdef int begin() except -1:
    global evaluations
    acquire()
    if evaluations:
        try:
            hold_signals()
        except BaseException:
            release()
            raise
    evaluations += 1
    return 0


cdef void end() noexcept:
    global evaluations
    evaluations -= 1
    if evaluations:
        release_signals()
    release()


cdef inline bint is_kind(Value value, Kind kind) noexcept:
    return value.work is not None and (<Work>value.work).kind == kind


cdef Value beneath_views(Value value):
    while is_kind(value, VIEW):
        value = <Value>(<Work>value.work).inputs[0]
    return value


cdef int run_values(list values) except -1:
    """Compute values that are not scatters, together as far as their devices allow."""
    cdef Value value
    cdef list targets = [beneath_views(<Value>each) for each in values]
    while True:
        targets = [value for value in targets if value.work is not None]
        if not targets:
            break
        device = (<Value>targets[0]).device
        together = [value for value in targets if value.device is device and value.work is not None]
        if together:
            compute(together, None, None)
    for each in values:
        while (<Value>each).work is not None:
            value = <Value>each
            while (<Value>(<Work>value.work).inputs[0]).work is not None:
                value = <Value>(<Work>value.work).inputs[0]
            resolve_view(value)
    return 0


cdef list readers_of(Buffer buffer):
    """The held values, scatters aside, that depend on a buffer; with None, all of them."""
    return [each for each in held_values(buffer) if not is_kind(<Value>each, SCATTER)]


cdef bint overlap(Value value, Value place) noexcept:
    cdef Py_ssize_t low, high, start, stop
    value.layout.extent(&low, &high)
    place.layout.extent(&start, &stop)
    return value.data + low < place.data + stop and place.data + start < value.data + high


cdef bint coincide(Value value, Value place) noexcept:
    return value.data == place.data and same_layout(value.layout, place.layout)


cdef enum Hazard:
    SAFE, SOURCE_OVERLAPS, SEEN_BY_OTHERS, CHANGED


cdef int hazard(Value base, Region region) except -1:
    """What stands in the way of writing into the buffer of `base`. Small windows move out."""
    cdef Py_ssize_t moving = 0
    cdef int found = SAFE
    # Making a list can start the garbage collector, so it comes before any borrowed pointer.
    windows = []
    readers = readers_of(base.buffer)
    if readers:
        try:
            run_values(readers)
        except MemoryError:
            return SEEN_BY_OTHERS
        return CHANGED
    cdef PyObject* other = base.buffer.first_value
    if references(<PyObject*>base.buffer) > base.buffer.value_count:
        return SEEN_BY_OTHERS
    cdef Value place = window(base, region.view, region.offset)
    while other != NULL:
        if other != <PyObject*>base and may_stay(<Value>other, base, region):
            pass
        elif other != <PyObject*>base and is_held(other):
            moving += (<Value>other).layout.size * (<Value>other).layout.itemsize
            windows.append(<Value>other)
        elif (<Value>other).readers > (other == <PyObject*>base) and overlap(<Value>other, place):
            if not coincide(<Value>other, place):
                found = SOURCE_OVERLAPS
        other = (<Value>other).next
    if 2 * moving > base.buffer.nbytes:
        return SEEN_BY_OTHERS
    for each in windows:
        move_out(<Value>each)
    # Other threads may have run, and made new readers and windows.
    return CHANGED if windows else found


cdef bint is_read_once(Value base) noexcept:
    """Whether no pending work but its scatter reads a base, or anything else in its buffer."""
    cdef PyObject* other = NULL if base.work is not None else base.buffer.first_value
    while other != NULL:
        if (<Value>other).readers and other != <PyObject*>base:
            return False
        other = (<Value>other).next
    return base.readers == 1


cdef bint is_fill(Value value) except -1:
    """Whether it is pending on the host, and is one number throughout."""
    if not (is_kind(value, MAP) and value.device is cpu):
        return False
    cdef Work work = <Work>value.work
    cdef Value first = <Value>work.inputs[0]
    return first.work is None and first.layout.size == 1 and len(work.inputs) == 1 and (
        not work.detail.body.instructions
    )


cdef int run_scatter(Value value) except -1:
    cdef Work work = <Work>value.work
    cdef Region region = <Region>work.detail
    cdef Value base = <Value>work.inputs[0], source, whole
    cdef Layout layout = region.base
    cdef Region border
    cdef int found = SEEN_BY_OTHERS
    cdef bint covers_most = 2 * region.view.nbytes > layout.nbytes
    cdef bint has_several = len(work.inputs) > 2
    if has_several and region.view.nbytes == layout.nbytes and base.work is not None:
        whole = allocate(base.device, layout)
        return compute([value], window(whole, region.view, region.offset), whole)
    if covers_most and is_fill(base):
        source, whole = <Value>(<Work>base.work).inputs[0], allocate(base.device, layout)
        for border in borders(region):
            cpu.copy(window(whole, border.view, border.offset), source)
        return compute([value], window(whole, region.view, region.offset), whole)
    if is_shared(ready(base)):
        # Only `write_through` defers such a scatter, and it has copied whatever overlaps.
        return compute([value], window(base, region.view, region.offset), base)
    # The one reference allowed beside those of pending work is `base` here.
    if references(<PyObject*>base) - base.readers == 1 and same_layout(base.layout, layout):
        found = CHANGED
        while found == CHANGED and value.work is not None:
            found = hazard(base, region)
            # A pending view reads all of its base, as far as `hazard` can tell.
            if found == SOURCE_OVERLAPS and base.readers > 1 and value.work is not None:
                if resolve_views(value, window(base, region.view, region.offset)):
                    found = CHANGED
    if value.work is None:
        return 0
    whole = base
    if has_several and not is_read_once(base):
        found = SEEN_BY_OTHERS
    if found == SEEN_BY_OTHERS or found == SOURCE_OVERLAPS and covers_most:
        if covers_most and same_layout(base.layout, layout):
            whole = allocate(base.device, layout)
            for border in borders(region):
                part = window(whole, border.view, border.offset)
                base.device.copy(part, window(base, border.view, border.offset))
        else:
            whole = copied(base, layout)
    elif found == SOURCE_OVERLAPS:
        source = ready(<Value>work.inputs[1])
        # Another device copies in Python code, which an interrupt could make it run twice.
        if source is not base and source.buffer is base.buffer and base.device is not cpu:
            move_out(source)
        base.device.copy(window(base, region.view, region.offset), source)
        return 0 if value.work is None else fulfil(value, base.buffer, base.data)
    return compute([value], window(whole, region.view, region.offset), whole)


cdef int run_open_scatter() except -1:
    global scatter_is_open
    cdef size_t deferred = scatters_deferred
    cdef PyObject* work = backlog.newest if scatter_is_open else NULL
    while work != NULL and (<Work>work).kind != SCATTER:
        work = (<Work>work).older
    if work != NULL:
        value = <Value>(<Work>work).value
        run_scatter(value)
    if scatters_deferred == deferred:
        scatter_is_open = False
    return 0


cdef int close_scatters() except -1:
    """A handler may defer another scatter while this one runs. It gets to do so only once."""
    global insisting
    run_open_scatter()
    while scatter_is_open:
        insisting += 1
        try:
            run_open_scatter()
        finally:
            insisting -= 1
    return 0


cdef int settle_scatter() except -1:
    """Run the pending scatter, if there is one."""
    if not scatter_is_open:
        return 0
    begin()
    try:
        return close_scatters()
    finally:
        end()


cdef Value defer_scatter(Value base, Value source, Region region):
    global scatter_is_open, scatters_deferred, insisting
    acquire()
    try:
        settle_scatter()
        insisting += 1
        try:
            value = defer(SCATTER, base.device, region.base, (base, source), region)
        finally:
            insisting -= 1
        scatter_is_open = True
        scatters_deferred += 1
        if insisting:
            settle_scatter()
        return value
    finally:
        release()


cdef bint is_plainly_apart(Layout layout) noexcept:
    """Whether each axis steps over all that the faster ones span."""
    cdef int order[MAX_RANK]
    cdef Py_ssize_t reach = layout.itemsize
    cdef int place, axis
    layout.sort_axes(order)
    for place in range(layout.ndim - 1, -1, -1):
        axis = order[place]
        if layout.dims[axis] > 1 and labs(layout.steps[axis]) < reach:
            return False
        reach += labs(layout.steps[axis]) * (layout.dims[axis] - 1)
    return True


cdef Region joined_region(PyObject* value, Region region):
    """What the pending scatter `value` would write if it took on a write to `region`. None if it
    cannot, or if anyone but its tensor could tell. The caller has the lock."""
    cdef Work work = <Work>(<Value>value).work
    if evaluations or insisting or references(value) > 1 or not is_kind(<Value>value, SCATTER):
        return None
    cdef Region before = <Region>work.detail
    cdef Layout old = before.view, view = region.view
    cdef int axis, count = len(work.inputs) - 1, extra = count > 1
    cdef Py_ssize_t distance = region.offset - before.offset
    if count == MOST_SOURCES or old.ndim != view.ndim + extra or view.ndim >= MAX_RANK - 1:
        return None
    if old.code != view.code or extra and distance != count * old.steps[0]:
        return None
    if not (same_layout(before.base, region.base) and is_read_once(<Value>work.inputs[0])):
        return None
    cdef Layout both = blank(view.ndim + 1, view.code)
    both.dims[0], both.steps[0] = count + 1, distance // count
    for axis in range(view.ndim):
        if old.dims[axis + extra] != view.dims[axis] or old.steps[axis + extra] != view.steps[axis]:
            return None
        both.dims[axis + 1], both.steps[axis + 1] = view.dims[axis], view.steps[axis]
    if not is_plainly_apart(both.finish()):
        return None
    return make_region(region.base, both, before.offset)


cdef bint joined_scatter(Tensor base, Value source, Region region) except -1:
    """Have the scatter that is pending on a spent base make this write too, if it can."""
    cdef bint collects = PyGC_Disable()
    try:
        both = joined_region(<PyObject*>base.value, region)
        if both is None:
            return False
        inputs = (<Work>base.value.work).inputs + (source,)
        commit(base)
        redefer(base.value, inputs, both)
        return True
    finally:
        if collects:
            PyGC_Enable()


cdef int run_all(list values) except -1:
    """Compute some values, or with None all that anyone holds."""
    begin()
    try:
        if values is None or any([is_kind(<Value?>value, SCATTER) for value in values]):
            close_scatters()
        return run_values(readers_of(None) if values is None else values)
    finally:
        end()


def values_in(str caller, tuple tensors):
    values = []
    for leaf in trees.flatten(tensors)[0]:
        if isinstance(leaf, Tensor):
            values += values_beneath(<Tensor>leaf)
        elif leaf is not None and not isinstance(leaf, generic):
            raise TypeError(f"{caller}: expected tensors, got a {type(leaf).__name__}")
    return values


def evaluate(*tensors):
    """Compute these tensors now, together; with none, all pending work. They may be nested."""
    for each in tensors:
        if not isinstance(each, Tensor) or current(<Tensor>each).value.depth:
            run_all(values_in("evaluate", tensors))
            return
    if len(tensors) == 1:
        ready(current(<Tensor>tensors[0]).value)
    else:
        run_all([current(<Tensor>each).value for each in tensors] or None)


cdef int keep_bounded() except -1:
    """Called before more work is deferred."""
    global last_site, waited
    cdef size_t site
    if backlog.count >= thresholds.soft_limit or backlog.has_many_terms:
        site = call_site()
        waited += 1
        is_overdue = max(backlog.count, thresholds.soft_limit + waited - 1) >= thresholds.hard_limit
        if site == last_site or not last_site or is_overdue:
            last_site, waited, backlog.has_many_terms = site, 0, False
            return run_backlog()
    else:
        waited = 0
    return run_backlog() if holds_too_much() else 0


cdef int run_backlog() except -1:
    """A value too large to store fails when it is read, and does not stop unrelated work."""
    backlog.overflows = True
    try:
        return run_all(None)
    except MemoryError:
        for value in held_values(None):
            try:
                run_all([value])
            except MemoryError:
                pass
        if backlog.count >= thresholds.soft_limit:
            raise
    finally:
        backlog.overflows = False
    return 0


@cython.final
cdef class Deferring(Scheduler):
    cdef int force(self, Value value) except -1:
        begin()
        try:
            if value.work is None:
                return 0
            if (<Work>value.work).kind == SCATTER:
                return close_scatters()
            if (<Work>value.work).kind == VIEW:
                return run_values([value])
            return compute([value], None, None)
        finally:
            end()

    cdef int run_readers(self, Value value) except -1:
        begin()
        try:
            close_scatters()
            return run_values(readers_of(value.buffer))
        finally:
            end()

    cdef int lock(self) except -1:
        return acquire()

    cdef void unlock(self) noexcept:
        release()


set_scheduler(Deferring())


def describe_work(list values):
    """For `explain`: the descriptors that these values need, by device. Nothing is computed."""
    cdef Value value, base, place
    found = []
    acquire()
    try:
        values = [beneath_views(<Value?>each) for each in values]
        for value in values:
            if is_kind(value, SCATTER):
                base = beneath_views(<Value>(<Work>value.work).inputs[0])
                if base.work is not None:
                    found.append((value.device.name, descriptors_for([base], None)))
                place = unfilled(value.device, (<Region>(<Work>value.work).detail).view)
                found.append((value.device.name, descriptors_for([value], place)))
        values = [each for each in values if each.work is not None and not is_kind(each, SCATTER)]
        for device in dict.fromkeys([each.device for each in values]):
            mine = [each for each in values if each.device is device]
            found.append((device.name, descriptors_for(mine, None)))
    finally:
        release()
    return found
