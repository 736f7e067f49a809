"""Puts work on one GPU in order, whichever streams it is given to.

This is compiled so that no interrupt can arrive between a launch's first kernel and its return:
by then it may have overwritten its inputs, and could not be run again.
"""

cimport cython

import threading
from collections import deque
from contextlib import nullcontext
from sys import is_finalizing

cdef tuple BLOCK = (256,)


@cython.final
cdef class Queue:
    """Work between `enter` and `leave` comes after all that was queued here before."""

    cdef object cuda, lock, event, retired
    cdef int index
    # Whether the default stream has work of ours that `event` does not cover.
    cdef bint default_has_work
    # The stream that is behind all the others. While that is the default one, no event is needed.
    cdef size_t newest
    cdef list released

    def __init__(self, cuda, int index):
        self.cuda = cuda
        self.index = index
        self.lock = threading.RLock()
        self.released = []
        self.retired = deque()

    cdef int select(self) except -1:
        cdef int previous = self.cuda.runtime.getDevice()
        if previous != self.index:
            self.cuda.runtime.setDevice(self.index)
        return previous

    cdef int restore(self, int previous) except -1:
        if previous != self.index:
            self.cuda.runtime.setDevice(previous)
        return 0

    cdef int follow(self) except -1:
        """Put the current stream behind all our work so far, and make it the newest."""
        stream = self.cuda.get_current_stream()
        cdef size_t handle = stream.ptr
        if not (handle or self.newest or self.released or self.retired):
            self.default_has_work = True
            return 0
        # At exit, a daemon thread may have been stopped with the lock.
        with nullcontext() if is_finalizing() else self.lock:
            if self.event is None:
                self.event = self.cuda.Event(disable_timing=True)
            if self.default_has_work:
                self.default_has_work = False
                stream.wait_event(self.cuda.Stream.null.record())
            stream.wait_event(self.event)
            released, self.released = self.released, []
            self.event.record(stream)
            self.newest = handle
            if released:
                self.retired.append((stream.record(), released))
            while self.retired and self.retired[0][0].done:
                self.retired.popleft()
        return 0

    cpdef int enter(self) except -1:
        """Make the GPU current. Returns the one that was, for `leave`."""
        cdef int previous = self.select()
        try:
            self.follow()
        except BaseException:
            self.restore(previous)
            raise
        return previous

    cpdef int leave(self, int previous) except -1:
        try:
            return self.follow()
        finally:
            self.restore(previous)

    def submit(self, arrange, addresses):
        """Run the calls that `arrange(addresses)` gives, beside the memory that they need."""
        cdef int previous = self.enter()
        try:
            calls, _scratch = arrange(addresses)
            for function, grid, argument, shared_bytes in calls:
                function(grid, BLOCK, (argument,), shared_bytes)
        finally:
            self.leave(previous)
        return True

    def wait(self):
        """Return once the GPU has done all the work so far."""
        cdef int previous = self.enter()
        try:
            self.cuda.get_current_stream().synchronize()
        finally:
            self.leave(previous)

    def allocate(self, nbytes):
        cdef int previous = self.select()
        try:
            try:
                return self.keep(self.cuda.alloc(nbytes))
            except MemoryError:
                if not (self.released or self.retired):
                    raise
            self.follow()
            self.cuda.get_current_stream().synchronize()
            self.follow()
            return self.keep(self.cuda.alloc(nbytes))
        finally:
            self.restore(previous)

    def keep(self, pointer):
        """An owner for memory that was allocated on the current stream, by what keeps it alive."""
        cdef size_t stream = self.cuda.get_current_stream(self.index).ptr
        cdef Allocation allocation = Allocation.__new__(Allocation)
        allocation.pointer = pointer
        allocation.stream = stream
        allocation.queue = self
        return allocation


@cython.final
@cython.no_gc
cdef class Allocation:
    """CuPy reuses freed memory at once on the stream that allocated it. If another stream may
    still be working on it, it is held until that work is done."""

    cdef readonly object pointer
    cdef size_t stream
    cdef Queue queue

    def __dealloc__(self):
        if self.queue is not None and self.queue.released is not None:
            if self.stream != self.queue.newest:
                self.queue.released.append(self.pointer)
