"""The functions of a redirected package's compiled modules, which take only NumPy's arrays."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader
from types import ModuleType
from typing import Any

import numpy

from ops._core.base import Tensor
from ops._redirect.scalars import is_live


def _lent(item: Any) -> Any:
    return numpy.asarray(item) if isinstance(item, Tensor) and not is_live(item) else item


class Compiled:
    """Calls a function with arrays on the memory of its tensors. Lists and dicts stay as they are,
    since the function may change them. So do its results, since its own module calls it too."""

    # So `jit` does not take it for one of our own functions, which are pure.
    runs_foreign_code = True

    def __init__(self, function: Callable[..., Any], module: str, name: str) -> None:
        vars(self).update(
            __wrapped__=function, __module__=module, __qualname__=name, __doc__=function.__doc__
        )

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        return self.__wrapped__(*map(_lent, args), **{k: _lent(x) for k, x in options.items()})

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """In a class, Cython's functions become methods, and C's do not."""
        bind = getattr(type(self.__wrapped__), "__get__", None)
        return self if instance is None or bind is None else bind(self.__wrapped__, instance, owner)

    def __getitem__(self, types: Any) -> Compiled:
        """One form of a function that Cython has fused."""
        return Compiled(self.__wrapped__[types], self.__module__, self.__qualname__)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)

    def __reduce__(self) -> Any:
        return self.__qualname__

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


class ExtensionLoader(ExtensionFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        for name, each in list(vars(module).items()):
            # What the module has only imported is left alone.
            home = str(getattr(each, "__module__", "")).rpartition(".")[2]
            is_own = inspect.isroutine(each) and home == self.name.rpartition(".")[2]
            if is_own and not name.startswith("__"):
                setattr(module, name, Compiled(each, self.name, name))
