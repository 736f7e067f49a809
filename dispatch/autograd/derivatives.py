"""Reads a `derivative=` rule. A function's parameter names say what backward must keep."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy

from dispatch.autograd.node import Derivative, Formula
from dispatch.data.dtypes import code_of
from dispatch.operators import ROLES
from dispatch.rules.expression import PRIMITIVES, Expression, Finder, inexact_dtype
from dispatch.schemas.schema import Schema
from dispatch.schemas.signatures import call_by_name, parameters_of
from dispatch.tensor import Tensor

# Other spellings, which also serve when an argument is itself named `grad` or `out`.
_SPELLINGS = {"grad": ("g", "grad_out", "grad_output"), "out": ("output", "result")}
_STARS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def _slots(schema: Schema) -> dict[str, int]:
    """Each name that a derivative may ask for, and its slot. The top of node.pyx has the table."""
    return _slots_for((*[argument.name for argument in schema.arguments], "out"))


@functools.lru_cache(maxsize=64)
def _slots_for(names: tuple[str, ...]) -> dict[str, int]:
    ordered = [*names, *[f"{name}_layout" for name in names], "grad", "needs"]
    places = {"out": len(names) - 1, "grad": len(ordered) - 2}
    slots = {other: places[name] for name, others in _SPELLINGS.items() for other in others}
    return slots | {name: ordered.index(name) for name in ordered}


def _refusal(schema: Schema, cause: str) -> TypeError:
    names = [argument.name for argument in schema.arguments]
    grad = next(name for name in ("grad", *_SPELLINGS["grad"], "_") if name not in names)
    return TypeError(
        f"{schema.full_name}: {cause}. A derivative's parameters are matched by name: write "
        f"`lambda {', '.join([grad, *names])}: ...`, with any of those and `out`, the result, in "
        "any order, and return the gradient of each tensor argument"
    )


def _from_function(schema: Schema, function: Any) -> tuple[Callable[..., Any], list[str]]:
    """A function of positional parameters only, and their names."""
    slots = _slots(schema)
    # `inspect.signature` is slow enough to show in the time that importing `ops` takes.
    if inspect.isfunction(function) and not (
        function.__dict__ or function.__code__.co_flags & _STARS
    ):
        code = function.__code__
        names = list(code.co_varnames[: code.co_argcount])
        if not code.co_kwonlyargcount and slots.keys() >= set(names):
            return function, names
    parameters = parameters_of(function) if callable(function) else None
    if parameters is None:
        raise _refusal(schema, f"cannot use {function!r} as a derivative")
    listed = [
        each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    names = [each.name for each in listed if each.name in slots or each.default is each.empty]
    if unknown := [name for name in names if name not in slots]:
        raise _refusal(schema, f"the derivative's parameter {unknown[0]!r} is unknown")
    in_order = [each.name for each in listed if each.kind is not each.KEYWORD_ONLY]
    if any(each.kind is each.VAR_POSITIONAL for each in parameters):
        if not names or names != in_order:
            raise _refusal(schema, "*args must come last, after a name for the gradient")
        return function, names + [each.name for each in schema.arguments if each.name not in names]
    if names == in_order[: len(names)]:
        return function, names

    def by_name(*values: Any) -> Any:
        return call_by_name(function, parameters, dict(zip(names, values, strict=True)))

    return by_name, names


def _converted(x: Any, dtype: Any) -> Any:
    return ROLES.convert(x, x.layout.compact(code_of(dtype))) if isinstance(x, Tensor) else x


def _on_tensors(name: str) -> Callable[..., Any]:
    """NumPy's functions hand tensors to the operators, so the result can be differentiated."""
    if name == "inexact":
        return lambda x: _converted(x, inexact_dtype(getattr(x, "dtype", float)))
    if name == "astype":
        return lambda x, like: _converted(x, getattr(like, "dtype", type(like)))
    return numpy.where if name == "where" else PRIMITIVES[name]


def _from_text(schema: Schema, text: str, find: Finder) -> tuple[Callable[..., Any], list[str]]:
    known = [name for name in _slots(schema) if name != "needs" and not name.endswith("_layout")]
    terms = Expression(text, known, schema.full_name, find).terms
    names = [known[term.payload] for term in terms if term.name == "argument"]
    expression = Expression(text, names, schema.full_name, find)
    return lambda *values: expression.evaluate(values, _on_tensors), names


def _for_tensors(function: Callable[..., Any], places: list[int], count: int) -> Callable[..., Any]:
    """A joint formula may give an entry for every argument, rather than for every tensor."""

    def picked(*values: Any) -> Any:
        results = function(*values)
        if isinstance(results, tuple | list) and len(results) == count:
            return tuple(results[place] for place in places)
        return results

    return picked


def _formula(schema: Schema, rule: Any, find: Finder, joint: list[int] | None = None) -> Formula:
    function, names = (
        _from_text(schema, rule, find) if isinstance(rule, str) else _from_function(schema, rule)
    )
    if joint and joint[-1] >= len(joint) and (joint[1:] or not schema.arguments[joint[0]].is_list):
        function = _for_tensors(function, joint, len(schema.arguments))
    slots = _slots(schema)
    wanted = tuple(slots[name] for name in names)
    gradient_slot = 2 * len(schema.arguments) + 2
    is_partial = gradient_slot not in wanted
    if is_partial and "grad" in names:
        raise _refusal(schema, "`grad` is an argument here, so the gradient needs another name")
    if is_partial and sum(1 + result.is_list for result in schema.returns) > 1:
        raise _refusal(schema, "with several results, the derivative must take their gradients")
    return Formula(function, wanted, is_partial)


def compile_derivative(schema: Schema, rule: Any, find: Finder) -> Derivative:
    """`rule` is one formula for all tensor arguments, or one for each: by name, or in order."""
    tensors = {
        argument.name: position
        for position, argument in enumerate(schema.arguments)
        if argument.type == "Tensor"
    }
    formulas: list[Formula | None] = [None] * len(schema.arguments)
    if isinstance(rule, str) and len(tensors) == 1:
        rule = [rule]
    if isinstance(rule, tuple | list | str):
        if isinstance(rule, str) or len(rule) != len(tensors):
            raise TypeError(
                f"{schema.full_name}: derivative= needs a formula for each tensor argument, "
                f"as in {dict.fromkeys(tensors, '...')}"
            )
        rule = dict(zip(tensors, rule, strict=True))
    if not isinstance(rule, Mapping):
        places = list(tensors.values())
        return Derivative(formulas, _formula(schema, rule, find, places), places)
    for name, each in rule.items():
        if name not in tensors:
            raise TypeError(
                f"{schema.full_name}: the derivative names {name!r}, which is not one of the "
                f"tensor arguments, {list(tensors)}"
            )
        formulas[tensors[name]] = None if each is None else _formula(schema, each, find)
    return Derivative(formulas, None, list(tensors.values()))
