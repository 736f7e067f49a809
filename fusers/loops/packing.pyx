"""Puts the values that a nest's steps gave into the form that its code takes."""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from dispatch.state cimport AUTOGRAD, is_excluded
from dispatch.tensor cimport Tensor, base_of, keys_of

import numpy

from dispatch.autograd.node import edge_of
from fusers.loops.memory import to_read, to_write

cnp.import_array()

cdef enum:
    # A slot has two.
    WORD = 8


def slot(value, str type):
    given = to_read(value) if isinstance(value, Tensor) else value
    return numpy.asarray(given, type).tobytes().ljust(2 * WORD, b"\0")


@cython.final
cdef class Packing:
    """Each number has its step and its type. Each array has those, and the axes whose sizes and
    whose strides the code needs. `written` and `objects` are steps."""

    cdef list numbers, objects, arrays, written
    cdef Py_ssize_t slots

    def __init__(self, list numbers, list objects, list arrays, list written):
        self.numbers, self.objects, self.arrays, self.written = numbers, objects, arrays, written
        self.slots = len(numbers) + len(objects) + sum([1 + len(x[2]) + len(x[3]) for x in arrays])

    def may_write(self, values):
        """False if Python would refuse one of the writes."""
        for step in () if is_excluded(AUTOGRAD) else self.written:
            if isinstance(tensor := values[step], Tensor) and (edge := edge_of(base_of(tensor))):
                if edge.node.is_leaf or not keys_of(tensor) & AUTOGRAD:
                    return False
        return True

    def in_place(self, values):
        """Arrays on the inputs' own memory."""
        cdef dict lent = {}
        cdef list found = []
        # What is written comes first, since making it safe to overwrite may move it.
        for step in self.written:
            if isinstance(value := values[step], Tensor):
                if (edge := edge_of(base_of(value))) and edge.node.is_leaf:
                    edge.node.note_write()
                lent[step] = to_write(value)
        for step, type, _, _ in self.arrays:
            if isinstance(value := values[step], Tensor):
                found.append(lent[step] if step in lent else to_read(value))
            else:
                found.append(value if cnp.PyArray_Check(value) else numpy.array(value, type))
        return found

    def packed(self, values, arrays):
        cdef bytes inputs = PyBytes_FromStringAndSize(NULL, 2 * WORD * self.slots)
        cdef int64_t* word = <int64_t*>PyBytes_AS_STRING(inputs)
        cdef cnp.ndarray array
        cdef Py_ssize_t number, axis
        memset(word, 0, len(inputs))
        for step, tag in self.numbers:
            if type(value := values[step]) is int and tag == "i8":
                word[0] = value
            elif isinstance(value, float):
                (<double*>word)[0] = value
            else:
                given = slot(value, tag)
                memcpy(word, PyBytes_AS_STRING(given), 2 * WORD)
            word += 2
        for step in self.objects:
            word[0] = id(values[step])
            word += 2
        for number, (_, _, sizes, strides) in enumerate(self.arrays):
            array, word[0] = arrays[number], number
            word += 2
            for axis in sizes:
                word[0] = cnp.PyArray_DIM(array, axis)
                word += 2
            for axis in strides:
                word[0] = cnp.PyArray_STRIDE(array, axis) // cnp.PyArray_ITEMSIZE(array)
                word += 2
        return inputs
