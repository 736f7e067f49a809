"""`ops.Tensor`: Python's operators, indexing and conversions, on the per-call path.

Its other methods are ordinary functions, attached by `extend`.
"""

cimport cython
from cpython.object cimport Py_EQ, Py_NE
from cpython.type cimport PyType_Modified

from dispatch.dtypes cimport BOOL, FLOAT16, is_number, unpack
from dispatch.layout cimport Layout
from dispatch.operators cimport Operator, blame, roles, unobserved
from dispatch.state cimport routed
from dispatch.storage cimport Value, cpu, ready
from dispatch.tensor cimport Tensor as Base
from dispatch.tensor cimport (
    current,
    from_number,
    keys_of,
    make_view,
    needs_gradient,
    read,
    set_factory,
    snapshot,
)
from dispatch.watch cimport watching
from ops._geometry cimport basic_index
from ops._keys cimport as_index, has_tensor
from ops._shortcuts cimport read_element, write_small

import numpy

from dispatch import get_op
from ops import _shortcuts

cdef extern from "Python.h":
    ctypedef struct TypeWithDict "PyTypeObject":
        void* tp_dict


@cython.final
cdef class Arithmetic:
    """An operator and its in-place form, under one of Python's signs."""

    cdef Operator pure, in_place

    cdef object apply(self, object left, object right, object other):
        return self.pure.call((left, right)) if is_operand(other) else NotImplemented

    cdef object update(self, Base target, object other):
        if not is_operand(other):
            return NotImplemented
        return (self.pure if target.scalar else self.in_place).call((target, other))


cdef Arithmetic add, subtract, multiply, divide, floor_divide, remainder
cdef Arithmetic bitwise_and, bitwise_or, bitwise_xor, left_shift, right_shift
cdef Operator negative, positive, absolute, invert, power, select, gather
cdef dict inexact_powers
cdef list comparisons = [None] * 6
cdef object slow, matrix = numpy.matrix


cdef Arithmetic arithmetic(str name):
    cdef Arithmetic pair = Arithmetic()
    pair.pure, pair.in_place = get_op(f"ops::{name}"), get_op(f"ops::{name}_")
    return pair


def bind(slow_paths):
    """Look up the operators, once they are defined. `slow_paths` has the rest, in Python."""
    global add, subtract, multiply, divide, floor_divide, remainder, slow, select
    global bitwise_and, bitwise_or, bitwise_xor, left_shift, right_shift
    global negative, positive, absolute, invert, power, gather, inexact_powers
    add, subtract, multiply, divide, floor_divide, remainder = [
        arithmetic(name) for name in "add subtract multiply divide floor_divide remainder".split()
    ]
    bitwise_and, bitwise_or, bitwise_xor, left_shift, right_shift = [
        arithmetic(name)
        for name in "bitwise_and bitwise_or bitwise_xor left_shift right_shift".split()
    ]
    negative, positive, absolute, invert, power, select, gather = [
        get_op(f"ops::{name}")
        for name in "negative positive absolute invert power select index".split()
    ]
    comparisons[:] = [
        get_op(f"ops::{name}")
        for name in "less less_equal equal not_equal greater greater_equal".split()
    ]
    slow, inexact_powers = slow_paths, slow_paths.inexact_powers
    _shortcuts.bind()


cdef inline bint is_operand(object other) except -1:
    return isinstance(other, Base) or is_number(other) or is_array_like(other)


cdef bint is_array_like(object other) except -1:
    if isinstance(other, (list, tuple, range, int, float, complex)):
        return True
    return hasattr(other, "__array__") and getattr(other, "__array_ufunc__", True) is not None


cdef Base view_of(Base tensor, object key, Layout layout, Py_ssize_t offset):
    if unobserved(select, routed(keys_of(tensor))):
        return make_view(tensor, layout, offset)
    return select.call((tensor, key))


cdef object number_in(Base tensor):
    if watching:
        return read(tensor).item()
    cdef Value value = ready(current(tensor).value)
    if value.device is cpu:
        return unpack(value.data, value.layout.code)
    return read(tensor).item()


cdef object scalar_in(Base tensor):
    if tensor.layout.ndim:
        raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
    return number_in(tensor)


@cython.no_gc_clear
cdef class Tensor(Base):
    """An array that acts as NumPy's does, whose work is fused and can be differentiated."""

    def __init__(self, *args, **kwargs):
        raise TypeError("make a tensor with ops.asarray, ops.zeros and the like")

    def __add__(self, other):
        return add.apply(self, other, other)

    def __radd__(self, other):
        return add.apply(other, self, other)

    def __iadd__(self, other):
        return add.update(self, other)

    def __sub__(self, other):
        return subtract.apply(self, other, other)

    def __rsub__(self, other):
        return subtract.apply(other, self, other)

    def __isub__(self, other):
        return subtract.update(self, other)

    def __mul__(self, other):
        if self.scalar and isinstance(other, (list, tuple)):
            return other * self.__index__()
        if type(other) is matrix:
            return slow.times_matrix(self, other)
        return multiply.apply(self, other, other)

    def __rmul__(self, other):
        if self.scalar and isinstance(other, (list, tuple)):
            return other * self.__index__()
        if type(other) is matrix:
            return slow.times_matrix(other, self)
        return multiply.apply(other, self, other)

    def __imul__(self, other):
        return multiply.update(self, other)

    def __truediv__(self, other):
        return divide.apply(self, other, other)

    def __rtruediv__(self, other):
        return divide.apply(other, self, other)

    def __itruediv__(self, other):
        return divide.update(self, other)

    def __floordiv__(self, other):
        return floor_divide.apply(self, other, other)

    def __rfloordiv__(self, other):
        return floor_divide.apply(other, self, other)

    def __ifloordiv__(self, other):
        return floor_divide.update(self, other)

    def __mod__(self, other):
        return remainder.apply(self, other, other)

    def __rmod__(self, other):
        return remainder.apply(other, self, other)

    def __imod__(self, other):
        return remainder.update(self, other)

    def __divmod__(self, other):
        return (self // other, self % other) if is_operand(other) else NotImplemented

    def __rdivmod__(self, other):
        return (other // self, other % self) if is_operand(other) else NotImplemented

    def __and__(self, other):
        return bitwise_and.apply(self, other, other)

    def __rand__(self, other):
        return bitwise_and.apply(other, self, other)

    def __iand__(self, other):
        return bitwise_and.update(self, other)

    def __or__(self, other):
        return bitwise_or.apply(self, other, other)

    def __ror__(self, other):
        return bitwise_or.apply(other, self, other)

    def __ior__(self, other):
        return bitwise_or.update(self, other)

    def __xor__(self, other):
        return bitwise_xor.apply(self, other, other)

    def __rxor__(self, other):
        return bitwise_xor.apply(other, self, other)

    def __ixor__(self, other):
        return bitwise_xor.update(self, other)

    def __lshift__(self, other):
        return left_shift.apply(self, other, other)

    def __rlshift__(self, other):
        return left_shift.apply(other, self, other)

    def __ilshift__(self, other):
        return left_shift.update(self, other)

    def __rshift__(self, other):
        return right_shift.apply(self, other, other)

    def __rrshift__(self, other):
        return right_shift.apply(other, self, other)

    def __irshift__(self, other):
        return right_shift.update(self, other)

    def __pow__(self, other, modulo):
        if self.layout.code >= FLOAT16 and type(other) in (int, float) and modulo is None:
            op = inexact_powers.get(other)
            return power.call((self, other)) if op is None else (<Operator>op).call((self,))
        return slow.power(self, other) if modulo is None and is_operand(other) else NotImplemented

    def __rpow__(self, other, modulo):
        return power.call((other, self)) if modulo is None and is_operand(other) else NotImplemented

    def __ipow__(self, other):
        return slow.power(self, other, out=None if self.scalar else self)

    def __matmul__(self, other):
        return slow.matmul(self, other) if is_operand(other) else NotImplemented

    def __rmatmul__(self, other):
        return slow.matmul(other, self) if is_operand(other) else NotImplemented

    def __imatmul__(self, other):
        return slow.matmul(self, other, out=self)

    def __neg__(self):
        return negative.call((self,))

    def __pos__(self):
        return positive.call((self,))

    def __abs__(self):
        return absolute.call((self,))

    def __invert__(self):
        return invert.call((self,))

    def __richcmp__(self, other, int test):
        if (other is None or type(other) is str) and test in (Py_EQ, Py_NE) and not self.scalar:
            return slow.filled_like(self, test == Py_NE)
        if not is_operand(other):
            return NotImplemented
        return (<Operator>comparisons[test]).call((self, other))

    def __hash__(self):
        if not self.scalar:
            raise TypeError("unhashable type: 'Tensor'")
        number = number_in(self)
        return hash(number) if number == number else id(self) >> 4

    def __getitem__(self, key):
        cdef Py_ssize_t offset
        cdef bint is_element
        cdef Layout layout
        try:
            layout = basic_index(self.layout, key, &offset, &is_element)
        except Exception as error:
            blame(error, "getitem")
            raise
        if layout is None:
            index = as_index(self, key)
            return gather.call((self, index)) if has_tensor(index) else self[index]
        cdef Base view = read_element(self, layout, offset) if is_element else None
        if view is not None:
            return view
        view = view_of(self, key, layout, offset)
        if is_element:
            view = snapshot(view)
            view.scalar = view.readonly = True
        return view

    def __setitem__(self, key, value):
        cdef Py_ssize_t offset
        cdef bint is_element
        cdef Layout layout
        try:
            if self.scalar:
                raise TypeError("a scalar does not support item assignment")
            layout = basic_index(self.layout, key, &offset, &is_element)
            if layout is not None and write_small(self, layout, offset, value):
                return
            if layout is not None and is_number(value):
                value = from_number(value, layout.code, self.place)
        except Exception as error:
            blame(error, "setitem")
            raise
        if layout is None:
            index = as_index(self, key)
            if has_tensor(index):
                slow.assign_at(self, index, value)
            else:
                self[index] = value
            return
        if not isinstance(value, Base) or (<Base>value).layout.code != layout.code or (
            is_element and (<Base>value).layout.ndim
        ):
            value = slow.assignable(self, value, is_element)
        roles.copy.call((view_of(self, key, layout, offset), value))

    def __delitem__(self, key):
        raise ValueError("cannot delete array elements")

    def __len__(self):
        if not self.layout.ndim:
            raise TypeError("len() of unsized object")
        return self.layout.dims[0]

    def __iter__(self):
        if not self.layout.ndim:
            raise TypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(self.layout.dims[0]))

    def __contains__(self, item):
        return is_operand(item) and bool((self == item).any())

    def __bool__(self):
        if self.layout.size != 1:
            raise ValueError(
                f"The truth value of an array with {self.layout.size} elements is ambiguous. "
                "Use a.any() or a.all()"
            )
        return bool(number_in(self))

    def __int__(self):
        return int(scalar_in(self).real)

    def __float__(self):
        return float(scalar_in(self).real)

    def __complex__(self):
        return complex(scalar_in(self))

    def __index__(self):
        if self.layout.ndim or not BOOL < self.layout.code < FLOAT16:
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return number_in(self)

    def item(self, *index):
        """One element as a Python number."""
        if index:
            return read(self).item(*index)
        if self.layout.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        return number_in(self)

    def __array__(self, dtype=None, copy=None):
        return numpy.array(read(self), dtype=dtype, copy=copy)

    def __repr__(self):
        return slow.represent(self)

    def __str__(self):
        return str(read(self)) if self.place.name != "meta" else slow.represent(self)

    @property
    def requires_grad(self):
        return needs_gradient(self)

    @requires_grad.setter
    def requires_grad(self, wanted):
        self.requires_grad_(wanted)


cdef Base new_tensor():
    return Tensor.__new__(Tensor)


set_factory(new_tensor)


def extend(str name, attribute):
    """Give Tensor a method or property."""
    (<dict>(<TypeWithDict*>Tensor).tp_dict)[name] = attribute
    PyType_Modified(Tensor)


cdef class FastCall:
    """Calls an operator at once when given just its operands, and `with_options` otherwise."""

    cdef public Operator op

    def __call__(self, *args, **kwargs):
        if not kwargs and len(args) == self.op.binder.count:
            return self.op.call(args)
        return self.with_options(*args, **kwargs)
