"""`ops.Tensor`, whole. It lies above the functions that are its methods."""

cimport cython
from cpython.buffer cimport PyBUF_ANY_CONTIGUOUS, PyBUF_FORMAT
from cpython.object cimport Py_EQ, Py_NE, PyTypeObject
from numpy cimport ndarray

from dispatch.data.dtypes cimport BOOL, COMPLEX64, FLOAT16, is_number, unpack
from dispatch.data.scalars cimport new_scalar, returned_to_user, scalar_code
from dispatch.kernels.errstate cimport is_strict
from dispatch.layout cimport Layout
from dispatch.levels cimport open_levels
from dispatch.operators cimport Operator, blame, roles
from dispatch.state cimport AUTOGRAD, CPU
from dispatch.storage cimport Value, cpu, meta, ready
from dispatch.tensor cimport Tensor as Base
from dispatch.tensor cimport (
    current,
    from_number,
    glimpse,
    keys_of,
    may_shortcut,
    needs_gradient,
    read,
    set_factory,
    snapshot,
)
from dispatch.tools.callers cimport called_by_user, caller_takes_numbers
from dispatch.tools.watch cimport watching
from ops._core.direct cimport assigned, gathered
from ops._core.door cimport Door
from ops._core.exporting cimport apparent_class, exported
from ops._core.geometry cimport basic_index
from ops._core.keys cimport as_index, has_tensor
from ops._direct.arithmetic cimport call_pointwise, wrote_result
from ops._direct.indexing cimport STORE, picked, put
from ops._direct.lookups cimport at_every_place, selected_later
from ops._members.elements cimport tracked_element, wrote_tracked
from ops._members.shortcuts cimport (
    element_at,
    read_element,
    scalar_at,
    transposed,
    view_of,
    write_small,
    wrote_element,
)

import operator
from math import prod
from functools import partial
from types import FunctionType

import numpy

from dispatch import autograd, get_op
from dispatch.autograd.escapes import note_conversion
from dispatch.rules.powers import cheaper_powers
from dispatch.tools.instructions import users_action
from dispatch.tools.lazy import LazyModule
from ops import _elementwise, _pickling
from ops._core import convert
from ops._core.public import method
from ops._core.shape import Shape
from ops._core.twins import direct_way
from ops._matrices import products
from ops._members import gradients, methods
from ops._members.methods import in_place
from ops._members.shortcuts import Items
from ops._primitives import creation, indexing, reductions, views

cdef object attributes = LazyModule("ops._members.attributes")
cdef object calculus = LazyModule("ops._numpy.calculus")
cdef object diagonals = LazyModule("ops._matrices.diagonals")
cdef object exchange = LazyModule("ops._interop.exchange")
cdef object numerics = LazyModule("ops._numpy.numerics")
cdef object ordering = LazyModule("ops._numpy.ordering")
cdef object protocols = LazyModule("ops._interop.protocols")
cdef object rearranging = LazyModule("ops._numpy.rearranging")
cdef object selection = LazyModule("ops._numpy.selection")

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


@cython.final
cdef class Later:
    """A method or a property whose module loads when it is first used."""

    cdef object module, member
    cdef str source, name

    def __init__(self, module, str source, str name=None):
        self.module, self.source, self.name = module, source, name or source

    cdef object loaded(self):
        if self.member is None:
            found = getattr(self.module, self.source)
            self.member = method(found, self.name) if isinstance(found, FunctionType) else found
        return self.member

    def __get__(self, tensor, owner):
        return self.loaded().__get__(tensor, owner)

    def __set__(self, tensor, value):
        if not isinstance(self.loaded(), property):
            raise AttributeError(f"a tensor's attribute {self.name!r} is read-only")
        self.member.__set__(tensor, value)


@cython.final
cdef class Arithmetic:
    """A function and its in-place form, under one of Python's signs."""

    cdef Door pure, in_place

    def __init__(self, str sign, pure, writing):
        self.pure = Door(pure, getattr(operator, f"__{sign}__"))
        self.in_place = Door(writing, getattr(operator, f"__i{sign}__"), writes_first=True)

    cdef object apply(self, object left, object right, object other):
        if self.pure.op is not None and is_usual(other):
            result = call_pointwise(self.pure.op, (left, right))
            return returned_to_user(result) if (<Base>result).scalar else result
        return self.pure.run((left, right), None) if is_operand(other) else NotImplemented

    cdef object update(self, Base target, object other):
        if self.in_place.op is not None and not target.scalar and is_usual(other):
            if not self.in_place.op.custom and wrote_result(self.pure.op, (target, other), target):
                return target
            return self.in_place.op.call((target, other))
        if not is_operand(other):
            return NotImplemented
        return (self.pure if target.scalar else self.in_place).run((target, other), None)


cdef Arithmetic arithmetic(str sign, str name):
    return Arithmetic(sign, get_op(f"ops::{name}"), get_op(f"ops::{name}_"))


cdef Door component(function):
    cdef Door door = Door(function)
    door.direct, door.__doc__ = direct_way(function.__name__, function), function.__doc__
    return door


cdef Door sign_door(str sign, str name):
    return Door(get_op(f"ops::{name}"), getattr(operator, sign))


cdef Arithmetic add = arithmetic("add", "add")
cdef Arithmetic subtract = arithmetic("sub", "subtract")
cdef Arithmetic multiply = arithmetic("mul", "multiply")
cdef Arithmetic divide = arithmetic("truediv", "divide")
cdef Arithmetic floor_divide = arithmetic("floordiv", "floor_divide")
cdef Arithmetic remainder = arithmetic("mod", "remainder")
cdef Arithmetic bitwise_and = arithmetic("and", "bitwise_and")
cdef Arithmetic bitwise_or = arithmetic("or", "bitwise_or")
cdef Arithmetic bitwise_xor = arithmetic("xor", "bitwise_xor")
cdef Arithmetic left_shift = arithmetic("lshift", "left_shift")
cdef Arithmetic right_shift = arithmetic("rshift", "right_shift")
cdef Arithmetic power = Arithmetic("pow", _elementwise.power.as_operator, methods.power_in_place)
cdef Arithmetic matmul = Arithmetic("matmul", products.matmul, methods.matmul_in_place)
matmul.pure.direct = direct_way("matmul", numpy.matmul)
cdef Door negative = sign_door("neg", "negative"), positive = sign_door("pos", "positive")
cdef Door absolute = sign_door("abs", "absolute"), invert = sign_door("invert", "invert")
cdef Door general_power = sign_door("pow", "power")
cdef Door both_parts = Door(methods.quotient_and_remainder, divmod)
# In the order in which Python numbers its comparisons.
cdef list comparisons = [
    sign_door("lt", "less"), sign_door("le", "less_equal"),
    sign_door("eq", "equal"), sign_door("ne", "not_equal"),
    sign_door("gt", "greater"), sign_door("ge", "greater_equal"),
]
# For real and for complex bases: for arrays, and for scalars.
cdef list inexact_powers = [
    {y: get_op(f"ops::{name}") for y, name in cheaper_powers(kind, is_scalar, True).items()}
    for kind in "fc" for is_scalar in (False, True)
]
cdef Operator square = get_op("ops::square")
cdef Operator gather = indexing.gather

# The last tensor and row that were read by an integer. See `refuse_swap`.
cdef void* last_read = NULL
cdef object last_row = None
# The tensor whose export has just failed, and why.
cdef tuple failed_export = None


cdef inline bint is_usual(object other) except -1:
    """Whether a door would have nothing to do on the way in."""
    if type(other) is Tensor or is_number(other) or scalar_code(other) >= 0:
        return not is_strict()
    return False


cdef inline bint is_operand(object other) except -1:
    """As for NumPy, anything is, unless its class opts out."""
    if isinstance(other, Base) or is_number(other) or scalar_code(other) >= 0:
        return True
    return getattr(type(other), "__array_ufunc__", True) is not None


cdef bint are_arrays_or_numbers(tuple items) noexcept:
    for item in items:
        if not (isinstance(item, (Base, ndarray)) or is_number(item) or scalar_code(item) >= 0):
            return False
    return True


cdef Door usual_door(object ufunc, tuple inputs, dict options):
    """The door that `protocols.for_ufunc` would find, if it is known. Else None."""
    if not are_arrays_or_numbers(inputs) or not are_arrays_or_numbers(options.get("out", ())):
        return None
    door, is_library_strict = protocols.usual_doors.get(ufunc, (None, None))
    if len(options) > ("out" in options) or is_library_strict and is_library_strict():
        return None
    return door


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


cdef object number_in(Base tensor):
    if watching or not may_shortcut(keys_of(tensor), CPU | AUTOGRAD, 0):
        return read(tensor).item()
    cdef Value value = ready(current(tensor).value)
    return unpack(value.data, value.layout.code)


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
    """An array that acts as NumPy's does, whose work is fused and can be differentiated.

    `layout`, `dtype`, `device`, `ndim`, `size`, `strides`, `itemsize`, `nbytes` and `base` come
    from `dispatch.Tensor`. Every other member stands here.
    """

    def __init__(self, *args, **kwargs):
        raise TypeError("make a tensor with ops.asarray, ops.zeros and the like")

    # Shape and views

    shape = Shape()
    mT = property(views.matrix_transpose)
    real = property(component(views.real), methods.set_real)
    imag = property(component(views.imag), methods.set_imag)
    ravel = method(methods.ravel)
    reshape = method(methods.reshape)
    transpose = method(methods.transpose)
    view = method(methods.view)
    diagonal = method(views.diagonal)
    squeeze = method(views.squeeze)
    swapaxes = method(views.swapaxes)
    flags = Later(attributes, "flags")
    flat = Later(attributes, "flat")
    resize = Later(attributes, "resize")
    setflags = Later(attributes, "setflags")

    @property
    def T(self):
        found = transposed(self)
        return methods.transpose(self) if found is None else found

    # Copies

    astype = method(convert.astype)
    to_device = method(convert.to_device)
    copy = method(methods.copy)
    flatten = method(methods.flatten)
    to_numpy = method(methods.to_numpy)
    tolist = method(methods.tolist)
    byteswap = Later(attributes, "byteswap")
    getfield = Later(attributes, "getfield")

    # Reductions

    all = method(reductions.all)
    any = method(reductions.any)
    argmax = method(reductions.argmax)
    argmin = method(reductions.argmin)
    max = method(reductions.max)
    mean = method(reductions.mean)
    min = method(reductions.min)
    prod = method(reductions.prod)
    std = method(reductions.std)
    sum = method(reductions.sum)
    var = method(reductions.var)
    cumprod = Later(calculus, "cumprod")
    cumsum = Later(calculus, "cumsum")
    trace = Later(diagonals, "trace")

    # Other functions of the values

    conjugate = conj = method(methods.conjugate)
    clip = method(_elementwise.clip)
    dot = method(products.dot)
    nonzero = method(indexing.nonzero)
    round = Later(numerics, "round")
    argsort = Later(ordering, "argsort")
    searchsorted = Later(ordering, "searchsorted")
    repeat = Later(rearranging, "repeat")
    choose = Later(selection, "choose")
    take = Later(selection, "take")
    argpartition = Later(attributes, "argpartition")
    compress = Later(attributes, "compress")

    # Gradients

    @property
    def requires_grad(self):
        return needs_gradient(self)

    @requires_grad.setter
    def requires_grad(self, wanted):
        self.requires_grad_(wanted)

    grad = property(gradients.get_grad, gradients.set_grad)
    is_leaf = property(gradients.is_leaf)
    backward = method(autograd.backward)
    detach = method(gradients.detach)
    register_hook = method(gradients.register_hook)
    requires_grad_ = method(gradients.requires_grad_)
    retain_grad = method(gradients.retain_grad)

    # Writes

    copy_ = method(methods.copy_)
    fill = method(methods.fill)
    partition = Later(attributes, "partition")
    put = Later(attributes, "put")
    setfield = Later(attributes, "setfield")
    sort = Later(attributes, "sort")

    # The in-place form of each elementwise operator

    absolute_ = in_place("absolute")
    add_ = in_place("add")
    arccos_ = in_place("arccos")
    arccosh_ = in_place("arccosh")
    arcsin_ = in_place("arcsin")
    arcsinh_ = in_place("arcsinh")
    arctan_ = in_place("arctan")
    arctan2_ = in_place("arctan2")
    arctanh_ = in_place("arctanh")
    bitwise_and_ = in_place("bitwise_and")
    bitwise_or_ = in_place("bitwise_or")
    bitwise_xor_ = in_place("bitwise_xor")
    cbrt_ = in_place("cbrt")
    ceil_ = in_place("ceil")
    conjugate_ = in_place("conjugate")
    copysign_ = in_place("copysign")
    cos_ = in_place("cos")
    cosh_ = in_place("cosh")
    deg2rad_ = in_place("deg2rad")
    divide_ = div_ = in_place("divide")
    equal_ = in_place("equal")
    erf_ = in_place("erf")
    exp_ = in_place("exp")
    exp2_ = in_place("exp2")
    expm1_ = in_place("expm1")
    fabs_ = in_place("fabs")
    floor_ = in_place("floor")
    floor_divide_ = in_place("floor_divide")
    fmod_ = in_place("fmod")
    greater_ = in_place("greater")
    greater_equal_ = in_place("greater_equal")
    hypot_ = in_place("hypot")
    invert_ = in_place("invert")
    isfinite_ = in_place("isfinite")
    isinf_ = in_place("isinf")
    isnan_ = in_place("isnan")
    left_shift_ = in_place("left_shift")
    less_ = in_place("less")
    less_equal_ = in_place("less_equal")
    log_ = in_place("log")
    log10_ = in_place("log10")
    log1p_ = in_place("log1p")
    log2_ = in_place("log2")
    logaddexp_ = in_place("logaddexp")
    logical_and_ = in_place("logical_and")
    logical_not_ = in_place("logical_not")
    logical_or_ = in_place("logical_or")
    logical_xor_ = in_place("logical_xor")
    maximum_ = in_place("maximum")
    minimum_ = in_place("minimum")
    multiply_ = mul_ = in_place("multiply")
    negative_ = in_place("negative")
    not_equal_ = in_place("not_equal")
    positive_ = in_place("positive")
    power_ = in_place("power")
    rad2deg_ = in_place("rad2deg")
    reciprocal_ = in_place("reciprocal")
    relu_ = in_place("relu")
    remainder_ = in_place("remainder")
    right_shift_ = in_place("right_shift")
    rint_ = in_place("rint")
    sigmoid_ = in_place("sigmoid")
    sign_ = in_place("sign")
    signbit_ = in_place("signbit")
    sin_ = in_place("sin")
    sinh_ = in_place("sinh")
    sqrt_ = in_place("sqrt")
    square_ = in_place("square")
    subtract_ = sub_ = in_place("subtract")
    tan_ = in_place("tan")
    tanh_ = in_place("tanh")
    trunc_ = in_place("trunc")

    # Python's signs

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
            is_complex = self.layout.code >= COMPLEX64
            op = (<dict>inexact_powers[2 * is_complex + self.scalar]).get(other)
            if op is None:
                return general_power.run((self, other), None)
            if not is_strict() and not (is_complex and other == -1):
                return returned_to_user(call_pointwise(<Operator>op, (self,)))
        if self.layout.ndim and modulo is None:
            # The function's Python is for exponents that may pick a cheaper operator.
            if type(other) is Tensor and (<Base>other).layout.size > 1:
                return general_power.run((self, other), None)
            if type(other) is int and other == 2 and BOOL < self.layout.code < FLOAT16:
                return call_pointwise(square, (self,))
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
            return creation.full_like(self, test == Py_NE, bool)
        if not is_operand(other):
            return NotImplemented
        return (<Door>comparisons[test]).run((self, other), None)

    def __hash__(self):
        if not self.scalar:
            raise TypeError("unhashable type: 'Tensor'")
        number = number_in(self)
        return hash(number) if number == number else id(self) >> 4

    # Indexing and iteration

    def __getitem__(self, key):
        global last_read, last_row
        cdef const char* element
        cdef Py_ssize_t offset
        cdef bint is_element
        cdef Layout layout
        result = read_element(self, key)
        if result is not None:
            return result
        try:
            layout = basic_index(self.layout, key, &offset, &is_element)
        except Exception as error:
            blame(error, "getitem")
            raise
        if layout is None:
            result = selected_later(self, key)
            if result is None:
                result = picked(self, key)
            if result is None:
                result = gathered(self, key)
            if result is not None:
                return result
            index = as_index(self, key)
            if not has_tensor(index):
                return self[index]
            if open_levels:
                return returned_to_user(indexing.gather_or_select(self, index))
            return returned_to_user(gather.call((self, index)))
        if not is_element:
            if type(key) is int:
                last_read, last_row = <void*>self, key
            return view_of(self, key, layout, offset)
        result = tracked_element(self, offset)
        if result is not None:
            return result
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
        if wrote_element(self, key, value):
            return
        if is_strict() and called_by_user():
            store, cast = partial(methods.store, self, key), partial(numpy.array, dtype=self.dtype)
            Door(store, cast, takes_any=True)(value)
            return
        try:
            if self.scalar:
                raise TypeError("a scalar does not support item assignment")
            layout = basic_index(self.layout, key, &offset, &is_element)
            if type(key) is int and layout.ndim and isinstance(value, Base):
                if (<Base>value).offset != self.offset + offset:
                    refuse_swap(self, key, <Base>value)
            if layout is not None and is_element and wrote_tracked(self, offset, value):
                return
            if layout is not None and write_small(self, layout, offset, value):
                return
            if layout is not None and (is_number(value) or scalar_code(value) >= 0):
                value = from_number(value, layout.code, self.place)
        except Exception as error:
            blame(error, "setitem")
            raise
        if layout is None:
            spread = at_every_place(self, key, value)
            if spread is not None:
                roles.copy.call((self, _elementwise.select_where(key, spread, self)))
                return
            if put(self, key, value, STORE) or assigned(self, key, value):
                return
            index = as_index(self, key)
            if has_tensor(index):
                indexing.assign_at(self, index, value)
            else:
                self[index] = value
            return
        if not isinstance(value, Base) or (<Base>value).layout.code != layout.code or (
            is_element and (<Base>value).layout.ndim
        ):
            is_listed = isinstance(value, (list, tuple))
            value = indexing.stored(self, value, is_element)
            if is_listed and (<Base>value).layout.ndim > layout.ndim:
                raise ValueError(
                    f"setitem: a list of shape {value.shape} is nested deeper than its place, "
                    f"of shape {layout.shape}"
                )
        roles.copy.call((view_of(self, key, layout, offset), value))

    def __delitem__(self, key):
        raise ValueError("cannot delete array elements")

    def __sizeof__(self):
        spans = [size for size, step in zip(self.shape, self.strides) if step or not size]
        return object.__sizeof__(self) + (self.device != "meta") * self.itemsize * prod(spans)

    def __len__(self):
        if not self.layout.ndim:
            raise TypeError("len() of unsized object")
        return self.layout.dims[0]

    def __iter__(self):
        if not self.layout.ndim:
            raise TypeError("iteration over a 0-d array")
        return Items(self)

    def __contains__(self, item):
        return is_operand(item) and bool((self == item).any())

    # Conversions to numbers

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
            return glimpse(self).item(*index)
        if self.layout.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        return number_in(self)

    __round__ = Later(attributes, "rounded", "__round__")
    __ceil__ = Later(attributes, "ceil", "__ceil__")
    __floor__ = Later(attributes, "floor", "__floor__")
    __trunc__ = Later(attributes, "trunc", "__trunc__")
    as_integer_ratio = Later(attributes, "as_integer_ratio")
    bit_count = Later(attributes, "bit_count")
    is_integer = Later(attributes, "is_integer")

    # Other libraries' protocols

    __array_priority__ = 100.0
    __array_interface__ = Later(attributes, "array_interface")
    __array_namespace__ = Later(attributes, "namespace", "__array_namespace__")
    __cuda_array_interface__ = property(methods.cuda_interface)
    __dlpack__ = Later(exchange, "to_dlpack", "__dlpack__")
    __dlpack_device__ = Later(exchange, "dlpack_device", "__dlpack_device__")
    _typ = property(methods.pandas_tag)
    ctypes = Later(attributes, "ctypes")
    data = property(memoryview)

    @property
    def __class__(self):
        return apparent_class(self)

    def __getbuffer__(self, Py_buffer* view, int flags):
        global failed_export
        if self.place is not cpu and self.place is not meta:
            raise BufferError(f"a tensor on {self.place.name} has no memory on the host")
        # `numpy.ndarray(buffer=...)` asks so. It releases the buffer, but keeps the address.
        cdef bint keeps_address = flags & PyBUF_ANY_CONTIGUOUS == PyBUF_ANY_CONTIGUOUS
        if not (keeps_address or flags & PyBUF_FORMAT) and users_action().endswith("asarray"):
            raise BufferError("torch.asarray would read raw bytes; use torch.as_tensor")
        failed_export = None
        try:
            array = exchange.pinned(self) if keeps_address else exported(self)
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
        cdef Door door = usual_door(ufunc, inputs, options) if name == "__call__" else None
        if door is None:
            door = protocols.for_ufunc(ufunc, name, inputs, options)
        if door is None:
            return NotImplemented
        return door.run(inputs, options, THROUGH_UFUNC_WITH_OPTIONS if options else THROUGH_UFUNC)

    def __array_function__(self, function, types, args, options):
        cdef Door door = protocols.for_function(function, types, args, options)
        return NotImplemented if door is None else door.run(tuple(args), options, THROUGH_FUNCTION)

    # Copying, saving and printing

    __copy__ = method(_pickling.shallow_copy, "__copy__")
    __deepcopy__ = method(_pickling.deep_copy, "__deepcopy__")
    __reduce__ = method(_pickling.reduce, "__reduce__")
    dump = Later(attributes, "dump")
    dumps = Later(attributes, "dumps")
    tobytes = Later(attributes, "tobytes")
    tofile = Later(attributes, "tofile")
    __format__ = method(methods.formatted, "__format__")

    def __repr__(self):
        return methods.represent(self)

    def __str__(self):
        return str(glimpse(self)) if methods.has_values(self) else methods.represent(self)


cdef Base new_tensor():
    return Tensor.__new__(Tensor)


set_factory(new_tensor)
# It adds no field. Cython's own would only show it to the cycle collector once more.
(<PyTypeObject*>Tensor).tp_dealloc = (<PyTypeObject*>Base).tp_dealloc
