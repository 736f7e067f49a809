"""The one way to a NumPy function that has no operator. A result that could have carried a gradient
is refused."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy

from dispatch.autograd import no_grad
from dispatch.autograd.escapes import lost_gradient
from dispatch.kernels.errstate import quietly
from dispatch.tensor import is_scalar, meets_users_key
from dispatch.tools.attending import attendants
from dispatch.tools.timing import timed
from dispatch.tools.trees import mapped, objects_in
from dispatch.tools.watch import watcher
from ops._core.base import Tensor
from ops._core.convert import has_gradient, is_in_shared_memory
from ops._core.door import Door
from ops._core.lending import DECLINED, call_on_loans
from ops._core.library import define
from ops._core.public import door
from ops._core.twins import opaque_way
from ops._interop.crossing import Crossing, archived

# What stands in for one of NumPy's functions when an argument needs a gradient.
FORMULAS: dict[Callable[..., Any], Callable[..., Any]] = {}
_WITHOUT_GRADIENT = (int, str, bytes, type, type(None), slice, numpy.dtype)

# How a call that NumPy has made comes to users' keys.
from_numpy = define(
    "from_numpy(Tensor[] results, Tensor[] inputs, str function) -> Tensor[]",
    kernel=lambda xp, results, inputs, function: [each.copy("K") for each in results],
    meta=lambda results, inputs, function: list(results),
)


def formula(function: Callable[..., Any]) -> Callable[..., Any]:
    """Declares the formula for the function of the same name in `numpy` or `numpy.linalg`."""
    name = function.__name__
    FORMULAS[getattr(numpy, name, None) or getattr(numpy.linalg, name)] = function
    return function


def needs_formula(function: Callable[..., Any], *arguments: Any) -> bool:
    return function in FORMULAS and any(map(has_gradient, objects_in(arguments)))


def is_discrete(result: Any) -> bool:
    if isinstance(result, numpy.ndarray | numpy.generic):
        return result.dtype.kind in "biuSUT"
    if isinstance(result, list | tuple) or type(result) is dict:
        return all(map(is_discrete, result.values() if type(result) is dict else result))
    return isinstance(result, _WITHOUT_GRADIENT)


def _refuse(function: Callable[..., Any]) -> None:
    name = getattr(function, "__name__", "this function")
    raise lost_gradient(
        f"{name}: runs in NumPy with these arguments, which would lose the gradient"
    )


def run_in_numpy(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    options: dict[str, Any],
    writes_first: bool = False,
    *,
    device: Any = None,
    on_loss: Callable[[Any], Any] | None = None,
) -> Any:
    """Call `function` on arrays. It writes to `out=`, and with `writes_first` to `args[0]`.

    If a gradient would be lost, `on_loss` gets each tensor that has one. The default is to raise.
    """
    if device is None and (result := call_on_loans(function, tuple(args), options)) is not DECLINED:
        return archived(result)
    crossing, name = Crossing(), str(getattr(function, "__name__", type(function).__name__))
    try:
        first = mapped(crossing.lower_written, tuple(args[:writes_first]))
        rest = mapped(crossing.lower, tuple(args[writes_first:]))
        options = {
            key: mapped(crossing.lower_written if key == "out" else crossing.lower, item)
            for key, item in options.items()
        }
    except RuntimeError as error:
        # A capture or an export has refused a tensor, and cannot know who asked for it.
        if watcher():
            error.add_note(f"  in {name}, which has no operator and runs in NumPy")
        raise

    def check(outcome: Any) -> None:
        outcome = mapped(lambda x: x if crossing.view_of_copy(x) is None else None, outcome)
        for x in () if is_discrete(outcome) else crossing.differentiable:
            on_loss(x) if on_loss else _refuse(function)

    if crossing.differentiable and not is_discrete([first, options.get("out")]):
        # Before anything is written.
        check(0.0)
    result = quietly(timed, "fallback", name, "", function, *first, *rest, **options)
    for attendant in attendants():
        attendant.ran_in_numpy(name, (first, rest, options), result)
    if crossing.differentiable:
        check(result)
    crossing.write_back()
    crossing.device = device or crossing.device
    result = mapped(crossing.lift, result)
    if crossing.tensors and meets_users_key(crossing.tensors):
        return _shown_to_keys(result, crossing.tensors, name)
    return result


def _shown_to_keys(result: Any, inputs: list[Tensor], name: str) -> Any:
    """NumPy has run already, so that its writes and views are its own under any key."""

    def is_new(x: Any) -> bool:
        return (
            isinstance(x, Tensor)
            and x.base is None
            and x.device == inputs[0].device
            and not any(x is each for each in inputs)
            and not is_in_shared_memory(x)
        )

    new = [*filter(is_new, objects_in(result))]
    with no_grad():
        found = dict(zip(map(id, new), from_numpy(new, inputs, name), strict=True))
    return mapped(lambda x: _like(found[id(x)], x) if id(x) in found else x, result)


def _like(x: Tensor, old: Tensor) -> Any:
    return x[()] if is_scalar(old) else x


def fallback(function: Callable[..., Any], module: str, name: str) -> Door:
    """NumPy's `function`, taking and giving tensors."""

    def call(*args: Any, **options: Any) -> Any:
        if needs_formula(function, args, options):
            return FORMULAS[function](*args, **options)
        if "device" in options and "device" in inspect.signature(function).parameters:
            return run_in_numpy(function, args, options, device=options.pop("device"))
        return run_in_numpy(function, args, options)

    made = door(call, None, module, name, function, takes_any=True)
    vars(made)["__wrapped__"] = function
    made.direct = opaque_way(name, function)
    return made


def counterpart(module: Any, name: str, namespace: dict[str, Any]) -> Any:
    """A module's `__getattr__`: the public attribute of one of NumPy's modules, kept for reuse."""
    home = namespace["__name__"]
    if name.startswith("_") or not (name in vars(module) or name in dir(module)):
        # For a name that has been removed, NumPy's message says what to use instead.
        advice = getattr(module, "__expired_attributes__", {}).get(name, "")
        raise AttributeError(f"module {home!r} has no attribute {name!r}. {advice}".rstrip(". "))
    found = getattr(module, name)
    is_function = callable(found) and not isinstance(found, type)
    return namespace.setdefault(name, fallback(found, home, name) if is_function else found)
