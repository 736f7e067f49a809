"""`numpy.polynomial` on tensors. It runs in NumPy, unless an evaluation, a fit, a derivative or an
integral needs a gradient."""

from __future__ import annotations

import functools
import sys
from types import ModuleType
from typing import Any

import numpy

from dispatch.tools.trees import objects_in
from ops._core.base import Tensor
from ops._core.convert import array, has_gradient
from ops._core.public import Counterpart
from ops._interop.crossing import values_of
from ops._interop.fallback import counterpart
from ops._numpy.series import FAMILIES

__all__ = numpy.polynomial.__all__


def _is_live(item: Any) -> bool:
    return any(map(has_gradient, objects_in((item,))))


class _Series:
    """What our classes add to NumPy's. `coef` is a tensor only if it has a gradient."""

    coef: Any

    def __init__(self, coef: Any, *args: Any, **options: Any) -> None:
        is_live = _is_live(coef)
        super().__init__(values_of(coef) if is_live else coef, *args, **options)  # type: ignore[call-arg]
        if is_live:
            self.coef = array(coef, self.coef.dtype, ndmin=1)

    def __call__(self: Any, arg: Any) -> Any:
        if not any(isinstance(each, Tensor) for each in objects_in((arg, self.coef))):
            return super().__call__(arg)  # type: ignore[misc]
        offset, scale = self.mapparms()
        return self._val(offset + scale * array(arg, copy=None), self.coef)


def _for_tensors(ours: Any, theirs: Any) -> Any:
    """NumPy's methods must get arrays back, or other series, for those that they give."""

    def call(*args: Any, **options: Any) -> Any:
        has_tensor = any(isinstance(each, Tensor) for each in objects_in((args, options)))
        return (ours if has_tensor else theirs)(*args, **options)

    return staticmethod(call)


def _mirror(name: str) -> ModuleType:
    real, family = getattr(numpy.polynomial, name), FAMILIES[name]
    module = sys.modules[f"{__name__}.{name}"] = ModuleType(f"{__name__}.{name}", real.__doc__)
    vars(module).update(
        __all__=real.__all__,
        __getattr__=functools.partial(counterpart, real, namespace=vars(module)),
        __dir__=lambda: real.__all__,
    )
    base = getattr(real, family.kind)
    members = {
        f"_{step}": _for_tensors(*[getattr(x, family.prefix + step) for x in (module, real)])
        for step in ("val", "der", "int", "fit")
    }
    members |= {"__module__": module.__name__, "__doc__": base.__doc__, "_stands_for": base}
    vars(module)[family.kind] = globals()[family.kind] = Counterpart(
        family.kind, (_Series, base), members
    )
    return module


globals().update({name: _mirror(name) for name in FAMILIES})


def __getattr__(name: str) -> Any:
    return counterpart(numpy.polynomial, name, globals())


def __dir__() -> list[str]:
    return dir(numpy.polynomial)
