"""The evaluation lock, which is held while values are computed, moved or written.

It is reentrant, and costs nothing until a second thread wants it. `gate` is then held on the
owner's behalf, and `waiting` counts the threads that queue on it.

Code under the lock allows for finalizers and signal handlers, which may do anything to any tensor
wherever Python code runs. So wherever the owner has stopped in Python code, another thread can take
the lock from it and do no more than they could. That happens only where it would wait for ever: at
exit, which stops daemon threads where they stand, and behind a finalizer that does not return, as
it may want something that the waiting thread has.
"""

from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport (
    NOWAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_get_thread_ident,
    PyThread_release_lock,
    PyThread_type_lock,
)

import gc
import os
from sys import is_finalizing

cdef extern from "pythread.h":
    int PY_LOCK_ACQUIRED
    int PyThread_acquire_lock_timed(
        PyThread_type_lock lock, long long microseconds, int stops_for_signals
    ) noexcept nogil

cdef enum:
    PATIENCE_MICROSECONDS = 200_000

cdef PyThread_type_lock gate = PyThread_allocate_lock()
cdef unsigned long owner = 0
cdef int depth = 0, waiting = 0
cdef bint gated = False

# While the cycle collector runs under the lock: on which thread, at what depth, and whether the
# lock has been taken from it. Python runs one collection at a time.
cdef unsigned long collector = 0
cdef int collector_depth = 0
cdef bint is_lent = False
cdef size_t collections = 0


cdef int acquire() except -1:
    return take(True)


cdef inline int take(bint heeds_signals) except -1:
    global owner, depth
    cdef unsigned long me = PyThread_get_thread_ident()
    while is_contended(me) and not is_finalizing() and not wait_at_gate():
        if heeds_signals:
            PyErr_CheckSignals()
    owner = me
    depth += 1
    return 0


cdef inline bint is_contended(unsigned long me) noexcept:
    return owner != me if depth else waiting > 0


cdef bint wait_at_gate() noexcept:
    """False if the wait was ended by a signal, or by the time running out."""
    global waiting, gated, is_lent, depth
    cdef size_t collection = collections if collector else 0
    cdef int outcome
    if depth and not gated:
        gated = PyThread_acquire_lock(gate, NOWAIT_LOCK)
    waiting += 1
    with nogil:
        outcome = PyThread_acquire_lock_timed(gate, PATIENCE_MICROSECONDS, True)
    waiting -= 1
    if outcome == PY_LOCK_ACQUIRED:
        gated = True
        return True
    if collection == collections and owner == collector and depth == collector_depth > 0:
        if not is_lent:
            is_lent, depth = True, 1
            release()
    return False


cdef void release() noexcept:
    global depth, gated
    depth -= 1
    if not depth and gated:
        gated = False
        PyThread_release_lock(gate)


def _follow_collector(str phase, _):
    global collector, collector_depth, collections, is_lent, depth
    if is_lent:
        take(False)
        is_lent, depth = False, collector_depth
    collector = 0
    if depth and phase == "start" and owner == PyThread_get_thread_ident():
        collector, collector_depth = owner, depth
        collections += 1


def _before_fork():
    take(False)


def _after_fork_in_parent():
    release()


def _after_fork_in_child():
    global gate, owner, depth, waiting, gated, is_lent, collector
    if collector != owner:
        collector, is_lent = 0, False
    gate = PyThread_allocate_lock()
    owner = PyThread_get_thread_ident()
    depth -= 1
    waiting = 0
    gated = False


gc.callbacks.append(_follow_collector)
# A child must not inherit a loop that is half way through overwriting its input.
os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)
