"""A nest's arrays as values, for a run that must not touch the caller's memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy

from dispatch import Layout, Tensor
from dispatch.operators import ROLES
from dispatch.storage import get_device
from dispatch.tensor import from_array, make_view, region_of, snapshot, value_of
from functionalize.handles import root_of
from fusers.loops import memory
from fusers.loops.nests import Nest
from fusers.loops.terms import OURS


@dataclass
class Home:
    """The memory that some inputs lie in. `owner` is the caller's, and `old` a tensor with the
    value that it had. `members` has each input's layout and offset, by its step."""

    owner: Any
    old: Tensor
    members: dict[int, tuple[Layout, int]]
    is_written: bool
    is_active: bool
    # Where backward restores it, the value that the loop left.
    final: Tensor | None = None

    def views(self, array: Any) -> dict[int, Any]:
        return {step: memory.view_of(array, *place) for step, place in self.members.items()}


def is_shared(value: Any) -> bool:
    return not isinstance(value, Tensor) or value_of(root_of(value)).is_shared


def _home(nest: Nest, values: Sequence[Any], steps: list[int]) -> Home | None:
    first, is_written = values[steps[0]], any(step in nest.written for step in steps)
    is_active = nest.is_active and nest.arrays[steps[0]].buffer in nest.gradient.active
    if is_written and is_active and is_shared(first):
        return None
    if len(steps) > 1:
        owner = root_of(first)
        kinds = {(x.dtype, memory.keys_beyond_cpu(x)) for x in (owner, *[values[k] for k in steps])}
        members = {step: (values[step].layout, region_of(values[step]).offset) for step in steps}
        return Home(owner, snapshot(owner), members, True, is_active) if len(kinds) == 1 else None
    if isinstance(first, Tensor):
        old = snapshot(first)
    else:
        old = from_array(numpy.asarray(first, nest.arrays[steps[0]].type), get_device(None), False)
    if not old.layout.contiguous:
        old = ROLES.convert(old, Layout(old.shape, old.dtype))
    return Home(first, old, {steps[0]: (old.layout, 0)}, is_written, is_active)


def homes_of(nest: Nest, values: Sequence[Any]) -> list[Home] | None:
    """None if copies could not stand for the inputs."""
    groups: dict[int, list[int]] = {}
    for step, first in zip(nest.arrays, nest.aliases_in(values), strict=True):
        groups.setdefault(first, []).append(step)
    homes = [home for steps in groups.values() if (home := _home(nest, values, steps))]
    shared = [x for x in homes if type(x.owner) is not list and is_shared(x.owner)]
    if any(home.is_written for home in shared):
        arrays = [x.owner for x in shared]
        arrays = [memory.to_read(x) if isinstance(x, Tensor) else x for x in arrays]
        for home, own in zip(shared, arrays, strict=True):
            if home.is_written and sum(numpy.may_share_memory(own, x) for x in arrays) > 1:
                return None
    return homes if len(homes) == len(groups) else None


class Inputs:
    """What a nest's steps gave, less the arrays. `given` has each home's value, and the numbers."""

    def __init__(self, nest: Nest, values: Sequence[Any], homes: list[Home]) -> None:
        self.nest, self.homes = nest, homes
        self.given = [*[each.old for each in homes], *[values[step] for step in nest.numbers]]
        self._values = [type(x) if step in nest.arrays else x for step, x in enumerate(values)]

    def filled(self, given: Sequence[Any]) -> tuple[list[Any], list[Tensor]]:
        """The steps' values with copies of these in place of `given`, and each home's copy."""
        values, owners = [*self._values], []
        for home, each in zip(self.homes, given, strict=False):
            owners.append(owner := ROLES.convert(each, home.old.layout))
            for step, place in home.members.items():
                view = owner if len(home.members) == 1 else make_view(owner, *place)
                if self.nest.arrays[step].flavour == OURS:
                    values[step] = view
                else:
                    array = memory.to_read(view)
                    array = numpy.array(array) if home.is_written else array
                    values[step] = array.tolist() if values[step] is list else array
        for step, number in zip(self.nest.numbers, given[len(self.homes) :], strict=True):
            values[step] = number
        return values, owners
