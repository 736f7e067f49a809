"""`numpy.random` on tensors, with NumPy's streams and NumPy's own global state.

Whatever uses or sets a generator's state is a call of the operator `ops::draw`, so that a trace
which is replayed draws again, and seeds again.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy
from numpy.random import MT19937, PCG64, PCG64DXSM, SFC64, BitGenerator, Philox, SeedSequence

from dispatch.autograd.checkpointing import note_draw
from dispatch.tensor import read
from dispatch.watch import watcher
from ops import _quick
from ops._convert import adopted, as_tensor, asarray
from ops._routines import draw
from ops._selection import take
from ops._tensor import Tensor

_Source = numpy.random.Generator | numpy.random.RandomState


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
            for key, each in zip(self.open, parameters, strict=True)
        }
        note_draw(self.source)
        result = getattr(self.source, self.method)(
            *[each for key, each in arguments.items() if type(key) is int],
            **{key: each for key, each in arguments.items() if type(key) is str},
        )
        self.gave = type(result)
        result = False if result is None else result
        return result if xp is numpy else xp.asarray(result)

    def __repr__(self) -> str:
        return f"<random {self.method}>"


def _draw(source: Any, method: str, /, *args: Any, out: Any = None, **options: Any) -> Any:
    if out is not None:
        return _fill(out, source, method, args, options)
    if Tensor not in map(type, (*args, *options.values())) and _quick.is_unobserved(draw):
        # Loops draw a few numbers at a time, and a Python number needs no tensor on the way.
        note_draw(source)
        result = getattr(source, method)(*args, **options)
        if isinstance(result, numpy.ndarray):
            return adopted(result)
        return asarray(result)[()] if isinstance(result, numpy.generic) else result
    arguments: dict[int | str, Any] = {**dict(enumerate(args)), **options}  # type: ignore[dict-item]
    call = _Call(source, method, arguments)
    result = draw(call, tuple([arguments[key] for key in call.open]))
    if call.gave in (float, int, bool):
        return result.item()
    return None if call.gave is type(None) else result


def _fill(out: Any, source: Any, method: str, args: Any, options: dict[str, Any]) -> Any:
    if not isinstance(out, Tensor):
        return getattr(source, method)(*args, out=out, **options)
    if method == "permuted":
        return out.copy_(_draw(source, method, *args, **options))
    wanted = numpy.dtype(options.get("dtype", float))
    if out.dtype != wanted:
        raise TypeError(f"{method}: out must have dtype {wanted}, got {out.dtype}")
    if options.pop("size", None) not in (None, out.shape, *out.shape[: out.ndim == 1]):
        raise ValueError(f"{method}: size must match the shape of out, {out.shape}")
    # NumPy fills in the order of memory.
    target = out if out.layout.contiguous else out.T
    target[...] = _draw(source, method, *args, size=target.shape, **options)
    return out


def _refuse_replay(method: str) -> None:
    if tracer := watcher():
        tracer.give_up(f"it calls random.{method}")


def _is_count(item: Any) -> bool:
    return hasattr(item, "__index__") and not getattr(item, "ndim", 0)


def _picked(population: Any, places: Any, axis: int) -> Any:
    if not isinstance(population, Tensor):
        population = numpy.asarray(population)
        if population.dtype.kind not in "biufc":
            # Names and other objects to choose from are not data, and stay NumPy's.
            return population.take(numpy.asarray(places), axis)
    population = as_tensor(population)
    return take(population, asarray(places, device=population.device), axis)


def _permutation(source: _Source, x: Any, axis: int = 0) -> Any:
    if _is_count(x):
        return _draw(source, "permutation", int(x))
    return _picked(x, _draw(source, "permutation", numpy.shape(x)[axis]), axis)


def _shuffle(source: _Source, x: Any, axis: int = 0) -> None:
    if isinstance(x, Tensor | numpy.ndarray):
        x[...] = _permutation(source, x, axis)
        return
    if axis:
        raise NotImplementedError("shuffle: axis is only for arrays")
    items = list(x)
    for place, chosen in enumerate(_draw(source, "permutation", len(x)).tolist()):
        x[place] = items[chosen]


def _choice(
    source: _Source,
    a: Any,
    size: Any = None,
    replace: bool = True,
    p: Any = None,
    axis: int = 0,
    **options: Any,
) -> Any:
    if _is_count(a):
        return _draw(source, "choice", int(a), size, replace, p, **options)
    if not (shape := numpy.shape(a)) or (
        len(shape) > 1 and isinstance(source, numpy.random.RandomState)
    ):
        raise ValueError(f"choice: cannot choose from an array of shape {shape}")
    return _picked(a, _draw(source, "choice", shape[axis], size, replace, p, **options), axis)


def _method(name: str) -> Callable[..., Any]:
    """A function of a source and then the arguments of its method."""
    special: dict[str, Callable[..., Any]] = {
        "choice": _choice,
        "permutation": _permutation,
        "shuffle": _shuffle,
    }
    if name in ("bytes", "get_state"):

        def unreplayable(source: _Source, /, *args: Any, **options: Any) -> Any:
            _refuse_replay(name)
            note_draw(source)
            return getattr(source, name)(*args, **options)

        return unreplayable
    return special.get(name) or (
        lambda source, /, *args, **options: _draw(source, name, *args, **options)
    )


def _with_methods(cls: Any) -> Any:
    """Route every public method of NumPy's class to `_source`, a plain one with the same state.
    NumPy's methods call each other, and must get arrays when they do."""

    def routed(name: str) -> Callable[..., Any]:
        function = _method(name)

        @functools.wraps(getattr(cls.__base__, name), updated=())
        def method(self: Any, /, *args: Any, **options: Any) -> Any:
            return function(self._source, *args, **options)

        return method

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
class Generator(numpy.random.Generator):
    def __init__(self, bit_generator: BitGenerator) -> None:
        super().__init__(bit_generator)
        self._source = numpy.random.Generator(bit_generator)

    def spawn(self, n_children: int) -> list[Any]:
        _refuse_replay("spawn")
        return [Generator(each) for each in self.bit_generator.spawn(n_children)]

    def __reduce__(self) -> Any:
        return Generator, (self.bit_generator,)


@_with_methods
class RandomState(numpy.random.RandomState):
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
    if isinstance(seed, Generator):
        return seed
    generator = Generator(numpy.random.default_rng(_as_seed(seed)).bit_generator)
    if not isinstance(seed, BitGenerator | _Source):
        draw(_Start(generator._source, seed), ())
    return generator


def _legacy(name: str) -> Callable[..., Any]:
    function = _method("random_sample" if name in ("ranf", "sample") else name)

    @functools.wraps(getattr(numpy.random, name), updated=())
    def call(*args: Any, **options: Any) -> Any:
        return function(numpy.random.mtrand._rand, *args, **options)

    call.__module__, call.__qualname__ = __name__, name
    return call


__all__ = [
    "MT19937", "PCG64", "PCG64DXSM", "SFC64", "BitGenerator", "Generator", "Philox", "RandomState",
    "SeedSequence", "default_rng",
]  # fmt: skip
_LEGACY = {name: _legacy(name) for name in numpy.random.__all__ if name not in __all__}
globals().update(_LEGACY)
__all__ += _LEGACY


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(numpy.random, name)
