"""Tells a `Watcher` what happens on its thread. watcher.py lists the events.

A tensor made while anyone watches gets a stamp: the serial number of its own thread's watcher, or
else minus the newest serial number.
"""

from cpython.pythread cimport PyThread_get_thread_ident

from dispatch.state cimport TRACER, Guard, make_guard

from contextvars import ContextVar

cdef object variable = ContextVar("keyfuse_watcher", default=None)
cdef Py_ssize_t newest = 0
cdef set live = set()


cdef class Watch:
    """Sends this thread's events and calls of operators to `watcher` while a function runs."""

    cdef readonly Py_ssize_t serial
    cdef object watcher
    cdef Guard guard
    cdef unsigned long thread

    def __init__(self):
        global newest
        newest += 1
        self.serial = newest

    def run(self, watcher, function):
        """In Cython, no interrupt can come between starting and the `finally` that stops."""
        global watching
        self.thread, self.guard = PyThread_get_thread_ident(), make_guard(TRACER, 0, TRACER)
        token = variable.set(self)
        self.watcher = watcher
        watching += 1
        live.add(self.serial)
        try:
            self.guard.enter()
            return function()
        finally:
            self.stop()
            live.discard(self.serial)
            variable.reset(token)

    cpdef stop(self):
        """The rest of the function runs as if nobody had watched."""
        global watching
        watching -= self.watcher is not None
        self.watcher = None
        if self.guard is not None:
            self.guard.leave()


def is_live(Py_ssize_t serial):
    return serial in live


cdef Watch own_watch():
    """Python may start a thread in a copy of the context of one that is watched."""
    cdef Watch found = variable.get()
    return found if found is not None and found.thread == PyThread_get_thread_ident() else None


cpdef object watcher():
    """This thread's watcher, or None."""
    found = own_watch() if watching else None
    return None if found is None else (<Watch>found).watcher


cdef Py_ssize_t stamp() except? -1:
    cdef Watch found = own_watch()
    return -newest if found is None or found.watcher is None else found.serial


cdef int tell(str event, object subject, object other) except -1:
    found = watcher()
    if found is not None:
        getattr(found, event)(*((subject,) if other is None else (subject, other)))
    return 0
