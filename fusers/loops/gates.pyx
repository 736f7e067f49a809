"""The way into a loop. A short one that is left to Python must cost next to nothing more."""

from dispatch.levels cimport open_levels

from itertools import chain, repeat


cdef class Gate:
    """Work is counted in Python's operations: a trip has `weight`, and a run of less than `least`
    is too short for a launch. The next `skips` runs that are not `long` are left to Python too.
    A subclass makes the `turn` of any other."""

    cdef public Py_ssize_t weight, least, long, skips

    def over(self, items):
        """What the twin's `for` goes over."""
        cdef double work
        kind = type(items)
        if open_levels or not (kind is range or kind is list or kind is tuple or kind is str):
            return self.turn(items)
        try:
            work = <double>len(items) * self.weight
        except OverflowError:
            return items
        return items if self.is_passed_over(work) else self.turn(items)

    cpdef bint is_passed_over(self, double work) noexcept:
        if work < self.least:
            return True
        if not self.skips or work >= self.long:
            return False
        self.skips -= 1
        return True

    def endless(self):
        """What the twin goes over for a `while`. Its own items are for one that proves long."""
        if open_levels or not self.skips:
            return self.endless_turn()
        self.skips -= 1
        return chain(repeat(None, self.long // self.weight), self)
