"""All pending work, of every thread, in one list from oldest to newest.

The GIL guards the list. One lock guards evaluation, which releases the GIL while loops run.
"""

cimport cython
from cpython.object cimport PyObject
from cpython.pythread cimport (
    NOWAIT_LOCK,
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_get_thread_ident,
    PyThread_release_lock,
    PyThread_type_lock,
)
from cpython.tuple cimport PyTuple_GET_ITEM

from dispatch.storage cimport unfilled

import os

from fusers import settings
from fusers.common.summary import users_line

cdef enum:
    # Pending work may keep this many dead bytes alive, or a few times its largest value.
    DEAD_BYTES = 1 << 25
    DEAD_VALUES = 4

cdef bint notes_sites = settings.current.debug > 0
cdef list doomed = []
cdef bint freeing = False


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
    cdef Work work = Work.__new__(Work)
    work.site = users_line() if notes_sites else None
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
    value.work = work
    return value


cdef int fulfil(Value value, Buffer buffer, char* data) except -1:
    value.attach(buffer, data)
    value.work = None
    return 0


cdef list held_values(Buffer reading):
    """The pending values that someone holds; given a buffer, only those that depend on it."""
    # Making a list can start the garbage collector, so it comes before any borrowed pointer.
    found = []
    cdef PyObject* work = backlog.oldest
    cdef PyObject* operand
    cdef Py_ssize_t place
    while work != NULL:
        (<Work>work).flagged = reading is None
        for place in range(len((<Work>work).inputs) if reading is not None else 0):
            operand = PyTuple_GET_ITEM((<Work>work).inputs, place)
            if (<Value>operand).work is None:
                (<Work>work).flagged |= (<Value>operand).buffer is reading
            else:
                (<Work>work).flagged |= (<Work>(<Value>operand).work).flagged
        if (<Work>work).flagged and is_held((<Work>work).value):
            found.append(<Value>(<Work>work).value)
        work = (<Work>work).newer
    return found


cdef bint holds_too_much() noexcept:
    """Whether running the backlog would free much more than an ordinary expression keeps."""
    cdef PyObject* work = backlog.oldest
    cdef PyObject* operand
    cdef Py_ssize_t place, dead = 0, largest = 0
    if backlog.taken < DEAD_BYTES // 8:
        return False
    backlog.taken = 0
    while work != NULL:
        for place in range(len((<Work>work).inputs)):
            operand = PyTuple_GET_ITEM((<Work>work).inputs, place)
            if (<Value>operand).work is None and not is_held(operand):
                largest = max(largest, (<Value>operand).buffer.nbytes)
                dead += (<Value>operand).buffer.nbytes // (
                    (<Value>operand).readers * (<Value>operand).buffer.value_count
                )
        work = (<Work>work).newer
    return dead > DEAD_BYTES and dead > DEAD_VALUES * largest


# A reentrant lock that costs nothing until a second thread wants it. `gate` is then held on the
# owner's behalf, and `waiting` counts the threads that queue on it.
cdef PyThread_type_lock gate = PyThread_allocate_lock()
cdef long owner = 0
cdef int depth = 0, waiting = 0
cdef bint gated = False


cdef int acquire() except -1:
    global owner, depth, waiting, gated
    cdef long me = PyThread_get_thread_ident()
    if depth and owner != me or not depth and waiting:
        if depth and not gated:
            gated = PyThread_acquire_lock(gate, NOWAIT_LOCK)
        waiting += 1
        with nogil:
            PyThread_acquire_lock(gate, WAIT_LOCK)
        waiting -= 1
        gated = True
    owner = me
    depth += 1
    return 0


cdef void release() noexcept:
    global depth, gated
    depth -= 1
    if not depth and gated:
        gated = False
        PyThread_release_lock(gate)


def _before_fork():
    acquire()


def _after_fork_in_parent():
    release()


def _after_fork_in_child():
    global gate, owner, depth, waiting, gated
    gate = PyThread_allocate_lock()
    owner = PyThread_get_thread_ident()
    depth -= 1
    waiting = 0
    gated = False


# A child must not inherit a loop that is half way through overwriting its input.
os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)


def pending_count():
    return backlog.count
