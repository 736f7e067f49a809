"""Fits the functions that users register to the arguments that they are given."""

from __future__ import annotations

import inspect
import keyword
from collections.abc import Callable
from inspect import Parameter
from typing import Any, NamedTuple

from dispatch.schemas.schema import REQUIRED, Schema

Function = Callable[..., Any]


def parameters_of(function: Function) -> list[Parameter] | None:
    """None for a callable that does not say."""
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return None


def signature_of(schema: Schema) -> inspect.Signature:
    """For `help` and editors."""
    return inspect.Signature(
        [
            Parameter(
                each.name + "_" * keyword.iskeyword(each.name),
                Parameter.KEYWORD_ONLY if each.keyword_only else Parameter.POSITIONAL_OR_KEYWORD,
                default=Parameter.empty if each.default is REQUIRED else each.default,
            )
            for each in schema.arguments
        ]
    )


class Keywords(NamedTuple):
    """A function's parameters that a value can reach by position, and those that a name can."""

    positional: tuple[str | None, ...]
    named: frozenset[str] | None  # None if it takes any

    def takes(self, names: list[str], count: int) -> bool:
        """Whether it takes these keywords after `count` values by position."""
        is_known = self.named is None or self.named.issuperset(names)
        return is_known and set(self.positional[:count]).isdisjoint(names)


def keywords_of(function: Function) -> Keywords:
    parameters = parameters_of(function)
    if parameters is None:
        return Keywords((), None)
    positional = tuple(
        each.name if each.kind is each.POSITIONAL_OR_KEYWORD else None
        for each in parameters
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    )
    if any(each.kind is each.VAR_KEYWORD for each in parameters):
        return Keywords(positional, None)
    named = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
    return Keywords(positional, frozenset(each.name for each in parameters if each.kind in named))


def misfit(
    function: Function, form: str, schema: Schema, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> str | None:
    """What to say if a call failed because `function` cannot take these arguments at all."""
    if (parameters := parameters_of(function)) is None:
        return None
    signature = inspect.Signature(parameters)
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        wanted = form.format(", ".join(argument.name for argument in schema.arguments))
        names = ", ".join(each.name for each in parameters)
        return f"the function takes ({names}), but {wanted.replace(', )', ')')}"
    return None


def fitted_inverse(schema: Schema, function: Function) -> Function:
    """An `inverse=` rule as a function of the base, the view and all the other arguments."""
    source, *others = [argument.name for argument in schema.arguments]
    parameters = parameters_of(function)
    if parameters is None or any(each.kind is each.VAR_POSITIONAL for each in parameters):
        return function
    named = [each.name for each in parameters if each.name in others]
    free = [
        each.name
        for each in parameters
        if each.name not in others and each.default is each.empty and each.kind != each.VAR_KEYWORD
    ]
    if not named and others and len(free) == 2 + len(others):
        return function
    if len(free) not in (1, 2):
        form = ", ".join(["base", "view", *others])
        raise TypeError(
            f"{schema.full_name}: inverse= is called as inverse({form}) "
            "and returns the base with the view's new value in it; it may leave out the base, "
            "and any argument after the view"
        )
    is_swapped = len(free) == 2 and free[1] in ("base", source)

    def inverse(base: Any, view: Any, *rest: Any) -> Any:
        tensors = (view, base) if is_swapped else (base, view)[-len(free) :]
        values = dict(zip(others, rest, strict=True)) | dict(zip(free, tensors, strict=True))
        return call_by_name(function, parameters, {name: values[name] for name in free + named})

    return inverse


def call_by_name(function: Function, parameters: list[Parameter], values: dict[str, Any]) -> Any:
    """Call with a value for each named parameter, positional-only ones too."""
    leading = [
        values.pop(each.name, each.default)
        for each in parameters
        if each.kind is each.POSITIONAL_ONLY
    ]
    return function(*leading, **values)
