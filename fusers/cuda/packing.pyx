"""The part of a launch that depends on its operands' addresses, compiled since each one pays it."""

cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

import numpy

cnp.import_array()


cdef class Packer:
    """Makes a kernel's struct from a list of addresses, as an array of one element, which CuPy
    passes by value.

    The struct starts with `pointers`, each a place in that list and an offset. Then come the
    `numbers`, each a place and the bytes to read there. The rest is as in `template`.
    """

    cdef cnp.ndarray template
    cdef tuple pointers, numbers

    def __init__(self, bytes template, pointers, numbers):
        self.template = numpy.frombuffer(template, f"V{len(template)}")
        self.pointers, self.numbers = tuple(pointers), tuple(numbers)

    def __call__(self, list addresses):
        cdef cnp.ndarray record = cnp.PyArray_NewCopy(self.template, cnp.NPY_CORDER)
        cdef char* field = <char*>cnp.PyArray_DATA(record)
        cdef Py_ssize_t place, offset, size
        cdef uint64_t pointer
        for place, offset in self.pointers:
            pointer = <uint64_t>addresses[place] + offset
            memcpy(field, &pointer, sizeof(pointer))
            field += sizeof(pointer)
        for place, size in self.numbers:
            memcpy(field, <void*><size_t>addresses[place], size)
            field += size
        return record


def low_bits(list addresses, bytes masks):
    """Each address, under its mask."""
    cdef bytes found = PyBytes_FromStringAndSize(NULL, len(masks))
    cdef Py_ssize_t place
    for place in range(len(masks)):
        PyBytes_AS_STRING(found)[place] = <size_t>addresses[place] & PyBytes_AS_STRING(masks)[place]
    return found
