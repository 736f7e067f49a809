from typing import Any

from dispatch.autograd.node import Edge, Node
from dispatch.layout import Layout
from dispatch.storage import Device, Value
from fusers.compiled.tracing.tape import Tape

def end_node(layout: Layout, device: Device) -> Node: ...
def make_edge(node: Node, output: int, position: int, item: int, layout: Layout) -> Edge: ...

class CallNode(Node):
    values: list[Value | None]
    def __init__(self, tape: Tape, places: list[Any]) -> None: ...
    def place(self, number: int | None) -> tuple[Node, int] | None: ...
