"""SciPy's classes and their instances, as `ops.scipy` gives them.

sparse.csr_array            a *proxy*: calling it crosses the border
sparse.csr_array(constant)  SciPy's own object, *adopted*: its methods take live tensors
sparse.csr_array(live)      an object of ours, *tracked*, that holds the tensor
"""

from __future__ import annotations

import functools
import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any

from dispatch.data.scalars import as_numbers
from ops._core.base import Tensor
from ops._core.library import named
from ops._scipy.border import (
    ADOPTIONS,
    Function,
    Standing,
    adopted,
    crossed,
    form_of,
    has_ours,
    published,
    refuse_replay,
    run_in_scipy,
)

_SIGNS = ("add", "sub", "mul", "matmul", "truediv", "pow")
_SPECIAL = {
    "__call__", "__getitem__", "__setitem__", "__neg__", "__abs__",
    *[f"__{side}{sign}__" for side in ("", "r", "i") for sign in _SIGNS],
}  # fmt: skip


def _bordered(real: Any) -> Function:
    name = getattr(real, "__name__", type(real).__name__)
    return published(real, crossed(real, *form_of(real)), "ops.scipy", name)


class Proxy(Standing):
    """One of SciPy's objects, whose calls and methods cross the border. All else shows through, its
    class included. `path` is its name in `ops.scipy`."""

    __slots__ = ("_call", "_methods", "_path", "_real")
    _OWN = frozenset(
        {*__slots__, "__call__", "__mro_entries__", "__reduce_ex__", "_lowered", "_tensors"}
    )
    _call: Function
    _methods: dict[Any, Function]
    _path: str
    _real: Any

    def __init__(self, real: Any, path: str) -> None:
        own = {"_call": _bordered(real), "_methods": {}, "_path": path, "_real": real}
        for name, value in own.items():
            object.__setattr__(self, name, value)

    def _lowered(self, lower: Function) -> Any:
        return self._real

    def __getattribute__(self, name: str) -> Any:
        if name in Proxy._OWN:
            return object.__getattribute__(self, name)
        found = getattr(self._real, name)
        if name.startswith("_") or not inspect.isroutine(found):
            return found
        return self._methods.get(found) or self._methods.setdefault(found, _bordered(found))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._real, name, value)

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        return self._call(*args, **options)

    def __dir__(self) -> list[str]:
        return dir(self._real)

    def __repr__(self) -> str:
        return repr(self._real)

    def __eq__(self, other: object) -> bool:
        return bool(self._real == _real(other))

    def __hash__(self) -> int:
        return hash(self._real)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return pkgutil.resolve_name, (self._path,)


def _real(item: Any) -> Any:
    return item._real if isinstance(item, Proxy) else item


class ClassProxy(Proxy):
    """A class, whose instances and subclasses are those of SciPy's own."""

    __slots__ = ()

    def __mro_entries__(self, bases: Any) -> tuple[type, ...]:
        return (self._real,)

    def __instancecheck__(self, item: Any) -> bool:
        return isinstance(item, self._real)

    def __subclasscheck__(self, kind: Any) -> bool:
        return issubclass(_real(kind), self._real)

    def __getitem__(self, item: Any) -> Any:
        return self._real[item]

    def __or__(self, other: Any) -> Any:
        return self._real | _real(other)

    def __ror__(self, other: Any) -> Any:
        return _real(other) | self._real

    def __eq__(self, other: object) -> bool:
        return getattr(other, "_adopted_from", _real(other)) is self._real

    __hash__ = Proxy.__hash__


@functools.cache
def class_proxy(real: Any) -> ClassProxy:
    return ClassProxy(real, f"ops.{real.__module__}:{real.__qualname__}")


class Tracked(Standing):
    """An instance of SciPy's class `_kind` that holds live tensors. What a subclass does not define
    runs in SciPy, and so raises if it would lose their gradient."""

    _kind: Any
    _settable: tuple[str, ...] = ()

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._kind

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not vars(self):
            raise AttributeError(name)
        if inspect.isfunction(method := getattr(self._kind, name, None)):
            return functools.partial(_bordered(method), self)
        return run_in_scipy(named(name, lambda item: getattr(item, name)), self)

    def __setattr__(self, name: str, value: Any) -> None:
        """A setting that only SciPy's own object reads would change nothing here. `x.a *= 2` sets
        what is already there."""
        if name.startswith("_") or name in self._settable:
            object.__setattr__(self, name, value)
        elif not (isinstance(value, Tensor) and getattr(self, name) is value):
            raise AttributeError(
                f"cannot set {name!r} of a {self._kind.__name__} that holds a gradient or a batch; "
                "make a new one"
            )

    def __reduce_ex__(self, protocol: Any) -> Any:
        return object.__new__, (type(self),), vars(self)

    def __repr__(self) -> str:
        return f"<{self._kind.__name__} of tensors>"


def _method(original: Function, ours: Function | None) -> Function:
    """A call with no tensor, as SciPy's own calls are, gives arrays as it always did."""
    for_tensors = crossed(original, ours)

    @functools.wraps(original)
    def method(self: Any, /, *args: Any, **options: Any) -> Any:
        if has_ours(*args, *options.values()):
            return as_numbers(for_tensors(self, *args, **options))
        refuse_replay(original.__name__)
        return adopted(original(self, *args, **options))

    return method


def _blank(kind: ClassProxy) -> Any:
    """An adopted instance, for a pickle or a copy to fill."""
    return adopted(kind._real.__new__(kind._real))


def adopt_instances(
    real: Any, forms: Mapping[str, Function], set_attribute: Function | None = None
) -> None:
    """Have the instances that cross the border join a subclass, whose methods take tensors and have
    these forms. To other libraries they are still SciPy's objects."""

    def as_class(item: Any, kind: type) -> Any:
        item.__class__ = kind
        return item

    def reduce(self: Any, protocol: Any) -> Any:
        _, _, *state = real.__reduce_ex__(self, max(protocol, 2))
        return _blank, (class_proxy(real),), *state

    members: dict[str, Any] = {
        name: _method(member, forms.get(name))
        for name, member in inspect.getmembers_static(real, inspect.isfunction)
        if name in _SPECIAL or not name.startswith("_")
    }
    members |= {"__slots__": (), "__module__": real.__module__, "__doc__": real.__doc__}
    members |= {"__reduce_ex__": reduce, "_adopted_from": real}
    if set_attribute:
        members["__setattr__"] = set_attribute
    subclass = type(real)(real.__name__, (real,), members)
    ADOPTIONS[real] = functools.partial(as_class, kind=subclass)
