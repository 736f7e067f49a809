"""`checkpoint`: a stretch of the backward graph is dropped, and rebuilt when backward needs it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy

from dispatch.autograd import engine
from dispatch.autograd.functional import enable_grad, is_grad_enabled
from dispatch.autograd.node import Edge, Node, cut, edge_of, join_graph
from dispatch.tensor import Tensor, freeze, is_scalar, read, snapshot
from dispatch.tools import trees

_T = TypeVar("_T")
# Each source of random numbers with its state, in order of first use.
_States = dict[Any, Any]

_recording: ContextVar[tuple[_States, ...]] = ContextVar("keyfuse_checkpoints", default=())


def _state_of(source: Any) -> Any:
    return source.get_state() if hasattr(source, "get_state") else source.bit_generator.state


def _restore(states: _States) -> None:
    for source, state in reversed(states.items()):
        if hasattr(source, "set_state"):
            source.set_state(state)
        else:
            source.bit_generator.state = state


def note_draw(source: Any) -> None:
    """Call this before drawing from a NumPy Generator or RandomState, so that a checkpoint that
    is running can draw the same numbers again."""
    for states in _recording.get():
        if source not in states:
            states[source] = _state_of(source)


@contextmanager
def _recorded(states: _States) -> Iterator[None]:
    token = _recording.set((*_recording.get(), states))
    try:
        yield
    finally:
        _recording.reset(token)


@contextmanager
def _replayed(states: _States) -> Iterator[None]:
    present = {source: _state_of(source) for source in states}
    _restore(states)
    try:
        yield
    finally:
        _restore(present)


def _kept(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return leaf if is_scalar(leaf) else snapshot(leaf)
    return leaf.copy("K") if isinstance(leaf, numpy.ndarray) else leaf


def _agree(first: Tensor, again: Any) -> bool:
    if not isinstance(again, Tensor) or (first.shape, first.dtype) != (again.shape, again.dtype):
        return False
    if first.device == "meta" or numpy.array_equal(old := read(first), new := read(again)):
        return True
    # BLAS may round differently from one call to the next.
    with numpy.errstate(all="ignore"):
        scale = abs(old).max(initial=0, where=numpy.isfinite(old))
        slack = 4 * numpy.finfo(old.dtype).eps * scale
        return numpy.allclose(old, new, rtol=0, atol=slack, equal_nan=True)


class _Checkpoint(Node):
    """Stands for all that one call recorded. Its edges are those that left that stretch."""

    def __init__(self, fn: Callable[..., Any], arguments: Any, states: _States, oldest: int):
        self.fn, self.arguments, self.states, self.oldest = fn, arguments, states, oldest
        # Each result that has a gradient, by its place among the leaves of what `fn` gave.
        self.results: dict[int, Tensor] = {}

    def __repr__(self) -> str:
        return "<backward of checkpoint>"

    def _is_outside(self, node: Node) -> bool:
        return node.sequence < self.oldest or node.is_leaf

    def join(self, leaves: list[Any], views: list[Edge]) -> None:
        """Replace the results that the call recorded by ones that come from this node."""
        roots = {
            place: edge
            for place, leaf in enumerate(leaves)
            if isinstance(leaf, Tensor) and (edge := edge_of(leaf))
            if not self._is_outside(edge.node)
        }
        for place in roots:
            self.results[place] = cut(leaves[place])
            fresh = cut(leaves[place])
            leaves[place] = freeze(fresh, True) if is_scalar(leaves[place]) else fresh
        join_graph(self, (), [leaves[place] for place in roots])
        leaving = {
            (edge.node, edge.output): edge
            for node in engine.reachable(list(roots.values()), self.oldest)
            for edge in (() if self._is_outside(node) else node.edges)
            if self._is_outside(edge.node)
        }
        # The first run read each view of a view from its base. The second reads it from a snapshot.
        leaving |= {(edge.node, edge.output): edge for edge in views}
        self.edges.extend(leaving.values())

    def _changed(self) -> RuntimeError:
        return RuntimeError(
            f"checkpoint: {getattr(self.fn, '__name__', self.fn)} gave other results when backward "
            "ran it again; pass it as arguments whatever it reads that changes before backward"
        )

    def _run_again(self) -> list[Edge]:
        if self.arguments is None:
            raise RuntimeError(
                "backward: the arguments saved by checkpoint were freed by an earlier backward; "
                "pass retain_graph=True to that one"
            )
        kept, rebuild = self.arguments
        args, kwargs = rebuild(map(_kept, kept))
        with enable_grad(), _replayed(self.states):
            leaves = dict(enumerate(trees.flatten(self.fn(*args, **kwargs))[0]))
        roots = []
        for place, first in self.results.items():
            if not _agree(first, leaves.get(place)) or not (root := edge_of(leaves[place])):
                raise self._changed()
            roots.append(root)
        return roots

    def apply(self, gradients: list[Any], edges: list[Edge]) -> list[Any]:
        start = Node().sequence
        roots = self._run_again()
        nodes = engine.reachable(roots, self.oldest)
        outside = {node for node in nodes if self._is_outside(node) and node.sequence < start}
        if not outside <= {edge.node for edge in self.edges}:
            raise self._changed()
        wanted = {edge.node for edge in edges}
        # Not through the others: this node's own edges would then count that path twice.
        nodes = [node for node in nodes if node in wanted or node not in outside]
        found = engine.run(nodes, roots, gradients, wanted, is_grad_enabled(), True)
        return [found[edge.node][edge.output] if edge.node in found else None for edge in edges]

    def release(self) -> None:
        self.arguments = None
        self.results.clear()


def checkpoint(fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> _T:
    """`fn(*args, **kwargs)`, keeping for backward only its arguments and results.

    Backward calls `fn` again on the arguments as they were, and with the same random numbers.
    Tensors that `fn` closes over get their gradients too.
    """
    if not callable(fn):
        raise TypeError(f"checkpoint: expected a function, got a {type(fn).__name__}")
    if not is_grad_enabled():
        return fn(*args, **kwargs)
    given, structure = trees.flatten((args, kwargs))
    arguments = [_kept(leaf) for leaf in given], structure
    views = [
        edge
        for leaf, kept in zip(given, arguments[0], strict=True)
        if isinstance(leaf, Tensor) and leaf.base is not None and (edge := edge_of(kept))
    ]
    states: _States = {}
    oldest = Node().sequence
    with _recorded(states):
        note_draw(numpy.random)
        for leaf in given:
            if isinstance(leaf, numpy.random.Generator | numpy.random.RandomState):
                note_draw(leaf)
        leaves, rebuild = trees.flatten(fn(*args, **kwargs))
    _Checkpoint(fn, arguments, states, oldest).join(leaves, views)
    return rebuild(leaves)
