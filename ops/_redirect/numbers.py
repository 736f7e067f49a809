"""Builds the stand-ins for `math` and `cmath`, which differ only on numbers with gradients."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable
from operator import attrgetter
from types import ModuleType
from typing import Any

from dispatch.tools.user_calls import call_for_user
from ops._core import above
from ops._core.base import Tensor
from ops._core.convert import as_tensor
from ops._redirect.calls import StandIn
from ops._redirect.scalars import is_live, widened
from ops._ufunc import with_value

Function = Callable[..., Any]


def named(path: str) -> Function:
    """A function of `ops`, which is looked up when it is called, and called as a user would."""
    return lambda *args: call_for_user(attrgetter(path)(above.ops), args, {})


def log(x: Tensor, base: Tensor | None = None) -> Any:
    return above.ops.log(x) if base is None else above.ops.log(x) / above.ops.log(base)


def exact_sum(terms: Tensor) -> Any:
    """`math.fsum`, whose value does not suffer where terms cancel. A batch raises."""
    return with_value(terms.sum(), as_tensor(math.fsum(terms.tolist()))[()])


def _check_domain(plain: Function, args: tuple[Any, ...]) -> None:
    """Raise what the real function would. A batch has no one value to try."""
    values = None
    with contextlib.suppress(TypeError, RuntimeError):
        values = [each.item() if isinstance(each, Tensor) else each for each in args]
    if values is not None:
        plain(*values)


def _on_numbers(formula: Function, dtype: type, plain: Function, /, *args: Any) -> Any:
    if not any(map(is_live, args)) or any(isinstance(x, Tensor) and x.ndim for x in args):
        return plain(*args)
    _check_domain(plain, args)
    return formula(*[widened(each, dtype) for each in args])


def _on_iterables(formula: Function, plain: Function, /, *args: Any) -> Any:
    lists = [list(each) for each in args]
    if not any(is_live(x) for each in lists for x in each):
        return plain(*lists)
    return formula(*[above.ops.array(each, float) for each in lists])


def fill(
    namespace: dict[str, Any],
    real: ModuleType,
    dtype: type,
    same_name: str,
    on_numbers: dict[str, Function],
    on_iterables: dict[str, Function],
) -> None:
    """Give a module the names of `real`, with these formulas for tensors of `dtype`. Those in
    `same_name` are functions of `ops`."""
    on_numbers = {name: named(name) for name in same_name.split()} | on_numbers
    namespace["__all__"] = [name for name in vars(real) if not name.startswith("_")]
    for name in namespace["__all__"]:
        found = plain = getattr(real, name)
        if name in on_numbers:
            found = StandIn(plain, functools.partial(_on_numbers, on_numbers[name], dtype))
        elif name in on_iterables:
            found = StandIn(plain, functools.partial(_on_iterables, on_iterables[name]), True)
        if found is not plain:
            vars(found).update(
                __module__=namespace["__name__"],
                __name__=name,
                __qualname__=name,
                __doc__=plain.__doc__,
            )
        namespace[name] = found
