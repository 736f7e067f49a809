"""`backward`, `gradients` and the gradient modes."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy

from dispatch import state
from dispatch.autograd import engine, escapes
from dispatch.autograd.junctions import junction_edge
from dispatch.autograd.leaves import Gradient, gradient_holder, holder_of
from dispatch.autograd.node import Edge, Node, cut, edge_of, zeros
from dispatch.autograd.tape import Tape, innermost_tape
from dispatch.data.dtypes import code_of
from dispatch.kernels.transforming import level_of, plain_tensor
from dispatch.keys import DispatchKey
from dispatch.layout import Layout
from dispatch.levels import Level, open_stack
from dispatch.operators import ROLES
from dispatch.tensor import Tensor, device_of, from_array, from_number, snapshot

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
    """Whether calls are recorded for backward here: False under `no_grad`."""
    return not state.local_bits()[1] & DispatchKey.Autograd.bit


def seed_for(caller: str, output: Tensor, gradient: Any) -> Tensor:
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


def _check_own_leaves(caller: str, output: Tensor, level: Level) -> None:
    """Inside a transform, only the leaves that were made inside it can have a gradient of their
    own for each sample, or one with a tangent."""
    edge = edge_of(plain_tensor(output))
    twins = set(level.twins if isinstance(level, Tape) else ())
    if any(
        node.is_leaf and node not in twins and holder_of(node) is not None
        for node in engine.reachable([edge] if edge else [])
    ):
        raise RuntimeError(
            f"{caller}: inside vmap or jvp, this loss depends on a leaf that was made outside; use "
            f"ops.grad, or call {caller} on what the transform returns"
        )


def backward(
    output: Tensor, gradient: Any = None, retain_graph: bool = False, create_graph: bool = False
) -> None:
    """Add the gradient of `output` to the `.grad` of every leaf that it depends on."""
    level = level_of(output)
    if level is not None:
        _check_own_leaves("backward", output, level)
        # The leaves' gradients must have their tangents.
        create_graph |= any(hasattr(each, "tangent") for each in open_stack())
    root = edge_of(output)
    if root is None:
        raise RuntimeError(
            "backward: this tensor depends on no leaf; make one with requires_grad=True"
        )
    seed = seed_for("backward", output, gradient)
    nodes = engine.reachable([root])
    escapes.check_reads("backward", nodes)
    escapes.note_backward(nodes)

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


def run_backward(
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
    levels = {level_of(each) for each in (*outputs, *inputs) if each.requires_grad}  # type: ignore[attr-defined]
    if levels - {None} and (levels - {innermost_tape()}):
        raise RuntimeError(
            "gradients: inside vmap or jvp, the inputs must come from leaves that were made there; "
            "use ops.grad or ops.vjp"
        )
    create_graph |= any(hasattr(each, "tangent") for each in open_stack())
    starts = [
        (root, seed_for("gradients", output, seed))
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
    if nodes:
        # An input may have reached the loss only by a read.
        escapes.check_reads("gradients", [*nodes, *[edge.node for edge, _ in wanted if edge]])
    retain = retain_graph or create_graph
    return run_backward(roots, [seed for _, seed in starts], wanted, nodes, retain, create_graph)
