"""A call with something that no tensor can stand for: strings, a masked array, a pandas Series.

NumPy's twin gets the call, with arrays on the tensors' memory, and hands it on as it always does.
An array cannot stand for a *live* tensor, one with a gradient or on another device. Beside such a
tensor, an operand that NumPy would only read is read here, and one with rules of its own is given
the tensor itself.
"""

from __future__ import annotations

import contextlib
import inspect
import operator
from types import FunctionType
from typing import Any

import numpy

from dispatch.autograd import no_grad
from dispatch.autograd.escapes import note_read
from dispatch.kernels.transforming import is_batched
from dispatch.tensor import freeze, refuse_subclass
from dispatch.tools.trees import mapped, objects_in
from ops._core.base import Tensor
from ops._core.convert import ARRAYS, as_tensor, has_gradient, held_tensor
from ops._core.door import Door, is_foreign
from ops._interop.crossing import peek, values_of
from ops._interop.fallback import run_in_numpy


def _is_live(item: Any) -> bool:
    x = item if isinstance(item, Tensor) else held_tensor(item) if is_foreign(item) else None
    return x is not None and (has_gradient(x) or x.device != "cpu" or is_batched(x))


def _is_stranger(item: Any) -> bool:
    return not isinstance(item, ARRAYS)


def _has_rules(item: Any, protocol: str) -> bool:
    return _is_stranger(item) and hasattr(type(item), protocol)


def defers(protocol: str, args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Whether another library's array should be given the call, tensors and all."""
    for each in objects_in((args, options)):
        if _has_rules(each, protocol) and not hasattr(each, "__cuda_array_interface__"):
            return any(isinstance(x, Tensor) and _is_live(x) for x in objects_in((args, options)))
    return False


def _protocol_of(twin: Any) -> str | None:
    """The method by which an operand can take the call. A sign has none that NumPy looks for."""
    if vars(operator).get(twin.__name__) is twin:
        return None
    is_ufunc = isinstance(getattr(twin, "__self__", twin), numpy.ufunc)
    return "__array_ufunc__" if is_ufunc else "__array_function__"


def _as_data(item: Any) -> Any:
    if not is_foreign(item):
        return item
    refuse_subclass(item)
    # It may be a copy, to which a write would be lost.
    return freeze(as_tensor(item)[...])


def _is_plain(result: Any) -> bool:
    if isinstance(result, list | tuple):
        return all(map(_is_plain, result))
    if isinstance(result, numpy.ndarray | numpy.generic):
        return not is_foreign(result) and result.dtype.kind in "biufc"
    return result is None or isinstance(result, int | float | complex | numpy.dtype)


def _only_reads(door: Door, args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Whether NumPy takes the foreign operands for plain numbers. A trial on copies tells."""
    assert door.twin is not None
    foreign = [each for each in objects_in((args, options)) if is_foreign(each)]
    if any(isinstance(each, numpy.ndarray) for each in foreign):
        return all(type(x) is numpy.ndarray and x.dtype.kind in "biufc" for x in foreign)
    if all(hasattr(each, "__cuda_array_interface__") for each in foreign):
        return bool(foreign)
    protocol = _protocol_of(door.twin)
    if protocol is None or any(_has_rules(each, protocol) for each in foreign):
        return False

    def copied(item: Any) -> Any:
        item = peek(item) if isinstance(item, Tensor) else item
        return item.copy() if isinstance(item, numpy.ndarray) else item

    with contextlib.suppress(TypeError, ValueError), no_grad(), numpy.errstate(all="ignore"):
        args, options = mapped(copied, (args, options))
        return _is_plain(door.twin(*args, **options))
    return False


def _binds(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*args, **options)
    except TypeError:
        return False
    return True


def is_numpys_alone(door: Door, args: tuple[Any, ...], options: dict[str, Any] | None) -> bool:
    """Whether a call fits NumPy's signature and not ours: by a parameter that later releases have
    dropped, such as `percentile`'s `interpolation`, or by one that is newer than keyfuse."""
    model, options = getattr(door, "model", None), options or {}
    if door.twin is None or model is None or not isinstance(door.function, FunctionType):
        return False
    # Some of NumPy's functions have no signature.
    with contextlib.suppress(ValueError):
        theirs = inspect.signature(model).parameters.values()
        if not any(each.kind is each.VAR_KEYWORD for each in theirs):
            return not _binds(door.function, args, options) and _binds(model, args, options)
    return False


def _bare(item: Any) -> Any:
    return numpy.asarray(item) if isinstance(item, numpy.ndarray) else item


def _sheds_subclasses(twin: Any, args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Whether a ufunc or a sign makes no more of its operands' subclasses than of their elements,
    as when `__array_wrap__` gives a plain array. A trial on the values tells."""
    foreign = [each for each in args if is_foreign(each)]
    overrides = [getattr(type(each), "__array_ufunc__", None) for each in foreign]
    if options or set(overrides) != {numpy.ndarray.__array_ufunc__}:
        return False
    if _protocol_of(twin) == "__array_function__" or len(args) != getattr(twin, "nin", 2):
        return False
    given = values_of(args)
    with contextlib.suppress(TypeError, ValueError), numpy.errstate(all="ignore"):
        found, plain = values_of(twin(*given)), twin(*map(_bare, given))
        return (
            _is_plain(found)
            and _is_plain([*map(_bare, foreign)])
            and bool(numpy.array_equal(found, plain, equal_nan=True))
        )
    return False


def hand_over(door: Door, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    twin = door.twin
    is_live = any(map(_is_live, objects_in((args, options))))
    if twin is None or (is_live and _only_reads(door, args, options)):
        args, options = mapped(_as_data, (args, options))
        return door(*args, **options)
    if is_live and not door.writes_first and _sheds_subclasses(twin, args, options):
        return door(*map(_bare, args))
    if is_live and (protocol := _protocol_of(twin)) is None:
        # Python gives a sign to the right operand next.
        if not door.writes_first and len(args) == 2 and _is_stranger(args[1]):
            return NotImplemented
    # Methods and converters hand nothing on, and would come back here.
    elif is_live and (protocol == "__array_ufunc__" or hasattr(twin, "_implementation")):
        assert protocol is not None
        if defers(protocol, args, options):
            return twin(*args, **options)
    return run_in_numpy(twin, args, options, door.writes_first, on_loss=note_read)
