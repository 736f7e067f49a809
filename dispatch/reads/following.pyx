"""Follows a call line by line, with `sys.settrace`. It is in Cython so that no interrupt can come
between setting the hook and the `finally` that removes it."""

from cpython.pythread cimport PyThread_get_thread_ident

import gc
from sys import gettrace, settrace

from dispatch.reads.kinds import is_trusted

# The thread on which the cycle collector is running. Its finalizers are no part of the call.
cdef unsigned long collector = 0
cdef dict trusted = {}


def _note_collector(str phase, _):
    global collector
    collector = PyThread_get_thread_ident() if phase == "start" else 0


gc.callbacks.append(_note_collector)


def is_collecting():
    return collector == PyThread_get_thread_ident()


cdef bint is_ignored(object frame) except -1:
    name = frame.f_globals.get("__name__")
    if type(name) is not str:
        return False
    if name not in trusted:
        trusted[name] = is_trusted(name)
    return trusted[name] or collector == PyThread_get_thread_ident()


cdef class Lines:
    """The hook of one frame, for all that follow it."""

    cdef list followers

    def __call__(self, frame, str event, argument):
        cdef Follower follower
        if event == "line":
            line = id(frame.f_code), id(frame.f_globals), frame.f_lineno
            for follower in self.followers:
                if follower.is_active and line not in follower.seen:
                    follower.seen[line] = frame.f_code
                    follower.is_in_hook = True
                    try:
                        follower.reach_line(frame)
                    finally:
                        follower.is_in_hook = False
        return self


cdef class Follower:
    """A subclass says which frames it `follows`, and is told when they first reach each line."""

    cdef readonly bint is_active
    # Python does not report a signal handler that runs inside the hook.
    cdef readonly bint is_in_hook
    cdef object outer
    cdef dict seen

    def run(self, fn, tuple args, dict kwargs):
        global following
        self.outer, self.seen, self.is_active = gettrace(), {}, True
        following += 1
        try:
            settrace(self)
            result = fn(*args, **kwargs)
            if self.is_active and gettrace() is not self:
                self.lose_track()
            return result
        finally:
            following -= 1
            self.stop()

    cpdef stop(self):
        self.is_active = False
        if gettrace() is self:
            outer = self.outer
            while isinstance(outer, Follower) and not (<Follower>outer).is_active:
                outer = (<Follower>outer).outer
            settrace(outer)

    def __call__(self, frame, event, argument):
        self.is_in_hook = True
        try:
            return None if is_ignored(frame) else self.hook_for(frame)
        finally:
            self.is_in_hook = False

    cdef Lines hook_for(self, frame):
        cdef Lines lines = Lines.__new__(Lines)
        lines.followers = []
        each = self
        while isinstance(each, Follower):
            if (<Follower>each).is_active and each.follows(frame):
                lines.followers.append(each)
            each = (<Follower>each).outer
        return lines if lines.followers else None


cdef int share_guard(object guard, list roots) except -1:
    """Tell this thread's followers of a function that is skipped because its guard has passed."""
    each = gettrace()
    while isinstance(each, Follower):
        if (<Follower>each).is_active:
            each.skipped(guard, roots)
        each = (<Follower>each).outer
    return 0
