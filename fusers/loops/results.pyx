"""The Python objects for what compiled code handed over."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t

from dispatch.layout cimport Layout
from dispatch.storage cimport cpu
from dispatch.tensor cimport Tensor, from_array, make_view

import numpy

from dispatch.data.scalars import own_scalar
from dispatch.data.sharing import share_array
from fusers.loops import memory, runtime
from fusers.loops.back.program import Const
from fusers.loops.front.values import UNSEEN, Array, Either, Live, Number, Pack
from fusers.loops.terms import OURS, PYTHON
from fusers.loops.walks import Walk

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    object PyArray_Scalar(void* data, cnp.dtype descr, void* base)

cdef Py_ssize_t slot_bytes = runtime.SLOT
cdef dict forms = {"tuple": tuple, "list": list, "character": lambda items: chr(*items)}


cpdef bint is_alike(x, Layout layout) except -1:
    if x.shape != layout.shape:
        return False
    cdef int axis
    cdef tuple strides = x.strides
    for axis in range(layout.ndim):
        if layout.dims[axis] != 1 and strides[axis] != layout.steps[axis]:
            return False
    return True


cdef object copy_of(object array, str flavour):
    return from_array(array, cpu, False) if flavour == OURS else array.copy("K")


@cython.final
cdef class Results:
    """`values` are what the inputs' steps gave, and `arrays` the steps of the first buffers."""

    cdef readonly object handover, run, values, arrays
    cdef bytearray slots
    cdef dict places, objects, users

    def __init__(self, handover, bytearray slots not None, run, values, arrays):
        self.handover, self.slots, self.run = handover, slots, run
        self.values, self.arrays, self.places, self.objects = values, arrays, handover.slots, {}
        for each in handover.objects:
            self.objects[each] = runtime.taken_from(slots, self.places[each])

    cdef char* slot(self, object operand) except NULL:
        return <char*>self.slots + <Py_ssize_t>self.places[operand] * slot_bytes

    cpdef object whole(self, object operand):
        return int(operand.value) if type(operand) is Const else (<int64_t*>self.slot(operand))[0]

    cpdef object scalar(self, object operand):
        dtype = numpy.dtype(operand.type)
        if type(operand) is Const:
            return dtype.type(operand.value)
        return PyArray_Scalar(self.slot(operand), dtype, NULL)

    cdef object chosen(self, object value):
        return value.options[self.whole(value.tag)] if type(value) is Either else value

    cpdef list leaves(self, object value, tuple path):
        """The numbers and arrays in a value, each with the indices that lead to it."""
        if type(value := self.chosen(value)) is Pack:
            return [x for k, item in enumerate(value.items) for x in self.leaves(item, (*path, k))]
        return [(path, value)] if type(value) is Number or type(value) is Array else []

    cdef tuple where(self, object array):
        """Its buffer, and its layout and offset there."""
        dtype = numpy.dtype(array.type)
        strides = [self.whole(each) * dtype.itemsize for each in array.strides]
        layout = Layout([self.whole(each) for each in array.shape], dtype, strides)
        offset = self.whole(array.offset) * dtype.itemsize if layout.size else 0
        return self.whole(array.buffer), layout, offset

    cpdef set uses(self, object buffer):
        """The different arrays that are handed over on one buffer."""
        if self.users is None:
            self.users = {}
            for value in self.handover.values:
                for _, leaf in self.leaves(value, ()):
                    if type(leaf) is Array:
                        number, layout, offset = self.where(leaf)
                        self.users.setdefault(number, set()).add((leaf.flavour, layout, offset))
        return self.users[buffer]

    cpdef object contents(self, object buffer, Layout layout, object offset):
        return memory.view_of(self.run.contents(buffer, layout.dtype), layout, offset)

    cdef object base(self, object buffer, Layout layout):
        """A copy of a buffer that several arrays are views of."""
        if buffer not in self.objects:
            whole = self.run.contents(buffer, layout.dtype)
            are_ours = all([use[0] == OURS for use in self.uses(buffer)])
            self.objects[buffer] = copy_of(whole, OURS if are_ours else "")
        return self.objects[buffer]

    cdef object array(self, str flavour, object buffer, Layout layout, Py_ssize_t offset):
        if buffer < len(self.arrays):
            base = self.values[self.arrays[buffer]]
            is_as_given = isinstance(base, Tensor) == (flavour == OURS)
            if is_as_given and not offset and is_alike(base, layout):
                return base
        elif layout.dense and len(self.uses(buffer)) == 1:
            return copy_of(self.contents(buffer, layout, offset), flavour)
        else:
            base = self.base(buffer, layout)
        if isinstance(base, Tensor):
            return make_view(base, layout, offset)
        view = memory.view_of(base, layout, offset)
        return share_array(view) if flavour == OURS else view

    def stand_in(self, key, made):
        """Have this object be the number or the array with this `key_of`."""
        self.objects[key] = made

    cpdef tuple key_of(self, object value):
        if type(value) is Number:
            return value.flavour, value.operand
        return (value.flavour, *self.where(value))

    cpdef object made(self, object value):
        kind = type(value := self.chosen(value))
        if kind is Number:
            operand = value.operand
            if value.flavour == PYTHON:
                return self.whole(operand) if operand.type == "i8" else self.scalar(operand).item()
            if self.objects and (key := self.key_of(value)) in self.objects:
                return self.objects[key]
            scalar = self.scalar(operand)
            return own_scalar(scalar) if value.flavour == OURS else scalar
        if kind is Array:
            if (key := self.key_of(value)) not in self.objects:
                self.objects[key] = self.array(key[0], key[1], key[2], key[3])
            return self.objects[key]
        if kind is Live:
            return self.objects[value.operand]
        if step := getattr(value, "step", None):
            return self.values[step]
        if kind is not Pack:
            return getattr(value, "value", None)
        items = [self.made(each) for each in value.items]
        if value.form in ("range", "slice"):
            return (range if value.form == "range" else slice)(*items)
        return forms[value.form](items) if value.form in forms else Walk(value.form, (*items,))

    def variables(self, dict names not None):
        return {name: self.made(x) for name, x in names.items() if self.chosen(x) is not UNSEEN}
