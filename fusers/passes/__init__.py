"""Passes over a recorded graph. All but `batch_products` leave every bit of the results alone."""

from dispatch.tools.graph import Graph
from fusers.passes.batching import batch_products
from fusers.passes.dead_code import remove_dead_code
from fusers.passes.peephole import simplify
from fusers.passes.purity import check_purity
from fusers.passes.subexpressions import merge_subexpressions

__all__ = [
    "batch_products",
    "check_purity",
    "merge_subexpressions",
    "optimise",
    "remove_dead_code",
    "simplify",
]


def optimise(graph: Graph, may_regroup: bool = True) -> tuple[Graph, bool]:
    """The graph after every pass, and whether a sum of products was regrouped."""
    exact = remove_dead_code(simplify(check_purity(remove_dead_code(graph))))
    batched = batch_products(exact) if may_regroup else exact
    return check_purity(merge_subexpressions(batched)), batched is not exact
