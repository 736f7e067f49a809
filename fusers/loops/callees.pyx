"""Gives what a twin should call in place of a function. It is asked on every call."""

cimport cython
from cpython.method cimport PyMethod_Check, PyMethod_GET_FUNCTION, PyMethod_GET_SELF
from cpython.object cimport Py_TPFLAGS_HEAPTYPE, Py_TYPE, PyObject

from functools import partial

from dispatch.autograd.functional import Transformed

cdef extern from "Python.h":
    bint PyFunction_Check(object item)
    PyObject* PyFunction_GetCode "PyFunction_GET_CODE"(object function)
    PyObject* PyFunction_GetGlobals "PyFunction_GET_GLOBALS"(object function)
    PyObject* PyFunction_GetDefaults "PyFunction_GET_DEFAULTS"(object function)
    PyObject* PyFunction_GetKwDefaults "PyFunction_GET_KW_DEFAULTS"(object function)
    PyObject* PyFunction_GetClosure "PyFunction_GET_CLOSURE"(object function)
    object PyMethod_New(object function, object owner)
    object PyFunction_New(object code, object names)
    int PyFunction_SetDefaults(object function, object defaults) except -1
    int PyFunction_SetKwDefaults(object function, object defaults) except -1
    int PyFunction_SetClosure(object function, object closure) except -1

cdef enum:
    MOST_KEPT = 256
    RECENT = 31


cdef inline object or_none(PyObject* item):
    return None if item == NULL else <object>item


cdef class Callees:
    """A subclass gives `code_for(function)`: that of its twin, or None."""

    # By its address, each code that has been met, its twin's, and the last twin if that can serve
    # again: Python calls a function sooner the second time.
    cdef dict met
    # Some of those entries, by bits of the address.
    cdef list recent

    def __cinit__(self):
        self.met, self.recent = {}, [None] * RECENT

    @cython.binding(False)
    def of(self, function, /):
        return self.twin(function)

    cdef object twin(self, object function):
        if PyFunction_Check(function):
            return self.of_function(function)
        if PyMethod_Check(function):
            plain = <object>PyMethod_GET_FUNCTION(function)
            if (inner := self.twin(plain)) is plain:
                return function
            return PyMethod_New(inner, <object>PyMethod_GET_SELF(function))
        if type(function) is partial:
            if (inner := self.twin(function.func)) is function.func:
                return function
            return partial(inner, *function.args, **function.keywords)
        is_in_python = Py_TYPE(function).tp_flags & Py_TPFLAGS_HEAPTYPE
        return self.of_object(function) if is_in_python else function

    cdef object of_function(self, object function):
        cdef PyObject* code = PyFunction_GetCode(function)
        cdef size_t place = (<size_t>code >> 4) % RECENT
        cdef list found = <list>self.recent[place]
        if found is None or <PyObject*>found[0] != code:
            if (found := self.met.get(<size_t>code)) is None:
                if len(self.met) == MOST_KEPT:
                    self.met.clear()
                found = self.met[<size_t>code] = [<object>code, self.code_for(function), None]
            self.recent[place] = found
        if found[1] is None:
            return function
        if (twin := found[2]) is not None and (
            PyFunction_GetGlobals(twin) == PyFunction_GetGlobals(function)
            and PyFunction_GetDefaults(twin) == PyFunction_GetDefaults(function)
            and PyFunction_GetKwDefaults(twin) == PyFunction_GetKwDefaults(function)
        ):
            return twin
        twin = PyFunction_New(found[1], <object>PyFunction_GetGlobals(function))
        PyFunction_SetDefaults(twin, or_none(PyFunction_GetDefaults(function)))
        PyFunction_SetKwDefaults(twin, or_none(PyFunction_GetKwDefaults(function)))
        PyFunction_SetClosure(twin, or_none(PyFunction_GetClosure(function)))
        found[2] = twin if PyFunction_GetClosure(function) == NULL else None
        return twin

    cdef object of_object(self, object function):
        kind = type(function)
        if issubclass(kind, Transformed):
            if (inner := self.twin(function.__wrapped__)) is function.__wrapped__:
                return function
            twin = object.__new__(kind)
            vars(twin).update(vars(function), __wrapped__=inner)
            return twin
        method = kind.__dict__.get("__call__")
        inner = self.of_function(method) if PyFunction_Check(method) else method
        return function if inner is method else PyMethod_New(inner, function)
