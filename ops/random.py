"""`numpy.random` on tensors, with NumPy's streams and NumPy's own global state.

Whatever uses or sets a generator's state is a call of the operator `ops::draw`, so that a trace
which is replayed draws again, and seeds again.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy
from numpy.lib.array_utils import normalize_axis_index
from numpy.random import MT19937, PCG64, PCG64DXSM, SFC64, BitGenerator, Philox, SeedSequence

from dispatch.kernels.transforming import level_of
from dispatch.levels import innermost
from dispatch.tensor import is_readonly, read
from dispatch.tools.draws import note_draw
from dispatch.tools.trees import objects_in
from dispatch.tools.watch import watcher
from ops._core import quick
from ops._core.base import Tensor
from ops._core.convert import (
    ARRAYS,
    adopted,
    as_tensor,
    asarray,
    has_gradient,
    is_fortran,
    new_layout,
)
from ops._core.door import is_foreign
from ops._core.keys import has_tensor
from ops._core.public import Counterpart, door
from ops._direct.drawing import Drawing
from ops._numpy import pathwise
from ops._numpy.selection import take
from ops._primitives import sampling
from ops._primitives.creation import as_shape, laid_out
from ops._primitives.index_kernels import along
from ops._primitives.routines import draw
from ops._primitives.views import ravel
from ops._ufunc import check_cast, deliver, writable

_Source = numpy.random.Generator | numpy.random.RandomState
_GLOBAL = numpy.random.mtrand._rand
# These do more than give new numbers.
_NOT_DRAWS = frozenset({"bytes", "get_state", "permuted", "seed", "set_state"})
_TAKING_OUT = {
    "random": ("size", "dtype", "out"),
    "standard_exponential": ("size", "dtype", "method", "out"),
    "standard_gamma": ("shape", "size", "dtype", "out"),
    "standard_normal": ("size", "dtype", "out"),
}


class _Call:
    """One call of a generator's method, with the tensors among its arguments left open."""

    def __init__(self, source: Any, method: str, arguments: dict[int | str, Any]) -> None:
        self.source, self.method = source, method
        self.open = [key for key, each in arguments.items() if isinstance(each, Tensor)]
        self.fixed = {key: None if key in self.open else each for key, each in arguments.items()}
        self.gave: type = numpy.ndarray

    def __call__(self, xp: Any, parameters: tuple[Any, ...]) -> Any:
        arguments = self.fixed | {
            key: (each if xp is numpy else each.get())[()]
            for key, each in zip(self.open, parameters, strict=False)
        }
        note_draw(self.source)
        result = getattr(self.source, self.method)(
            *[each for key, each in arguments.items() if type(key) is int],
            **{key: each for key, each in arguments.items() if type(key) is str},
        )
        self.gave = type(result)
        result = False if result is None else result
        return result if xp is numpy else xp.asarray(result)

    def for_batch(self, batched: tuple[bool, ...], parameters: tuple[Any, ...]) -> Any:
        return sampling.for_batch(self, len(self.open), batched, parameters)

    def __repr__(self) -> str:
        return f"<random {self.method}>"


def _draw(source: Any, method: str, /, *args: Any, **options: Any) -> Any:
    given, is_seeding = (*args, *options.values()), method in ("seed", "set_state")
    if is_seeding and any(each is not None for each in given):
        sampling.note_seeded(source)
    marks = () if is_seeding or not innermost() else sampling.marks_for(source, given)
    if not (marks or has_tensor(given)) and quick.may_skip(draw):
        # Loops draw a few numbers at a time, and a Python number needs no tensor on the way.
        note_draw(source)
        result = getattr(source, method)(*args, **options)
        if isinstance(result, numpy.ndarray):
            return adopted(result)
        return asarray(result)[()] if isinstance(result, numpy.generic) else result
    if method in pathwise.METHODS and any(map(has_gradient, objects_in(given))):
        return pathwise.drawn(_draw, source, method, *args, **options)
    arguments: dict[int | str, Any] = {**dict(enumerate(args)), **options}  # type: ignore[dict-item]
    call = _Call(source, method, arguments)
    result = draw(call, tuple([arguments[key] for key in call.open]) + marks)
    if call.gave in (float, int, bool) and level_of(result) is None:
        # As a Python number it would drop a parameter's gradient, where backward should refuse.
        return result[()] if result.requires_grad else result.item()
    return None if call.gave is type(None) else result


def _filling(method: str) -> Callable[..., Any]:
    """A method of `Generator` that takes an `out`."""
    names = _TAKING_OUT[method]

    def function(source: _Source, /, *args: Any, **options: Any) -> Any:
        if "out" not in options and len(args) < len(names):
            return _draw(source, method, *args, **options)
        if len(args) > len(names) or any(name in options for name in names[: len(args)]):
            raise TypeError(f"{method}: takes each of {', '.join(names)} once")
        options |= zip(names, args, strict=False)
        if (out := options.pop("out")) is None:
            return _draw(source, method, **options)
        target, wanted = (
            writable(method, out, *options.values()),
            numpy.dtype(options.get("dtype", float)),
        )
        if not (target.layout.contiguous or is_fortran(target)) or is_readonly(target):
            raise ValueError(f"{method}: out must be contiguous and writable")
        if target.dtype != wanted:
            raise TypeError(f"{method}: out must have dtype {wanted}, got {target.dtype}")
        if (size := options.pop("size", None)) is not None and as_shape(size) != target.shape:
            raise ValueError(f"{method}: size must match the shape of out, {target.shape}")
        if not target.layout.contiguous:
            # NumPy fills in the order of memory, unless the parameter is an array.
            if numpy.ndim(options.get("shape", 0)):
                raise ValueError(f"{method}: with an array for shape, out must be in C order")
            target = target.T
        drawn = _draw(source, method, size=target.shape, **options)
        target[...] = asarray(drawn, device=target.device)
        return out

    return function


def _refuse_replay(method: str) -> None:
    if tracer := watcher():
        tracer.give_up(f"it calls random.{method}")


def _is_count(item: Any) -> bool:
    if isinstance(item, ARRAYS):
        return not item.ndim and item.dtype.kind in "iu"
    return hasattr(item, "__index__")


def _population(items: Any) -> Any:
    """Names and other objects to choose from are not data, and stay NumPy's."""
    if isinstance(items, Tensor) or (
        isinstance(items, list | tuple) and quick.needs_stacking(items)
    ):
        return as_tensor(items)
    array = numpy.asarray(items)
    return array if is_foreign(array) else as_tensor(array)


def _beside(places: Any, population: Any) -> Any:
    if isinstance(population, Tensor):
        return asarray(places, device=population.device)
    return numpy.asarray(places)


def _reordered(source: _Source, x: Any, axis: int) -> Any:
    return x[along(axis, _beside(_draw(source, "permutation", x.shape[axis]), x))]


def _permutation(source: _Source, x: Any, axis: int = 0) -> Any:
    if _is_count(x):
        return _draw(source, "permutation", int(x))
    x = _population(x)
    return _reordered(source, x, normalize_axis_index(axis, x.ndim, "permutation"))


# A vector of more elements is shuffled where it lies, with no permutation.
_LONG = 1 << 14


def _shuffle(source: _Source, x: Any, axis: int = 0) -> None:
    count = len(x)
    if is_foreign(x):
        # It may have a mask, or labels, that NumPy moves in its own way.
        _refuse_replay("shuffle")
        note_draw(source)
        return source.shuffle(x, *[axis] * (axis != 0))
    if isinstance(x, ARRAYS):
        if is_readonly(x) if isinstance(x, Tensor) else not x.flags.writeable:
            raise ValueError("shuffle: the array is read-only; use permutation")
        axis = normalize_axis_index(axis, x.ndim, "shuffle")
        # NumPy draws nothing for an array with no elements.
        is_long = isinstance(x, Tensor) and x.ndim == 1 and x.size > _LONG
        if is_long and not innermost() and quick.is_unwatched(x):
            note_draw(source)
            source.shuffle(numpy.asarray(x))
        elif x.size:
            x[...] = _reordered(source, x, axis)
        return
    if axis != 0:
        raise NotImplementedError("shuffle: axis is only for arrays")
    items = list(x)
    for place, chosen in enumerate(_draw(source, "permutation", count).tolist()):
        x[place] = items[chosen]


def _permuted(source: _Source, x: Any, *, axis: int | None = None, out: Any = None) -> Any:
    if not isinstance(x := _population(x), Tensor):
        _refuse_replay("permuted")
        note_draw(source)
        return source.permuted(x, axis=axis, out=out)  # type: ignore[union-attr]
    layout = x.layout.compact()
    if out is not None:
        layout = writable("permuted", out, x).layout
        if layout.shape != x.shape:
            raise ValueError(f"permuted: out has shape {layout.shape}, and x {x.shape}")
        check_cast("permuted", x.dtype, layout.dtype, "safe")
    # With no axis, NumPy shuffles a result that is in Fortran order as it lies in memory.
    is_reversed = not layout.contiguous and layout == new_layout(x.shape, layout.dtype, "F")
    places = numpy.arange(x.size).reshape(x.shape).copy("F" if is_reversed else "C")
    result = asarray(ravel(x)[_beside(_draw(source, "permuted", places, axis=axis), x)])
    return laid_out(result, layout) if out is None else deliver("permuted", result, out)


def _choice(
    source: _Source,
    a: Any,
    size: Any = None,
    replace: bool = True,
    p: Any = None,
    axis: int = 0,
    shuffle: bool = True,
) -> Any:
    is_legacy = isinstance(source, numpy.random.RandomState)
    options = {} if shuffle else {"shuffle": False}
    if _is_count(a):
        return _draw(source, "choice", int(a), size, replace, p, **options)
    a = _population(a)
    if not a.ndim or (a.ndim > 1 and is_legacy):
        raise ValueError(f"choice: cannot choose from an array of shape {a.shape}")
    places = _beside(_draw(source, "choice", a.shape[axis], size, replace, p, **options), a)
    if size is not None and not places.ndim and a.ndim == 1:
        # An empty tuple for the size asks for a 0-d array.
        return a.take(places[None], axis).reshape(())
    return take(a, places, axis) if isinstance(a, Tensor) else a.take(places, axis)


def _method(name: str) -> Callable[..., Any]:
    """A function of a source and then the arguments of its method."""
    special: dict[str, Callable[..., Any]] = {
        "choice": _choice,
        "permutation": _permutation,
        "permuted": _permuted,
        "shuffle": _shuffle,
    }
    if name in _TAKING_OUT:
        return _filling(name)
    if name in ("bytes", "get_state"):

        def unreplayable(source: _Source, /, *args: Any, **options: Any) -> Any:
            _refuse_replay(name)
            note_draw(source)
            return getattr(source, name)(*args, **options)

        return unreplayable
    return special.get(name) or (
        lambda source, /, *args, **options: _draw(source, name, *args, **options)
    )


def _door(function: Callable[..., Any], name: str, source: _Source | None = None) -> Any:
    path = function.__module__, function.__qualname__
    made = door(function, None, *path, takes_any=True, writes_first=name == "shuffle")
    made.direct = None if name in _NOT_DRAWS else Drawing(name, source)
    return made


def _with_methods(cls: Any) -> Any:
    """Route every public method of NumPy's class to `_source`, a plain one with the same state.
    NumPy's methods call each other, and must get arrays when they do."""

    def routed(name: str) -> Callable[..., Any]:
        function = _method(name)

        @functools.wraps(getattr(cls.__base__, name), updated=())
        def method(self: Any, /, *args: Any, **options: Any) -> Any:
            return function(self._source, *args, **options)

        return _door(method, name)

    for name, member in vars(cls.__base__).items():
        if callable(member) and not name.startswith("_") and name not in vars(cls):
            setattr(cls, name, routed(name))
    return cls


class _Start:
    """Puts a new source back as it began, or seeds it afresh if it began with no seed."""

    def __init__(self, source: _Source, seed: Any) -> None:
        self.source, self.is_seeded = source, seed is not None
        is_legacy = isinstance(source, numpy.random.RandomState)
        self.state = source.get_state(legacy=False) if is_legacy else source.bit_generator.state  # type: ignore[union-attr]
        self.is_new = True
        if self.is_seeded:
            sampling.note_seeded(source)

    def __call__(self, xp: Any, parameters: tuple[()]) -> bool:
        if self.is_new:
            self.is_new = False
        elif isinstance(self.source, numpy.random.Generator):
            self.source.bit_generator.state = self.state if self.is_seeded else PCG64().state
        elif self.is_seeded:
            self.source.set_state(self.state)  # type: ignore[arg-type]
        else:
            self.source.seed()
        return True

    def __repr__(self) -> str:
        return "<random start>"


def _as_seed(seed: Any) -> Any:
    return read(seed)[()] if isinstance(seed, Tensor) else seed


@_with_methods
class Generator(numpy.random.Generator, metaclass=Counterpart):
    _stands_for = numpy.random.Generator

    def __init__(self, bit_generator: BitGenerator) -> None:
        super().__init__(bit_generator)
        self._source = numpy.random.Generator(bit_generator)

    def spawn(self, n_children: int) -> list[Any]:
        _refuse_replay("spawn")
        return [Generator(each) for each in self.bit_generator.spawn(n_children)]

    def __reduce__(self) -> Any:
        return Generator, (self.bit_generator,)


@_with_methods
class RandomState(numpy.random.RandomState, metaclass=Counterpart):
    _stands_for = numpy.random.RandomState

    def __init__(self, seed: Any = None) -> None:
        self._source = numpy.random.RandomState(_as_seed(seed))
        super().__init__(self._source._bit_generator)
        if not isinstance(seed, BitGenerator):
            draw(_Start(self._source, seed), ())

    def __setstate__(self, state: Any) -> None:
        self._source.set_state(state)

    def __reduce__(self) -> Any:
        bits = self._source._bit_generator
        return RandomState, (bits,), self._source.get_state(legacy=False)


def default_rng(seed: Any = None) -> Generator:
    if issubclass(type(seed), Generator):
        return seed
    generator = Generator(numpy.random.default_rng(_as_seed(seed)).bit_generator)
    if not isinstance(seed, BitGenerator | _Source):
        draw(_Start(generator._source, seed), ())
    return generator


default_rng.__doc__ = numpy.random.default_rng.__doc__
Generator.spawn.__doc__ = numpy.random.Generator.spawn.__doc__


def _legacy(name: str) -> Callable[..., Any]:
    function = _method("random_sample" if name in ("ranf", "sample") else name)

    @functools.wraps(getattr(numpy.random, name), updated=())
    def call(*args: Any, **options: Any) -> Any:
        return function(_GLOBAL, *args, **options)

    call.__module__, call.__qualname__ = __name__, name
    return _door(call, "random_sample" if name in ("ranf", "sample") else name, _GLOBAL)


__all__ = [
    "MT19937", "PCG64", "PCG64DXSM", "SFC64", "BitGenerator", "Generator", "Philox", "RandomState",
    "SeedSequence", "default_rng",
]  # fmt: skip
_LEGACY = {name: _legacy(name) for name in numpy.random.__all__ if name not in __all__}
globals().update(_LEGACY)
__all__ += _LEGACY


@functools.cache
def _mtrand() -> ModuleType:
    """Many libraries take their default generator from here, as `mtrand._rand`."""
    module, shared = ModuleType(f"{__name__}.mtrand"), RandomState(_GLOBAL._bit_generator)
    shared._source = _GLOBAL
    vars(module).update(_LEGACY, RandomState=RandomState, _rand=shared)
    return module


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _mtrand() if name == "mtrand" else getattr(numpy.random, name)
