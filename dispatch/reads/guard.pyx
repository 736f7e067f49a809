"""Walks the paths that a function read, and tests what lies on them now. No Python code runs."""

cimport cython
cimport numpy as cnp
from cpython.dict cimport PyDict_GetItemWithError
from cpython.object cimport PyObject
from libc.string cimport memcmp

from dispatch.reads.values cimport token_of
from dispatch.tensor cimport Tensor

from collections import OrderedDict, deque
from types import FunctionType, MappingProxyType

cnp.import_array()

cdef extern from "Python.h":
    object PyObject_GenericGetDict(object item, void* context)
    PyObject* PyFunction_GET_CODE(object function) noexcept
    PyObject* PyFunction_GET_GLOBALS(object function) noexcept
    PyObject* PyFunction_GET_CLOSURE(object function) noexcept
    PyObject* PyCell_GET(object cell) noexcept

cdef enum:
    FEW = 32

cdef object missing = object(), function_type = FunctionType
MISSING = missing


cpdef enum Access:
    ROOT
    FIXED
    ITEM
    INDEX
    ATTRIBUTE
    OWN_NAMES
    SLOT
    CELL
    CONTENTS


# What is expected:
cpdef enum Test:
    ANY
    EQUAL  # a plain value, and its token
    SAME  # the object itself
    ALIVE  # a weak reference to it
    ALIAS  # the number of the step that found it first
    KIND  # its type
    FUNCTION  # its code and its globals
    LENGTH  # that of a list or a tuple
    LACKS  # names that a dict does not have
    TENSOR
    ARRAY  # a copy, and the strides


cdef object contents(object container):
    """The items, or the keys and values, without calling anything that a subclass overrides."""
    if isinstance(container, (list, tuple)):
        return container
    if type(container) is dict:
        items = []
        for key, value in (<dict>container).items():
            items.append(key)
            items.append(value)
        return items
    for kind in (OrderedDict, dict, MappingProxyType):
        if isinstance(container, kind):
            return [each for pair in kind.items(container) for each in pair]
    for kind in (set, frozenset, deque):
        if isinstance(container, kind):
            return list(kind.__iter__(container))


cdef bint has_elements(cnp.ndarray array, cnp.ndarray copy, tuple strides) except -1:
    if array.descr != copy.descr or not cnp.PyArray_SAMESHAPE(array, copy):
        return False
    if (<object>array).strides != strides:
        return False
    if cnp.PyArray_ISONESEGMENT(array):
        return not memcmp(array.data, copy.data, cnp.PyArray_NBYTES(array))
    return array.tobytes() == copy.tobytes()


cdef bint lacks(dict names, set absent) except -1:
    if len(names) < len(absent):
        return absent.isdisjoint(names)
    for name in absent:
        if name in names:
            return False
    return True


@cython.final
cdef class Step:
    """Reaches an object from the one that the step `parent` found."""

    cdef readonly Py_ssize_t parent
    cdef readonly Access access
    cdef readonly object key
    cdef public Test test
    cdef public object expected

    def __init__(self, Py_ssize_t parent, Access access, key):
        self.parent, self.access, self.key = parent, access, key

    cpdef object fetch(self, list roots, list found):
        cdef PyObject* item
        if self.access == FIXED:
            return self.key
        if self.access == ROOT:
            return roots[self.key]
        source = found[self.parent]
        if self.access == ITEM:
            item = PyDict_GetItemWithError(source, self.key)
        elif self.access == CELL:
            item = PyCell_GET((<tuple>PyFunction_GET_CLOSURE(source))[self.key])
        elif self.access == INDEX:
            return (<list>source)[self.key] if isinstance(source, list) else (
                (<tuple>source)[self.key]
            )
        elif self.access == OWN_NAMES:
            return PyObject_GenericGetDict(source, NULL)
        elif self.access == CONTENTS:
            return contents(source)
        else:
            try:
                return self.key.__get__(source) if self.access == SLOT else (
                    getattr(source, self.key)
                )
            except AttributeError:
                return missing
        return missing if item == NULL else <object>item

    cdef bint passes(self, object item, list found) except -1:
        expected = self.expected
        if self.test == SAME:
            return item is expected
        if self.test == ANY:
            return True
        if self.test == EQUAL:
            return item is (<tuple>expected)[0] or token_of(item) == (<tuple>expected)[1]
        if self.test == KIND:
            return type(item) is expected
        if self.test == TENSOR:
            return isinstance(item, Tensor)
        if self.test == FUNCTION:
            return (
                type(item) is function_type
                and <object>PyFunction_GET_CODE(item) is (<tuple>expected)[0]
                and <object>PyFunction_GET_GLOBALS(item) is (<tuple>expected)[1]
            )
        if self.test == ALIVE:
            return item is expected() is not None
        if self.test == ALIAS:
            return item is found[expected]
        if self.test == LENGTH:
            return (len(<list>item) if isinstance(item, list) else len(<tuple>item)) == expected
        if self.test == LACKS:
            return lacks(<dict>item, expected)
        return cnp.PyArray_CheckExact(item) and has_elements(item, expected[0], expected[1])


cdef inline bint has_identity(Step step) noexcept:
    """Whether the step takes any object of a kind, which `is` could tell from another."""
    return step.test == KIND or step.test == FUNCTION or step.test == ARRAY


@cython.final
cdef class Guard:
    def __init__(self, list steps not None):
        self.steps = steps
        self.distinct = [number for number, step in enumerate(steps) if has_identity(<Step?>step)]

    cdef Py_ssize_t walk(self, list roots, list found, list tensors) except -2:
        """The number of the first step that fails, or -1."""
        cdef Step step
        for step in self.steps:
            item = step.fetch(roots, found)
            if not step.passes(item, found):
                return len(found)
            found.append(item)
            if step.test == TENSOR:
                tensors.append(item)
        return -1

    cdef bint are_distinct(self, list found) except -1:
        cdef Py_ssize_t count = len(self.distinct), first, second
        cdef PyObject* items[FEW]
        if count > FEW:
            return count == len({<size_t><PyObject*>found[number] for number in self.distinct})
        for first in range(count):
            item = found[<Py_ssize_t>self.distinct[first]]
            items[first] = <PyObject*>item
            for second in range(first):
                if items[first] == items[second]:
                    return False
        return True

    cpdef list check(self, list roots, list tensors):
        """What each step finds, or None if the function might now do otherwise. The tensors among
        that are added to `tensors`."""
        cdef list found = []
        return found if self.walk(roots, found, tensors) < 0 and self.are_distinct(found) else None

    def first_change(self, list roots, list before):
        """The first step that fails, or that finds another object than it did `before`."""
        cdef list found = []
        cdef Py_ssize_t number, failed = self.walk(roots, found, [])
        cdef Step step
        for number in range(len(found)):
            step = self.steps[number]
            if (has_identity(step) or step.test == TENSOR) and found[number] is not before[number]:
                return number
        return None if failed < 0 else failed
