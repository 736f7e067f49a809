"""Ufuncs that NumPy lacks."""

cimport numpy as cnp
from libc.math cimport erf as erf_of_double
from libc.math cimport erff

cnp.import_array()
cnp.import_ufunc()

# Not `cython.ufunc`, whose table of data is shorter than its table of loops.
cdef cnp.PyUFuncGenericFunction loops[2]
cdef void* functions[2]
cdef char types[4]
loops[0] = <cnp.PyUFuncGenericFunction>cnp.PyUFunc_f_f
loops[1] = <cnp.PyUFuncGenericFunction>cnp.PyUFunc_d_d
functions[0] = <void*>erff
functions[1] = <void*>erf_of_double
types[:] = [cnp.NPY_FLOAT, cnp.NPY_FLOAT, cnp.NPY_DOUBLE, cnp.NPY_DOUBLE]

erf = cnp.PyUFunc_FromFuncAndData(
    loops, functions, types, 2, 1, 1, cnp.PyUFunc_None, b"erf", b"The error function.", 0
)
