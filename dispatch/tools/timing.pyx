"""The clock behind `fusers.profile`. It charges each moment of a thread to exactly one account.

An account is a line of the user's program, a kind of work and a name. Hooks put `enter` and `leave`
around work that is worth naming. Such spans nest, and a span's time leaves out those inside it.
Outside any span the time is Python's, and a line hook says whose:

    y = x * 2           # Python, line 1. The product is pending, and remembers this line
    z = sort(y)         # Python, line 2; the fused loop, line 1; the sort, line 2; Python, line 2

No hook changes the route of a call. `leave` runs no Python code and starts no collection, since a
write may be waiting to be committed.
"""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.object cimport PyObject
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport int64_t
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

import os
import sys

from dispatch.tools.sites import is_users_code

cdef extern from "Python.h":
    ctypedef struct PyFrameObject
    ctypedef int (*Py_tracefunc)(PyObject*, PyFrameObject*, int, PyObject*) except -1
    void PyEval_SetTrace(Py_tracefunc function, PyObject* argument) noexcept
    PyFrameObject* PyEval_GetFrame() noexcept
    int PyFrame_GetLineNumber(PyFrameObject* frame) noexcept
    object code_of "(PyObject*)PyFrame_GetCode"(PyFrameObject* frame)
    enum:
        PyTrace_LINE
        PyTrace_RETURN

cdef enum:
    # Names hold shapes, so a program can make any number of them.
    MOST_ACCOUNTS = 20_000

cdef struct Stretch:
    Py_ssize_t account, nbytes
    int64_t start, duration
    unsigned long thread
    bint compiled

cdef tuple ledgers = ()
# For each file, its sites by line number, or None if it is not the user's.
cdef dict files = {}
cdef dict places = {"": ("", 0)}


cdef inline int64_t now() noexcept:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return <int64_t>time.tv_sec * 1_000_000_000 + time.tv_nsec


cdef str site_of(object frame):
    """One string for each line of the user's. None for a frame of any other code."""
    file = code_of(<PyFrameObject*>frame).co_filename
    # The methods that `dataclass` and `namedtuple` write have this name, as `python -c` has.
    if file == "<string>" and frame.f_globals.get("__name__") != "__main__":
        return None
    if file not in files:
        files[file] = {} if is_users_code(frame) else None
    cdef dict sites = files[file]
    if sites is None:
        return None
    number = PyFrame_GetLineNumber(<PyFrameObject*>frame)
    if number not in sites:
        sites[number] = f"{file}:{number}"
        places[sites[number]] = file, number
    return sites[number]


cdef str innermost_site(object frame):
    while frame is not None:
        site = site_of(frame)
        if site is not None:
            return site
        frame = frame.f_back
    return ""


cdef str current_site():
    cdef PyFrameObject* frame = PyEval_GetFrame()
    return "" if frame == NULL else innermost_site(<object><PyObject*>frame)


def place_of(str site):
    """A site's file and line number."""
    return places[site]


@cython.final
@cython.no_gc
cdef class Account:
    """`note` says why the work ran as it did, and `forced_at` which line last needed its result.
    `unlisted_time` is the part of `time` that came after the list of stretches was full.
    Lines may share a run, and `led` counts those in which this one had the largest share."""

    cdef readonly str site, kind, name, note, forced_at
    cdef readonly int64_t time, compiled_time, unlisted_time
    cdef readonly Py_ssize_t runs, led, nbytes
    cdef Py_ssize_t number


@cython.final
@cython.no_gc
cdef class Span:
    # The accounts that share its time, largest share first, and each one's fraction.
    cdef list accounts, shares
    cdef Py_ssize_t nbytes
    cdef Span outer


@cython.final
@cython.no_gc
cdef class Track:
    """One thread's innermost span, and the time up to which it has been charged."""

    cdef unsigned long thread
    cdef Span span
    cdef int64_t since


@cython.final
cdef class Ledger:
    """The accounts of one profile. Python's time is counted only on the thread that opened it."""

    cdef readonly list accounts
    cdef readonly int64_t start, stop
    cdef readonly unsigned long thread
    cdef dict by_key, by_site, tracks
    cdef Track home
    # Python's account for the line that is running.
    cdef Account line
    # Python's time since the last span is one stretch, listed under its slowest step.
    cdef Account slowest
    cdef int64_t slowest_time, idle_since
    cdef Stretch* listed
    cdef Py_ssize_t count, room, most

    def __init__(self, Py_ssize_t most_stretches):
        self.accounts, self.by_key, self.by_site, self.tracks = [], {}, {}, {}
        self.most = most_stretches

    def __dealloc__(self):
        PyMem_Free(self.listed)

    def open(self):
        global ledgers, timing
        self.thread = PyThread_get_thread_ident()
        self.home = self.track_of(self.thread)
        self.line = self.python_at(current_site())
        self.start = self.home.since = self.idle_since = now()
        ledgers, timing = (*ledgers, self), True
        # A debugger or a coverage tool keeps its hook. Python's time then follows the spans.
        if sys.gettrace() is None:
            PyEval_SetTrace(on_line, <PyObject*>hook)

    def close(self):
        global ledgers, timing
        self.stop = now()
        self.charge(self.home, self.stop, False)
        self.end_idling(self.stop)
        ledgers = tuple([each for each in ledgers if each is not self])
        timing = len(ledgers) > 0
        if sys.gettrace() is hook and not is_profiled():
            sys.settrace(None)

    def stretches(self):
        """(account, start, duration, bytes, compiled, thread) for each, in the order they ended."""
        cdef Stretch each
        return [
            (self.accounts[each.account], each.start, each.duration, each.nbytes, each.compiled,
             each.thread)
            for each in self.listed[:self.count]
        ]

    cdef Track track_of(self, unsigned long thread):
        cdef Track track = self.tracks.get(thread)
        if track is None:
            track = self.tracks[thread] = Track()
            track.thread = thread
        return track

    cdef Account account(self, str site, str kind, str name, str note):
        key = site, kind, name, note
        if len(self.accounts) >= MOST_ACCOUNTS and key not in self.by_key:
            key = site, kind, "others", note
        cdef Account account = self.by_key.get(key)
        if account is None:
            account = self.by_key[key] = Account()
            account.site, account.kind, account.name, account.note = key
            account.forced_at, account.number = site, len(self.accounts)
            self.accounts.append(account)
        return account

    cdef Account python_at(self, str site):
        cdef Account account = self.by_site.get(site)
        if account is None:
            account = self.by_site[site] = self.account(site, "Python", "Python", "")
        return account

    cdef void add_stretch(self, Account account, Stretch stretch) noexcept:
        cdef void* larger
        cdef Py_ssize_t room = min(2 * self.room + 64, self.most)
        if self.count == self.room < self.most:
            larger = PyMem_Realloc(self.listed, room * sizeof(Stretch))
            if larger != NULL:
                self.listed, self.room = <Stretch*>larger, room
        if self.count == self.room:
            account.unlisted_time += stretch.duration
            return
        stretch.account = account.number
        self.listed[self.count] = stretch
        self.count += 1

    cdef void end_idling(self, int64_t time) noexcept:
        if self.slowest is not None:
            self.add_stretch(
                self.slowest, Stretch(0, 0, self.idle_since, time - self.idle_since, self.thread, 0)
            )
        self.slowest, self.slowest_time = None, 0

    @cython.boundscheck(False)
    cdef void charge(self, Track track, int64_t time, bint compiled) noexcept:
        """Charge a thread's time up to now to what it has been doing."""
        cdef int64_t start = track.since, spent = time - start, left = spent, part
        cdef Span span = track.span
        cdef Account account = None
        cdef Py_ssize_t place
        track.since = time
        if span is None:
            if track is self.home:
                self.line.time += spent
                if spent >= self.slowest_time:
                    self.slowest, self.slowest_time = self.line, spent
            return
        for place in range(len(span.accounts) - 1, -1, -1):
            account = <Account>span.accounts[place]
            part = <int64_t>(spent * <double>span.shares[place]) if place else left
            account.time += part
            account.compiled_time += part * compiled
            left -= part
        self.add_stretch(account, Stretch(0, span.nbytes, start, spent, track.thread, compiled))
        span.nbytes = 0
        if track is self.home:
            self.idle_since = time

    cdef int begin(
        self, str site, str kind, str name, str note, Py_ssize_t nbytes, list askers
    ) except -1:
        cdef Span span = Span()
        cdef Account account
        span.accounts, span.shares, span.nbytes = [], [], nbytes
        for share, asker in askers:
            account = self.account(asker, kind, name, note)
            account.runs += 1
            account.nbytes += <Py_ssize_t>(nbytes * <double>share)
            account.forced_at = site
            span.accounts.append(account)
            span.shares.append(share)
        (<Account>span.accounts[0]).led += 1
        cdef Track track = self.track_of(PyThread_get_thread_ident())
        if track is self.home:
            self.line = self.python_at(site)
        cdef int64_t time = now()
        self.charge(track, time, False)
        if track is self.home:
            self.end_idling(time)
        span.outer, track.span = track.span, span
        return 0


cdef int enter(str kind, str name, str note, Py_ssize_t nbytes=0, dict askers=None) except -1:
    """Start a span. Its time goes to this line, or to the sites in `askers` by their weights."""
    site = current_site()
    shares = [(1.0, site)]
    if askers:
        whole = <double>sum(askers.values())
        shares = [(askers[each] / whole, each if each in places else site) for each in askers]
        shares.sort(reverse=True)
    for ledger in ledgers:
        (<Ledger>ledger).begin(site, kind, name, note, nbytes, shares)
    return 0


cdef void leave(bint compiled=False) noexcept:
    cdef int64_t time = now()
    cdef Track track
    for ledger in ledgers:
        track = (<Ledger>ledger).tracks.get(PyThread_get_thread_ident())
        if track is not None and track.span is not None:
            (<Ledger>ledger).charge(track, time, compiled)
            track.span = track.span.outer


def leave_undone():
    """End a span whose work was declined, and is about to be done in another way."""
    cdef Track track
    for ledger in ledgers:
        track = (<Ledger>ledger).tracks.get(PyThread_get_thread_ident())
        if track is not None and track.span is not None:
            (<Account>track.span.accounts[0]).runs -= 1
            (<Account>track.span.accounts[0]).led -= 1
    leave()


def timed(str kind, str name, str note, function, /, *args, **options):
    """Call a function as one span."""
    if not timing:
        return function(*args, **options)
    enter(kind, name, note)
    try:
        return function(*args, **options)
    finally:
        leave()


cdef bint is_profiled() noexcept:
    for ledger in ledgers:
        if (<Ledger>ledger).thread == PyThread_get_thread_ident():
            return True
    return False


cdef int on_line(PyObject* _, PyFrameObject* pointer, int event, PyObject* argument) except -1:
    cdef Ledger ledger
    if event != PyTrace_LINE and event != PyTrace_RETURN:
        return 0
    frame = <object><PyObject*>pointer
    site = site_of(frame)
    if site is None:
        return 0
    if event == PyTrace_RETURN:
        site = innermost_site(frame.f_back)
    for ledger in ledgers:
        if ledger.thread == PyThread_get_thread_ident():
            if ledger.home.span is None:
                ledger.charge(ledger.home, now(), False)
            ledger.line = ledger.python_at(site)
            ledger.line.runs += event == PyTrace_LINE
    return 0


def hook(frame, event, argument):
    """What `sys.gettrace` gives for `on_line`. Whoever saves and restores it, as jit does while it
    follows a call, has this called, and so brings `on_line` back."""
    if sys.gettrace() is hook:
        PyEval_SetTrace(on_line, <PyObject*>hook) if is_profiled() else sys.settrace(None)


def _forget_ledgers():
    global ledgers, timing
    ledgers, timing = (), False
    if sys.gettrace() is hook:
        sys.settrace(None)


os.register_at_fork(after_in_child=_forget_ledgers)
