"""NumPy's floating-point error state: whether the user is listening, and working in silence."""

cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.ref cimport Py_DECREF

import contextvars

import numpy

from dispatch.data.numpy_memory import use_pool

cnp.import_array()
cnp.import_umath()

cdef extern from "Python.h":
    int PyContextVar_Get(object variable, PyObject* default, PyObject** value) except -1
    object PyContextVar_Set(object variable, object value)
    int PyContextVar_Reset(object variable, object token) except -1
    bint PyContext_CheckExact(object candidate)
    int PyContext_Enter(object context) except -1
    int PyContext_Exit(object context) except -1

cdef extern from "numpy/ufuncobject.h":
    int PyUFunc_GiveFloatingpointErrors(const char* name, int flags) except -1


def _quiet_setting():
    """NumPy's context variable for `errstate`, and its value with every warning off."""
    with numpy.errstate(all="ignore"):
        (setting,) = contextvars.copy_context().items()
    return setting


# Using the variable directly costs a tenth of `numpy.errstate` and `numpy.geterr`.
cdef object variable, quiet
variable, quiet = contextvars.Context().run(_quiet_setting)
cdef object default = contextvars.Context().run(variable.get)

cdef frozenset LENIENT = frozenset({"ignore", "warn"})
cdef object last_setting = quiet
cdef bint last_is_strict = False
cdef list quiet_contexts = [], libraries = []


cpdef bint is_strict() except -1:
    """Whether `errstate` or `seterr` asks for more than a warning on some error."""
    global last_setting, last_is_strict
    cdef PyObject* found
    PyContextVar_Get(variable, NULL, &found)
    setting = <object>found
    Py_DECREF(setting)
    if setting is default or setting is quiet:
        return False
    if setting is last_setting:
        return last_is_strict
    cdef bint verdict = not LENIENT.issuperset(numpy.geterr().values())
    last_is_strict = verdict
    last_setting = setting
    return verdict


def ask_also(is_library_strict):
    """Add another library's error state to those that a replayed trace must not bypass."""
    libraries.append(is_library_strict)


cpdef bint is_any_strict() except -1:
    for is_library_strict in libraries:
        if is_library_strict():
            return True
    return is_strict()


def report(str name, int flags):
    """Raise, call, log or warn as NumPy does when the function `name` has set these flags."""
    PyUFunc_GiveFloatingpointErrors(name.encode(), flags)


cdef object enter_quiet():
    """Turn NumPy's floating-point warnings off. The result is for `leave_quiet`."""
    return PyContextVar_Set(variable, quiet)


cdef object enter_isolated():
    """A quicker `enter_quiet`, for code that needs none of the caller's context variables.
    NumPy then also allocates from the pool."""
    if quiet_contexts:
        context = quiet_contexts.pop()
    else:
        context = contextvars.Context()
        context.run(variable.set, quiet)
        context.run(use_pool)
    PyContext_Enter(context)
    return context


def quietly(function, /, *args, **options):
    """Call it with no floating-point warnings, unless the user asks for more than a warning."""
    if is_strict():
        return function(*args, **options)
    token = enter_quiet()
    try:
        return function(*args, **options)
    finally:
        leave_quiet(token)


cdef int leave_quiet(object token) except -1:
    if not PyContext_CheckExact(token):
        return PyContextVar_Reset(variable, token)
    PyContext_Exit(token)
    quiet_contexts.append(token)
    return 0
