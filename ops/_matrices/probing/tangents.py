"""Tangents through a backward graph that has already been recorded.

A node keeps only its rule. The tangent of its results is the transpose of that rule. The tangent of
what the rule gives is found by running it in forward mode, on saved values that move.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dispatch.autograd.node import Edge, Node, cut, node_like, saved_by, zeros
from dispatch.autograd.recording import Inputs, Recording
from dispatch.autograd.sums import Sparse, summed
from dispatch.tools import trees
from dispatch.transforms.products import Pushed
from ops._core.base import Tensor
from ops._core.convert import asarray
from ops._matrices.lapack import refusing

# By output or by edge, with None for zeros.
Parts = Sequence[Any]
Push = Callable[[Parts], list[Any]]


def back(node: Node, gradients: Parts, edges: list[Edge]) -> list[Any]:
    """What a node's rule gives, as whole tensors. The checks of higher orders do not count it."""
    given = [each if each is None else each.copy() for each in gradients]
    found = given if node.op is refusing else node.apply(given, edges)
    return [
        each if each is None else summed([_as_gradient(each, node)], edge.layout)
        for each, edge in zip(found, edges, strict=True)
    ]


def _as_gradient(given: Any, node: Node) -> Any:
    return given if isinstance(given, Tensor | Sparse) else asarray(given, device=node.device)


def _spread(items: Sequence[Any], like: Parts) -> list[Any]:
    """The items, at the places where `like` has anything."""
    found = iter(items)
    return [each if each is None else next(found) for each in like]


def _present(parts: Parts) -> list[Any]:
    return [each for each in parts if each is not None]


def transposed(node: Node, edges: list[Edge], layouts: Parts) -> Push:
    """The map from tangents at `edges` to those of the results that have `layouts`."""
    results: list[Any] = []

    def rule(*seeds: Tensor) -> list[Tensor]:
        results.extend(back(node, _spread(seeds, layouts), edges))
        return _present(results)

    # No rule refuses zeros for depending on a choice of LAPACK's.
    call = Recording("backward", rule, [zeros(each, node.device) for each in _present(layouts)])

    def push(tangents: Parts) -> list[Any]:
        seeds = [x for x, result in zip(tangents, results, strict=True) if result is not None]
        return _spread(call.pull(seeds), layouts)

    return push


def moved(function: Callable[..., Parts], args: Sequence[Parts], by: Sequence[Parts]) -> list[Any]:
    """The tangents of a function's results, given those of its lists of arguments."""
    results: list[Any] = []

    def call(*given: Parts) -> list[Tensor]:
        results.extend(function(*map(_spread, given, args)))
        return _present(results)

    pairs = [pair for each in zip(args, by, strict=True) for pair in zip(*each, strict=True)]
    inputs = Inputs("backward", [[*map(cut, _present(x))] for x in args], range(len(args)))
    tangents = [tangent for primal, tangent in pairs if primal is not None]
    return _spread(Pushed("backward", call, inputs, tangents, False).tangents, results)


def _leaves(saved: Any) -> tuple[list[Any], trees.Structure]:
    return trees.flatten(saved, lambda item: type(item) is not tuple)


def held(node: Node) -> Iterator[tuple[Edge | int, int, int, Tensor]]:
    """Each operand, by its edge, and each result, by its number, that a node has saved: with its
    slot, its place in that, and its value."""
    if not (saved := saved_by(node)):
        return
    last = len(saved) // 2 - 1
    places: list[tuple[Edge | int, int, int]] = [
        (x, x.position, max(x.item, 0)) for x in node.edges
    ]
    for source, slot, item in places + [(k, last, k) for k in range(len(node.layouts))]:
        if saved[slot] is not None and isinstance(x := _leaves(saved[slot])[0][item], Tensor):
            yield source, slot, item, x


def back_moved(
    node: Node,
    gradients: Parts,
    by_gradients: Parts,
    by_saved: dict[tuple[int, int], Tensor],
    edges: list[Edge],
) -> list[Any]:
    """The tangents of what a node's rule gives, from those of its gradients and, by slot and place,
    of its saved values."""
    slots = [_leaves(each) for each in saved_by(node) or ()]

    def rule(given: Parts, values: Parts) -> list[Any]:
        new = dict(zip(by_saved, values, strict=True))
        saved = [
            rebuilt(new.get((slot, item), leaf) for item, leaf in enumerate(leaves))
            for slot, (leaves, rebuilt) in enumerate(slots)
        ]
        return back(node_like(node, edges, saved), given, edges)

    values = [slots[slot][0][item] for slot, item in by_saved]
    return moved(rule, (gradients, values), (by_gradients, [*by_saved.values()]))
