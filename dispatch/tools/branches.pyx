"""The walks of trees.py that need no structure. Each call that goes to NumPy makes a few."""

from cpython.ref cimport PyObject

from collections import OrderedDict, deque

cdef extern from "Python.h":
    int Py_EnterRecursiveCall(const char* where) except -1
    void Py_LeaveRecursiveCall() noexcept

CONSTANTS = (bool, int, float, complex, str, type(None))

cdef object ordered_dict = OrderedDict, queue = deque


cdef inline bint is_constant(object item) noexcept:
    kind = type(item)
    return (
        kind is float or kind is int or kind is str or kind is bool or kind is complex
        or item is None
    )


cpdef bint is_branch(object tree) except -1:
    kind = type(tree)
    if kind is tuple or kind is list or kind is dict or kind is ordered_dict:
        return True
    return isinstance(tree, tuple) and hasattr(kind, "_fields")


cdef inline bint is_container(object item) except -1:
    return is_branch(item) or type(item) is queue


cdef inline object children(object branch):
    return branch.values() if isinstance(branch, dict) else branch


def objects_in(tree, is_branch=None):
    """The leaves that are not constants, in no fixed order, however deep or circular the tree."""
    cdef list waiting = [tree], found = []
    cdef set seen = set()
    while waiting:
        item = waiting.pop()
        if not (is_container(item) if is_branch is None else is_branch(item)):
            if not is_constant(item):
                found.append(item)
        elif <size_t><PyObject*>item not in seen:
            seen.add(<size_t><PyObject*>item)
            for child in children(item):
                if not is_constant(child):
                    waiting.append(child)
    return iter(found)


cpdef object mapped(object function, object tree):
    """The tree with `function` applied to its leaves. It must leave constants as they are.

    A branch in which nothing changes stays the very same object, which matters to an array of
    objects.
    """
    if not is_container(tree):
        return function(tree)
    cdef list items = None
    cdef Py_ssize_t place
    old = children(tree)
    Py_EnterRecursiveCall(" in nested arguments")
    try:
        for place, each in enumerate(old):
            new = each if is_constant(each) else mapped(function, each)
            if new is not each:
                items = items or list(old)
                items[place] = new
    finally:
        Py_LeaveRecursiveCall()
    if items is None:
        return tree
    kind = type(tree)
    if isinstance(tree, dict):
        return kind(zip(tree, items))
    return kind(*items) if hasattr(kind, "_fields") else kind(items)
