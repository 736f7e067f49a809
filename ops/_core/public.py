"""Puts functions, ufuncs and methods behind doors, under their public names."""

from __future__ import annotations

import abc
import contextlib
import functools
import inspect
import operator
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numpy

from ops._core.direct import OnNumbers
from ops._core.door import Door, quicken
from ops._core.twins import direct_way, folding_way, writes_first

_Function = TypeVar("_Function", bound=Callable[..., Any])

# These make a tensor of any array, as NumPy's make a plain array of it.
_CONVERTERS = frozenset(
    {"array", "asanyarray", "asarray", "ascontiguousarray", "asfortranarray", "frombuffer",
     "from_dlpack", "fromiter"}
)  # fmt: skip
_OWN_UFUNCS = {
    "erf": "The error function of each element, for real numbers.",
    "relu": "`maximum(x, 0)`, with a derivative of 0 at 0.",
    "sigmoid": "`1 / (1 + exp(-x))` of each element.",
}
_UFUNC_OPTIONS = {
    "where": True, "casting": "same_kind", "order": "K", "dtype": None, "subok": True,
    "signature": None,
}  # fmt: skip


@quicken
class Function(Door):
    """A door that explains itself. `model` is what NumPy has in its place, if anything."""

    model: Any = None

    def follow(self, model: Any) -> None:
        """Add NumPy's help text to our own."""
        self.model, own, theirs = model, self.__doc__, model and model.__doc__
        if own and theirs and own != theirs:
            theirs = f"{own}\n\n    NumPy's own text follows.\n\n    {theirs.lstrip()}"
        self.__doc__ = theirs or own

    @functools.cached_property
    def __signature__(self) -> inspect.Signature:
        """NumPy's, if ours only passes its arguments on. A few of NumPy's have none."""
        try:
            own = inspect.signature(vars(self)["__wrapped__"])
        except ValueError:
            own = inspect.signature(self.function, follow_wrapped=False)
        if any(each.kind is each.VAR_KEYWORD for each in own.parameters.values()):
            with contextlib.suppress(TypeError, ValueError):
                return inspect.signature(self.model)
        return own


@quicken
class Builtin(Function):
    """NumPy's is written in C, so as an attribute of a class it does not become a method."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self


def door(
    function: Callable[..., Any],
    twin: Any,
    module: str,
    name: str,
    model: Any = None,
    **options: bool,
) -> Door:
    model = model or twin or getattr(function, "__wrapped__", None)
    binds = model is None or (hasattr(type(model), "__get__") and not inspect.ismethod(model))
    made = (Function if binds else Builtin)(function, twin, **options)
    functools.update_wrapper(made, function, updated=())
    vars(made).update(__module__=module, __name__=name.rpartition(".")[2], __qualname__=name)
    made.follow(model)
    return made


def returning_numbers(function: _Function) -> _Function:
    """A door for a function that takes any array, and has no twin that could run beside it."""
    return cast(
        _Function, door(function, None, function.__module__, function.__qualname__, takes_any=True)
    )


class Counterpart(abc.ABCMeta):
    """For a class that `_stands_for` one of NumPy's, whose instances count as its own. They come
    from other libraries, and a test of their type must not send them down the wrong branch."""

    def __instancecheck__(cls, item: Any) -> bool:
        return isinstance(item, vars(cls).get("_stands_for", ())) or issubclass(type(item), cls)


@quicken
class ufunc(Builtin, metaclass=Counterpart):
    """An elementwise operator, with the attributes and methods of NumPy's ufuncs."""

    _stands_for = numpy.ufunc
    __module__ = "ops"

    def __init__(self, function: Any, twin: numpy.ufunc | None) -> None:
        super().__init__(function, twin)
        self.__name__ = self.__qualname__ = function.__name__
        self.__doc__ = _OWN_UFUNCS.get(self.__name__)
        self.follow(twin)
        op = getattr(function, "plain_op", None)
        if op is not None and op.pointwise is not None and op.pointwise.gives_scalars:
            self.direct = OnNumbers(op)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.function, name)
        if name in ("accumulate", "at", "outer", "reduce", "reduceat"):
            twin, path = getattr(self.twin, name, None), f"{self.__name__}.{name}"
            found = vars(self)[name] = door(found, twin, "ops", path, writes_first=name == "at")
            found.direct = folding_way(self.__name__, name, twin)
        return found

    @functools.cached_property
    def __signature__(self) -> inspect.Signature:
        make = inspect.Parameter
        names = ["x"] if self.nin == 1 else [f"x{place + 1}" for place in range(self.nin)]
        return inspect.Signature(
            [make(name, make.POSITIONAL_ONLY) for name in names]
            + [make("out", make.POSITIONAL_OR_KEYWORD, default=None)]
            + [make(name, make.KEYWORD_ONLY, default=x) for name, x in _UFUNC_OPTIONS.items()]
        )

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
    model = vars(counterpart).get(name)
    # An iterator can be read only once.
    twin = None if name == "fromiter" else model
    writes = writes_first(name)
    made = door(
        found, twin, module, name, model, takes_any=name in _CONVERTERS, writes_first=writes
    )
    made.direct = direct_way(name, twin, own=found)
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
    model = None if name.startswith("_") else getattr(numpy.ndarray, name, None)
    known = model and twin
    writes = writes_first(name, is_method=True)
    made = door(function, known, "ops", f"Tensor.{name}", model, writes_first=writes)
    made.direct = direct_way(name, known, True, function)
    return made
