# What users' type checkers see of keyfuse's own array type, and of the functions that give it.
#
# To them a Tensor is an ndarray, so it passes wherever NumPy's stubs want one. A result is
# "Tensor | Any": its attributes are checked, yet a variable that starts as one may later be given a
# plain ndarray, as it could have been under NumPy.

# mypy: ignore-errors
# pyright: reportGeneralTypeIssues=false, reportIncompatibleMethodOverride=false
# fmt: off

from collections.abc import Callable
from typing import Any, Self, TypeAlias, overload

import numpy

import dispatch

_Array: TypeAlias = Tensor | Any
_InPlace: TypeAlias = Callable[..., Tensor]

class Tensor(numpy.ndarray[tuple[Any, ...], numpy.dtype[Any]], dispatch.Tensor):
    requires_grad: bool
    grad: _Array
    @property
    def is_leaf(self) -> bool: ...
    @property
    def device(self) -> Any: ...
    def backward(
        self, gradient: Any = ..., retain_graph: bool = ..., create_graph: bool = ...
    ) -> None: ...
    def detach(self) -> Tensor: ...
    def register_hook(self, hook: Callable[[Tensor], Any]) -> Any: ...
    def requires_grad_(self, requires_grad: bool = ...) -> Self: ...
    def retain_grad(self) -> None: ...
    def to_device(self, device: Any, /, *, stream: Any = ...) -> Tensor: ...
    def to_numpy(self, dtype: Any = ...) -> numpy.ndarray[tuple[Any, ...], numpy.dtype[Any]]: ...
    def copy_(self, source: Any) -> Self: ...
    def as_integer_ratio(self) -> tuple[int, int]: ...
    def bit_count(self) -> int: ...
    def is_integer(self) -> bool: ...

    def astype(self, dtype: Any, *args: Any, **options: Any) -> _Array: ...
    def flatten(self, order: Any = ...) -> _Array: ...
    def ravel(self, order: Any = ...) -> _Array: ...
    def reshape(self, *shape: Any, order: Any = ..., copy: Any = ...) -> _Array: ...
    @overload
    def __getitem__(self, key: slice | None, /) -> _Array: ...
    @overload
    def __getitem__(self, key: Any, /) -> Any: ...
    def __neg__(self) -> _Array: ...
    def __abs__(self) -> _Array: ...
    def __add__(self, other: Any, /) -> _Array: ...
    def __radd__(self, other: Any, /) -> _Array: ...
    def __sub__(self, other: Any, /) -> _Array: ...
    def __rsub__(self, other: Any, /) -> _Array: ...
    def __mul__(self, other: Any, /) -> _Array: ...
    def __rmul__(self, other: Any, /) -> _Array: ...
    def __truediv__(self, other: Any, /) -> _Array: ...
    def __rtruediv__(self, other: Any, /) -> _Array: ...
    def __floordiv__(self, other: Any, /) -> _Array: ...
    def __rfloordiv__(self, other: Any, /) -> _Array: ...
    def __mod__(self, other: Any, /) -> _Array: ...
    def __rmod__(self, other: Any, /) -> _Array: ...
    def __pow__(self, other: Any, /) -> _Array: ...
    def __rpow__(self, other: Any, /) -> _Array: ...
    def __matmul__(self, other: Any, /) -> _Array: ...
    def __rmatmul__(self, other: Any, /) -> _Array: ...

    absolute_: _InPlace
    add_: _InPlace
    arccos_: _InPlace
    arccosh_: _InPlace
    arcsin_: _InPlace
    arcsinh_: _InPlace
    arctan2_: _InPlace
    arctan_: _InPlace
    arctanh_: _InPlace
    bitwise_and_: _InPlace
    bitwise_or_: _InPlace
    bitwise_xor_: _InPlace
    cbrt_: _InPlace
    ceil_: _InPlace
    conjugate_: _InPlace
    copysign_: _InPlace
    cos_: _InPlace
    cosh_: _InPlace
    deg2rad_: _InPlace
    div_: _InPlace
    divide_: _InPlace
    equal_: _InPlace
    erf_: _InPlace
    exp2_: _InPlace
    exp_: _InPlace
    expm1_: _InPlace
    fabs_: _InPlace
    floor_: _InPlace
    floor_divide_: _InPlace
    fmod_: _InPlace
    greater_: _InPlace
    greater_equal_: _InPlace
    hypot_: _InPlace
    invert_: _InPlace
    isfinite_: _InPlace
    isinf_: _InPlace
    isnan_: _InPlace
    left_shift_: _InPlace
    less_: _InPlace
    less_equal_: _InPlace
    log10_: _InPlace
    log1p_: _InPlace
    log2_: _InPlace
    log_: _InPlace
    logaddexp_: _InPlace
    logical_and_: _InPlace
    logical_not_: _InPlace
    logical_or_: _InPlace
    logical_xor_: _InPlace
    maximum_: _InPlace
    minimum_: _InPlace
    mul_: _InPlace
    multiply_: _InPlace
    negative_: _InPlace
    not_equal_: _InPlace
    positive_: _InPlace
    power_: _InPlace
    rad2deg_: _InPlace
    reciprocal_: _InPlace
    relu_: _InPlace
    remainder_: _InPlace
    right_shift_: _InPlace
    rint_: _InPlace
    sigmoid_: _InPlace
    sign_: _InPlace
    signbit_: _InPlace
    sin_: _InPlace
    sinh_: _InPlace
    sqrt_: _InPlace
    square_: _InPlace
    sub_: _InPlace
    subtract_: _InPlace
    tan_: _InPlace
    tanh_: _InPlace
    trunc_: _InPlace

class _Ufunc(numpy.ufunc):
    @overload
    def __call__(self, x: numpy.ndarray[Any, Any], /, *args: Any, **options: Any) -> _Array: ...
    @overload
    def __call__(self, x: Any, /, *args: Any, **options: Any) -> Any: ...
    def accumulate(self, array: Any, *args: Any, **options: Any) -> _Array: ...
    def at(self, a: Any, indices: Any, b: Any = ..., /) -> None: ...
    def outer(self, a: Any, b: Any, /, **options: Any) -> Any: ...
    def reduce(self, array: Any, *args: Any, **options: Any) -> Any: ...
    def reduceat(self, array: Any, indices: Any, *args: Any, **options: Any) -> _Array: ...

abs: _Ufunc
absolute: _Ufunc
acos: _Ufunc
acosh: _Ufunc
add: _Ufunc
arccos: _Ufunc
arccosh: _Ufunc
arcsin: _Ufunc
arcsinh: _Ufunc
arctan: _Ufunc
arctan2: _Ufunc
arctanh: _Ufunc
asin: _Ufunc
asinh: _Ufunc
atan: _Ufunc
atan2: _Ufunc
atanh: _Ufunc
cbrt: _Ufunc
ceil: _Ufunc
conj: _Ufunc
conjugate: _Ufunc
copysign: _Ufunc
cos: _Ufunc
cosh: _Ufunc
deg2rad: _Ufunc
degrees: _Ufunc
divide: _Ufunc
erf: _Ufunc
exp: _Ufunc
exp2: _Ufunc
expm1: _Ufunc
fabs: _Ufunc
float_power: _Ufunc
floor: _Ufunc
floor_divide: _Ufunc
fmax: _Ufunc
fmin: _Ufunc
fmod: _Ufunc
heaviside: _Ufunc
hypot: _Ufunc
ldexp: _Ufunc
log: _Ufunc
log10: _Ufunc
log1p: _Ufunc
log2: _Ufunc
logaddexp: _Ufunc
logaddexp2: _Ufunc
maximum: _Ufunc
minimum: _Ufunc
mod: _Ufunc
multiply: _Ufunc
negative: _Ufunc
nextafter: _Ufunc
positive: _Ufunc
pow: _Ufunc
power: _Ufunc
rad2deg: _Ufunc
radians: _Ufunc
reciprocal: _Ufunc
relu: _Ufunc
remainder: _Ufunc
rint: _Ufunc
sigmoid: _Ufunc
sign: _Ufunc
sin: _Ufunc
sinh: _Ufunc
spacing: _Ufunc
sqrt: _Ufunc
square: _Ufunc
subtract: _Ufunc
tan: _Ufunc
tanh: _Ufunc
true_divide: _Ufunc
trunc: _Ufunc

def value_and_grad(fn: Callable[..., Any], *args: Any, **options: Any) -> Callable[..., Any]: ...
def glu(x: Any, axis: int = ...) -> Tensor: ...
def log_softmax(x: Any, axis: Any = ...) -> Tensor: ...
def softmax(x: Any, axis: Any = ...) -> Tensor: ...

def array(
    object: Any, dtype: Any = ..., *, copy: Any = ..., order: Any = ..., subok: Any = ...,
    ndmin: Any = ..., ndmax: Any = ..., like: Any = ..., device: Any = ...,
    requires_grad: Any = ...,
) -> _Array: ...
def asarray(
    a: Any, dtype: Any = ..., order: Any = ..., *, device: Any = ..., copy: Any = ...,
    like: Any = ..., requires_grad: Any = ...,
) -> _Array: ...
def zeros(
    shape: Any, dtype: Any = ..., order: Any = ..., *, device: Any = ..., requires_grad: Any = ...,
    like: Any = ...,
) -> _Array: ...
def ones(
    shape: Any, dtype: Any = ..., order: Any = ..., *, device: Any = ..., requires_grad: Any = ...,
    like: Any = ...,
) -> _Array: ...
def empty(
    shape: Any, dtype: Any = ..., order: Any = ..., *, device: Any = ..., like: Any = ...,
) -> _Array: ...
def full(
    shape: Any, fill_value: Any, dtype: Any = ..., order: Any = ..., *, device: Any = ...,
    requires_grad: Any = ..., like: Any = ...,
) -> _Array: ...
def zeros_like(
    a: Any, dtype: Any = ..., order: Any = ..., subok: Any = ..., shape: Any = ..., *,
    device: Any = ...,
) -> _Array: ...
def ones_like(
    a: Any, dtype: Any = ..., order: Any = ..., subok: Any = ..., shape: Any = ..., *,
    device: Any = ...,
) -> _Array: ...
def empty_like(
    a: Any, dtype: Any = ..., order: Any = ..., subok: Any = ..., shape: Any = ..., *,
    device: Any = ...,
) -> _Array: ...
def full_like(
    a: Any, fill_value: Any, dtype: Any = ..., order: Any = ..., subok: Any = ..., shape: Any = ...,
    *, device: Any = ...,
) -> _Array: ...
def arange(
    start: Any = ..., stop: Any = ..., step: Any = ..., dtype: Any = ..., *, device: Any = ...,
    like: Any = ...,
) -> _Array: ...
def eye(
    N: Any, M: Any = ..., k: Any = ..., dtype: Any = ..., order: Any = ..., *, device: Any = ...,
    like: Any = ...,
) -> _Array: ...
def identity(n: Any, dtype: Any = ..., *, device: Any = ..., like: Any = ...) -> _Array: ...
def tri(
    N: Any, M: Any = ..., k: Any = ..., dtype: Any = ..., *, device: Any = ..., like: Any = ...,
) -> _Array: ...
def concatenate(
    arrays: Any, /, axis: Any = ..., out: Any = ..., *, dtype: Any = ..., casting: Any = ...,
) -> _Array: ...
def stack(
    arrays: Any, axis: Any = ..., out: Any = ..., *, dtype: Any = ..., casting: Any = ...,
) -> _Array: ...
def hstack(tup: Any, *, dtype: Any = ..., casting: Any = ...) -> _Array: ...
def vstack(tup: Any, *, dtype: Any = ..., casting: Any = ...) -> _Array: ...
def column_stack(tup: Any) -> _Array: ...
def reshape(a: Any, shape: Any, order: Any = ..., *, copy: Any = ...) -> _Array: ...
def ravel(a: Any, order: Any = ...) -> _Array: ...
def expand_dims(a: Any, axis: Any) -> _Array: ...
def broadcast_to(array: Any, shape: Any, subok: Any = ...) -> _Array: ...
def tile(A: Any, reps: Any) -> _Array: ...
def repeat(a: Any, repeats: Any, axis: Any = ...) -> _Array: ...
def diag(v: Any, k: Any = ...) -> _Array: ...
def outer(a: Any, b: Any, out: Any = ...) -> _Array: ...
def cumsum(a: Any, axis: Any = ..., dtype: Any = ..., out: Any = ...) -> _Array: ...
def sort(
    a: Any, axis: Any = ..., kind: Any = ..., order: Any = ..., *, stable: Any = ...,
    descending: Any = ...,
) -> _Array: ...
def as_strided(
    x: Any, shape: Any = ..., strides: Any = ..., subok: Any = ..., writeable: Any = ..., *,
    check_bounds: Any = ...,
) -> _Array: ...
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = ..., *, subok: Any = ..., writeable: Any = ...,
) -> _Array: ...
@overload
def linspace(
    start: Any, stop: Any, num: Any = ..., endpoint: Any = ..., *, dtype: Any = ...,
    axis: Any = ..., device: Any = ...,
) -> _Array: ...
@overload
def linspace(start: Any, stop: Any, *args: Any, **options: Any) -> Any: ...
@overload
def where(condition: Any, /) -> tuple[_Array, ...]: ...
@overload
def where(condition: Any, x: Any, y: Any, /) -> _Array: ...
