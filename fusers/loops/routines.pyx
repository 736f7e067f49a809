"""Calls, for compiled code, a function of NumPy's or `ops`' that it has no loops of its own for."""

cimport numpy as cnp
from cpython.bytes cimport PyBytes_FromStringAndSize

from dispatch.data.scalars cimport is_own_scalar
from dispatch.tensor cimport Tensor

from collections import namedtuple

import numpy

from dispatch.data.sharing import is_holdable
from dispatch.tensor import is_scalar, read
from dispatch.tools.user_calls import call_for_user
from fusers.loops.terms import NUMPY, OURS, PYTHON, PYTHON_TYPES

cnp.import_array()

# These change nothing, and depend only on the values of their arguments.
NAMES = frozenset(
    """allclose angle append argsort around array_equal average bincount cholesky column_stack cond
    convolve corrcoef correlate cov cross cumprod cumsum delete det diag digitize einsum eigvalsh
    eye fft fft2 flatnonzero gradient identity ifft ifft2 inner insert interp inv irfft isclose kron
    linspace matrix_power max mean median min nan_to_num nanmax nanmean nanmin nansum norm pad
    percentile pinv polyfit polyval prod ptp quantile repeat rfft roll round searchsorted sinc solve
    sort stack std sum take tensordot tile trace trapezoid tril triu unique var vdot""".split()
)
# What a call gives. A number has no `ndim`.
Form = namedtuple("Form", "flavour type ndim")
# The last arguments are passed by these keywords. Each constant has its place among the arguments,
# and compiled code gives the others.
Signature = namedtuple("Signature", "keywords constants")

cdef object generic = numpy.generic, as_array = numpy.asarray, new_tuple = tuple.__new__


cpdef tuple called(function, signature, tuple given):
    """The result's form, and an array of it. None unless it is a number, or new and in C order."""
    keywords, constants = signature
    cdef list args = list(given)
    for place, value in constants:
        args.insert(place, value)
    cdef Py_ssize_t count = len(args) - len(keywords)
    options = dict(zip(keywords, args[count:])) if keywords else {}
    result = call_for_user(function, tuple(args[:count]), options)
    cdef bint is_array = cnp.PyArray_CheckExact(result)
    cdef cnp.ndarray array
    if isinstance(result, Tensor):
        is_array, array = not is_scalar(result), read(result)
        flavour = OURS if is_array or array.descr.kind != b"b" else NUMPY
        if not (<Tensor>result).layout.contiguous:
            return None
    elif is_array or isinstance(result, generic):
        flavour, array = OURS if is_own_scalar(result) else NUMPY, as_array(result)
    elif type(result) in PYTHON_TYPES:
        flavour, array = PYTHON, as_array(result, PYTHON_TYPES[type(result)])
    else:
        return None
    if not (cnp.PyArray_IS_C_CONTIGUOUS(array) and is_holdable(array)):
        return None
    base = result.base if is_array else result
    for each in given if is_array else ():
        if each is result or each is base:
            return None
    form = flavour, f"{chr(array.descr.kind)}{array.itemsize}", array.ndim if is_array else None
    return new_tuple(Form, form), array


def packed(function, signature, form, tuple given):
    """The result's shape, and then its elements."""
    found = called(function, signature, given)
    if found is None or found[0] != form:
        raise ValueError("the result is of another kind")
    cdef cnp.ndarray array = found[1]
    shape = PyBytes_FromStringAndSize(<char*>array.shape, array.ndim * sizeof(cnp.npy_intp))
    return shape + PyBytes_FromStringAndSize(array.data, cnp.PyArray_NBYTES(array))
