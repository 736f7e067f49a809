"""Tells keyfuse's own Python code from its users'. Cython code has no frames, so it counts as
whichever Python code called it."""

from cpython.dict cimport PyDict_GetItemWithError
from cpython.object cimport PyObject

import sys

cdef extern from "Python.h":
    PyObject* PyEval_GetGlobals() noexcept

cdef enum Caller:
    USER, OURS, ARRAY_LIBRARY

cdef dict by_top_package = dict.fromkeys(("dispatch", "functionalize", "fusers", "ops"), OURS)
# The home of `call_for_user`, whose frame passes for a user's.
cdef str FOR_USERS = "dispatch.tools.user_calls"
cdef dict verdicts = {}
cdef object last_package = None
cdef Caller last_caller = USER


cdef int caller_in(object namespace) except -1:
    global last_package, last_caller
    cdef PyObject* found = PyDict_GetItemWithError(namespace, "__package__")
    if found == NULL or type(<object>found) is not str:
        return USER
    if <object>found is not last_package:
        package = <object>found
        caller = verdicts.get(package)
        if caller is None:
            caller = verdicts[package] = by_top_package.get(package.partition(".")[0], USER)
        last_package, last_caller = package, caller
    return last_caller


cpdef bint called_by_user() except -1:
    """Whether the Python code that is running is not keyfuse's."""
    cdef PyObject* namespace = PyEval_GetGlobals()
    return namespace == NULL or caller_in(<object>namespace) != OURS


cdef bint caller_takes_numbers() except -1:
    cdef PyObject* namespace = PyEval_GetGlobals()
    return namespace == NULL or caller_in(<object>namespace) == USER


def note_array_library():
    """If array-api-compat is asking for a namespace, have the library that uses it given 0-d
    tensors from now on. It takes any scalar of NumPy's for an array of another namespace."""
    global last_package
    frame, is_compat = users_frame(), False
    while frame is not None and "array_api_compat" in str(frame.f_globals.get("__name__")):
        frame, is_compat = frame.f_back, True
    package = frame.f_globals.get("__package__") if is_compat and frame is not None else None
    if package and package.partition(".")[0] not in by_top_package:
        by_top_package[package.partition(".")[0]] = ARRAY_LIBRARY
        verdicts.clear()
        last_package = None


def calling_module():
    """The name of the module whose Python code is running, or None."""
    cdef PyObject* namespace = PyEval_GetGlobals()
    return None if namespace == NULL else (<dict>namespace).get("__name__")


def users_frame():
    """The innermost frame that is not keyfuse's, or None."""
    frame = None if PyEval_GetGlobals() == NULL else sys._getframe()
    while frame is not None and (
        caller_in(frame.f_globals) == OURS or frame.f_globals.get("__name__") == FOR_USERS
    ):
        frame = frame.f_back
    return frame


def users_line():
    """That frame's file, line number and source."""
    import linecache

    frame = users_frame()
    if frame is None:
        return "?"
    file, number = frame.f_code.co_filename, frame.f_lineno
    return f"{file}:{number}: {linecache.getline(file, number).strip()}"
