"""A call taken apart: its arrays, and the key of the traces that might serve it."""

cimport cython
cimport numpy as cnp
from cpython.ref cimport PyObject
from cpython.weakref cimport PyWeakref_NewRef
from libc.string cimport memcpy

from dispatch.kernels.errstate cimport is_any_strict
from dispatch.operators cimport table_changes
from dispatch.data.scalars cimport boxed, is_own_scalar
from dispatch.state cimport AUTOGRAD, DEFAULTS, is_excluded, routed
from dispatch.tensor cimport Tensor
from dispatch.tools.watch cimport watching
from functionalize.arguments cimport Arguments, grouped

from dataclasses import fields

import numpy

from dispatch.tools.watch import watcher
from fusers.compiled.arrays import Borrowed

cnp.import_array()

cdef enum:
    DEEPEST = 100

cdef object generic = numpy.generic, memmap = numpy.memmap


class Unkeyable(Exception):
    """Its arguments are the object, and what is wrong with it."""


class TooDeep(Unkeyable):
    pass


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


cpdef object token_of(object leaf, int depth=0):
    """Equal only for values that act alike, which 1, 1.0 and True, or 0.0 and -0.0, do not."""
    cdef double number
    cdef long long bits
    kind = type(leaf)
    if kind is str or kind is int or leaf is None:
        return leaf
    if kind is float:
        number = leaf
        memcpy(&bits, &number, sizeof(bits))
        return kind, bits
    if isinstance(leaf, generic):
        return leaf.dtype, leaf.tobytes()
    if isinstance(leaf, (float, complex)):
        return kind, numpy.array(complex(leaf)).tobytes()
    if depth == DEEPEST:
        raise TooDeep(leaf, f"nested more than {DEEPEST} deep")
    if kind is slice or kind is range:
        return kind, *[token_of(part, depth + 1) for part in (leaf.start, leaf.stop, leaf.step)]
    if kind is tuple or kind is frozenset:
        return kind, kind([token_of(item, depth + 1) for item in leaf])
    if kind.__hash__ is object.__hash__:
        return identity_of(leaf)
    # The parts come first, since Python hashes a tuple by recursion with no limit.
    parts = None
    if isinstance(leaf, tuple):
        parts = tuple([field_token(item, depth + 1) for item in leaf])
    elif hasattr(kind, "__dataclass_fields__") and kind.__hash__ is not None:
        names = [each.name for each in fields(leaf) if each.compare]
        parts = tuple([field_token(getattr(leaf, name, None), depth + 1) for name in names])
    try:
        hash(leaf)
    except (TypeError, ValueError):
        raise Unkeyable(leaf, f"a {kind.__name__}, which is not hashable") from None
    return (kind, leaf) if parts is None else (kind, leaf, parts)


cdef object field_token(object part, int depth):
    """For a part of a hashable object, whose own equality has the last word on the rest."""
    try:
        return token_of(part, depth)
    except TooDeep:
        raise
    except Unkeyable:
        return None


cpdef bint is_branch(object tree) except -1:
    """Whether `dispatch.tools.trees` takes this apart."""
    kind = type(tree)
    if kind is tuple or kind is list or kind is dict:
        return True
    if isinstance(tree, tuple):
        return hasattr(kind, "_fields")
    return isinstance(tree, dict) and kind.__name__ == "OrderedDict"


@cython.final
cdef class Call:
    """`borrowed` is None unless there are NumPy arrays. They are among `arguments` as tensors."""

    cdef readonly Arguments arguments
    cdef readonly object borrowed
    cdef readonly tuple key
    cdef list tokens, leaves
    cdef Py_ssize_t arrays, scalars

    cdef int walk(self, object tree, int depth) except -1:
        if isinstance(tree, Tensor):
            self.leaves.append(tree)
            self.tokens.append(Tensor)
        elif cnp.PyArray_Check(tree):
            if not cnp.PyArray_CheckExact(tree) and type(tree) is not memmap:
                raise Unkeyable(tree, f"a {type(tree).__name__}, which is not a plain array")
            if tree.dtype.kind not in "biufc" or tree.dtype.char in "gG":
                raise Unkeyable(tree, f"an array of {tree.dtype}, which no tensor can hold")
            self.leaves.append(tree)
            self.tokens.append(Tensor)
            self.arrays += 1
        elif is_own_scalar(tree):
            # A result of earlier work will be another next time, so it is an input, not a key.
            self.leaves.append(boxed(tree))
            self.tokens.append(Tensor)
            self.scalars += 1
        elif not is_branch(tree):
            self.tokens.append(token_of(tree))
        elif depth == DEEPEST:
            raise Unkeyable(tree, f"nested more than {DEEPEST} deep")
        else:
            self.tokens.append(type(tree))
            self.tokens.append(len(tree))
            if isinstance(tree, dict):
                self.tokens.extend([token_of(name) for name in tree])
                tree = tree.values()
            for item in tree:
                self.walk(item, depth + 1)
        return 0


def take_apart(tuple args, dict kwargs, bint is_method):
    cdef Call call = Call.__new__(Call)
    call.tokens, call.leaves = [is_excluded(AUTOGRAD)], []
    if is_method and not (isinstance(args[0], Tensor) or is_branch(args[0])):
        call.tokens.append(identity_of(args[0]))
        args = args[1:]
    for arg in args:
        call.walk(arg, 1)
    if kwargs:
        call.tokens.append(Call)
        call.walk(kwargs, 0)
    if call.arrays:
        call.borrowed = Borrowed(call.leaves, call.arrays + call.scalars == len(call.leaves))
        call.leaves = call.borrowed.tensors
    call.arguments = grouped(call.leaves)
    call.tokens.append(call.arguments.key)
    call.key = tuple(call.tokens)
    return call


def route_version():
    """A number that changes when a kernel does. It is -1 while a replay would bypass something:
    a tracer, a user's key, a built-in key that is off, or a request for floating-point errors."""
    if routed(0) != DEFAULTS or is_any_strict() or watching and watcher() is not None:
        return -1
    return table_changes
