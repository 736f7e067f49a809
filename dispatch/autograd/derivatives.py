"""Reads a `derivative=` rule. A function's parameter names say what backward must keep."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from dispatch.autograd.node import Derivative, Formula
from dispatch.schema import Schema


def _parameters(function: Callable[..., Any]) -> list[str]:
    if inspect.isfunction(function) and not hasattr(function, "__wrapped__"):
        code = function.__code__
        return list(code.co_varnames[: code.co_argcount - len(function.__defaults__ or ())])
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.default is each.empty]


def _formula(schema: Schema, function: Any) -> Formula:
    if not callable(function):
        raise TypeError(f"{schema.full_name}: a derivative must be callable, got {function!r}")
    names = [argument.name for argument in schema.arguments] + ["out"]
    # In the order of a node's slots, which node.pyx relies on.
    slots = [*names, *[f"{name}_layout" for name in names], "grad", "needs"]
    parameters = _parameters(function)
    for parameter in parameters:
        if parameter not in slots:
            raise TypeError(
                f"{schema.full_name}: a derivative's parameters are matched by name, and "
                f"{parameter!r} is not one of {', '.join(slots)}"
            )
    wanted = tuple(slots.index(parameter) for parameter in parameters)
    return Formula(function, wanted, is_partial=len(slots) - 2 not in wanted)


def compile_derivative(schema: Schema, rule: Any) -> Derivative:
    """`rule` is one function for all tensor arguments, or maps their names to one each."""
    tensors = {
        argument.name: position
        for position, argument in enumerate(schema.arguments)
        if argument.type == "Tensor"
    }
    formulas: list[Formula | None] = [None] * len(schema.arguments)
    if not isinstance(rule, Mapping):
        return Derivative(formulas, _formula(schema, rule), list(tensors.values()))
    for name, function in rule.items():
        if name not in tensors:
            raise TypeError(
                f"{schema.full_name}: the derivative names {name!r}, not a tensor argument"
            )
        formulas[tensors[name]] = _formula(schema, function)
    return Derivative(formulas, None, list(tensors.values()))
