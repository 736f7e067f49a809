"""The sizes at which the Cython code changes its ways. No result depends on them.

They are variables so that the fuzzer can lower them, and meet every way with small arrays.
"""

cimport cython

from fusers import settings


@cython.final
cdef class Thresholds:
    def __cinit__(self):
        # Past the first count of pending operators, or with many dead terms, the backlog runs at
        # the line where it last ran, so that a time-stepping loop is always cut at the same place
        # and reuses one plan. Past the second it runs anywhere.
        self.soft_limit, self.hard_limit = 384, 1024
        # The dead bytes that pending work may keep alive, and those that stay in cache.
        self.dead_bytes, self.cached_bytes = 1 << 25, 1 << 19

        self.max_plans = 512
        # Sizes up to this are part of any plan, as the three axes of space are. At most 16.
        self.fixed_size = 16
        # The misses of one structure after which its work may run with no plan.
        self.restless_misses = 24
        # More operators than this make a long stretch, whose plan must pay for itself sooner.
        self.free_operators = 64
        # One operator on this many elements is done before its plan would have been found.
        self.lone_elements = 1 << 14
        # So many computed elements stay in the nearest cache, where fusion saves less than
        # deferring costs. Whoever waits for the compiler wants loops all the same.
        self.at_once = 0 if settings.current.compile == "wait" else 1 << 12
        # From this many elements, what an index or a mask selects is left to the loop that uses it.
        self.worth_a_lookup = 1 << 15

        # A CPU loop's work is counted in elements times the cost of a routine, about 0.05 ns each.
        self.worth_a_thread = 1 << 19
        # The work that a thread takes at a time, and the fewest elements in that.
        self.piece, self.smallest_piece = 1 << 18, 4096
        # The work of each thread between two chances to look for signals.
        self.slice = 1 << 27


thresholds = current = Thresholds()
