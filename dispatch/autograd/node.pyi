from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from dispatch.layout import Layout
from dispatch.operators import Operator
from dispatch.storage import Device
from dispatch.tensor import Lineage, Tensor

_T = TypeVar("_T", bound=Tensor)

class Formula:
    def __init__(
        self, function: Callable[..., Any], slots: tuple[int, ...], is_partial: bool
    ) -> None: ...

class Derivative:
    def __init__(
        self, formulas: list[Formula | None], joint: Formula | None, positions: list[int]
    ) -> None: ...

class Edge:
    node: Node
    output: int
    position: int
    item: int
    layout: Layout

class Node:
    op: Operator | None
    sequence: int
    notes: Any
    written: int
    searched: int
    edges: list[Edge]
    is_leaf: bool
    site: str | None
    lineage: Lineage | None
    device: Device
    layouts: list[Any]
    hooks: dict[object, tuple[int, Callable[..., Any]]] | None
    def saved_at(self, slot: int) -> Any: ...
    def apply(self, gradients: list[Any], edges: list[Edge]) -> list[Any]: ...
    def note_write(self) -> None: ...
    def release(self) -> None: ...

def zeros(layout: Layout, device: Device) -> Any: ...
def misfit(node: Node, given: Any, layout: Layout, error: Exception) -> Exception: ...
def join_graph(node: Node, inputs: Sequence[Any], result: Any) -> None: ...
def cut(tensor: _T) -> _T: ...
def saved_by(node: Node) -> tuple[Any, ...] | None: ...
def node_like(model: Node, edges: list[Edge], saved: Sequence[Any] | None) -> Node: ...
def leave_lineage(node: Node) -> None: ...
def hooks_of(node: Node) -> dict[object, tuple[int, Callable[..., Any]]]: ...
def edge_of(tensor: Tensor) -> Edge | None: ...
