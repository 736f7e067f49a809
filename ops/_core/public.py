"""Puts functions, ufuncs and methods behind doors, under their public names."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numpy

from ops._core.direct import OnNumbers
from ops._core.door import Door
from ops._core.twins import direct_way

_Function = TypeVar("_Function", bound=Callable[..., Any])

# These make a tensor of any array, as NumPy's make a plain array of it.
_CONVERTERS = frozenset(
    {"array", "asanyarray", "asarray", "ascontiguousarray", "asfortranarray", "frombuffer",
     "from_dlpack", "fromiter"}
)  # fmt: skip
_WRITE_FIRST = frozenset(
    {"at", "copyto", "fill", "fill_diagonal", "partition", "place", "put", "put_along_axis",
     "putmask", "sort"}
)  # fmt: skip


def door(function: Callable[..., Any], twin: Any, module: str, name: str, **options: bool) -> Door:
    made = functools.update_wrapper(Door(function, twin, **options), function, updated=())
    vars(made).update(__module__=module, __name__=name.rpartition(".")[2], __qualname__=name)
    return made  # type: ignore[return-value]


def returning_numbers(function: _Function) -> _Function:
    """A door for a function that takes any array, and has no twin that could run beside it."""
    return cast(
        _Function, door(function, None, function.__module__, function.__qualname__, takes_any=True)
    )


class ufunc(Door):
    """An elementwise operator, with the attributes and methods of NumPy's ufuncs."""

    __module__ = "ops"

    def __init__(self, function: Any, twin: numpy.ufunc | None) -> None:
        super().__init__(function, twin)
        self.__name__ = self.__qualname__ = function.__name__
        op = getattr(function, "plain_op", None)
        if op is not None and op.pointwise is not None and op.pointwise.gives_scalars:
            self.direct = OnNumbers(op)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.function, name)
        if name in ("accumulate", "at", "outer", "reduce", "reduceat"):
            twin, path = getattr(self.twin, name, None), f"{self.__name__}.{name}"
            found = vars(self)[name] = door(found, twin, "ops", path, writes_first=name == "at")
        return found

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self

    def __repr__(self) -> str:
        return f"<ops.{self.__name__}>"


@functools.cache
def public_ufunc(function: Any) -> ufunc:
    """One door for a ufunc under all of its names."""
    twin = getattr(function, "original", None) or vars(numpy).get(function.__name__)
    return ufunc(function, twin)


def public(found: Any, name: str, module: str, counterpart: ModuleType) -> Any:
    """What users get as `module.name`. Classes and constants stay as they are."""
    if hasattr(type(found), "nout") and not isinstance(found, numpy.ufunc):
        return public_ufunc(found)
    if not isinstance(found, FunctionType):
        return found
    # An iterator can be read only once.
    twin = None if name == "fromiter" else vars(counterpart).get(name)
    # A function's `sort` and `partition` make copies.
    writes = name in _WRITE_FIRST and name not in ("sort", "partition")
    made = door(found, twin, module, name, takes_any=name in _CONVERTERS, writes_first=writes)
    made.direct = direct_way(name, twin)
    return made


def publish(namespace: dict[str, Any], names: Iterable[str], counterpart: ModuleType) -> None:
    """Put a module's public functions behind doors. `counterpart` is NumPy's module."""
    for name in namespace.keys() & set(names):
        namespace[name] = public(namespace[name], name, namespace["__name__"], counterpart)


def method(function: Callable[..., Any], name: str = "") -> Door:
    """A method of tensors, whose twin is that of the same name of NumPy's array or scalar."""
    name = name or function.__name__

    def twin(x: Any, /, *args: Any, **options: Any) -> Any:
        return operator.methodcaller(name, *args, **options)(x)

    twin.__name__ = name
    known = twin if hasattr(numpy.ndarray, name) and not name.startswith("_") else None
    made = door(function, known, "ops", f"Tensor.{name}", writes_first=name in _WRITE_FIRST)
    made.direct = direct_way(name, known, True)
    return made
