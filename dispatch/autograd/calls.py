"""Which forward call is being differentiated. Only a user's key makes anyone keep track."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any, NamedTuple

from dispatch.operators import Operator
from dispatch.tools.timing import place_of

# The node that backward is at, or in forward mode an Origin.
differentiating: ContextVar[Any] = ContextVar("keyfuse_node", default=None)


class Origin(NamedTuple):
    op: Operator
    site: str


class ForwardCall(NamedTuple):
    """`op` is None for what stands for many calls, such as a checkpoint. `file` is empty unless a
    user's key was on at the call."""

    op: Operator | None
    file: str
    line: int


ForwardCall.__module__ = "dispatch.autograd"


def current_call() -> ForwardCall | None:
    """For the kernel of a user's key: the call whose derivative is running, if one is."""
    node = differentiating.get()
    return None if node is None else ForwardCall(node.op, *place_of(node.site or ""))


current_call.__module__ = "dispatch.autograd"
