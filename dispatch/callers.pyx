"""Tells keyfuse's own Python code from its users'. Cython code has no frames, so it counts as
whichever Python code called it."""

from cpython.dict cimport PyDict_GetItemWithError
from cpython.object cimport PyObject

import sys

cdef extern from "Python.h":
    PyObject* PyEval_GetGlobals() noexcept

cdef tuple OURS = ("dispatch", "functionalize", "fusers", "ops")
cdef dict verdicts = {}
cdef object last_package = None
cdef bint last_is_ours = False


cdef bint is_ours(object namespace) except -1:
    global last_package, last_is_ours
    cdef PyObject* found = PyDict_GetItemWithError(namespace, "__package__")
    if found == NULL or type(<object>found) is not str:
        return False
    if <object>found is not last_package:
        package = <object>found
        verdict = verdicts.get(package)
        if verdict is None:
            verdict = verdicts[package] = package.partition(".")[0] in OURS
        last_package, last_is_ours = package, verdict
    return last_is_ours


cpdef bint called_by_user() except -1:
    """Whether the Python code that is running is not keyfuse's."""
    cdef PyObject* namespace = PyEval_GetGlobals()
    return namespace == NULL or not is_ours(<object>namespace)


def calling_module():
    """The name of the module whose Python code is running, or None."""
    cdef PyObject* namespace = PyEval_GetGlobals()
    return None if namespace == NULL else (<dict>namespace).get("__name__")


def users_frame():
    """The innermost frame that is not keyfuse's, or None."""
    frame = None if PyEval_GetGlobals() == NULL else sys._getframe()
    while frame is not None and is_ours(frame.f_globals):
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
