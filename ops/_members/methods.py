"""Gives Tensor its methods. Most are the namespace's functions of the same name."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy

from dispatch import get_op
from dispatch.data.dtypes import Unholdable
from dispatch.tensor import is_scalar, read
from ops import _elementwise, _tensor
from ops._core import convert, quick
from ops._core.public import door
from ops._core.shape import Shape
from ops._matrices import products
from ops._primitives import creation, indexing, reductions, views
from ops._primitives.regions import copy_
from ops._tensor import Tensor, extend
from ops._ufunc import UFUNCS, Ufunc


def _reshape(x: Tensor, *shape: Any, order: str = "C", copy: bool | None = None) -> Tensor:
    if order == "C" and not copy and (view := quick.reshaped(x, shape)) is not None:
        return view
    return views.reshape(x, shape[0] if len(shape) == 1 else shape, order, copy=copy)


def _ravel(x: Tensor, order: str = "C") -> Tensor:
    if order == "C" and (view := quick.reshaped(x, (-1,))) is not None:
        return view
    return views.ravel(x, order)


def _transpose(x: Tensor, *axes: Any) -> Tensor:
    if not axes and (view := quick.transposed(x)) is not None:
        return view
    return views.transpose(x, axes[0] if len(axes) == 1 else axes or None)


def _copy(x: Tensor, order: str = "C") -> Tensor:
    if order == "C" and x.layout.contiguous and x.ndim:
        return convert.convert(x, x.layout)
    return x if is_scalar(x) else convert.copy(x, order)


def _is_array_class(item: Any) -> bool:
    return isinstance(item, type) and issubclass(item, numpy.ndarray)


def _view(x: Tensor, dtype: Any = None, type: Any = None) -> Tensor:
    """The same memory, as another dtype if one is given."""
    if getattr(dtype, "__name__", None) in ("ndarray", "Tensor") or _is_array_class(dtype):
        dtype, type = None, dtype
    if type is not None and type.__name__ not in ("ndarray", "Tensor"):
        raise Unholdable(f"view: a tensor cannot be viewed as a {type.__name__}")
    return views.view(x, dtype)


def _flatten(x: Tensor, order: str = "C") -> Tensor:
    return convert.copy(_ravel(x, order))


def _assign(x: Tensor, source: Any) -> Tensor:
    """Overwrite every element with `source`, broadcast and cast, and return this tensor."""
    result: Tensor = copy_(x, indexing.assignable(x, source))
    return result


def _fill(x: Tensor, value: Any) -> None:
    copy_(x, indexing.stored(x, value, True))


def _set_real(x: Tensor, value: Any) -> None:
    _assign(views.real(x), value)


def _set_imag(x: Tensor, value: Any) -> None:
    if x.dtype.kind != "c":
        raise TypeError("array does not have imaginary part to set")
    _assign(views.imag(x), value)


def _in_place(ufunc: Ufunc) -> Any:
    op = None

    def method(x: Tensor, *others: Any, **options: Any) -> Any:
        nonlocal op
        op = op or get_op(f"{ufunc.op.name}_")
        return ufunc(x, *others, out=x, **options) if options else op(x, *others)

    method.__name__ = f"{ufunc.__name__}_"
    method.__doc__ = f"`ops.{ufunc.__name__}` in place. Returns this tensor."

    def twin(x: Any, *others: Any, alpha: Any = None, **options: Any) -> Any:
        assert ufunc.original is not None
        scaled = others if alpha is None else [each * alpha for each in others]
        ufunc.original(x, *scaled, out=x, **options)
        return x

    name = f"Tensor.{method.__name__}"
    return door(method, ufunc.original and twin, "ops", name, writes_first=True)


def _represent(x: Tensor) -> str:
    if x.device == "meta":
        return f"Tensor(shape={x.shape}, dtype={x.dtype}, device='meta')"
    extras = (
        f", device={x.device!r}" * (x.device != "cpu") + ", requires_grad=True" * x.requires_grad
    )
    text = numpy.array_repr(read(x).view(type("Tensor", (numpy.ndarray,), {})))
    return f"{text[:-1]}{extras})"


def _format(x: Tensor, spec: str) -> str:
    return format(read(x)[()], spec) if spec or x.device != "meta" else str(x)


def _pandas_tag(x: Tensor) -> str:
    """pandas takes any other sequence of booleans for positions or labels. This private tag, which
    its own wrapper of an array has, makes it a mask."""
    if x.dtype != bool or x.ndim != 1:
        raise AttributeError("_typ")
    return "npy_extension"


class _Unloaded:
    """Stands for one of the attributes in ops/_members/attributes.py, until any of them is used."""

    def __init__(self, name: str) -> None:
        self.name = name

    def _loaded(self) -> Any:
        from ops._members.attributes import ATTRIBUTES

        for name in _LOADED_LATER:
            extend(name, ATTRIBUTES[name])
        return vars(Tensor)[self.name]

    def __get__(self, x: Tensor | None, owner: type) -> Any:
        return self._loaded().__get__(x, owner)

    def __set__(self, x: Tensor, value: Any) -> None:
        self._loaded()
        setattr(x, self.name, value)


_LOADED_LATER = """
    __array_namespace__ __ceil__ __dlpack__ __dlpack_device__ __floor__ __round__ __trunc__
    argpartition argsort as_integer_ratio bit_count byteswap choose compress ctypes cumprod cumsum
    data dump dumps flags flat getfield is_integer partition put repeat resize round searchsorted
    setfield setflags sort take tobytes tofile trace __array_interface__
""".split()  # noqa: SIM905

_METHODS: dict[str, Any] = {
    **{name: _Unloaded(name) for name in _LOADED_LATER},
    "shape": Shape(),
    "T": property(_transpose),
    "mT": property(views.matrix_transpose),
    "real": property(views.real, _set_real),
    "imag": property(views.imag, _set_imag),
    "ravel": _ravel,
    "view": _view,
    "reshape": _reshape,
    "transpose": _transpose,
    "copy": _copy,
    "flatten": _flatten,
    "copy_": _assign,
    "fill": _fill,
    # matplotlib looks for this, and without it takes a matrix for a list of its rows.
    "to_numpy": lambda x: numpy.array(read(x)),
    "tolist": lambda x: read(x).tolist(),
    "conj": lambda x: _elementwise.conjugate(x) if x.dtype.kind == "c" else x,
    "__format__": _format,
    "__array_priority__": 100.0,
    "_typ": property(_pandas_tag),
}
_METHODS["conjugate"] = _METHODS["conj"]
for _module, _names in (
    (convert, "astype to_device"),
    (_elementwise, "clip"),
    (indexing, "nonzero"),
    (products, "dot"),
    (reductions, "all any argmax argmin max mean min prod std sum var"),
    (views, "diagonal squeeze swapaxes"),
):
    _METHODS |= {name: getattr(_module, name) for name in _names.split()}
_METHODS |= {
    f"{name}_": _in_place(ufunc)
    for name, ufunc in UFUNCS.items()
    if name in _elementwise.__all__ and name != "where"
}
_METHODS |= {
    f"{short}_": _METHODS[f"{name}_"]
    for short, name in (("sub", "subtract"), ("mul", "multiply"), ("div", "divide"))
}
for _name, _method in _METHODS.items():
    extend(_name, _method)


def _store(x: Tensor, key: Any, value: Any) -> None:
    x[key] = value


quick.bind()
_tensor.bind(
    SimpleNamespace(
        power=_elementwise.power.as_operator,
        matmul=products.matmul,
        power_in_place=lambda x, y: _elementwise.power.as_operator(x, y, out=x),
        matmul_in_place=lambda x, y: products.matmul(x, y, out=x),
        both_parts=lambda x, y: (x // y, x % y),
        store=_store,
        inexact_powers={y: each.op for y, each in _elementwise.INEXACT_POWERS.items()},
        assign_at=indexing.assign_at,
        stored=indexing.stored,
        represent=_represent,
        filled_like=lambda x, value: creation.full_like(x, value, bool),
    )
)
