"""Runs a nest under `vmap`, for one sample after another. Each may take its own branches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy

from dispatch import Tensor
from dispatch.autograd import is_grad_enabled
from dispatch.autograd.node import cut
from dispatch.autograd.recording import Recording, as_tensor
from dispatch.data.scalars import as_numbers, is_own_scalar
from dispatch.tensor import freeze, is_scalar, snapshot
from dispatch.tools import trees
from dispatch.transforms.attaching import attach, detached, varies
from dispatch.transforms.batch import Batch
from dispatch.transforms.looping import deepest_level, stacked
from fusers.loops import frozen, gradients, launching, memory
from fusers.loops.aside import aside
from fusers.loops.homes import Inputs, homes_of, is_shared
from fusers.loops.launching import Outcome
from fusers.loops.nests import Nest
from fusers.loops.source import Loop, Source

Leaves = list[Any]


class _NeedsPython(Exception):
    pass


@dataclass(frozen=True)
class _Input:
    """Stands for the very array that this step gave."""

    step: int


def _is_same(x: Any, y: Any) -> bool:
    if type(x) is not type(y) or not isinstance(x, Tensor | numpy.ndarray):
        return x is y or (type(x) is type(y) and bool(x == y) and repr(x) == repr(y))
    if isinstance(x, Tensor):
        if memory.keys_beyond_cpu(x) or memory.keys_beyond_cpu(y):
            return False
        x, y = memory.to_read(x), memory.to_read(y)
    return x.shape == y.shape and x.tobytes() == y.tobytes()


def _joined(level: Batch, items: Sequence[Any]) -> Any:
    """What all the samples agree on stays as it is, so that Python can still read it."""
    if all(_is_same(items[0], each) for each in items[1:]):
        return items[0]
    if not all(
        isinstance(x, Tensor | numpy.ndarray | numpy.generic | int | float | complex) for x in items
    ):
        raise _NeedsPython
    if not any(isinstance(each, Tensor | numpy.ndarray) for each in items):
        return level.sample(as_tensor(numpy.array(items)), True)
    pieces = [*map(as_tensor, items)]
    if len({each.shape for each in pieces}) > 1:
        raise _NeedsPython
    return level.sample(stacked(pieces), is_scalar(pieces[0]))


def _each(level: Batch, function: Callable[[Leaves], Leaves], given: Leaves) -> Leaves:
    wholes = {place: level.whole(x) for place, x in enumerate(given) if level.has(x)}
    found = []
    for number in range(level.size):
        own = [*given]
        for place, whole in wholes.items():
            own[place] = whole[number, ...]
            if is_scalar(given[place]):
                own[place] = freeze(snapshot(own[place]), True)
        found.append(function(own))
    return [_joined(level, items) for items in zip(*found, strict=True)]


def _is_floating(leaf: Any) -> bool:
    return (isinstance(leaf, Tensor) or is_own_scalar(leaf)) and leaf.dtype.kind in "fc"


class _Loop:
    """The loop as a pure function, from `Inputs.given` to what it wrote and then its variables."""

    def __init__(self, inputs: Inputs, source: Source, node: Loop) -> None:
        self.inputs, self.nest, self.place = inputs, inputs.nest, (source, node)
        self.ending: tuple[int, Any] | None = None
        self.names: list[str] = []
        self.trips = 0

    def _leaves(self, values: list[Any], owners: list[Tensor], state: Any, at: int) -> Leaves:
        found, structure = trees.flatten(state)
        self.ending, self.names = self.ending or (at, structure), [*state]
        if self.ending != (at, structure):
            raise _NeedsPython
        steps = {id(values[step]): _Input(step) for step in self.nest.arrays}
        found = [steps.get(id(each), each) for each in found]
        arrays = [each for each in found if isinstance(each, Tensor | numpy.ndarray) and each.ndim]
        if any(x.base is not None for x in arrays) or len({*map(id, arrays)}) < len(arrays):
            raise _NeedsPython
        return [
            *[x for x, home in zip(owners, self.inputs.homes, strict=True) if home.is_written],
            *found,
        ]

    def compiled(self, *given: Any) -> Leaves:
        values, owners = self.inputs.filled(given)
        if self.nest.is_active:
            outcome = gradients.launch(self.nest, values, *self.place)
        else:
            outcome = launching.launch_whole(self.nest, values)
        if outcome is None:
            raise _NeedsPython
        self.trips = max(self.trips, outcome.trips)
        return self._leaves(values, owners, outcome.state, outcome.at)

    def in_python(self, *given: Any) -> Leaves:
        assert self.ending
        values, owners = self.inputs.filled(given)
        after = frozen.run_again(*self.place, self.nest, values)
        return self._leaves(values, owners, {x: after[x] for x in self.names}, self.ending[0])

    def forward(self, given: Leaves) -> Leaves:
        if (level := deepest_level(given)) is None:
            return self.compiled(*given)
        if isinstance(level, Batch):
            return _each(level, self.forward, given)
        found = self.forward([*map(detached, given)])
        places = [place for place, each in enumerate(found) if _is_floating(each)]
        moving = [place for place, each in enumerate(given) if varies(each)]
        tensors = [place for place, each in enumerate(given) if isinstance(each, Tensor)]
        rest = [None if isinstance(each, Tensor) else each for each in given]
        are_scalars = [isinstance(each, Tensor) and is_scalar(each) for each in given]

        def rule(grad: Any, inputs: Any, saved: Any, out: Any) -> Leaves:
            own = [*rest]
            for place, each in zip(tensors, inputs, strict=True):
                own[place] = freeze(snapshot(each), True) if are_scalars[place] else each
            slopes = dict(zip(moving, self.backward(places, moving, [*own, *grad]), strict=True))
            return [slopes.get(place) for place in tensors]

        outputs = [as_tensor(found[place]) for place in places]
        attached = attach([*map(cut, outputs)], [given[place] for place in tensors], (), rule)
        for place, old, new in zip(places, outputs, attached, strict=True):
            found[place] = freeze(snapshot(new), True) if is_scalar(old) else new
        return found

    def backward(self, places: list[int], moving: list[int], given: Leaves) -> Leaves:
        """`given` has the inputs, and then the gradients of the results at `places`."""
        level, count = deepest_level(given), len(given) - len(places)
        if isinstance(level, Batch):
            return _each(level, lambda own: self.backward(places, moving, own), given)

        def pulled(run: Callable[..., Leaves]) -> Leaves:
            def chosen(*inputs: Any) -> Leaves:
                found = run(*inputs)
                return [found[place] for place in places]

            return Recording("vmap", chosen, given[:count], moving).pull(given[count:], True)

        if level is not None or (is_grad_enabled() and any(map(varies, given))):
            return pulled(self.in_python)
        return aside(pulled, self.compiled)


def launch(nest: Nest, values: list[Any], source: Source, node: Loop) -> Outcome | None:
    """None if some sample needs Python. Nothing has then been written."""
    homes = homes_of(nest, values)
    if homes is None or any(each.is_written and is_shared(each.owner) for each in homes):
        return None
    loop = _Loop(Inputs(nest, values, homes), source, node)
    try:
        found = loop.forward(loop.inputs.given)
    except _NeedsPython:
        return None
    for home in homes:
        if home.is_written:
            home.owner[...] = found.pop(0)
        home.owner = None
    assert loop.ending
    at, structure = loop.ending
    found = [values[x.step] if type(x) is _Input else as_numbers(x) for x in found]
    return Outcome(at, structure(found), loop.trips, 0.0)
