from collections.abc import Callable
from typing import Any

from dispatch.autograd.node import Edge, Node
from dispatch.tensor import Tensor

def reachable(edges: list[Edge], oldest: int = 0, ends: list[Node] | None = None) -> list[Node]: ...
def made_since(roots: list[Any], oldest: int) -> list[Node]: ...
def run(
    nodes: list[Node],
    roots: list[Edge],
    seeds: list[Tensor],
    targets: set[Node] | None,
    retain: bool,
    ends: set[Node] | None = None,
) -> dict[Node, list[Tensor | None]]: ...
def run_within(
    nodes: list[Node],
    roots: list[Edge],
    seeds: list[Any],
    edges: list[Edge],
    retain: bool,
    hooks: Any,
) -> tuple[list[Any], list[Any]]: ...
def accumulate(collected: list[Any], summed: Callable[..., Tensor]) -> None: ...
