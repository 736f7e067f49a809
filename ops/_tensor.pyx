"""`ops.Tensor`: Python's operators, indexing and conversions, on the per-call path.

Its other methods are ordinary functions, attached by `extend`.
"""

cimport cython
from cpython.buffer cimport PyBUF_ANY_CONTIGUOUS, PyBUF_FORMAT
from cpython.object cimport Py_EQ, Py_NE
from cpython.type cimport PyType_Modified

from dispatch.tools.callers cimport called_by_user, caller_takes_numbers
from dispatch.data.dtypes cimport BOOL, COMPLEX64, FLOAT16, is_number, unpack
from dispatch.kernels.errstate cimport is_strict
from dispatch.layout cimport Layout
from dispatch.operators cimport Operator, blame, roles, unobserved
from dispatch.data.scalars cimport new_scalar, returned_to_user, scalar_code
from dispatch.data.sharing cimport can_lend, lend, read_only_copy
from dispatch.state cimport routed
from dispatch.storage cimport Value, cpu, meta, ready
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
from dispatch.tools.watch cimport watching
from ops._core.door cimport Door
from ops._core.geometry cimport basic_index
from ops._core.keys cimport as_index, has_tensor
from ops._members.shortcuts cimport element_at, scalar_at, write_small

import operator
import sys
from functools import partial
from importlib import import_module
from types import FunctionType

import numpy

from dispatch import get_op
from dispatch.autograd.escapes import note_conversion, note_read
from dispatch.tools.callers import calling_module
from dispatch.tools.instructions import users_action
from ops._members import shortcuts
from ops._core.public import method

cdef enum:
    # How many references a temporary argument has once NumPy has handed its call over.
    THROUGH_FUNCTION = 4
    THROUGH_UFUNC = 5
    THROUGH_UFUNC_WITH_OPTIONS = 7

cdef extern from "Python.h":
    """
    /* Cython has put None in the view, as its owner. */
    static int fill_view(PyObject* array, Py_buffer* view, int flags) {
        Py_CLEAR(view->obj);
        return PyObject_GetBuffer(array, view, flags);
    }
    """
    int fill_view(object array, Py_buffer* view, int flags) except -1

    ctypedef struct TypeWithDict "PyTypeObject":
        void* tp_dict


@cython.final
cdef class Arithmetic:
    """A function and its in-place form, under one of Python's signs."""

    cdef Door pure, in_place

    def __init__(self, str sign, pure, in_place):
        self.pure = Door(pure, getattr(operator, f"__{sign}__"))
        self.in_place = Door(in_place, getattr(operator, f"__i{sign}__"), writes_first=True)

    cdef object apply(self, object left, object right, object other):
        if self.pure.op is not None and is_usual(other):
            result = self.pure.op.call((left, right))
            return returned_to_user(result) if (<Base>result).scalar else result
        return self.pure.run((left, right), None) if is_operand(other) else NotImplemented

    cdef object update(self, Base target, object other):
        if self.in_place.op is not None and not target.scalar and is_usual(other):
            return self.in_place.op.call((target, other))
        if not is_operand(other):
            return NotImplemented
        return (self.pure if target.scalar else self.in_place).run((target, other), None)


cdef Arithmetic add, subtract, multiply, divide, floor_divide, remainder, power, matmul
cdef Arithmetic bitwise_and, bitwise_or, bitwise_xor, left_shift, right_shift
cdef Door negative, positive, absolute, invert, general_power, both_parts
cdef Operator select, gather
cdef dict inexact_powers
cdef list comparisons = [None] * 6
cdef object slow, protocols = None
# The last tensor and row that were read by an integer. See `refuse_swap`.
cdef void* last_read = NULL
cdef object last_row = None
# The tensor whose export has just failed, and why.
cdef tuple failed_export = None


cdef Arithmetic arithmetic(str sign, str name):
    return Arithmetic(sign, get_op(f"ops::{name}"), get_op(f"ops::{name}_"))


cdef Door sign_door(str sign, str name):
    return Door(get_op(f"ops::{name}"), getattr(operator, sign))


def bind(slow_paths):
    """Look up the operators, once they are defined. `slow_paths` has the rest, in Python."""
    global add, subtract, multiply, divide, floor_divide, remainder, power, matmul
    global bitwise_and, bitwise_or, bitwise_xor, left_shift, right_shift
    global negative, positive, absolute, invert, general_power, both_parts
    global select, gather, slow, inexact_powers
    slow, inexact_powers = slow_paths, slow_paths.inexact_powers
    add, subtract = arithmetic("add", "add"), arithmetic("sub", "subtract")
    multiply, divide = arithmetic("mul", "multiply"), arithmetic("truediv", "divide")
    floor_divide, remainder = arithmetic("floordiv", "floor_divide"), arithmetic("mod", "remainder")
    bitwise_and, bitwise_or = arithmetic("and", "bitwise_and"), arithmetic("or", "bitwise_or")
    bitwise_xor = arithmetic("xor", "bitwise_xor")
    left_shift = arithmetic("lshift", "left_shift")
    right_shift = arithmetic("rshift", "right_shift")
    power = Arithmetic("pow", slow.power, slow.power_in_place)
    matmul = Arithmetic("matmul", slow.matmul, slow.matmul_in_place)
    negative, positive = sign_door("neg", "negative"), sign_door("pos", "positive")
    absolute, invert = sign_door("abs", "absolute"), sign_door("invert", "invert")
    general_power, both_parts = sign_door("pow", "power"), Door(slow.both_parts, divmod)
    comparisons[:] = [
        sign_door(sign, name)
        for sign, name in zip(
            "lt le eq ne gt ge".split(),
            "less less_equal equal not_equal greater greater_equal".split(),
        )
    ]
    select, gather = get_op("ops::select"), get_op("ops::index")
    shortcuts.bind()


cdef inline bint is_usual(object other) except -1:
    """Whether a door would have nothing to do on the way in."""
    return (type(other) is Tensor or is_number(other)) and not is_strict()


cdef inline bint is_operand(object other) except -1:
    """As for NumPy, anything is, unless its class opts out."""
    if isinstance(other, Base) or is_number(other) or scalar_code(other) >= 0:
        return True
    return getattr(type(other), "__array_ufunc__", True) is not None


cdef object protocol(str name):
    global protocols
    if protocols is None:
        protocols = import_module("ops._interop.protocols")
    return getattr(protocols, name)


cdef bint pandas_wants_copy() except -1:
    """From version 3, a Series or an Index copies an array, but keeps what it makes of anything
    else. So it is given the copy that it would have made."""
    if not str(calling_module()).startswith("pandas.core."):
        return False
    return int(sys.modules["pandas"].__version__.partition(".")[0]) >= 3


cpdef object exported(Base tensor):
    """The tensor as NumPy gets it: its own memory if that can be lent, else a read-only copy."""
    cdef bint is_for_table = pandas_wants_copy()
    if tensor.place is cpu and can_lend(tensor) and not is_for_table:
        return lend(tensor)
    if needs_gradient(tensor):
        note_read(tensor)
    if is_for_table:
        return numpy.array(read(tensor))
    return read_only_copy(tensor) if tensor.place is cpu else read(tensor)


cdef int refuse_swap(Base tensor, object key, Base row) except -1:
    """NumPy's shuffles take a tensor for a list, and do `x[i], x[j] = x[j], x[i]`. Rows are views,
    so that repeats one. Python code that says so gets what it says, as it does from NumPy."""
    if row.parent is None or row.parent is not (tensor if tensor.parent is None else tensor.parent):
        return 0
    if last_read != <void*>tensor or key != last_row:
        return 0
    if not users_action().endswith(("STORE_SUBSCR", "setitem", "__setitem__")):
        raise TypeError(
            "swapping the rows of a tensor through views would repeat some; use ops.random.shuffle "
            "or a generator from ops.random, or shuffle numpy.asarray(x)"
        )
    return 0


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


cdef object real_in(Base tensor):
    """An array of complex numbers refuses, and a complex scalar warns, in NumPy's own words."""
    if tensor.layout.code < COMPLEX64 or tensor.layout.ndim:
        return scalar_in(tensor)
    return read(tensor)[()] if tensor.scalar else read(tensor)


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
        return multiply.apply(self, other, other)

    def __rmul__(self, other):
        if self.scalar and isinstance(other, (list, tuple)):
            return other * self.__index__()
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
        return both_parts.run((self, other), None) if is_operand(other) else NotImplemented

    def __rdivmod__(self, other):
        return both_parts.run((other, self), None) if is_operand(other) else NotImplemented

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
            if op is None:
                return general_power.run((self, other), None)
            if not is_strict():
                return returned_to_user((<Operator>op).call((self,)))
        return power.apply(self, other, other) if modulo is None else NotImplemented

    def __rpow__(self, other, modulo):
        if modulo is not None or not is_operand(other):
            return NotImplemented
        return general_power.run((other, self), None)

    def __ipow__(self, other):
        return power.update(self, other)

    def __matmul__(self, other):
        return matmul.apply(self, other, other)

    def __rmatmul__(self, other):
        return matmul.apply(other, self, other)

    def __imatmul__(self, other):
        return matmul.update(self, other)

    def __neg__(self):
        return negative.run((self,), None)

    def __pos__(self):
        return positive.run((self,), None)

    def __abs__(self):
        return absolute.run((self,), None)

    def __invert__(self):
        return invert.run((self,), None)

    def __richcmp__(self, other, int test):
        if (other is None or type(other) is str) and test in (Py_EQ, Py_NE) and not self.scalar:
            return slow.filled_like(self, test == Py_NE)
        if not is_operand(other):
            return NotImplemented
        return (<Door>comparisons[test]).run((self, other), None)

    def __hash__(self):
        if not self.scalar:
            raise TypeError("unhashable type: 'Tensor'")
        number = number_in(self)
        return hash(number) if number == number else id(self) >> 4

    def __getitem__(self, key):
        global last_read, last_row
        cdef const char* element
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
            if not has_tensor(index):
                return self[index]
            return returned_to_user(gather.call((self, index)))
        if not is_element:
            if type(key) is int:
                last_read, last_row = <void*>self, key
            return view_of(self, key, layout, offset)
        element = element_at(self, offset)
        if element != NULL and caller_takes_numbers():
            return new_scalar(element, layout.code)
        if element != NULL:
            return scalar_at(element, layout)
        cdef Base scalar = snapshot(view_of(self, key, layout, offset))
        scalar.scalar = scalar.readonly = True
        return returned_to_user(scalar)

    def __setitem__(self, key, value):
        cdef Py_ssize_t offset
        cdef bint is_element
        cdef Layout layout
        if is_strict() and called_by_user():
            store, cast = partial(slow.store, self, key), partial(numpy.array, dtype=self.dtype)
            Door(store, cast, takes_any=True)(value)
            return
        try:
            if self.scalar:
                raise TypeError("a scalar does not support item assignment")
            layout = basic_index(self.layout, key, &offset, &is_element)
            if type(key) is int and layout.ndim and isinstance(value, Base):
                if (<Base>value).offset != self.offset + offset:
                    refuse_swap(self, key, <Base>value)
            if layout is not None and write_small(self, layout, offset, value):
                return
            if layout is not None and (is_number(value) or scalar_code(value) >= 0):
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
            value = slow.stored(self, value, is_element)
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
        return int(real_in(self))

    def __float__(self):
        if needs_gradient(self):
            note_conversion(self, "float")
        return float(real_in(self))

    def __complex__(self):
        if needs_gradient(self):
            note_conversion(self, "complex")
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

    def __getbuffer__(self, Py_buffer* view, int flags):
        global failed_export
        if self.place is not cpu and self.place is not meta:
            raise BufferError(f"a tensor on {self.place.name} has no memory on the host")
        if not flags & PyBUF_FORMAT and users_action().endswith("asarray"):
            raise BufferError("torch.asarray would read raw bytes; use torch.as_tensor")
        failed_export = None
        try:
            # `numpy.ndarray(buffer=...)` asks so. It releases the buffer, but keeps the address.
            if flags & PyBUF_ANY_CONTIGUOUS == PyBUF_ANY_CONTIGUOUS:
                array = import_module("ops._interop.exchange").pinned(self)
            else:
                array = exported(self)
        except BaseException as error:
            failed_export = id(self), error
            raise
        fill_view(array, view, flags)

    @property
    def __array_struct__(self):
        """NumPy drops any error from the buffer protocol, even Ctrl-C, and asks for this next."""
        global failed_export
        last, failed_export = failed_export, None
        raise last[1] if last and last[0] == id(self) else AttributeError("__array_struct__")

    def __releasebuffer__(self, Py_buffer* view):
        """The view belongs to an array, so this never runs. But `numpy.frombuffer` keeps a buffer
        only from a type that has it."""

    def __array__(self, dtype=None, copy=None):
        return numpy.array(exported(self), dtype=dtype, copy=copy)

    def __array_ufunc__(self, ufunc, name, /, *inputs, **options):
        cdef Door door = protocol("for_ufunc")(ufunc, name, inputs, options)
        if door is None:
            return NotImplemented
        return door.run(inputs, options, THROUGH_UFUNC_WITH_OPTIONS if options else THROUGH_UFUNC)

    def __array_function__(self, function, types, args, options):
        cdef Door door = protocol("for_function")(function, types, args, options)
        return NotImplemented if door is None else door.run(tuple(args), options, THROUGH_FUNCTION)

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
    """Give Tensor a method, behind a door, or a property."""
    if isinstance(attribute, FunctionType):
        attribute = method(name, attribute)
    (<dict>(<TypeWithDict*>Tensor).tp_dict)[name] = attribute
    PyType_Modified(Tensor)


cdef class FastCall:
    """Calls an operator at once when given just its operands, and `with_options` otherwise."""

    cdef public Operator op

    @property
    def plain_op(self):
        """The operator that a door may call in place of this, unless a subclass has more to do."""
        return self.op if type(self).__call__ is FastCall.__call__ else None

    def __call__(self, *args, **kwargs):
        if not kwargs and len(args) == self.op.binder.count:
            return self.op.call(args)
        return self.with_options(*args, **kwargs)
