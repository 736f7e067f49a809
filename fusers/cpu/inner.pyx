"""Finds the prebuilt inner loop of an instruction: ours, or the one in NumPy's ufunc."""

cimport numpy as cnp

from dispatch.data.dtypes cimport code_of

import functools

import numpy

from dispatch.rules.expression import PRIMITIVES
from fusers.cpu.folding import Folding

cnp.import_array()
cnp.import_ufunc()

cdef extern from "loops.h":
    ctypedef struct Named "__typeof__(kf_named[0])":
        const char* name
        const char* dtype
        void* loop
        bint fma
    const void* kf_casts[14][14]
    const void* kf_copies[5]
    const void* kf_takes[5]
    const void* kf_stream
    const void* kf_wheres[5]
    const Named kf_named[]
    bint kf_has_fma()
    const char* kf_vectors()

cdef extern from "folds.h":
    ctypedef struct Folds "__typeof__(kf_folds[0])":
        const char* name
        const char* dtype
        void* over_rows
        void* mend
        void* add_rows
        void* join
    const Folds kf_folds[]

HAS_FMA = kf_has_fma()
VECTORS = kf_vectors().decode()


def tag(dtype):
    """A dtype's short name in C, such as "f4"."""
    return dtype.str[1:]


cdef dict named_loops = {}, named_folds = {}
cdef int _place = 0
while kf_named[_place].name != NULL:
    _key = (kf_named[_place].name.decode(), kf_named[_place].dtype.decode())
    if HAS_FMA or not kf_named[_place].fma:
        named_loops[_key] = <size_t>kf_named[_place].loop
    _place += 1
cdef const Folds* _folds = kf_folds
while _folds.name != NULL:
    named_folds[_folds.name.decode(), _folds.dtype.decode()] = (
        <size_t>_folds.over_rows, <size_t>_folds.mend, <size_t>_folds.add_rows,
        <size_t>_folds.join,
    )
    _folds += 1


@functools.cache
def find_loop(str name, tuple dtypes):
    """The addresses of the loop and its data, for operand dtypes then the result's; or None."""
    result = dtypes[len(dtypes) - 1]
    cdef int width = result.itemsize.bit_length() - 1
    if name == "cast":
        return <size_t>kf_casts[code_of(dtypes[0])][code_of(result)], 0
    if name == "copy":
        return <size_t>kf_copies[width], 0
    if name == "stream":
        return <size_t>kf_stream, result.itemsize
    if name == "take":
        return <size_t>kf_takes[width], 0
    if name == "where":
        return <size_t>kf_wheres[width], 0
    if named_loops.get((name, tag(result))) and len(set(dtypes)) == 1:
        return named_loops[name, tag(result)], 0
    return ufunc_loop(name, dtypes)


cpdef tuple ufunc_loop(str name, tuple dtypes):
    """The same in NumPy's own ufunc, for a primitive or for one of NumPy's names."""
    function = PRIMITIVES.get(name) or getattr(numpy, name)
    cdef cnp.ufunc ufunc = function
    cdef int place
    for place, signature in enumerate(function.types):
        if tuple([numpy.dtype(code) for code in signature.replace("->", "")]) == dtypes:
            if ufunc.functions == NULL or ufunc.functions[place] == NULL:
                return None
            return <size_t>ufunc.functions[place], <size_t>ufunc.data[place] if ufunc.data else 0
    return None


@functools.cache
def find_fold(str name, dtype):
    """The routines of the reduction `name`, in `dtype`."""
    over_rows, mend, add_rows, join = named_folds.get((name, tag(dtype)), (0, 0, 0, 0))
    dtypes = (dtype,) * 3
    combine, data = find_loop(name, dtypes) if over_rows else ufunc_loop(name, dtypes)
    in_order = dtype.kind in "fc" and not mend
    return Folding(combine, data, over_rows, mend, add_rows, join, in_order, 2 if join else 1)
