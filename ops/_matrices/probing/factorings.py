"""The nodes that factor a matrix, and whether their values tie."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from dispatch import Operator
from dispatch.autograd.node import Node, cut
from dispatch.kernels.transforming import plain_tensor
from dispatch.tensor import read
from dispatch.tools.watch import watcher
from dispatch.tools.watcher import Misfit
from ops._core.base import Tensor
from ops._core.library import define
from ops._matrices import ties
from ops._matrices.products import on_host
from ops._primitives.stacks import as_stacks

Outputs = Sequence[int]

# By operator: the kind of a node's matrix, and which results are the values and then any vectors.
known: dict[Operator | None, tuple[Callable[[Node], str], Callable[[Node], Outputs]]] = {}


def _assume(xp: Any, flags: Any, answer: bool) -> Any:
    if bool(flags.any()) != answer:
        raise Misfit(
            "this graph has a backward through the factors of a matrix, and was recorded where its "
            "values did not tie or vanish as they do now; record it at a matrix like this one"
        )
    return xp.asarray(answer)


_assumed = define(
    "assumed(Tensor flags, bool answer) -> Tensor", kernel=_assume, meta=lambda *_: ((), bool)
)
_near_pairs = define(
    "near_pairs(Tensor values, str kind, int count, bool is_complex, bool with_small) -> Tensor[]",
    kernel=on_host(ties.near_pairs),
    batching=as_stacks("ops::near_pairs"),
    meta=lambda values, kind, count, *_: [
        ((), bool),
        *[values] * 3,
        *[(shape, bool) for shape in ties.pair_shapes(values, count)],
    ],
)


def is_any(flags: Any, is_costly: bool = False) -> bool:
    """In any sample of a batch. The work for yes is right for no too, so a trace checks only a no,
    unless that work `is_costly`."""
    flags, tracer = plain_tensor(flags), watcher()
    if flags.device == "meta":
        return False
    with tracer.aside() if tracer else contextlib.nullcontext():
        answer = bool(read(flags).any())
    if tracer and (not answer or (is_costly and not tracer.needs_graph)):
        _assumed(flags, answer)
    return answer


def outputs(node: Node) -> Outputs:
    return known[node.op][1](node) if node.op in known else ()


def has_vectors(node: Node) -> bool:
    return len(outputs(node)) > 1


def factors(node: Node) -> tuple[str, list[Tensor]]:
    assert node.op
    results = node.saved_at(len(node.op.schema.arguments))
    return known[node.op][0](node), [cut(results[k]) for k in outputs(node)]


def near(node: Node, with_small: bool = False) -> list[Tensor] | None:
    """What `ties.near_pairs` gives after its flag, if that is set."""
    kind, (values, *vectors) = factors(node)
    is_oblong = len(vectors) == 2 and vectors[0].shape[-2] != vectors[1].shape[-1]
    is_complex = any(each.dtype.kind == "c" for each in vectors)
    count = 1 + (kind == "singular") + is_oblong
    has_any, *found = _near_pairs(values, kind, count, is_complex, with_small)
    return found if is_any(has_any, True) else None


def small(node: Node, near_only: list[Tensor] | None) -> list[Tensor] | None:
    """The same with the pairs whose gap is small, if there are any more of those."""
    found = near(node, with_small=True)
    if found and near_only:
        pairs = zip(found[3:], near_only[3:], strict=True)
        return found if is_any(sum((x ^ y).any() for x, y in pairs), True) else None
    return found
