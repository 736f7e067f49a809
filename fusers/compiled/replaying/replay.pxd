cimport cython

from functionalize.arguments cimport Arguments
from fusers.compiled.replaying.program cimport Program


@cython.final
cdef class Replay:
    cdef readonly object schedule, tape
    cdef readonly list programs
    cdef readonly bint has_places
    cdef list fresh, written, grads, leaves
    cdef object structure
    cdef bytes all_kept
    cdef bint gives_one, changes_inputs

    cpdef Program program_for(self, list values, bytes modes)
    cpdef tuple new_places(self, list inputs)
    cdef bytes modes_for(self, list inputs)
    cdef object run(self, Arguments arguments, list found)
    cdef list write(self, Arguments arguments)
    cdef object finish(self, Arguments arguments, list found, list outputs, tuple places)
