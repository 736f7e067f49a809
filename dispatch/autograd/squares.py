"""The square of a length is smooth at zero, where the length has a kink.

    abs(z) ** 2        its second derivative is 2, but each step by itself gives 0

So where the length is zero, a backward that is recorded also leads such a square straight to the
length's operands. That adds zeros, with the derivatives that the steps have lost.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dispatch.autograd.node import Edge, Node
from dispatch.autograd.readers import Detour
from dispatch.operators import Operator

# The operators that give a square when their `count` operands are one tensor, with that count.
squaring: dict[Operator | None, int] = {}
# By length: `rule(grad, saved, position)` gives those zeros for one operand, from the gradient of
# the square. `saved(k)` is the length's argument, or after the last its result.
lengths: dict[Operator | None, Callable[[Any, Callable[[int], Any], int], Any]] = {}


def _past(square: Node, length: Node) -> Detour:
    def apply(gradients: list[Any], edges: list[Edge]) -> list[Any]:
        rule, own = lengths[length.op], [edge for edge in edges if edge in square.edges]
        added = [rule(gradients[0], length.saved_at, x.position) for x in edges[len(own) :]]
        return [*square.apply(gradients, own), *added]

    return Detour([*square.edges, *length.edges], apply)


def past_lengths(nodes: list[Node], targets: set[Node] | None) -> dict[Node, Detour]:
    """The detours of squares. None passes a length whose own gradient someone has asked for."""
    return {
        node: _past(node, length)
        for node in nodes
        if node.op in squaring
        and (length := node.edges[0].node).op in lengths
        and [edge.node for edge in node.edges] == [length] * squaring[node.op]
        and not (length.hooks or (targets and length in targets))
    }
