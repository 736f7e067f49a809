"""The one way to a NumPy function that has no operator: run it on snapshots.

Snapshots are read-only, so NumPy itself refuses a write that would be lost. A result that could
have carried a gradient is refused here.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType, MethodType
from typing import Any

import numpy

from dispatch.autograd import is_grad_enabled
from dispatch.dtypes import code_of
from dispatch.expression import NUMBERS
from dispatch.tensor import freeze, is_scalar, read
from ops._convert import ARRAYS, adopted, asarray
from ops._tensor import Tensor
from ops._ufunc import Ufunc

_NUMPY_VALUES, _NUMPY_NUMBERS = (numpy.ndarray, numpy.generic), (numpy.number, numpy.bool)
_CALLBACKS = (FunctionType, MethodType, functools.partial, Ufunc)
_PLAIN = frozenset({*NUMBERS, str, type(None)})
_WITHOUT_GRADIENT = (int, str, bytes, type, type(None), slice, numpy.dtype)


def _mapped(function: Callable[[Any], Any], item: Any) -> Any:
    kind = type(item)
    if kind is list or kind is tuple:
        if _PLAIN.issuperset(map(type, item)):
            return function(item)
        return kind([_mapped(function, each) for each in item])
    if kind is dict:
        return {key: _mapped(function, each) for key, each in item.items()}
    if isinstance(item, tuple) and hasattr(kind, "_fields"):
        return kind(*[_mapped(function, each) for each in item])
    return function(item)


def _is_discrete(result: Any) -> bool:
    if isinstance(result, _NUMPY_VALUES):
        return result.dtype.kind in "biu"
    if isinstance(result, list | tuple):
        return all(map(_is_discrete, result))
    return isinstance(result, _WITHOUT_GRADIENT)


def on_memory_of(array: numpy.ndarray[Any, Any]) -> Tensor:
    """A tensor that shares the array's memory. If loops cannot read that, a read-only copy."""
    if array.flags.aligned and array.dtype.isnative:
        return asarray(array, copy=False)
    return freeze(asarray(array))


class Archive(Mapping[str, Tensor]):
    """An .npz file, whose arrays are read as tensors."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self.files: list[str] = file.files
        self.close = file.close

    def __getitem__(self, name: str) -> Tensor:
        return asarray(self._file[name])

    def __contains__(self, name: object) -> bool:
        return name in self._file

    def __iter__(self) -> Iterator[str]:
        return iter(self.files)

    def __len__(self) -> int:
        return len(self.files)

    def __enter__(self) -> Archive:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Crossing:
    """The arguments of one call on their way to NumPy, and its results on their way back."""

    def __init__(self, is_raw: bool) -> None:
        self.is_raw = is_raw
        self.device: str | None = None
        self.has_gradient = False
        self.snapshots: list[tuple[Any, Tensor]] = []
        self.outputs: list[tuple[Any, Any]] = []

    def lower(self, item: Any) -> Any:
        if isinstance(item, Tensor):
            if self.device not in (None, item.device):
                raise ValueError(
                    f"operands are on different devices ({self.device} and {item.device}); "
                    "use .to_device()"
                )
            self.device = item.device
            self.has_gradient |= item.requires_grad
            if is_scalar(item):
                return read(item)[()]
            self.snapshots.append((read(item), item))
            return self.snapshots[-1][0]
        if isinstance(item, numpy.ndarray) and not self.is_raw:
            code_of(item.dtype)
            if hasattr(item, "mask"):
                raise TypeError(f"a {type(item).__name__} is not supported: pass its .filled()")
        elif isinstance(item, _CALLBACKS):
            # A callback may bring in tensors of its own.
            return lambda *args, **options: _mapped(self.lower, item(*args, **options))
        return item

    def keep_gradient(self, function: Callable[..., Any]) -> None:
        if self.has_gradient and is_grad_enabled():
            raise TypeError(
                f"{getattr(function, '__name__', 'this function')}: runs in NumPy with these "
                "arguments, which would lose the gradient; pass x.detach(), or call it under "
                "ops.no_grad()"
            )

    def lower_output(self, item: Any) -> Any:
        if not isinstance(item, ARRAYS):
            return item
        self.outputs.append((numpy.array(self.lower(item)), item))
        return self.outputs[-1][0]

    def lift(self, item: Any) -> Any:
        if isinstance(item, _NUMPY_NUMBERS):
            return adopted(numpy.array(item), self.device)[()]
        if not isinstance(item, numpy.ndarray):
            return Archive(item) if type(item).__name__ == "NpzFile" else item
        for array, original in (*self.outputs, *self.snapshots):
            if item is array:
                return original
        if isinstance(item, numpy.matrix):
            # As a tensor, its `*` and `**` would mean something else.
            return item
        if not item.flags.owndata and any(
            numpy.may_share_memory(item, array) for array, _ in self.snapshots
        ):
            # In NumPy this is a view, so a write to the copy would be lost.
            return freeze(asarray(item, device=self.device))
        if isinstance(item, numpy.memmap):
            return on_memory_of(item)
        return asarray(item, device=self.device)


def run_in_numpy(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    options: dict[str, Any],
    writes_first: bool = False,
    is_raw: bool = False,
) -> Any:
    """Call `function` on arrays. It may write to `out=`, and with `writes_first` to `args[0]`.
    With `is_raw`, arrays of any kind may go in, and the results stay NumPy's."""
    crossing, options = _Crossing(is_raw), dict(options)
    device, out = options.pop("device", None), options.pop("out", None)
    options.pop("overwrite_input", None)
    first = [crossing.lower_output(each) for each in args[:writes_first]]
    args = _mapped(crossing.lower, tuple(args[writes_first:]))
    options = options and _mapped(crossing.lower, options)
    if out is not None:
        options["out"] = _mapped(crossing.lower_output, out)
    if is_raw:
        # This may be a function that stores a tensor's values in an array and returns nothing.
        crossing.keep_gradient(function)
    with numpy.errstate(all="ignore"):
        result = function(*first, *args, **options)
    if crossing.has_gradient and not _is_discrete([result, first]):
        crossing.keep_gradient(function)
    crossing.device = device or crossing.device
    for array, target in crossing.outputs:
        target[...] = asarray(array, device=target.device) if isinstance(target, Tensor) else array
    return result if is_raw and out is None else _mapped(crossing.lift, result)


def fallback(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy's `function`, taking and giving tensors."""

    @functools.wraps(function, updated=())
    def call(*args: Any, **options: Any) -> Any:
        return run_in_numpy(function, args, options)

    call.__module__ = "ops" + getattr(function, "__module__", "numpy").removeprefix("numpy")
    return call


def counterpart(module: Any, name: str, namespace: dict[str, Any]) -> Any:
    """A module's `__getattr__`: the public attribute of one of NumPy's modules, kept for reuse."""
    if name.startswith("_") or name not in dir(module):
        # For a name that has been removed, NumPy's message says what to use instead.
        advice = getattr(module, "__expired_attributes__", {}).get(name, "")
        raise AttributeError(
            f"module {namespace['__name__']!r} has no attribute {name!r}. {advice}".rstrip(". ")
        )
    found = getattr(module, name)
    is_function = callable(found) and not isinstance(found, type)
    return namespace.setdefault(name, fallback(found) if is_function else found)
