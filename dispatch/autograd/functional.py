"""`grad` and `value_and_grad`, and what every transformed function has in common."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

import numpy

from dispatch.autograd.recording import Recording, as_tensor, like_leaf

# Pickles name these here too.
from dispatch.autograd.running import backward as backward
from dispatch.autograd.running import enable_grad as enable_grad
from dispatch.autograd.running import gradients as gradients
from dispatch.autograd.running import is_grad_enabled as is_grad_enabled
from dispatch.autograd.running import no_grad as no_grad
from dispatch.autograd.running import seed_for
from dispatch.data.scalars import as_numbers
from dispatch.tensor import Tensor
from dispatch.tools.user_calls import call_for_user


class Transformed:
    """A function that a transform gives. Unlike a closure, it can be pickled."""

    __wrapped__: Callable[..., Any]
    _name: str

    def __init__(self, fn: Callable[..., Any], *settings: Any) -> None:
        if not callable(fn):
            raise TypeError(f"{self._name}: expected a function, got a {type(fn).__name__}")
        functools.update_wrapper(self, fn, updated=())
        self._settings = settings

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        # As a decorator it has taken the function's name, by which pickle would look for that.
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, 0) is self:
            return name
        return self._maker(), (self.__wrapped__, *self._settings)

    def _maker(self) -> Callable[..., Any]:
        """What a pickle names, to make it again from the function and the settings."""
        return type(self)

    def __repr__(self) -> str:
        return f"{self._name}({self.__wrapped__!r})"


class ByArguments(Transformed):
    """One that differentiates with respect to the arguments that `argnums` names."""

    def __init__(self, fn: Callable[..., Any], argnums: Any, *settings: Any) -> None:
        super().__init__(fn, argnums, *settings)
        self._argnums, self._several = argnums, numpy.iterable(argnums)
        self._numbers = [operator.index(each) for each in numpy.ravel(argnums)]

    def _positions(self, args: Sequence[Any]) -> list[int]:
        if not all(-len(args) <= number < len(args) for number in self._numbers):
            raise TypeError(
                f"{self._name}: argnums is {self._argnums}, but the call has {len(args)} arguments"
            )
        return [number % len(args) for number in self._numbers]

    def _with(self, kwargs: dict[str, Any]) -> Callable[..., Any]:
        return lambda *args: call_for_user(self.__wrapped__, args, kwargs)

    def _picked(self, by_position: dict[int, Any], args: Sequence[Any]) -> Any:
        picked = tuple(by_position[position] for position in self._positions(args))
        return picked if self._several else picked[0]


class _Differentiated(ByArguments):
    _name = "grad"

    def __init__(
        self, fn: Callable[..., Any], argnums: Any, with_value: bool, has_aux: bool = False
    ) -> None:
        super().__init__(fn, argnums, with_value, has_aux)
        self._with_value, self._has_aux = with_value, has_aux

    def __repr__(self) -> str:
        return "value_and_" * self._with_value + super().__repr__()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call = Recording("grad", self._with(kwargs), args, self._positions(args), self._has_aux)
        if not isinstance(call.result, Tensor | float | numpy.generic | numpy.ndarray):
            raise TypeError(
                f"grad: the function must return one real number, got {call.result!r:.80}"
            )
        value, call.result = as_tensor(call.outputs[0]), None
        slopes = call.pull([seed_for("grad", value, None)], is_last=True)
        by_position = call.inputs.trees_of([*map(like_leaf, slopes, call.inputs.leaves)])
        found = self._picked(by_position, args)
        if not self._with_value:
            return (found, call.aux) if self._has_aux else found
        return ((as_numbers(value), call.aux) if self._has_aux else as_numbers(value)), found


def value_and_grad(
    fn: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A function that gives the result of `fn`, one real number, and its gradient.

    An argument may be any tree. With several `argnums`, the gradients come as a tuple. With
    `has_aux`, `fn` returns `(number, aux)`, and this gives `((number, aux), gradient)`.
    """
    return _Differentiated(fn, argnums, True, has_aux)


def grad(
    fn: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the gradient of `fn`, or with `has_aux`, `(gradient, aux)`. See
    `value_and_grad`."""
    return _Differentiated(fn, argnums, False, has_aux)
