# How many threads are tracing. While it is zero, nothing here costs more than that one test.
cdef int watching

cdef Py_ssize_t stamp() except? -1
cdef int tell(str event, object subject, object other) except -1


cdef inline int notice(str event, object subject, object other) except -1:
    """Call the method named `event` on this thread's watcher, if it has one."""
    return tell(event, subject, other) if watching else 0
