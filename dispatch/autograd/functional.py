"""`backward`, `grad` and the gradient modes."""

from __future__ import annotations

import functools
import operator
import sys
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import MethodType
from typing import Any

import numpy

from dispatch import state
from dispatch.autograd import engine, escapes
from dispatch.autograd.junctions import junction_edge
from dispatch.autograd.node import (
    Edge,
    Gradient,
    Node,
    cut,
    edge_of,
    gradient_holder,
    holder_of,
    make_leaf,
    zeros,
)
from dispatch.data.dtypes import code_of
from dispatch.data.scalars import as_numbers
from dispatch.keys import DispatchKey, local_state
from dispatch.layout import Layout
from dispatch.operators import ROLES
from dispatch.storage import get_device
from dispatch.tensor import Tensor, device_of, freeze, from_array, from_number, is_scalar, snapshot
from dispatch.tools import trees

_OFF = state.exclude(DispatchKey.Autograd)
_ON = state.allow(DispatchKey.Autograd)
# Derivatives write to their gradients, whatever the caller has switched off.
_WRITES = state.include(DispatchKey.Functionalize)

# Where the running `backward` collects gradients for `.grad`. None while `.grad` is left alone.
_collected: ContextVar[list[tuple[Gradient, Layout, Tensor]] | None] = ContextVar(
    "keyfuse_gradients", default=None
)


def no_grad(function: Callable[..., Any] | None = None) -> Any:
    """A guard under which nothing is recorded for backward."""
    return _OFF if function is None else _OFF(function)


def enable_grad(function: Callable[..., Any] | None = None) -> Any:
    """A guard that lifts an outer `no_grad`."""
    return _ON if function is None else _ON(function)


def is_grad_enabled() -> bool:
    """Whether operators record gradients here, as they do outside `no_grad`."""
    return DispatchKey.Autograd not in local_state().excluded


def _seed(caller: str, output: Tensor, gradient: Any) -> Tensor:
    if gradient is None:
        if output.size != 1 or output.dtype.kind != "f":
            raise ValueError(
                f"{caller}: without a gradient to start from, the result must be one real "
                f"number, got {output.layout}"
            )
        return from_number(1, code_of(output.dtype), device_of(output))
    seed = (
        gradient if isinstance(gradient, Tensor) else from_array(gradient, device_of(output), False)
    )
    if device_of(seed) is not device_of(output):
        raise ValueError(
            f"{caller}: the gradient is on {seed.device}, the result on {output.device}"
        )
    if seed.shape != output.shape:
        raise ValueError(
            f"{caller}: the gradient has shape {seed.shape}, the result {output.shape}"
        )
    return seed


def _laid_out(gradient: Tensor | None, edge: Edge | None, like: Any) -> Tensor:
    """A gradient as users get it: a writable base, stored as its tensor is."""
    layout = (like if edge is None else edge).layout.compact()
    if gradient is None:
        return zeros(layout, device_of(like))
    laid_out: Tensor = gradient if gradient.layout == layout else ROLES.convert(gradient, layout)
    return snapshot(laid_out)


class Retainer:
    """The hook by which `backward` fills in the `.grad` of a tensor that is not a leaf."""

    # What is retained is the gradient after every hook.
    runs_last = True

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = weakref.ref(tensor)

    def __call__(self, gradient: Tensor) -> None:
        if (tensor := self.tensor()) is not None and (collected := _collected.get()) is not None:
            collected.append((gradient_holder(tensor), tensor.layout.compact(), gradient))


def _run(collected: Any, *args: Any) -> dict[Node, list[Tensor | None]]:
    token = _collected.set(collected)
    try:
        return engine.run(*args)
    finally:
        _collected.reset(token)


def backward(
    output: Tensor, gradient: Any = None, retain_graph: bool = False, create_graph: bool = False
) -> None:
    """Add the gradient of `output` to the `.grad` of every leaf that it depends on."""
    root = edge_of(output)
    if root is None:
        raise RuntimeError(
            "backward: this tensor depends on no leaf; make one with requires_grad=True"
        )
    seed = _seed("backward", output, gradient)
    nodes = engine.reachable([root])
    escapes.check_reads("backward", nodes)

    def summed(old: Tensor | None, layout: Layout, total: Tensor) -> Tensor:
        total = total if old is None else ROLES.add(old, total)
        total = total if total.layout == layout else ROLES.convert(total, layout)
        return snapshot(total) if create_graph else cut(total)

    with _ON if create_graph else _OFF, _WRITES:
        retain = retain_graph or create_graph
        collected: list[tuple[Gradient, Layout, Tensor]] = []
        found = _run(collected, nodes, [root], [seed], None, retain)
        for leaf, (total,) in found.items():
            if (holder := holder_of(leaf)) is not None and total is not None:
                collected.append((holder, leaf.layouts[0], total))
        engine.accumulate(collected, summed)
    if not retain:
        escapes.note_spent(root.node)


def _gradients(
    roots: list[Edge],
    seeds: list[Tensor],
    wanted: Sequence[tuple[Edge | None, Tensor]],
    nodes: list[Node],
    retain: bool,
    create_graph: bool,
) -> list[Tensor]:
    with _ON if create_graph else _OFF, _WRITES:
        found = _run(None, nodes, roots, seeds, {edge.node for edge, _ in wanted if edge}, retain)
        totals = [
            _laid_out(
                found[edge.node][edge.output] if edge and edge.node in found else None, edge, like
            )
            for edge, like in wanted
        ]
    return totals if create_graph else [cut(total) for total in totals]


def gradients(
    outputs: Tensor | Sequence[Tensor],
    inputs: Sequence[Tensor],
    seeds: Sequence[Any] | None = None,
    *,
    retain_graph: bool = False,
    create_graph: bool = False,
) -> list[Tensor]:
    """The gradient of `outputs`, weighted by `seeds`, for each input. `.grad` is left alone."""
    if isinstance(inputs, Tensor) or isinstance(seeds, Tensor | numpy.ndarray):
        raise TypeError("gradients: inputs and seeds are lists, even of one tensor")
    outputs = [outputs] if isinstance(outputs, Tensor) else outputs
    starts = [
        (root, _seed("gradients", output, seed))
        for output, seed in zip(outputs, seeds or [None] * len(outputs), strict=True)
        if (root := edge_of(output))
    ]
    roots = [root for root, _ in starts]
    wanted = [(junction_edge(each), each) for each in inputs]
    # A view's own views may have been read before it was, but not before its base was made.
    firsts = [
        first.node.sequence
        for edge, each in wanted
        if edge
        for first in (edge, *(edge.node.edges if each.base is not None else ()))
    ]
    oldest = min(firsts, default=0)
    nodes = engine.reachable(roots, oldest)
    escapes.check_reads("gradients", nodes)
    retain = retain_graph or create_graph
    return _gradients(roots, [seed for _, seed in starts], wanted, nodes, retain, create_graph)


def _private_copy(leaf: Any, outer: bool) -> tuple[Tensor, Node | None]:
    """A copy that `fn` may write to, and the leaf made for it unless it already had a gradient."""
    tensor = leaf if isinstance(leaf, Tensor) else from_array(leaf, get_device(None), False)
    made = None
    if not outer or edge_of(tensor) is None:
        if tensor.dtype.kind not in "fc":
            raise TypeError(f"grad: arguments must be floating or complex, got {tensor.dtype}")
        tensor = make_leaf(cut(tensor))
        made = edge_of(tensor)
    return ROLES.convert(tensor, tensor.layout.compact()), made.node if made else None


def _like_argument(slope: Tensor, argument: Any) -> Any:
    """The gradient for a number is a number."""
    is_number = is_scalar(argument) if isinstance(argument, Tensor) else numpy.isscalar(argument)
    return as_numbers(freeze(slope, True)) if is_number else slope


class _Differentiated:
    """What `grad` and `value_and_grad` give. Unlike a closure, it can be pickled."""

    __wrapped__: Callable[..., Any]

    def __init__(self, fn: Callable[..., Any], argnums: Any, with_value: bool) -> None:
        if not callable(fn):
            raise TypeError(f"grad: expected a function, got a {type(fn).__name__}")
        functools.update_wrapper(self, fn, updated=())
        self._argnums, self._with_value = argnums, with_value
        self._several = numpy.iterable(argnums)
        self._positions = [operator.index(each) for each in numpy.ravel(argnums)]

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        # As a decorator it has taken the function's name, by which pickle would look for that.
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, 0) is self:
            return name
        return _Differentiated, (self.__wrapped__, self._argnums, self._with_value)

    def __repr__(self) -> str:
        return f"{'value_and_grad' if self._with_value else 'grad'}({self.__wrapped__!r})"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        positions = self._positions
        if not all(-len(args) <= position < len(args) for position in positions):
            raise TypeError(
                f"grad: argnums is {self._argnums}, but the call has {len(args)} arguments"
            )
        outer, passed = is_grad_enabled(), list(args)
        chosen = {position % len(args): args[position] for position in positions}
        leaves, rebuild = trees.flatten(chosen)
        oldest = Node().sequence
        with _ON:
            copies = [_private_copy(leaf, outer) for leaf in leaves]
            wanted = [(edge_of(copy), copy) for copy, _ in copies]
            for position, tree in rebuild([copy for copy, _ in copies]).items():
                passed[position] = tree
            with escapes.transforming():
                output = self.__wrapped__(*passed, **kwargs)
            escapes.check_own_leaves("grad", [leaf for _, leaf in copies])
            if not isinstance(output, Tensor):
                if not isinstance(output, float | numpy.generic | numpy.ndarray):
                    raise TypeError(
                        f"grad: the function must return one real number, got {output!r:.80}"
                    )
                output = freeze(from_array(output, get_device(None), False), True)
            seed = _seed("grad", output, None)
            roots = [root] if (root := edge_of(output)) else []
        nodes = engine.reachable(roots, oldest)
        # The results can be differentiated again exactly when something outside takes part.
        # The leaves of inner calls are no part of it: nothing holds them any more.
        ours = {leaf for _, leaf in copies}
        nested = outer and any(
            node.sequence < oldest
            or (node.is_leaf and node not in ours and holder_of(node) is not None)
            for node in nodes
        )
        slopes = _gradients(roots, [seed], wanted, nodes, nested, nested)
        totals = rebuild(map(_like_argument, slopes, leaves))
        if not nested:
            output = freeze(cut(output), True) if is_scalar(output) else cut(output)
        picked = tuple(totals[position % len(args)] for position in positions)
        found = picked if self._several else picked[0]
        return (as_numbers(output), found) if self._with_value else found


def value_and_grad(
    fn: Callable[..., Any], argnums: int | Sequence[int] = 0
) -> Callable[..., tuple[Tensor, Any]]:
    """A function that gives the result of `fn`, one real number, and its gradient.

    An argument may be nested tuples, lists and dicts. With several `argnums`, the gradients come
    as a tuple.
    """
    return _Differentiated(fn, argnums, True)


def grad(fn: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """A function that gives the gradient of `fn`. See `value_and_grad`."""
    return _Differentiated(fn, argnums, False)
