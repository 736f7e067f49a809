"""Plain values: those that never change, and whose identity means nothing."""

from libc.string cimport memcpy

import sys
from datetime import date, timedelta

import numpy

cdef enum:
    DEEPEST = 20

cdef object generic = numpy.generic, record = numpy.void, dtype = numpy.dtype


cpdef object token_of(object value, int depth=0):
    """Equal only for values that act alike, which 1, 1.0 and True, or 0.0 and -0.0, do not. None if
    the value is not plain."""
    cdef double number
    cdef long long bits
    kind = type(value)
    if kind is str or kind is int:
        return value
    if kind is float:
        number = value
        memcpy(&bits, &number, sizeof(bits))
        return kind, bits
    if kind is bool or kind is bytes or value is None or value is ... or value is NotImplemented:
        return kind, value
    if isinstance(value, generic):
        return None if isinstance(value, record) else (value.dtype, value.tobytes())
    if isinstance(value, dtype):
        return kind, value
    if kind is slice or kind is range:
        return tokens_of(kind, (value.start, value.stop, value.step), depth)
    if kind is complex:
        return tokens_of(kind, (value.real, value.imag), depth)
    if kind is tuple or kind is frozenset:
        return tokens_of(kind, value, depth)
    decimal = getattr(sys.modules.get("decimal"), "Decimal", None)
    return (kind, repr(value)) if kind is decimal or kind is date or kind is timedelta else None


cdef object tokens_of(object kind, object items, int depth):
    tokens = [kind]
    for item in items:
        token = token_of(item, depth + 1) if depth < DEEPEST else None
        if token is None:
            return None
        tokens.append(token)
    return tuple(tokens)
