"""Turns a sum of thin matrix products into one product of concatenated operands.

    a1 @ b1 + a2 @ b2 + c    becomes    concatenate([a1, a2], 1) @ concatenate([b1, b2], 0) + c

Each thin product writes a whole result, which an addition then reads: that is most of its cost.
"""

from typing import Any

from dispatch import Operator
from dispatch.operators import ROLES
from dispatch.storage import allocate, get_device
from dispatch.tensor import wrap
from dispatch.tools.graph import Graph, Node, Var
from fusers.passes.matching import schema_of

PRODUCTS = (
    "ops::matmul(Tensor a, Tensor b) -> Tensor",
    "ops::matmul.chain(Tensor a, Tensor b, str gradients) -> Tensor",
)
# What one more call costs, in elements moved.
_CALL_ELEMENTS = 2048
# Operands stay alive until their batch runs, so a long sum is cut into batches of this size.
_BATCH_BYTES = 1 << 25


def is_product(op: Operator) -> bool:
    return schema_of(op) in PRODUCTS


def _pays(node: Node) -> bool:
    if not is_product(node.op) or node.has_effects:
        return False
    a, b, out = (var.layout for var in (*node.args[:2], *node.results))
    return (
        a.ndim == b.ndim == 2
        and a.code == b.code
        and out.dtype.char in "fdFD"
        and out.contiguous
        and 0 < a.size + b.size <= out.size + _CALL_ELEMENTS
    )


def _joined(pieces: list[Var], axis: int) -> Node:
    assert ROLES.concatenate.meta
    shapes = [wrap(allocate(get_device("meta"), piece.layout)) for piece in pieces]
    result = Var(ROLES.concatenate.meta(shapes, axis), pieces[0].device)
    return Node(ROLES.concatenate, (tuple(pieces), axis), (result,))


def _batches(products: list[Node]) -> list[list[Node]]:
    batches: list[list[Node]] = []
    room = 0
    for node in products:
        nbytes = sum(var.layout.nbytes for var in node.args[:2])
        if nbytes > room or node.args[2:] != batches[-1][0].args[2:]:
            batches.append([])
            room = max(_BATCH_BYTES, 2 * node.results[0].layout.nbytes)
        batches[-1].append(node)
        room -= nbytes
    return batches


def batch_products(graph: Graph) -> Graph:
    """The same graph object if there is nothing to batch."""
    uses = graph.use_counts()
    makers = {node.results[0]: node for node in graph.nodes if len(node.results) == 1}
    order = {node: place for place, node in enumerate(graph.nodes)}
    changes: dict[Node, list[Node]] = {}
    inside: set[Node] = set()
    for root in reversed(graph.nodes):
        if root.op is not ROLES.add or root.has_effects or root in inside:
            continue
        (total,) = root.results
        sums, products, others = [], [], []
        stack: list[Any] = list(root.args[::-1])
        while stack:
            term = stack.pop()
            node = makers.get(term) if uses[term] == 1 and term.layout == total.layout else None
            if node and node.op is ROLES.add and not node.has_effects:
                sums.append(node)
                stack += node.args[::-1]
            elif node and _pays(node):
                products.append(node)
            else:
                others.append(term)
        inside.update(sums)
        if len(products) < 2:
            continue
        changes |= {node: [] for node in (*sums, *products, root)}
        terms = []
        for batch in _batches(sorted(products, key=order.__getitem__)):
            left, right = (_joined([node.args[k] for node in batch], 1 - k) for k in (0, 1))
            args = (*left.results, *right.results, *batch[-1].args[2:])
            product = Node(batch[-1].op, args, batch[-1].results)
            changes[batch[-1]] = [left, right, product] if len(batch) > 1 else batch
            terms.append(product.results[0])
        # Python's `sum` starts from 0, which at most turns a negative zero positive.
        terms += [term for term in others if type(term) is not int or term]
        if len(terms) == 1:
            product.results = (total,)
        running = terms[0]
        for count, term in enumerate(terms[1:], 2):
            result = total if count == len(terms) else Var(total.layout, total.device)
            changes[root].append(Node(ROLES.add, (running, term), (result,)))
            running = result
    if not changes:
        return graph
    return graph.with_nodes(new for node in graph.nodes for new in changes.get(node, (node,)))
