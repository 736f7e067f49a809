"""One run of a loop: it feeds the twin items, and at times itself, to get the variables."""

cimport cython

from itertools import chain, islice
from time import perf_counter

from fusers.loops.walks import from_place

# What `at` may be besides a place in the function. At 0 the loop goes on with its next trip.
BREAK, RETURN, RAISE = -1, -2, -3
# A state has variables under their names, loops under their places, and these.
AT, CALL, ERROR = "<at>", "<call>", "<error>"
ENDLESS = 1 << 62
State = dict

# While compiled code is awaited, turns come about this often.
cdef double INTERVAL = 0.002
cdef object flattened = chain.from_iterable


@cython.final
cdef class Turn(dict):
    """`walk` has the items, or None for a `while`. `place` is the number of the next trip, and
    `pause` how many Python makes before the next turn. `seconds` is how long Python's have taken.
    One that is `passed` a place and a state first sends the twin there, inside a trip."""

    cdef readonly object walk
    cdef object site, passed
    cdef public Py_ssize_t place, pause
    cdef Py_ssize_t stride
    cdef readonly double seconds

    def __init__(self, site, items, Py_ssize_t place=0, passed=None):
        self.site, self.walk, self.place, self.passed = site, items, place, passed
        self.stride = 1

    cdef Py_ssize_t trips_left(self) except? -1:
        return (<Py_ssize_t>1 << 62 if self.walk is None else len(self.walk)) - self.place

    @property
    def left(self):
        return self.trips_left()

    def __call__(self, function):
        """`function` has the twin's globals and closure."""
        try:
            if self.passed is None:
                return self.site.take(self, function)
            passed, self.passed = self.passed, None
            return passed
        finally:
            self.clear()

    def wait(self, Py_ssize_t until):
        """Leave the loop to Python for a moment, and at most `until` that trip."""
        self.pause = min(self.stride, until - self.place) if until > self.place else self.stride

    def __iter__(self):
        return flattened(self._stretches())

    def _stretches(self):
        cdef Py_ssize_t count, reached = -1
        cdef double start, elapsed
        rest = None
        if self.passed is not None:
            yield (self,)
        while self.trips_left() > 0:
            if not self.pause:
                yield (self,)
            count, self.pause = min(self.pause, self.trips_left()), 0
            if count <= 0:
                continue
            if reached != self.place:
                rest = from_place(self.walk, self.place)
            start = perf_counter()
            yield islice(rest, count)
            elapsed = perf_counter() - start
            self.seconds += elapsed
            self.site.spent(elapsed)
            self.stride *= 2 if elapsed < INTERVAL and count == self.stride else 1
            self.place = reached = self.place + count
