"""The sums of a compiled loop nest, with the bits of NumPy's or of a tensor's, and NumPy's loops.

The terms have the shape (outer, reduced, inner). A *kind* is twice the place of their type in
`SUMMED`, plus one for keyfuse's order.
"""

cimport numpy as cnp
from libc.math cimport isfinite
from libc.stdint cimport intptr_t
from libc.string cimport memset

import numpy

from dispatch.data.sharing import share_array
from dispatch.tensor import read
from fusers.cpu.inner import find_fold, ufunc_loop
from fusers.cpu.stage import reduction_span

cnp.import_array()

ctypedef void (*Inner)(char**, const intptr_t*, const intptr_t*, void*) noexcept nogil
ctypedef void (*RowFold)(const char*, Py_ssize_t, Py_ssize_t, char*) noexcept nogil

cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyArray_ArrFuncs:
        void* dotfunc
    PyArray_ArrFuncs* PyDataType_GetArrFuncs(cnp.dtype descr)

ctypedef fused real:
    float
    double

cdef enum:
    # NumPy adds fewer terms than this one after another.
    FEWEST_PAIRWISE = 8


def numpy_loop(str name, tuple wanted):
    """The addresses of the loop and its data in NumPy's own ufunc, or None. For "dot", the
    function that `matmul` calls for two vectors."""
    if name == "dot":
        return <size_t>PyDataType_GetArrFuncs(wanted[0]).dotfunc, 0
    return ufunc_loop(name, wanted)


cdef tuple SUMMED = ("f4", "f8", "c8", "c16", "f2")
cdef RowFold row_folds[2]
cdef Inner adders[2]
cdef int64_t longest_fold = reduction_span(1 << 40, 1)
for _place in range(2):
    _dtype = numpy.dtype(SUMMED[_place])
    row_folds[_place] = <RowFold><size_t>find_fold("add", _dtype).over_rows
    adders[_place] = <Inner><size_t>numpy_loop("add", (_dtype,) * 3)[0]


def sum_kind(str type, bint is_ours):
    return 2 * SUMMED.index(type) + is_ours


cdef object array_at(const void* data, dtype, int64_t count):
    cdef cnp.npy_intp size = count
    return cnp.PyArray_SimpleNewFromData(1, &size, dtype.num, <void*>data)


cdef int sum_in_python(
    int kind, const void* source, void* target, int64_t outer, int64_t reduced, int64_t inner
) except -1:
    dtype = numpy.dtype(SUMMED[kind // 2])
    terms = array_at(source, dtype, outer * reduced * inner).reshape(outer, reduced, inner)
    with numpy.errstate(all="ignore"):
        totals = read(share_array(terms).sum(1)) if kind % 2 else terms.sum(1)
    array_at(target, dtype, outer * inner)[...] = totals.ravel()
    return 0


cdef void add_in_turn(
    const real* terms, real* totals, int64_t outer, int64_t reduced, int64_t inner
) noexcept nogil:
    cdef int64_t slab, column, _
    cdef real total
    for slab in range(outer):
        if inner == 1:
            total = 0
            for column in range(reduced):
                total += terms[slab * reduced + column]
            totals[slab] = total
            continue
        memset(totals, 0, inner * sizeof(real))
        for _ in range(reduced):
            for column in range(inner):
                totals[column] += terms[column]
            terms += inner
        totals += inner


cdef bint summed_natively(
    int kind, const void* source, void* target, int64_t outer, int64_t reduced, int64_t inner,
    int64_t tiny,
) noexcept nogil:
    """A sum of at most `tiny` of a tensor's elements has NumPy's order."""
    cdef int place = kind // 2
    cdef int64_t row, size = 4 << place
    cdef intptr_t count = reduced
    cdef intptr_t[3] steps = [0, size, 0]
    cdef char* args[3]
    cdef bint is_finite = True
    cdef bint is_numpys = not kind % 2 or outer * reduced * inner <= tiny
    if place < 2 and is_numpys and (inner != 1 or reduced < FEWEST_PAIRWISE):
        if place:
            add_in_turn(<const double*>source, <double*>target, outer, reduced, inner)
        else:
            add_in_turn(<const float*>source, <float*>target, outer, reduced, inner)
        return True
    if place < 2 and is_numpys:
        memset(target, 0, outer * size)
        for row in range(outer):
            args[0] = args[2] = <char*>target + row * size
            args[1] = <char*>source + row * reduced * size
            adders[place](args, &count, steps, NULL)
        return True
    if place < 2 and inner == 1 and 0 < reduced <= longest_fold:
        row_folds[place](<const char*>source, outer, reduced, <char*>target)
        for row in range(outer):
            if not isfinite((<double*>target)[row] if place else (<float*>target)[row]):
                is_finite = False
        return is_finite
    return False
