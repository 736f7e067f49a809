"""The plainest way to write a call, which is the only one that a direct way need know.

    zeros(shape=(2, 3), dtype=int, order="C")       zeros((2, 3), int)
    array(x, copy=True)                             array(x)
"""

cimport cython

import inspect

cdef object MISSING = inspect.Parameter.empty


cdef inline bint is_default(object given, object default) except -1:
    return given is default or type(given) is type(default) is str and given == default


@cython.final
cdef class Spelling:
    """For the calls of a Python `function`. Its signature is read at the first with a keyword."""

    def __init__(self, function):
        self.function = function

    cdef int read_signature(self) except -1:
        names, keywords = [], {}
        for each in inspect.signature(self.function, follow_wrapped=False).parameters.values():
            if each.kind is each.POSITIONAL_ONLY:
                names.append(None)
            elif each.kind is each.POSITIONAL_OR_KEYWORD:
                keywords[each.name] = len(names), each.default
                names.append(each.name)
            elif each.kind is each.KEYWORD_ONLY:
                keywords[each.name] = -1, each.default
        self.names, self.keywords = tuple(names), keywords
        return 0

    cdef tuple plainest(self, tuple args, dict options):
        """The arguments and options, with no default spelled out, and by position as far as they
        go. None if that changes nothing. A keyword that the function would refuse stays."""
        if self.keywords is None:
            self.read_signature()
        cdef dict rest = {}
        cdef Py_ssize_t position, count = len(args)
        for name, given in options.items():
            position, default = <tuple>self.keywords.get(name, (0, MISSING))
            if default is MISSING or 0 <= position < count or not is_default(given, default):
                rest[name] = given
        while rest and len(args) < len(self.names) and self.names[len(args)] in rest:
            args += (rest.pop(self.names[len(args)]),)
        return None if len(rest) == len(options) else (args, rest)
