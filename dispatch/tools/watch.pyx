"""Tells a tracer about what happens to tensors outside any operator.

| event         | subject, other   | when                                                     |
|---------------|------------------|----------------------------------------------------------|
| `copying`     | tensor           | before a snapshot is taken                               |
| `copied`      | snapshot         | after that                                               |
| `detached`    | snapshot         | it has been cut from the backward graph                  |
| `reading`     | tensor           | before its elements are handed to Python                 |
| `lending`     | tensor           | before its memory is                                     |
| `writing`     | base             | before the Functionalize key replaces its value          |
| `written`     | base, new tensor | after that                                               |
| `grad_access` | tensor           | before its `.grad` or its being a leaf is read or set    |
| `passing`     | node             | backward has reached it                                  |

A tensor made while anyone watches gets a stamp: the serial number of its own thread's watcher, or
else minus the newest serial number.
"""

from cpython.pythread cimport PyThread_get_thread_ident

from contextvars import ContextVar

cdef object variable = ContextVar("keyfuse_watcher", default=None)
cdef Py_ssize_t newest = 0


cdef class Watch:
    """Sends this thread's events to `watcher` during a `with` block."""

    cdef readonly Py_ssize_t serial
    cdef object watcher, token
    cdef unsigned long thread

    def __init__(self, watcher):
        global newest
        newest += 1
        self.serial = newest
        self.watcher = watcher

    def __enter__(self):
        global watching
        self.thread = PyThread_get_thread_ident()
        self.token = variable.set(self)
        watching += 1

    def __exit__(self, kind, error, traceback, /):
        global watching
        watching -= 1
        # A task that was started in the block still refers to this.
        self.watcher = None
        variable.reset(self.token)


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
