"""Makes a write one step, as NumPy's is, though Python code runs in the middle of it.

    a[0] += x      # reads a, plans or runs some work, and then gives a its new value

A signal handler or a finalizer that writes to `a` in between would be undone. So each write is
listed while it is under way. The first to `commit` overtakes the others on its base, which have
changed nothing so far, and start again.

Another thread may write other elements at any time. So it overtakes a write only once that has
the evaluation lock, under which it reads the rest of the base.
"""

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident

from dispatch.tensor cimport base_of

cdef enum:
    MOST_ATTEMPTS = 1000


class Overtaken(BaseException):
    """Whoever began the write catches it, and no kernel on the way may take it for an error."""


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Write:
    cdef bint commit(self) except -1:
        """Pass the point of no return, or raise Overtaken. False if it was passed before."""
        cdef PyObject* other = newest
        if self.is_committed:
            return False
        if self.is_overtaken:
            raise Overtaken()
        self.is_committed = True
        while other != NULL:
            if (<Write>other).base == self.base:
                (<Write>other).is_overtaken |= (
                    (<Write>other).is_locked or (<Write>other).thread == self.thread
                )
            other = (<Write>other).older
        return True

    cdef void end(self) noexcept:
        cdef PyObject** link = &newest
        while link[0] != <PyObject*>self:
            link = &(<Write>link[0]).older
        link[0] = self.older


cdef Write begin_write(Tensor base):
    """List a write. The caller must hold both it and the base until it calls `end`."""
    global newest
    cdef Write write = Write.__new__(Write)
    write.base, write.thread = <PyObject*>base, PyThread_get_thread_ident()
    write.older, newest = newest, <PyObject*>write
    return write


cdef int write_whole(Attempt attempt, Keys keys, Operator op, Tensor target, tuple args) except -1:
    """Call `attempt` until it is not overtaken. It must `commit` before it changes anything."""
    cdef Tensor base = base_of(target)
    cdef Write write = begin_write(base)
    try:
        for _ in range(MOST_ATTEMPTS):
            try:
                return attempt(keys, op, target, args)
            except Overtaken:
                write.is_locked = write.is_overtaken = False
    finally:
        write.end()
    raise RuntimeError(
        "a signal handler, finalizer or kernel wrote to this tensor during each of "
        f"{MOST_ATTEMPTS} attempts at this write; have it write to another tensor"
    )


cdef inline PyObject* own_write(Tensor base) noexcept:
    """This thread's innermost write if it is to `base`, or NULL."""
    cdef PyObject* write = newest
    cdef unsigned long thread = PyThread_get_thread_ident()
    while write != NULL and (<Write>write).thread != thread:
        write = (<Write>write).older
    return write if write != NULL and (<Write>write).base == <PyObject*>base else NULL


cdef void note_locked(Tensor base) noexcept:
    cdef PyObject* write = own_write(base)
    if write != NULL:
        (<Write>write).is_locked = True


cdef bint commit(Tensor base) except -1:
    """Commit this thread's write to a base, if it is making one."""
    cdef PyObject* write = own_write(base)
    return write == NULL or (<Write>write).commit()


cdef bint has_write(PyObject* base) noexcept:
    cdef PyObject* write = newest
    while write != NULL and (<Write>write).base != base:
        write = (<Write>write).older
    return write != NULL
