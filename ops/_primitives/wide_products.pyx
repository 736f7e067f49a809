"""The gradient of running products, in numbers whose exponents cannot overflow.

A number is held as `mantissa * 2**exponent`. A mantissa is rescaled only when it leaves the range
in which the product of two is safe, so ordinary data pays for a comparison and nothing else.
"""

cimport numpy as cnp
from libc.math cimport fabs, frexp, isfinite, ldexp
from libc.stdint cimport int64_t

import numpy

cnp.import_array()

ctypedef double complex complex_double
ctypedef fused number:
    double
    complex_double

ctypedef fused real:
    float
    double

cdef double LARGE = 1e120, SMALL = 1e-120
# Scaling by more than this takes any mantissa to zero or infinity.
cdef int64_t FARTHEST = 4096


cdef inline number scaled(number x, int64_t exponent) noexcept nogil:
    if exponent == 0:
        return x
    cdef int count = <int>max(-FARTHEST, min(exponent, FARTHEST))
    if number is double:
        return ldexp(x, count)
    else:
        x.real, x.imag = ldexp(x.real, count), ldexp(x.imag, count)
        return x


cdef inline number tamed(number x, int64_t* exponent) noexcept nogil:
    """`x` within the safe range. The power of two taken from it is added to `exponent`."""
    cdef double size
    cdef int taken
    if number is double:
        size = fabs(x)
    else:
        size = max(fabs(x.real), fabs(x.imag))
    if SMALL < size < LARGE or size == 0 or not isfinite(size):
        return x
    frexp(size, &taken)
    exponent[0] += taken
    return scaled(x, -taken)


cdef inline number plus(number total, int64_t* exponent, number term) noexcept nogil:
    cdef int64_t own = 0
    term = tamed(term, &own)
    if total == 0 or own > exponent[0]:
        total, exponent[0] = scaled(total, exponent[0] - own), own
    return tamed(total + scaled(term, own - exponent[0]), exponent)


cdef void one_line(
    number* grad, Py_ssize_t count, number* x, Py_ssize_t length, number* result, int64_t* exponents
) noexcept nogil:
    """`result` starts as zeros, which it keeps beyond the last product that has a gradient."""
    cdef Py_ssize_t place, first = length - count, last = length - 1
    cdef int64_t exponent = 0
    cdef number running = 0
    while last >= first and grad[last - first] == 0:
        last -= 1
    if last < first:
        return
    for place in range(last, -1, -1):
        if place >= first and grad[place - first] != 0:
            running = plus(running, &exponent, grad[place - first])
        result[place], exponents[place] = running, exponent
        running = tamed(running * tamed(x[place], &exponent), &exponent)
    running, exponent = 1, 0
    for place in range(last + 1):
        result[place] = scaled(result[place] * running, exponents[place] + exponent)
        running = tamed(running * tamed(x[place], &exponent), &exponent)


cdef void each_line(number* grad, Py_ssize_t count, cnp.ndarray x, cnp.ndarray result):
    cdef Py_ssize_t length = cnp.PyArray_DIM(x, cnp.PyArray_NDIM(x) - 1)
    cdef Py_ssize_t lines = cnp.PyArray_SIZE(x) // length
    cdef number* factors = <number*>cnp.PyArray_DATA(x)
    cdef number* results = <number*>cnp.PyArray_DATA(result)
    cdef cnp.ndarray scratch = numpy.empty(length, numpy.int64)
    cdef int64_t* exponents = <int64_t*>cnp.PyArray_DATA(scratch)
    with nogil:
        for _ in range(lines):
            one_line(grad, count, factors, length, results, exponents)
            grad, factors, results = grad + count, factors + length, results + length


cdef bint by_division(real* grad, cnp.ndarray x, cnp.ndarray result) noexcept:
    """For whole products of real factors, with no scratch memory. False if one is not finite."""
    cdef Py_ssize_t place, zeros, length = cnp.PyArray_DIM(x, cnp.PyArray_NDIM(x) - 1)
    cdef real* factors = <real*>cnp.PyArray_DATA(x)
    cdef real* results = <real*>cnp.PyArray_DATA(result)
    cdef int64_t exponent, own
    cdef double total, factor
    for _ in range(cnp.PyArray_SIZE(x) // length):
        zeros = exponent = 0
        total = tamed[double](grad[0], &exponent)
        for place in range(length):
            if factors[place] == 0:
                zeros += 1
            else:
                total = tamed(total * tamed[double](factors[place], &exponent), &exponent)
        if not isfinite(total):
            return False
        for place in range(length):
            own = 0
            factor = tamed[double](factors[place], &own)
            if zeros:
                results[place] = scaled(total, exponent) if zeros == 1 and factor == 0 else 0
            else:
                results[place] = scaled(total / factor, exponent - own)
        grad, factors, results = grad + 1, factors + length, results + length
    return True


cdef object of_whole_products(cnp.ndarray grad, cnp.ndarray x):
    result = numpy.empty_like(x)
    if cnp.PyArray_TYPE(x) == cnp.NPY_FLOAT:
        return result if by_division[float](<float*>cnp.PyArray_DATA(grad), x, result) else None
    return result if by_division[double](<double*>cnp.PyArray_DATA(grad), x, result) else None


def product_gradient(grad, x):
    """See the operator of this name, in ops/_primitives/factors.py."""
    if not x.ndim or grad.ndim != x.ndim or grad.shape[:-1] != x.shape[:-1] or (
        grad.shape[-1] > x.shape[-1]
    ):
        raise ValueError(f"a gradient of shape {grad.shape} does not fit factors {x.shape}")
    dtype = numpy.result_type(grad.dtype, x.dtype, numpy.float16)
    if x.size and grad.shape[-1] == 1 and dtype.char in "fd":
        found = of_whole_products(
            numpy.ascontiguousarray(grad, dtype), numpy.ascontiguousarray(x, dtype)
        )
        if found is not None:
            return found
    wide = numpy.promote_types(dtype, numpy.float64)
    cdef cnp.ndarray weights = numpy.ascontiguousarray(grad, wide)
    cdef cnp.ndarray factors = numpy.ascontiguousarray(x, wide)
    cdef void* start = cnp.PyArray_DATA(weights)
    cdef cnp.ndarray result = numpy.zeros(x.shape, wide)
    cdef Py_ssize_t count = grad.shape[-1]
    if x.size and wide.kind == "c":
        each_line[complex_double](<complex_double*>start, count, factors, result)
    elif x.size:
        each_line[double](<double*>start, count, factors, result)
    return result.astype(dtype, copy=False)
