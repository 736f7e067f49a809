"""Runs a launch that was planned with stand-ins for its sizes, as `deferring/sizes.pyx` explains.

Before each run, every number of the launch that has stand-ins among its factors is worked out anew.
The count of a reduction's partial results is no product of sizes, so it gets a stand-in of its own.
Whether there are any decides which stages there are, and so a launch has a few variants.
"""

cimport cython
from libc.stdlib cimport labs

from fusers.common.handle cimport Runnable
from fusers.cpu.stage cimport count_spans

from array import array

from fusers.common.deferring.sizes import is_prime

cdef enum:
    # No larger number is a prime factor of a size that stays as it is.
    SMALL = 16


cdef inline Py_ssize_t product(const Py_ssize_t** words, const Py_ssize_t* sizes) noexcept:
    """Read a constant, a count, and so many places among the sizes."""
    cdef const Py_ssize_t* word = words[0]
    cdef Py_ssize_t place, result = word[0]
    for place in range(word[1]):
        result *= sizes[word[2 + place]]
    words[0] = word + 2 + word[1]
    return result


@cython.final
cdef class Variant:
    """The launch for sizes whose reductions take as many stages as those of `sizes` do."""

    cdef Runnable launch
    cdef list primes
    # The true sizes, and after them the counts of partial results.
    cdef object sizes
    cdef int given
    # For each reduction, the products for its rows and its columns, and whether it has partials.
    cdef object reductions
    # For each number that varies, its address and its product.
    cdef object numbers
    cdef Py_ssize_t* size_words
    cdef const Py_ssize_t* reduction_words
    cdef const Py_ssize_t* number_words
    cdef Py_ssize_t reduction_length, number_length
    cdef bint is_running

    def __init__(self, build, list primes, list sizes):
        self.primes, self.sizes, self.given = list(primes), array("l", sizes), len(sizes)
        self.reductions, self.numbers, spans = array("l"), array("l"), {}

        def spans_of(rows, columns):
            if (rows, columns) not in spans:
                spans[rows, columns] = self.note_reduction(rows, columns)
            return spans[rows, columns]

        self.launch = build(spans_of)
        for address in self.launch.numbers():
            factors = self.factors((<Py_ssize_t*><size_t>address)[0])
            if factors[1]:
                self.numbers.extend([address, *factors])
        self.size_words = words_of(self.sizes)
        self.reduction_words, self.number_words = words_of(self.reductions), words_of(self.numbers)
        self.reduction_length, self.number_length = len(self.reductions), len(self.numbers)

    cdef list factors(self, Py_ssize_t number):
        cdef Py_ssize_t prime, rest
        places = []
        for place, prime in enumerate(self.primes):
            while number and not number % prime:
                number //= prime
                places.append(place)
        rest = labs(number)
        for prime in range(2, SMALL):
            while rest and not rest % prime:
                rest //= prime
        assert rest <= 1, "a number in the plan is no product of its sizes"
        return [number, len(places), *places]

    cdef Py_ssize_t note_reduction(self, Py_ssize_t rows, Py_ssize_t columns) except -1:
        words = array("l", self.factors(rows) + self.factors(columns))
        cdef const Py_ssize_t* word = words_of(words)
        rows = product(&word, words_of(self.sizes))
        cdef Py_ssize_t spans = count_spans(rows, product(&word, words_of(self.sizes)))
        self.reductions.extend([*words, spans > 1])
        if spans == 1:
            return 1
        cdef Py_ssize_t prime = SMALL
        while prime in self.primes or not is_prime(prime):
            prime += 1
        self.primes.append(prime)
        self.sizes.append(spans)
        return prime

    cdef bint bind(self, const Py_ssize_t* sizes) except -1:
        """Fit the launch to these sizes. False if they need other stages."""
        cdef const Py_ssize_t* word = self.reduction_words
        cdef Py_ssize_t* number
        cdef Py_ssize_t rows, spans, count
        for count in range(self.given):
            self.size_words[count] = sizes[count]
        count = self.given
        while word < self.reduction_words + self.reduction_length:
            rows = product(&word, self.size_words)
            spans = count_spans(rows, product(&word, self.size_words))
            if (spans > 1) != word[0]:
                return False
            word += 1
            if spans > 1:
                self.size_words[count] = spans
                count += 1
        word = self.number_words
        while word < self.number_words + self.number_length:
            number = <Py_ssize_t*>word[0]
            word += 1
            number[0] = product(&word, self.size_words)
        self.launch.measure()
        return True


cdef Py_ssize_t* words_of(object numbers) except? NULL:
    return <Py_ssize_t*><size_t>numbers.buffer_info()[0]


@cython.final
cdef class Elastic(Runnable):
    """`build` makes the launch, given a function that counts a reduction's partial results."""

    cdef object build
    cdef list primes, variants

    def __init__(self, build, list primes):
        self.build, self.primes, self.variants = build, primes, []

    cdef int run(self, char** addresses, int count) except -1:
        # A finalizer or a signal handler may come in and run this plan on other sizes.
        cdef const Py_ssize_t* sizes = self.sizes
        cdef bint reads_shared = self.reads_shared
        cdef Variant variant
        for variant in self.variants:
            if not variant.is_running and variant.bind(sizes):
                break
        else:
            variant = Variant(self.build, self.primes, [sizes[k] for k in range(len(self.primes))])
            variant.bind(sizes)
            self.variants.append(variant)
        variant.is_running, variant.launch.reads_shared = True, reads_shared
        try:
            return variant.launch.run(addresses, count)
        finally:
            variant.is_running = False
