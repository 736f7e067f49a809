"""Stand-ins for functions that would misjudge a tensor, or lose its gradient.

They lie in the inner loops of plain Python code, where they must add little, and no frame.
"""

from cpython.method cimport PyMethod_Check, PyMethod_GET_SELF

from dispatch.data.dtypes cimport is_number
from dispatch.data.scalars cimport as_numbers, scalar_code
from dispatch.tensor cimport Tensor

import builtins
from functools import partial

import numpy

ARRAY = numpy.empty(1)
cdef object IS_INSTANCE = builtins.isinstance

# By the address of what they stand for, which need not be hashable. They keep it alive.
cdef dict for_functions = {}
cdef dict for_methods = {}


cdef class StandIn:
    """Calls `plain`, unless an argument is a tensor: then it calls `special(plain, ...)`. With
    `looks_inside`, that goes for any argument but a number."""

    cdef readonly object __wrapped__
    cdef object special
    cdef bint looks_inside
    cdef dict __dict__

    def __init__(self, plain, special, bint looks_inside=False):
        self.__wrapped__, self.special, self.looks_inside = plain, special, looks_inside

    def __call__(self, /, *args, **options):
        for item in args:
            if isinstance(item, Tensor) or (
                self.looks_inside and not is_number(item) and scalar_code(item) < 0
            ):
                return as_numbers(self.special(self.__wrapped__, *args, **options))
        return self.__wrapped__(*args, **options)

    def __eq__(self, other):
        return other is self or other is self.__wrapped__

    def __hash__(self):
        return hash(self.__wrapped__)

    def __reduce__(self):
        return self.__qualname__

    def __repr__(self):
        return repr(self.__wrapped__)


cdef class Test(StandIn):
    """For `isinstance` and `hasattr`. A tensor other than a scalar is an instance of what an array
    is, too."""

    def __call__(self, /, *args, **options):
        if len(args) != 2 or options or not isinstance(args[0], Tensor):
            return self.__wrapped__(*args, **options)
        if (<Tensor>args[0]).scalar:
            return self.special(self.__wrapped__, *args)
        return self.__wrapped__(*args) or (
            self.__wrapped__ is IS_INSTANCE and isinstance(ARRAY, args[1])
        )


def stand_in_for_test(plain, for_scalars):
    for_functions[<size_t><void*>plain] = Test(plain, for_scalars)


def stand_in_for(plain, special, bint looks_inside=False):
    for_functions[<size_t><void*>plain] = StandIn(plain, special, looks_inside)


def stand_in_for_method(str name, special):
    """`special` gets the bound method of a tensor, and then its arguments."""
    for_methods[name] = special


def callee(function):
    """What redirected code calls where it says `function(...)`."""
    found = for_functions.get(<size_t><void*>function)
    if found is not None:
        return found
    if PyMethod_Check(function) and isinstance(<object>PyMethod_GET_SELF(function), Tensor):
        found = for_methods.get(function.__name__)
    return function if found is None else partial(found, function)
