"""A call taken apart: its arrays, and the key of the traces that might serve it."""

cimport cython
cimport numpy as cnp
from cpython.ref cimport PyObject
from cpython.weakref cimport PyWeakref_NewRef

from dispatch.data.dtypes cimport native_code
from dispatch.kernels.errstate cimport is_any_strict
from dispatch.levels cimport innermost, open_levels
from dispatch.operators cimport table_changes
from dispatch.data.scalars cimport boxed, is_own_scalar
from dispatch.reads.values cimport token_of
from dispatch.state cimport AUTOGRAD, DEFAULTS, is_excluded, routed
from dispatch.tensor cimport Tensor
from dispatch.tools.attending cimport attendants, attendants_alive
from functionalize.arguments cimport grouped

import numpy

from dispatch.tools.trees import is_branch
from fusers.compiled.arrays import Borrowed

cnp.import_array()

cdef enum:
    DEEPEST = 100

cdef object memmap = numpy.memmap


@cython.final
cdef class Identity:
    """Stands for one object in a key, without keeping it alive if that can be helped."""

    cdef size_t address
    cdef object held, reference

    def __hash__(self):
        return self.address >> 4

    def __eq__(self, other):
        if type(other) is not Identity or (<Identity>other).address != self.address:
            return False
        return self is other or self.is_alive() and (<Identity>other).is_alive()

    cdef bint is_alive(self) except -1:
        return self.reference is None or self.reference() is not None


cdef Identity identity_of(object target):
    cdef Identity identity = Identity.__new__(Identity)
    identity.address = <size_t><PyObject*>target
    try:
        identity.reference = PyWeakref_NewRef(target, None)
    except TypeError:
        identity.held = target
    return identity


cpdef bint is_borrowable(object item) except -1:
    """Whether it is a NumPy array that a tensor can stand for."""
    if not cnp.PyArray_CheckExact(item) and type(item) is not memmap:
        return False
    return native_code((<cnp.ndarray>item).descr) >= 0


@cython.final
cdef class Call:
    """`borrowed` is None unless there are NumPy arrays. They are among `arguments` as tensors.

    The key has the plain values, and only the type of any other object. Those are the `roots`, from
    which a trace's guard finds all that the function reads of them. The containers are among them.
    """

    cdef bint walk(self, object tree, int depth) except -1:
        """False if it is nested too deep."""
        kind = type(tree)
        if isinstance(tree, Tensor):
            self.leaves.append(tree)
            self.tokens.append(Tensor)
        elif is_borrowable(tree):
            self.leaves.append(tree)
            self.tokens.append(Tensor)
            self.arrays += 1
        elif is_own_scalar(tree):
            # A result of earlier work will be another next time, so it is an input, not a key.
            self.leaves.append(boxed(tree))
            self.tokens.append(Tensor)
            self.scalars += 1
        elif not (kind is tuple or kind is list or kind is dict or (
            isinstance(tree, (tuple, dict)) and is_branch(tree)
        )):
            self.add_value(tree)
        elif depth == DEEPEST:
            return False
        else:
            self.tokens += (kind, len(tree))
            if depth and kind is not tuple:
                # A named tuple's class may have attributes that the function reads.
                self.roots.append(kind if isinstance(tree, tuple) else tree)
            for name in tree if isinstance(tree, dict) else ():
                self.add_value(name)
            for item in tree.values() if isinstance(tree, dict) else tree:
                if not self.walk(item, depth + 1):
                    return False
        return True

    cdef int add_value(self, object item) except -1:
        token = token_of(item)
        if token is None:
            self.roots.append(item)
        self.tokens.append((type(item),) if token is None else token)
        return 0


cpdef Call take_apart(tuple args, dict kwargs, bint is_method):
    """A Call, or None if the arguments are nested too deep."""
    cdef Call call = Call.__new__(Call)
    call.tokens, call.leaves, call.roots = [is_excluded(AUTOGRAD)], [], []
    if attendants_alive:
        call.tokens += [each.token for each in attendants() if each.token is not None]
    if is_method and not (isinstance(args[0], Tensor) or is_branch(args[0])):
        call.tokens.append(identity_of(args[0]))
    for arg in args:
        if not call.walk(arg, 1):
            return None
    if kwargs:
        call.tokens.append(Call)
        if not call.walk(kwargs, 0):
            return None
    if call.arrays:
        call.borrowed = Borrowed(call.leaves, call.arrays + call.scalars == len(call.leaves))
        call.leaves = call.borrowed.tensors
    call.arguments = grouped(call.leaves)
    call.tokens.append(call.arguments.key)
    call.key = tuple(call.tokens)
    return call


cpdef Py_ssize_t route_version() except -2:
    """A number that changes when a kernel does. It is -1 while a replay would bypass something:
    a tracer, a transform, a user's key, a built-in key that is off, or a request for floating-point
    errors."""
    if routed(0) != DEFAULTS or is_any_strict() or open_levels and innermost() is not None:
        return -1
    return table_changes
