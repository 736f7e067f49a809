"""The way into a loop. A short one that is left to Python must cost next to nothing more."""

cimport cython

from dispatch.levels cimport open_levels

from fusers.loops.walks import walked


cdef class Gate:
    """Work is counted in Python's operations: a trip has `weight`, and a run of less than `least`
    is too short for a launch. The next `skips` runs that are not `long` are left to Python too, and
    so is any over something of the type `unfit`. A subclass makes the `turn` of any other."""

    cdef public Py_ssize_t weight, least, long, skips
    cdef public object unfit
    cdef object trips
    # The iterator that `walk` has just left to Python, by its address.
    cdef size_t passed

    @cython.binding(False)
    def over(self, items, /):
        """What the twin's `for` goes over."""
        if self.passed == <size_t><void*>items or type(items) is self.unfit:
            self.passed = 0
            return items
        return items if self.is_short(items) else self.turn(items)

    @cython.binding(False)
    def walk(self, function, /, *args):
        """For `enumerate` or `zip` in the head of the `for`."""
        if not (self.passed == <size_t><void*>args[0] or self.is_short(args[0])):
            return walked(function)(*args)
        items = function(*args)
        self.passed = <size_t><void*>items if type(items) is enumerate or type(items) is zip else 0
        return items

    cdef inline bint is_short(self, object items) except -1:
        kind = type(items)
        if open_levels or not (kind is range or kind is list or kind is tuple or kind is str):
            return False
        try:
            return self.passes_over(<double>len(items) * self.weight)
        except OverflowError:
            return True

    def is_passed_over(self, double work):
        return self.passes_over(work)

    cdef inline bint passes_over(self, double work) noexcept:
        if work < self.least:
            return True
        if not self.skips or work >= self.long:
            return False
        self.skips -= 1
        return True

    @cython.binding(False)
    def first_trips(self):
        """Those of a `while` that Python makes with no turn."""
        if open_levels or not self.skips:
            return ()
        self.skips -= 1
        if self.trips is None:
            self.trips = range(self.long // self.weight)
        return self.trips

    @cython.binding(False)
    def endless(self, made=None):
        """What the twin goes over for a `while`, after any `first_trips` that it has made."""
        if made is not None or open_levels or not self.skips:
            return self.endless_turn(len(made or ()))
        self.skips -= 1
        cdef Trips trips = Trips.__new__(Trips)
        trips.left, trips.rest = self.long // self.weight, self
        return trips


@cython.final
@cython.freelist(8)
cdef class Trips:
    """So many Nones, and then the gate's own items, which are for a `while` that proves long."""

    cdef Py_ssize_t left
    cdef object rest

    def __iter__(self):
        return self

    def __next__(self):
        self.left -= 1
        if self.left >= 0:
            return None
        if self.left == -1:
            self.rest = iter(self.rest)
        return next(self.rest)
