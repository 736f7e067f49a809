"""`vectorize`, which stays NumPy's until an argument or a result needs a gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy

from dispatch.data.scalars import as_numbers
from dispatch.tools.trees import objects_in
from ops._core import above
from ops._core.base import Tensor
from ops._core.convert import as_tensor, asarray, astype, has_gradient
from ops._core.public import Counterpart
from ops._core.quick import Checking
from ops._interop.fallback import run_in_numpy
from ops._primitives.joining import stack
from ops._primitives.views import broadcast_to

__all__ = ["vectorize"]


class _NeedsGradient(BaseException):
    """The function closes over something that needs one."""


def _any_gradient(items: Any) -> bool:
    return any(map(has_gradient, objects_in(items)))


def _stop_at_gradient(result: Any) -> None:
    if _any_gradient(result):
        raise _NeedsGradient


def _element(x: Any, place: tuple[int, ...]) -> Any:
    """NumPy gives the function Python's own numbers."""
    item = x[place]
    is_number = isinstance(item, Tensor | numpy.generic) and not item.ndim
    return item.item() if is_number and not has_gradient(item) else item


class vectorize(numpy.vectorize, metaclass=Counterpart):
    _stands_for = numpy.vectorize
    __doc__ = numpy.vectorize.__doc__

    def _vectorize_call(self, func: Callable[..., Any], args: Sequence[Any]) -> Any:
        return above.retrying.or_looped(lambda *each: self._on_any(func, each), args, "vectorize")

    def _on_any(self, func: Callable[..., Any], args: Sequence[Any]) -> Any:
        checked = Checking(func, _stop_at_gradient)

        def in_numpy(*arrays: Any) -> Any:
            return numpy.vectorize._vectorize_call(self, checked, arrays)  # type: ignore[attr-defined]

        if not args:
            return func()
        if not _any_gradient(args):
            try:
                return as_numbers(run_in_numpy(in_numpy, tuple(args), {}))
            except _NeedsGradient:
                pass
        return self._on_tensors(func, args)

    def _on_tensors(self, func: Callable[..., Any], args: Sequence[Any]) -> Any:
        cores = self._in_and_out_core_dims[0] if self.signature else [()] * len(args)  # type: ignore[attr-defined]
        given: list[Any] = [as_tensor(x) if _any_gradient(x) else numpy.asarray(x) for x in args]
        cuts = [x.ndim - len(core) for x, core in zip(given, cores, strict=True)]
        if min(cuts) < 0:
            raise ValueError(f"vectorize: an argument has too few dimensions for {self.signature}")
        shape = numpy.broadcast_shapes(*[x.shape[:cut] for x, cut in zip(given, cuts, strict=True)])
        if 0 in shape:
            return self._vectorize_call(func, [x.detach() if has_gradient(x) else x for x in given])
        wide = [
            (broadcast_to if isinstance(x, Tensor) else numpy.broadcast_to)(
                x, shape + x.shape[cut:]
            )
            for x, cut in zip(given, cuts, strict=True)
        ]
        results = [func(*[_element(x, place) for x in wide]) for place in numpy.ndindex(shape)]
        is_one = not isinstance(results[0], tuple)
        joined = []
        for number, column in enumerate([results] if is_one else zip(*results, strict=True)):
            first = as_tensor(column[0])
            whole = astype(stack(column), self.otypes[number] if self.otypes else first.dtype)
            joined.append(asarray(whole.reshape(shape + first.shape)))
        return joined[0] if is_one else tuple(joined)
