"""The way to each thing that a loop reads from Python, and the test that it is of the same kind.

Each input is a step from an earlier one. In a method, `self.u[i] * DT` takes these:

    1  the local `self`       an instance of Solver
    2  the attribute `u` of 1 a dense float64 tensor with one axis
    3  the global `DT` of 0   a float

Step 0 is the function itself. Sizes and values are no part of a kind: one compile serves all.
"""

cimport cython
cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow

from dispatch.data.scalars cimport is_own_scalar, scalar_code
from dispatch.layout cimport Layout
from dispatch.state cimport AUTOGRAD, TRANSFORM, routed
from dispatch.tensor cimport Tensor

import types
from collections import namedtuple
from operator import attrgetter

import numpy

from dispatch.data.dtypes import code_of
from dispatch.data.sharing import is_holdable
from dispatch.tensor import is_readonly, is_scalar
from fusers.loops.memory import keys_beyond_cpu
from fusers.loops.sources import drawn_by
from fusers.loops.terms import DEEPEST, ELSEWHERE, NUMPY, OURS, PYTHON, TOO_LARGE
from fusers.loops.walks import Walk

cnp.import_array()

cpdef enum:
    MOST_ITEMS = 32

cdef enum:
    # A list is sampled at so many places.
    SAMPLES = 3

MISSING = object()
ArrayKind = namedtuple(
    "ArrayKind",
    "flavour type ones is_unit is_ordered is_dense is_writable is_active is_transformed",
)
NumberKind = namedtuple("NumberKind", "flavour type is_active is_transformed", defaults=[False] * 2)
# An array or a tensor that compiled code must not touch.
Foreign = namedtuple("Foreign", "reason")
# A Python integer that has 64 bits and no sign.
WIDE = NumberKind(PYTHON, "u8")

cdef object missing = MISSING, new_tuple = tuple.__new__, memmap = numpy.memmap
cdef object function_type = types.FunctionType, module_type = types.ModuleType
cdef object built_in_type = types.BuiltinFunctionType, method_type = types.MethodType
cdef dict tags = {
    code_of(numpy.dtype(tag)): tag for tag in "b1 i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()
}


def local(names, name):
    return names.get(name, missing)


def global_name(function, name):
    found = function.__globals__.get(name, missing)
    return function.__builtins__.get(name, missing) if found is missing else found


def cell(function, place):
    try:
        return function.__closure__[place].cell_contents
    except ValueError:
        return missing


def attribute(owner, name):
    return getattr(owner, name, missing)


def class_attribute(owner, name):
    return getattr(type(owner), name, missing)


def item(owner, key):
    return owner.get(key, missing) if isinstance(owner, dict) else owner[key]


def from_numpy(function, name):
    return attrgetter(name)(numpy)


def part(walk, place):
    return walk.items[place]


cdef class Test:
    """A kind that is not found by `kind_of`, and knows for itself what it `accepts`."""

    cdef bint accepts(self, object value, list earlier) except -1:
        raise NotImplementedError


@cython.final
cdef class Again(Test):
    """The very object that an earlier step gave, as the `__self__` of `self.step` is."""

    cdef readonly Py_ssize_t step

    def __init__(self, step):
        self.step = step

    cdef bint accepts(self, object value, list earlier) except -1:
        return value is earlier[self.step]


@cython.final
cdef class Holding(Test):
    """A list or a text that is read where it lies. `seen` has the types that it may hold, each with
    its depth. Only a few items are looked at, since compiled code checks each one that it reads."""

    cdef readonly object type
    cdef readonly set seen

    def __init__(self, type):
        self.type, self.seen = type, set()

    cdef bint accepts(self, object value, list earlier) except -1:
        return type(value) is self.type and self.has_seen(value, 0)

    cdef bint has_seen(self, object items, int depth) except -1:
        cdef Py_ssize_t sample, count
        if (type(items) is not list and type(items) is not tuple) or depth == DEEPEST:
            return True
        count = len(items)
        for sample in range(SAMPLES if count else 0):
            each = items[sample * (count - 1) // (SAMPLES - 1)]
            if (depth, type(each)) not in self.seen or not self.has_seen(each, depth + 1):
                return False
        return True


@cython.final
cdef class Same:
    """Equal only for the very same object, whatever that says of equality."""

    cdef object value

    def __init__(self, value):
        self.value = value

    def __eq__(self, other):
        return type(other) is Same and (<Same>other).value is self.value

    def __hash__(self):
        return id(self.value)


cdef object array_kind(flavour, Layout layout, bint writable, bint active, bint transformed):
    cdef bint is_ordered = True, is_unit = layout.contiguous
    cdef Py_ssize_t step, last = 0
    cdef int axis
    if not layout.contiguous:
        for axis in range(layout.ndim):
            if layout.dims[axis] > 1 and (step := abs(layout.steps[axis])):
                is_ordered, last = is_ordered and not 0 < last < step, step
        is_unit = layout.steps[layout.ndim - 1] == layout.itemsize
        writable = writable and not layout.overlaps_itself()
    ones = tuple([layout.dims[axis] == 1 for axis in range(layout.ndim)])
    return new_tuple(ArrayKind, (
        flavour, tags[layout.code], ones, is_unit, is_ordered, layout.contiguous, writable, active,
        transformed,
    ))


cdef object tensor_kind(Tensor tensor):
    cdef long keys = keys_beyond_cpu(tensor)
    if keys < 0:
        return Foreign(ELSEWHERE)
    cdef bint is_active = routed(keys) & keys & AUTOGRAD != 0
    cdef bint is_transformed = keys & TRANSFORM != 0
    if not is_scalar(tensor):
        return array_kind(OURS, tensor.layout, not is_readonly(tensor), is_active, is_transformed)
    if keys & AUTOGRAD and not is_active:
        return Foreign("under no_grad, it reads a number that has a gradient")
    tag = tags[tensor.layout.code]
    return NumberKind(NUMPY if tag == "b1" else OURS, tag, is_active, is_transformed)


cdef inline bint is_narrow(object number) except -1:
    cdef int overflow
    PyLong_AsLongLongAndOverflow(number, &overflow)
    return not overflow


cdef object sequence_kind(object items):
    if items and (type(items) is list or len(items) > MOST_ITEMS):
        first = type(items[0])
        if first is float or first is int:
            for each in items:
                if type(each) is not first or (first is int and not is_narrow(each)):
                    break
            else:
                return "numbers", first
    return ("items", type(items), len(items)) if len(items) <= MOST_ITEMS else type(items)


cpdef object kind_of(object value):
    """All that compiled code assumes of a value."""
    kind = type(value)
    if kind is int:
        return kind if is_narrow(value) else WIDE if 0 < value < 2**64 else Foreign(TOO_LARGE)
    if kind is float or kind is bool or kind is complex:
        return kind
    if kind is module_type or kind is type:
        return value
    if isinstance(value, Tensor):
        return tensor_kind(value)
    if cnp.PyArray_CheckExact(value) or kind is memmap:
        if not is_holdable(value):
            return Foreign(f"an array of {value.dtype} is not one that a tensor could hold")
        layout = Layout(value.shape, value.dtype, value.strides)
        return array_kind(NUMPY, layout, cnp.PyArray_ISWRITEABLE(value), False, False)
    if kind is range:
        return (kind,)
    if kind is Walk:
        return Walk, value.form, len(value.items)
    if kind is function_type:
        return value.__code__, len(value.__defaults__ or ())
    if (code := scalar_code(value)) >= 0:
        return new_tuple(
            NumberKind, (OURS if is_own_scalar(value) else NUMPY, tags[code], False, False)
        )
    if kind is tuple or kind is list or (isinstance(value, tuple) and hasattr(kind, "_fields")):
        return sequence_kind(value)
    if kind is str or isinstance(value, cnp.dtype):
        return kind, value
    if (kind is method_type or kind is built_in_type) and (draw := drawn_by(value)):
        return "draw", type(value.__self__), draw.name
    if kind is built_in_type:
        return value
    if value is missing or isinstance(value, (module_type, type)):
        return Same(value)
    if callable(value) and str(kind.__module__).partition(".")[0] in ("numpy", "ops", "dispatch"):
        return Same(value)
    return (kind,)


def follow(list steps, function, names):
    """Each step's value, or None if one is of another kind."""
    cdef list values = [function]
    cdef Py_ssize_t parent
    for step in steps:
        parent, access, key, kind = <tuple>step
        value = access(names if parent < 0 else values[parent], key)
        if isinstance(kind, Test):
            if not (<Test>kind).accepts(value, values):
                return None
        elif kind is WIDE:
            if type(value) is not int or not 0 <= value < 2**64:
                return None
        elif kind_of(value) != kind:
            return None
        values.append(value)
    return values
