"""Stand-ins for sizes, so that one plan serves work of many.

Each length, and each stride that does not follow from the lengths, is replaced by a prime of about
its size. Equal ones get the same prime, and the smallest stay as they are. So float64 work on

    a[k:, k:] * v[k:, None]      # with a of (500, 500), and k = 300

is planned on a shape (251, 251) with the strides (509 * 8, 8), and so is that for k = 301. The
planner compares, multiplies and divides these numbers, and primes have nothing in common by chance.
So what it concludes holds for any sizes, and each number in its plan factors into the sizes that it
is the product of. That fails where it would add them: for a concatenation, or a slice of a pending
value.
"""

cimport cython
from libc.stdlib cimport labs

from dispatch.layout cimport MAX_RANK, blank, put_layout
from fusers.common.deferring.thresholds cimport thresholds

cdef extern from *:
    int leading_zeros "__builtin_clzll"(unsigned long long) noexcept

cdef enum:
    # Sizes of as many bits share some primes. These are all above any size that stays as it is.
    FEWEST_BITS = 5
    MOST_BITS = 26
    PRIMES_EACH = 5

cdef Py_ssize_t primes_of[(MOST_BITS + 1) * PRIMES_EACH]


cpdef bint is_prime(Py_ssize_t number) noexcept:
    cdef Py_ssize_t divisor = 2
    while divisor * divisor <= number and number % divisor:
        divisor += 1
    return divisor * divisor > number


cdef Py_ssize_t nth_prime(int bits, int place) noexcept:
    """Counted down from the largest of so many bits."""
    cdef Py_ssize_t* found = &primes_of[bits * PRIMES_EACH + place]
    if not found[0]:
        found[0] = (found[-1] if place else <Py_ssize_t>1 << bits) - 1
        while not is_prime(found[0]):
            found[0] -= 1
    return found[0]


cdef inline int bits_of(Py_ssize_t size) noexcept:
    return max(64 - leading_zeros(size), FEWEST_BITS)


@cython.final
cdef class Sizes:
    """The sizes of some work, in the order in which they were met, and their stand-ins."""

    cdef Py_ssize_t stand_in(self, Py_ssize_t size) noexcept:
        if size <= thresholds.fixed_size:
            return size
        cdef int place, peers = 0, bits = bits_of(size)
        for place in range(self.count):
            if self.true[place] == size:
                return self.primes[place]
            peers += bits_of(self.true[place]) == bits
        if self.count == MOST_SIZES or peers >= PRIMES_EACH or bits > MOST_BITS:
            self.fits = False
            return size
        self.true[self.count], self.primes[self.count] = size, nth_prime(bits, peers)
        self.count += 1
        return self.primes[self.count - 1]

    cdef Py_ssize_t* put(self, Py_ssize_t* word, Layout layout) noexcept:
        """As `put_layout`, with stand-ins."""
        cdef Py_ssize_t* end = put_layout(word, layout)
        cdef Py_ssize_t step, described, span = 0, described_span = 0
        cdef int order[MAX_RANK]
        cdef int place, axis
        if layout.size == 1:
            return end
        layout.sort_axes(order)
        for place in range(layout.ndim - 1, -1, -1):
            axis = order[place]
            word[1 + 2 * axis] = self.stand_in(layout.dims[axis])
            step = labs(word[2 + 2 * axis])
            if not step:
                continue
            self.fits &= not step % layout.itemsize
            described = described_span
            if step != span:
                described = self.stand_in(step // layout.itemsize) * layout.itemsize
            word[2 + 2 * axis] = described if layout.steps[axis] > 0 else -described
            span, described_span = step * layout.dims[axis], described * word[1 + 2 * axis]
            # Each stand-in may be twice its size.
            self.fits &= described_span < <Py_ssize_t>1 << 36
        return end

    cdef Layout described(self, Layout layout):
        cdef Py_ssize_t words[1 + 2 * MAX_RANK]
        cdef Layout result = blank(layout.ndim, layout.code)
        cdef int axis
        self.put(words, layout)
        for axis in range(layout.ndim):
            result.dims[axis], result.steps[axis] = words[1 + 2 * axis], words[2 + 2 * axis]
        return result.finish()
