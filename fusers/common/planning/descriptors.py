"""Pending work as plain data: what the planner is given. No descriptor holds memory."""

from enum import IntEnum, IntFlag
from typing import Any, NamedTuple

from dispatch.layout import Layout


class Kind(IntEnum):
    """The numbers match those in pending.pxd."""

    INPUT = 0  # already computed
    MAP = 1  # elementwise; `detail` is a Body, and the operands are broadcast, but for a table
    VIEW = 2  # `detail` is a Region whose base is the operand's layout
    REDUCE = 3  # `detail` is a Reducing
    CONCATENATE = 4  # `detail` is the axis
    SCATTER = 5  # the operand, stored in memory that the caller provides and `layout` describes.
    # If there are several, each is stored at one index of the first axis.


class Use(IntFlag):
    """Who refers to a value, apart from the work being planned. The numbers match spec.pyx."""

    TARGET = 1  # asked for now
    HELD = 2  # by a tensor
    WANTED = 4  # by the backward graph, or by other pending work
    SKIPPED = 8  # computed once already without being stored
    DONOR = 16  # an input whose buffer nobody else can see
    ALIAS = 32  # an input at the very addresses that the scatter writes
    HOST = 64  # a number in host memory, in work for another device
    PASSING = 128  # held, but it seems only by a temporary argument of the call that is running


class Reducing(NamedTuple):
    name: str
    axes: tuple[int, ...]
    # The operand's axes, slowest first, as they were at the call. This fixes the order of the sum.
    order: tuple[int, ...]


class Descriptor(NamedTuple):
    """One value. `operands` are the places of earlier descriptors in the same list."""

    kind: Kind
    layout: Layout
    use: int = 0
    operands: tuple[int, ...] = ()
    detail: Any = None
    site: str | None = None  # the user's line, when debugging is on

    @property
    def looks_up(self) -> bool:
        """Whether it is a map whose first operand is a table: an input, of which a loop is given
        the address, and in which it reads anywhere."""
        return self.kind == Kind.MAP and any(x.name == "take" for x in self.detail.instructions[:1])


def scatter_parts(place: Layout, sources: int) -> list[tuple[Layout, int]]:
    """The layout and the offset at which a scatter stores each of its sources."""
    if sources == 1:
        return [(place, 0)]
    part = Layout(place.shape[1:], place.dtype, place.strides[1:])
    return [(part, index * place.strides[0]) for index in range(sources)]


def check_same_work(planned: list[Descriptor], given: list[Descriptor]) -> None:
    """Raise unless a plan for the first serves the second. See `KEYFUSE_CHECK`."""
    if len(planned) != len(given):
        raise AssertionError(f"a plan for {len(planned)} values was found for {len(given)}")
    for old, new in zip(planned, given, strict=True):
        if old._replace(site=None) != new._replace(site=None):
            raise AssertionError(f"a plan for {old} was found for {new}")
        if new.kind == Kind.VIEW and given[new.operands[0]].layout != new.detail.base:
            raise AssertionError(
                f"{new} reads {given[new.operands[0]]}, which is laid out otherwise"
            )
