"""All pending work, of every thread, in one list from oldest to newest.

The GIL guards the list. Evaluation, which releases the GIL while loops run, has lock.pyx.
"""

cimport cython
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM

from dispatch.storage cimport unfilled
from dispatch.tools.timing cimport current_site, timing
from fusers.common.deferring.thresholds cimport thresholds

from dispatch.tools.callers import users_line
from fusers import settings

cdef enum:
    # Pending work may keep alive `thresholds.dead_bytes`, or this many times its largest value.
    DEAD_VALUES = 4
    # A running total that is never read keeps one dead term for each step. This many of them
    # are added up while they are still in cache, by a plan that is quick to make.
    DEAD_TERMS = 24

cdef bint notes_sites = settings.current.debug > 0
cdef list doomed = []
cdef bint freeing = False
cdef size_t searches = 0


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Work:
    """How a pending value will be computed."""

    def __dealloc__(self):
        global freeing
        if self.inputs is None:
            return
        if self.older == NULL:
            backlog.oldest = self.newer
        else:
            (<Work>self.older).newer = self.newer
        if self.newer == NULL:
            backlog.newest = self.older
        else:
            (<Work>self.newer).older = self.older
        backlog.count -= 1
        backlog.has_many_terms &= backlog.count > DEAD_TERMS
        for value in self.inputs:
            (<Value>value).readers -= 1
        value = None
        # A chain is freed by a loop in its outermost link, not by recursion.
        if freeing:
            doomed.append(self.inputs)
            return
        freeing = True
        self.inputs = None
        while doomed:
            doomed.pop()
        freeing = False


cdef Value defer(Kind kind, Device device, Layout layout, tuple inputs, object detail):
    cdef Value value = unfilled(device, layout)
    value.work = listed(kind, value, inputs, detail)
    return value


cdef int redefer(Value value, tuple inputs, object detail) except -1:
    """Give other work of the same kind to a value that nothing reads."""
    value.work = listed((<Work>value.work).kind, value, inputs, detail)
    return 0


cdef inline Work listed(Kind kind, Value value, tuple inputs, object detail):
    cdef Work work = Work.__new__(Work)
    work.site = current_site() if timing else users_line() if notes_sites else None
    work.kind = kind
    work.inputs = inputs
    work.detail = detail
    work.value = <PyObject*>value
    work.older = backlog.newest
    if work.older == NULL:
        backlog.oldest = <PyObject*>work
    else:
        (<Work>work.older).newer = <PyObject*>work
    backlog.newest = <PyObject*>work
    backlog.count += 1
    for each in inputs:
        if (<Value>each).readers == 0 and (<Value>each).work is None:
            backlog.taken += (<Value>each).buffer.nbytes
        (<Value>each).readers += 1
    if kind == CONCATENATE:
        backlog.taken += value.layout.size * value.layout.itemsize
    return work


cdef int fulfil(Value value, Buffer buffer, char* data) except -1:
    value.attach(buffer, data)
    value.work = None
    return 0


cdef inline bint is_on(PyObject* value, Buffer buffer) noexcept:
    return (<Value>value).work is None and (<Value>value).buffer is buffer


cdef PyObject* first_reader(Buffer buffer) noexcept:
    """The oldest work that reads a buffer, or NULL. It is usually among the newest."""
    cdef PyObject* value = buffer.first_value
    cdef PyObject* work = backlog.newest
    cdef Py_ssize_t place, reads = 0
    while value != NULL:
        reads += (<Value>value).readers
        value = (<Value>value).next
    if not reads:
        return NULL
    while work != NULL:
        for place in range(len((<Work>work).inputs)):
            reads -= is_on(PyTuple_GET_ITEM((<Work>work).inputs, place), buffer)
        if not reads:
            return work
        work = (<Work>work).older
    return backlog.oldest


cdef list held_values(Buffer reading):
    """The pending values that someone holds; given a buffer, only those that depend on it."""
    global searches
    # Making a list can start the garbage collector, so it comes before any borrowed pointer.
    found = []
    cdef PyObject* work = backlog.oldest if reading is None else first_reader(reading)
    cdef PyObject* operand
    cdef Py_ssize_t place
    cdef bint depends
    searches += 1
    while work != NULL:
        depends = reading is None
        for place in range(0 if depends else len((<Work>work).inputs)):
            operand = PyTuple_GET_ITEM((<Work>work).inputs, place)
            if (<Value>operand).work is None:
                depends |= is_on(operand, reading)
            else:
                depends |= (<Work>(<Value>operand).work).found_by == searches
        if depends:
            (<Work>work).found_by = searches
            if is_held((<Work>work).value):
                found.append(<Value>(<Work>work).value)
        work = (<Work>work).newer
    return found


cdef bint holds_too_much() noexcept:
    """Whether running the backlog would free much more than an ordinary expression keeps."""
    cdef PyObject* work = backlog.oldest
    cdef PyObject* operand
    cdef Py_ssize_t place, nbytes, dead = 0, largest = 0
    if backlog.taken < thresholds.cached_bytes:
        return False
    backlog.taken = 0
    while work != NULL:
        operand = (<Work>work).value
        if (<Work>work).kind == CONCATENATE and not is_held(operand):
            # A loop can read a few of these in pieces. Any more are stored, all at one time.
            nbytes = (<Value>operand).layout.size * (<Value>operand).layout.itemsize
            largest, dead = max(largest, nbytes), dead + nbytes // 2
        for place in range(len((<Work>work).inputs)):
            operand = PyTuple_GET_ITEM((<Work>work).inputs, place)
            if (<Value>operand).work is None and not is_held(operand):
                largest = max(largest, (<Value>operand).buffer.nbytes)
                dead += (<Value>operand).buffer.nbytes // (
                    (<Value>operand).readers * (<Value>operand).buffer.value_count
                )
        work = (<Work>work).newer
    backlog.has_many_terms = dead > thresholds.cached_bytes and dead > DEAD_TERMS * largest
    return dead > thresholds.dead_bytes and dead > DEAD_VALUES * largest


def pending_count():
    return backlog.count
