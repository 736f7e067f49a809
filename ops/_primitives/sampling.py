"""Random draws under `vmap`: each call draws anew for each sample, in their order.

A generator that was seeded inside the function would give every trip of a loop the same numbers, so
it draws once, or if the samples differ in a parameter, from the same state for each.
"""

from __future__ import annotations

from typing import Any

from dispatch.levels import open_stack
from dispatch.tools import draws
from ops._core.base import Tensor
from ops._primitives.creation import zeros
from ops._primitives.routines import draw


def _batches() -> list[Any]:
    return [level for level in open_stack() if getattr(level, "generators", None) is not None]


def note_seeded(source: Any) -> None:
    for level in _batches():
        level.generators[id(source)] = source


def marks_for(source: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Further parameters for `draw`: a sample of each batch that needs its own numbers."""
    levels = [level for level in _batches() if id(source) not in level.generators]
    device = next((each.device for each in args if isinstance(each, Tensor)), None)
    return tuple([level.sample(zeros(level.size, bool, device=device)) for level in levels])


class _Repeated:
    def __init__(self, call: Any, count: int, size: int) -> None:
        self.call, self.count, self.size, self.source = call, count, size, call.source

    def __call__(self, xp: Any, parameters: tuple[Any, ...]) -> Any:
        return xp.array([self.call(xp, parameters) for _ in range(self.size)])

    def for_batch(self, batched: tuple[bool, ...], parameters: tuple[Any, ...]) -> Any:
        return for_batch(self, self.count, batched, parameters)

    def __repr__(self) -> str:
        return f"{self.call!r} * {self.size}"


class _Rewound(_Repeated):
    def __init__(self, call: Any, count: int, size: int, batched: tuple[bool, ...]) -> None:
        super().__init__(call, count, size)
        self.batched = batched

    def __call__(self, xp: Any, parameters: tuple[Any, ...]) -> Any:
        start, found = {self.source: draws.state_of(self.source)}, []
        for number in range(self.size):
            draws.restore(start)
            pairs = zip(parameters, self.batched, strict=False)
            own = [each[number, ...] if mark else each for each, mark in pairs]
            found.append(self.call(xp, (*own, *parameters[len(own) :])))
        return xp.array(found)


def for_batch(call: Any, count: int, batched: tuple[bool, ...], parameters: tuple[Any, ...]) -> Any:
    """One call of `draw` for all samples, unless they differ in the first `count` parameters."""
    size = len(parameters[batched.index(True)])
    if size and not any(batched[count:]):
        return draw(_Rewound(call, count, size, batched[:count]), parameters)
    if any(batched[:count]) or not size:
        return NotImplemented
    others = [each for each, mark in zip(parameters, batched, strict=True) if not mark]
    return draw(_Repeated(call, count, size), others)
