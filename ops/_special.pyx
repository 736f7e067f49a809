"""Ufuncs that NumPy lacks."""

cimport cython
from libc.math cimport erf as erf_of_double
from libc.math cimport erff

ctypedef fused Real:
    float
    double


@cython.ufunc
cdef Real erf(Real x) noexcept nogil:
    if Real is float:
        return erff(x)
    else:
        return erf_of_double(x)
