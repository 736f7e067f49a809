"""The calls that compiled code makes to generators of random numbers, and to Python's functions of
numbers.

Python may take a statement over after it has drawn, and must then draw the same numbers. So draws
are logged, and now and then the generators' states are noted. To go back to the start of a
statement is to restore those, and to make the draws before it again.
"""

cimport cython
cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

import ctypes
import functools

import numpy

from dispatch.tools.draws import note_draw, restore
from fusers.loops.sources import drawn_by, states_of

cnp.import_array()

cdef extern from "numpy/random/bitgen.h":
    ctypedef struct bitgen_t:
        void* state
        double (*next_double)(void* state) noexcept nogil

cdef extern from "<stdbool.h>":
    ctypedef bint c_bool "bool"

ctypedef double (*OfTwo)(bitgen_t*, double, double) noexcept nogil
ctypedef void (*Bounded)(bitgen_t*, uint64_t, uint64_t, Py_ssize_t, c_bool, void*) noexcept nogil

cdef enum Route:
    BY_PYTHON
    UNIT
    UNIFORM
    NORMAL
    MASKED
    BOUNDED

# NumPy's methods are slow to start, so the commonest are made by the C functions that they call.
cdef dict ROUTES = {
    ("RandomState", "random_sample"): UNIT, ("RandomState", "uniform"): UNIFORM,
    ("RandomState", "randint"): MASKED, ("Generator", "random"): UNIT,
    ("Generator", "uniform"): UNIFORM, ("Generator", "normal"): NORMAL,
    ("Generator", "integers"): BOUNDED,
}


@functools.cache
def _exported(name):
    """The address of a function of NumPy's C API for random numbers, or 0."""
    function = getattr(ctypes.CDLL(numpy.random._generator.__file__), name, None)
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@cython.final
cdef class Callout:
    """`kinds` has the type of each argument, and `result` that of the number that it gives."""

    cdef object function, source, bits, result
    cdef tuple kinds
    cdef Route route
    cdef bitgen_t* generator
    cdef size_t address

    def __init__(self, function, str method, tuple kinds, result):
        self.function, self.kinds, self.result = function, kinds, result
        if not method:
            return
        self.source = drawn_by(function).source
        self.function = getattr(self.source, method)
        self.route = ROUTES.get((type(self.source).__name__, method), BY_PYTHON)
        if self.route == BY_PYTHON:
            return
        self.bits = self.source._bit_generator
        self.generator = <bitgen_t*>PyCapsule_GetPointer(self.bits.capsule, "BitGenerator")
        if self.route != UNIT:
            self.address = _exported("random_" + (
                method if self.route < MASKED else "bounded_uint64_fill"
            ))
            self.route = self.route if self.address else BY_PYTHON

    cdef bint is_direct(self, Call* call) noexcept:
        """NumPy's own method gets the arguments that it would refuse."""
        if self.route == BY_PYTHON or call.count >= 0:
            return False
        if self.route == NORMAL:
            return call.y > 0
        return self.route == UNIT or 0 < call.y - call.x < 1e300

    cdef void directly(self, Call* call, void* out) noexcept:
        cdef int64_t low, high
        if self.route == UNIT:
            (<double*>out)[0] = self.generator.next_double(self.generator.state)
        elif self.route < MASKED:
            (<double*>out)[0] = (<OfTwo>self.address)(
                self.generator, call.x, call.y - call.x if self.route == UNIFORM else call.y
            )
        else:
            low, high = <int64_t>call.x, <int64_t>call.y
            (<Bounded>self.address)(
                self.generator, low, high - low - 1, 1, self.route == MASKED, out
            )

    cdef int in_python(self, Call* call, void* out) except -1:
        cdef Py_ssize_t count = len(self.kinds)
        args = () if not count else (self.given(0, call.x),) if count == 1 else (
            self.given(0, call.x), self.given(1, call.y)
        )
        if call.count >= 0:
            array = numpy.ascontiguousarray(self.function(*args, size=call.count), self.result)
            if out != NULL and call.count:
                memcpy(out, cnp.PyArray_DATA(array), 8 * call.count)
        elif self.result is float:
            (<double*>out)[0] = self.function(*args)
        else:
            (<int64_t*>out)[0] = self.function(*args)
        return 0

    cdef object given(self, Py_ssize_t place, double number):
        return <object>number if self.kinds[place] is float else <object><int64_t>number


@cython.final
cdef class Callouts:
    """Draws are numbered from 0. The log has those from `base` on, which `at_base` comes before.
    `at_kept` is for a statement that began earlier."""

    def __cinit__(self, list sites):
        self.sites, self.log = sites, <Call*>malloc(LOGGED * sizeof(Call))
        if self.log == NULL:
            raise MemoryError
        self.sources = list(filter(None, dict.fromkeys([(<Callout>x).source for x in sites])))
        for source in self.sources:
            note_draw(source)

    def __dealloc__(self):
        free(self.log)

    cdef int make(self, Call* call, void* out) except -1:
        cdef Callout site = <Callout>self.sites[call.site]
        if not site.is_direct(call):
            self.unlock()
            return site.in_python(call, out)
        if site.bits is not self.locked:
            self.unlock()
            site.bits.lock.acquire()
            self.locked = site.bits
        site.directly(call, out)
        return 0

    cdef int unlock(self) except -1:
        if self.locked is not None:
            bits, self.locked = self.locked, None
            bits.lock.release()
        return 0

    cdef int call(self, Call call, void* out, int64_t* drawn, int64_t kept) except -1:
        if (<Callout>self.sites[call.site]).source is not None:
            if drawn[0] - self.base >= (LOGGED // 2 if kept == drawn[0] else LOGGED):
                self.pause(drawn[0], kept)
            if self.at_base is None:
                self.at_base = states_of(self.sources)
            self.log[drawn[0] - self.base] = call
            drawn[0] += 1
        return self.make(&call, out)

    cdef int pause(self, int64_t drawn, int64_t kept) except -1:
        """Empty the log, so that others may use the generators."""
        self.unlock()
        if self.base <= kept < drawn:
            present = states_of(self.sources)
            self.rewind(drawn, kept)
            self.at_kept = states_of(self.sources)
            restore(present)
        self.base, self.at_base = drawn, None
        return 0

    cdef int rewind(self, int64_t drawn, int64_t kept) except -1:
        """Undo all but the first `kept` draws."""
        cdef int64_t place, unused
        self.unlock()
        if kept < drawn:
            restore(self.at_kept if kept < self.base else self.at_base)
            for place in range(kept - self.base):
                self.make(&self.log[place], &unused if self.log[place].count < 0 else NULL)
        return self.unlock()
