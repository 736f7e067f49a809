"""What scalar results have beyond NumPy's scalars: the part of a tensor that makes sense for a
number with no gradient."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from dispatch.data.scalar_types import SCALAR_TYPES, part_of
from dispatch.data.scalars import as_numbers, boxed, own_scalar


def _staying_ours(name: str) -> Callable[..., Any]:
    def method(x: Any, /, *args: Any, **options: Any) -> Any:
        return own_scalar(getattr(super(type(x), x), name)(*args, **options))

    return method


def _as_tensor(name: str) -> Callable[..., Any]:
    return lambda x, /, *args, **options: as_numbers(getattr(boxed(x), name)(*args, **options))


_ATTRIBUTES: dict[str, Any] = {
    "requires_grad": False,
    "grad": None,
    "is_leaf": True,
    "detach": lambda x: x,
    "__copy__": lambda x: x,
    "__deepcopy__": lambda x, memo: x,
    "__array_namespace__": _as_tensor("__array_namespace__"),
    "layout": property(lambda x: boxed(x).layout),
    "real": property(partial(part_of, False)),
    "imag": property(partial(part_of, True)),
    **{name: _as_tensor(name) for name in ("backward", "to_device", "to_numpy")},
    **{
        name: _staying_ours(name)
        for name in ("astype", "clip", "conj", "conjugate", "copy", "round")
    },
}
for _kind in SCALAR_TYPES:
    for _name, _attribute in _ATTRIBUTES.items():
        setattr(_kind, _name, _attribute)
    if hasattr(_kind, "__round__"):
        _kind.__round__ = _staying_ours("__round__")
