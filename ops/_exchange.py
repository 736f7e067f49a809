"""Taking memory from other libraries and lending it to them, and the other ways in."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy

from dispatch.storage import get_device
from dispatch.tensor import device_of, is_readonly, lend
from ops._convert import array, asarray
from ops._fallback import on_memory_of, run_in_numpy
from ops._rearranging import with_rank
from ops._tensor import Tensor

__all__ = [
    "asanyarray", "ascontiguousarray", "asfortranarray", "from_dlpack", "frombuffer", "require",
    "vectorize",
]  # fmt: skip

_DLPACK_CPU, _DLPACK_CUDA, _DLPACK_MANAGED = 1, 2, 13


def dlpack_device(x: Tensor) -> tuple[int, int]:
    kind, _, number = x.device.partition(":")
    if kind not in ("cpu", "cuda"):
        raise BufferError(f"a tensor on {x.device!r} has no memory to export")
    return _DLPACK_CPU if kind == "cpu" else _DLPACK_CUDA, int(number or 0)


def lent(x: Tensor) -> Any:
    """An array on the tensor's memory. Writes through it would bypass the backward graph."""
    dlpack_device(x)
    if x.requires_grad:
        raise BufferError(
            "cannot lend the memory of a tensor that requires a gradient; use .detach()"
        )
    return lend(x)


def to_dlpack(
    x: Tensor,
    /,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    # The first version of the protocol cannot mark memory read-only.
    is_old = (max_version or (0, 0))[0] < 1
    if copy or (copy is None and is_old and is_readonly(x)):
        x = array(x)
    with device_of(x):
        return lent(x).__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor on the memory of `x`, unless `copy` or another `device` is asked for."""
    if not isinstance(x, Tensor):
        kind, number = x.__dlpack_device__()
        if kind not in (_DLPACK_CUDA, _DLPACK_MANAGED):
            x = asarray(numpy.from_dlpack(x), copy=copy or False)
            copy = None if copy else copy
        elif share := getattr(get_device(f"cuda:{number}"), "share_dlpack", None):
            x = share(x)
        else:
            raise BufferError("from_dlpack: the CUDA back end cannot share this memory")
    return asarray(x[...], device=device, copy=copy)


def frombuffer(
    buffer: Any, dtype: Any = float, count: int = -1, offset: int = 0, *, like: Any = None
) -> Tensor:
    source = lent(buffer) if isinstance(buffer, Tensor) else buffer
    return on_memory_of(numpy.frombuffer(source, dtype, count, offset))


def asanyarray(a: Any, dtype: Any = None, order: str | None = None, **options: Any) -> Tensor:
    return asarray(a, dtype, order=order, **options)


def ascontiguousarray(a: Any, dtype: Any = None, *, like: Any = None) -> Tensor:
    return with_rank(asarray(a, dtype, order="C"), 1)


def asfortranarray(a: Any, dtype: Any = None, *, like: Any = None) -> Tensor:
    return with_rank(asarray(a, dtype, order="F"), 1)


def require(a: Any, dtype: Any = None, requirements: Any = None, *, like: Any = None) -> Tensor:
    wanted = {each[0].upper() for each in requirements or ()}
    if wanted >= {"C", "F"}:
        raise ValueError('require: cannot specify both "C" and "F" order')
    order = "C" if "C" in wanted else "F" if "F" in wanted else "K"
    x = asarray(a, dtype, order=order)
    lacks = ("W" in wanted and is_readonly(x)) or ("O" in wanted and x.base is not None)
    return array(x, order=order) if lacks else x


class vectorize(numpy.vectorize):
    """`numpy.vectorize` through the fallback."""

    def __call__(self, *args: Any, **options: Any) -> Any:
        if not callable(self.pyfunc):
            return super().__call__(*args, **options)

        def vectorized(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
            twin = numpy.vectorize(function, excluded=self.excluded, signature=self.signature)
            twin.otypes = self.otypes
            return twin(*args, **options)

        def apply(*args: Any, **options: Any) -> Any:
            return self.pyfunc(*args, **options)

        return run_in_numpy(vectorized, (apply, *args), options)
