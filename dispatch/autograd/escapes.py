"""The one gate for a value that leaves for NumPy or Python while it needs a gradient.

    y = math.exp(x[0])       # inside ops.grad, this raises
    (y * x).sum().backward() # outside, the read succeeds, and this raises

Nothing can follow a value once it has left. So the read is noted on each leaf that it depends on,
and backward refuses a later loss that depends on such a leaf too. A write to the leaf, as by an
optimiser, ends that: logging between steps does no harm.

A loss that shares no leaf with the read is most often another model's, so its backward passes. If
the read did feed it, only the gradients of the read's leaves are short, and asking for one raises.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

from dispatch.autograd.node import Node, edge_of
from dispatch.kernels.transforming import level_of
from dispatch.keys import DispatchKey, local_state
from dispatch.tensor import Tensor, glimpse
from dispatch.tools.callers import users_line
from dispatch.tools.instructions import users_action

_WAY_OUT = (
    "Compute with ops' own functions, or use .detach() or ops.no_grad() if no gradient should flow"
)

_is_in_transform: ContextVar[bool] = ContextVar("keyfuse_transform", default=False)
# How many are under way, on any thread.
_transforms = 0
# A node whose `searched` is `_search` has had all of its leaves noted. One that is `_SPENT` is a
# loss whose backward has run, so that its value is only a record.
_search, _SPENT = 1, -1
# The times of the last backward's loss, and of the oldest node that it reached.
_last_loss = _last_oldest = 0
# Formatting and these tests take a float, but give nothing that could carry a gradient.
_HARMLESS = ("%", "isclose", "isfinite", "isinf", "isnan")


class LostGradientError(TypeError):
    """Part of a gradient would be missing, because a value left keyfuse."""


@dataclass
class _Read:
    """It may have fed the losses from `time` to `until`. Times are nodes' sequence numbers."""

    time: int
    line: str
    until: float = math.inf
    is_reported: bool = False
    # Whether only values from before the last backward were read, which are a record of it.
    is_record: bool = False
    # When the leaf's `.grad` was last set.
    reset: int = 0

    def end(self, now: int) -> None:
        self.until = min(self.until, now)


def lost_gradient(what: str) -> LostGradientError:
    return LostGradientError(f"{what}, at {users_line()}\n{_WAY_OUT}")


@contextmanager
def transforming() -> Iterator[None]:
    """A block in which a function is being differentiated."""
    global _transforms
    token = _is_in_transform.set(True)
    _transforms += 1
    try:
        yield
    except ValueError as error:
        # NumPy reports any failure of `array[i] = x` as "setting an element with a sequence".
        if isinstance(error.__cause__, LostGradientError):
            raise error.__cause__.with_traceback(error.__traceback__) from None
        raise
    finally:
        _transforms -= 1
        _is_in_transform.reset(token)


def _is_recording() -> bool:
    return DispatchKey.Autograd not in local_state().excluded


def refuse_in_transform(x: Tensor) -> None:
    if _is_in_transform.get() and _is_recording():
        raise lost_gradient(
            f"a tensor {x.layout} is leaving keyfuse, which would lose the gradient"
        )


def _places_to_note(root: Node, remembers: bool) -> Iterator[Node]:
    """The leaves that `root` depends on, or for one that has been written since, the node that used
    its old value. With `remembers`, less those found by an earlier call, so that a read at each
    step of a long loop costs only that step."""
    if root.is_leaf:
        yield root
    stack, seen = [root], {root}
    while stack:
        node = stack.pop()
        if remembers:
            if node.searched == _search:
                continue
            node.searched = _search
        for edge in node.edges:
            if edge.node.is_leaf:
                yield edge.node if edge.node.written < node.sequence else node
            elif edge.node not in seen:
                seen.add(edge.node)
                stack.append(edge.node)


def note_read(x: Tensor, kind: Literal["read", "pickle", "float"] = "read") -> None:
    """Call this before the values of `x` leave by a way that does not say "no gradient"."""
    if level_of(x) is not None and _is_recording():
        # One sample of a batch has its own error.
        glimpse(x)
        raise lost_gradient(
            f"a tensor {x.layout} is leaving keyfuse, which would lose the derivative"
        )
    if not _is_recording() or (edge := edge_of(x)) is None or edge.node.searched == _SPENT:
        return
    refuse_in_transform(x)
    now, line = Node().sequence, users_line()
    for node in _places_to_note(edge.node, kind == "read"):
        node.notes = node.notes or {}
        old = node.notes.get(kind)
        if old is None or old.until < now:
            # A loss that was refused stays so.
            is_kept = old is not None and old.is_reported and node.written < old.time
            node.notes[kind] = _Read(old.time if is_kept else now, line, is_record=True)
        node.notes[kind].is_record &= not edge.node.is_leaf and edge.node.sequence <= _last_loss


def note_conversion(x: Tensor, name: str) -> None:
    """For `__float__` and `__complex__`, which Python also calls unasked, as in `math.exp(x)`."""
    action = users_action()
    if action != name and not action.endswith(_HARMLESS):
        note_read(x)
    elif action == name and _transforms:
        # Only a transform minds this, but that may be another thread's.
        note_read(x, "float")


def note_unpickled(x: Tensor, is_cut_off: bool) -> None:
    """A leaf has come from a pickle, and so may be the result of one that was sent away. One that
    `is_cut_off` has left its history in another process, where no backward can follow."""
    edge = edge_of(x)
    assert edge is not None
    edge.node.notes = {"unpickled": _Read(edge.node.sequence, "")}
    if is_cut_off:
        edge.node.notes["read"] = _Read(0, "a pickle from another process")


def note_spent(root: Node) -> None:
    """Backward has run from this node, and freed its graph."""
    if not root.is_leaf:
        root.searched = _SPENT


def _refuse(caller: str, read: _Read) -> LostGradientError:
    return LostGradientError(
        f"{caller}: this loss may depend on a value that left keyfuse, and lost its gradient, at "
        f"{read.line}\n{_WAY_OUT}"
    )


def check_reads(caller: str, nodes: list[Node]) -> None:
    """Raise if a read may have fed the newest of `nodes`, which are all that it depends on.

    A pickle counts only if something has come back. Otherwise it was sent away, or stored.
    """
    global _search
    noted = [node.notes for node in nodes if node.notes]
    back = max((notes["unpickled"].time for notes in noted if "unpickled" in notes), default=0)
    found = [
        read
        for notes in noted
        for kind, latest in (("read", nodes[0].sequence), ("pickle", back))
        if (read := notes.get(kind)) and read.time < latest and nodes[0].sequence < read.until
    ]
    if found:
        # The user has been told, so a loss that is made again, without the read, must pass.
        now, _search = Node().sequence, _search + 1
        for read in found:
            read.is_reported |= read.until > now
            read.end(now)
        raise _refuse(caller, min(found, key=lambda read: read.time))


def note_backward(nodes: list[Node]) -> None:
    """It has passed `check_reads`, and so reaches no leaf of a read that may have fed it."""
    global _last_loss, _last_oldest
    if nodes[0].sequence > _last_loss:
        _last_loss, _last_oldest = nodes[0].sequence, nodes[-1].sequence


def _read_of(x: Tensor) -> _Read | None:
    edge = edge_of(x)
    return edge.node.notes.get("read") if edge and edge.node.is_leaf and edge.node.notes else None


def check_grad(x: Tensor, has_grad: bool) -> None:
    """Raise if a backward may have missed this leaf. One that has a gradient is taken to be done
    with, if the read was a record, or all the leaves of that backward were made after it."""
    if (read := _read_of(x)) is None or not max(read.time, read.reset) < _last_loss < read.until:
        return
    if not (has_grad and (read.is_record or read.time < _last_oldest)):
        raise LostGradientError(
            "grad: a backward did not reach this leaf, though its loss may depend on a value that "
            f"left keyfuse, and lost its gradient, at {read.line}\n{_WAY_OUT}"
        )


def note_new_grad(x: Tensor) -> None:
    if read := _read_of(x):
        read.reset = Node().sequence


def check_own_leaves(caller: str, leaves: Iterable[Node | None]) -> None:
    """For a transform's own leaves: raise if another thread has read what depends on them."""
    for leaf in leaves:
        for read in (leaf.notes or {}).values() if leaf else ():
            raise _refuse(caller, read)
