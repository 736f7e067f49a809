"""A function of a length can be smooth at zero, where the length has a kink.

    cos(norm(x) / 2)        its Hessian at zero is -I / 4, but each step by itself gives 0

Near zero such a function is `a * n + b * n**2 / 2`, and `n**2` is smooth. So while a derivative is
being recorded, we follow each length `n` through elementwise operators, and keep the *slope* by
`n`. An operator that curves along it adds its `b` times the derivative of `n**2 / 2`, where `n` is
zero. That adds zeros, with the derivatives that the steps have lost. The kink, `a * n`, keeps its
convention.

An operator that moves elements, such as a view, gives a new *root* to follow, with a slope of one.
Both modes share `_through`. Forward mode takes the derivative of `n**2 / 2` along from root to
root, and backward brings the sum of the `b`s back.
"""

from __future__ import annotations

import functools
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from dispatch import Layout, Operator, get_op
from dispatch.autograd.node import Edge, Node, zeros
from dispatch.autograd.readers import Detour, is_hooked, on_the_way, source, way_of
from dispatch.autograd.sums import summed
from dispatch.operators import ROLES, call_arranged
from dispatch.tensor import device_of, from_number, snapshot
from dispatch.tools import trees
from dispatch.transforms import dual
from ops._core.base import Tensor
from ops._core.library import define
from ops._elementwise import LENGTHS, chain, chain_both, select_where
from ops._matrices.lapack import finite_part, may_be_zero, refusing
from ops._matrices.products import product

# A derivative's parameter by its slot: see dispatch/autograd/node.pyx.
Held = Callable[[int], Any]


def _named(names: str) -> set[Operator | None]:
    return {get_op(f"ops::{name}") for name in names.split()}


_ROOT_OF_SQUARES, _MULTIPLY = get_op("ops::root_of_squares"), get_op("ops::multiply")
_MOVES = _named(
    "as_strided_copy as_strided_scatter convert concatenate index take select_each_copy"
)
_TOTALS, _INDEX_SCATTER = _named("sum max min"), get_op("ops::index_scatter")
_SUMS, _PRODUCTS = _named("add subtract"), _named("multiply chain chain_both")
_STRAIGHT, _SQUARE = _SUMS | _named("negative positive where"), get_op("ops::square")
# Along a long chain, the oldest lengths are given up.
_MOST_ROOTS = 8

_REASONS = (
    "derivatives beyond the third cannot be found at a length of zero; use its square",
    "no second derivative can be found for a product of two lengths of zero; if they are the same, "
    "compute the length once",
)
_FOURTH, _TWICE = range(2)

# Gives `x`. If `is_bad`, its derivative of that order raises. Unlike `refusing` it fuses, and a
# level of forward mode counts as one order.
_refusing_later: Operator = define(
    "refusing_later(Tensor x, Tensor is_bad, Tensor order, Tensor reason) -> Tensor",
    expression="x",
    derivative={
        "x": lambda grad, is_bad, order, reason: (
            _refusing_later(grad, is_bad, order - 1, reason)
            if order > 1
            else refusing(grad, is_bad, _REASONS[reason], 0)
        )
    },
)


class _Root:
    """A length, or the elements of others that have been moved."""

    def __init__(self, size: Tensor | None, sources: Iterable[_Root] = ()) -> None:
        self.size = size
        flags = [each.has_zero for each in sources] if size is None else [(size == 0).any()]
        self.has_zero: Any = functools.reduce(lambda a, b: a | b, flags)
        # In forward mode, the tangent of `n**2 / 2` at the zeros.
        self.tangent: Any = None


class _Bend(NamedTuple):
    """How a value follows a root. None stands for a slope of one."""

    slope: Tensor | None = None
    is_straight: bool = True


class _Bends(dict[_Root, _Bend]):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        # Two reads of one region are one root.
        self.views: dict[Any, _Root] = {}


class _Step(NamedTuple):
    bends: _Bends
    curvatures: dict[_Root, Tensor]
    # Whether it multiplies a length by a copy of itself, which is zero somewhere.
    is_twice: Any = None


def _is_real(layout: Any) -> bool:
    return layout is not None and layout.dtype.kind == "f"


def may_start(length: Node) -> bool:
    """Most lengths have no zeros, and need no following."""
    return may_be_zero(length.saved_at(LENGTHS[length.op]))


def _times_square(x: Any, slope: Tensor | None) -> Any:
    return x if slope is None else finite_part(chain_both(x, slope * slope))


def _slope(op: Operator, held: Held, slopes: dict[int, Tensor], layout: Layout) -> Any:
    terms = [dual.pushed(op, at, held, slope, layout) for at, slope in slopes.items()]
    found = [each for each in terms if each is not None]
    return functools.reduce(ROLES.add, found) if found else None


def _curvature(
    op: Operator, held: Held, slopes: dict[int, Tensor], slope: Tensor, layout: Layout
) -> Tensor | None:
    moving = {**slopes, len(op.schema.arguments): slope}
    with dual.Dual() as level:

        def moved(slot: int) -> Any:
            return level.pair(held(slot), moving[slot]) if slot in moving else held(slot)

        found = _slope(op, moved, slopes, layout)
        curvature = None if found is None else level.tangent(found)
    return None if curvature is None else finite_part(curvature)


def _is_twice(left: _Bends, right: _Bends) -> Any:
    sizes = [
        [root.size for root, bend in one.items() if bend.is_straight and root not in other]
        for one, other in ((left, right), (right, left))
    ]
    a, b = (each[-1] if each else None for each in sizes)
    if a is None or b is None or a.shape != b.shape:
        return None
    return (a == b).all() & (a == 0).any()


def _through(
    op: Operator, held: Held, operands: dict[int, _Bends], layout: Layout, device: Any
) -> _Step:
    """One elementwise call. `operands` has each one that has a derivative, by its position."""
    step, one = _Step(_Bends(), {}), from_number(1, layout.code, device)
    for root in [*{root: None for each in operands.values() for root in each}][-_MOST_ROOTS:]:
        bends = {at: each[root] for at, each in operands.items() if root in each}
        # Another term may have a kink that cancels this one, as in `maximum(x, 0) - abs(x) / 2`.
        if op in _SUMS and len(bends) < len(operands):
            continue
        slopes = {at: one if bend.slope is None else bend.slope for at, bend in bends.items()}
        if (slope := _slope(op, held, slopes, layout)) is None:
            continue
        is_straight = all(bend.is_straight for bend in bends.values())
        if op in _STRAIGHT or (op in _PRODUCTS and len(bends) == 1) or _divides(op, bends):
            step.bends[root] = _Bend(slope, is_straight)
            continue
        # The square of a straight line is right at every order, and leaves nothing to follow.
        is_square = is_straight and (op is _SQUARE or op in _PRODUCTS)
        if not is_square:
            step.bends[root] = _Bend(slope, False)
        if (found := _curvature(op, held, slopes, slope, layout)) is not None:
            step.curvatures[root] = (
                found if is_square else _refusing_later(found, root.has_zero, 3, _FOURTH)
            )
    if op is _MULTIPLY and len(operands) == 2:
        return step._replace(is_twice=_is_twice(operands[0], operands[1]))
    return step


def _divides(op: Operator, bends: dict[int, _Bend]) -> bool:
    return op.name == "ops::divide" and 1 not in bends


def _only_moves(op: Operator | None, held: Held, operands: list[Any], result: Any) -> bool:
    """A reduction of one element does too, as in the norm of a vector of one."""
    if op is _INDEX_SCATTER:
        return held(4) in (None, "add")
    return op in _MOVES or (op in _TOTALS and operands[0].size == result.size)


def _elementwise_form(op: Operator | None, operands: list[Any]) -> Operator | None:
    """The operator to follow it as. The product of two vectors is a sum of such products."""
    if op is product and [len(each.shape) for each in operands] == [1, 1]:
        return _MULTIPLY
    return op if op is not None and op.pointwise is not None and op.trusted else None


def _place(op: Operator | None, held: Held) -> Any:
    if op is not ROLES.view_copy:
        return object()
    region = held(1)
    return region.view.shape, region.view.strides, region.offset


def _moved_root(op: Operator | None, held: Held, sources: list[_Bends]) -> tuple[_Root, bool]:
    """The root for the result of a move, and whether it is new."""
    views, place = sources[0].views if op is ROLES.view_copy else {}, _place(op, held)
    is_new = place not in views
    if is_new:
        views[place] = _Root(None, {root: None for each in sources for root in each})
    return views[place], is_new


def _start(root: _Root, sources: list[_Bends]) -> _Bends:
    is_straight = all(bend.is_straight for each in sources for bend in each.values())
    return _Bends({root: _Bend(None, is_straight)})


class _Backward:
    """The lengths of one backward pass that is recorded."""

    def __init__(self) -> None:
        self.bends: dict[Node, _Bends] = {}
        # The terms of the sum of `b`s, by a root or by the value that has been moved.
        self.terms: dict[_Root | Node, list[Any]] = defaultdict(list)

    def detour(self, node: Node, detours: dict[Node, Detour]) -> Detour | None:
        op, layout = node.op, node.layouts[0]
        inputs = {edge: source(edge, detours).node for edge in node.edges}
        if op not in LENGTHS and not any(each in self.bends for each in inputs.values()):
            return None
        sources = [self.bends.get(each, _Bends()) for each in inputs.values()]
        step, root, is_new = _Step(_Bends(), {}), None, True
        layouts = [edge.layout for edge in node.edges]
        if any(sources) and _only_moves(op, node.saved_at, layouts, layout):
            root, is_new = _moved_root(op, node.saved_at, sources)
            step.bends.update(_start(root, sources))
        elif any(sources) and (form := _elementwise_form(op, layouts)):
            operands = {edge.position: x for edge, x in zip(node.edges, sources, strict=True)}
            step = _through(form, node.saved_at, operands, layout, node.device)
            if form is not op:
                step.bends.clear()
        if op in LENGTHS and may_be_zero(size := node.saved_at(LENGTHS[op])):
            root = _Root(size)
            step.bends[root] = _Bend()
        if not step.bends and not step.curvatures:
            return None
        self.bends[node] = step.bends
        own, way = root if is_new else None, way_of(node, detours)
        return Detour(way.edges, functools.partial(self._apply, node, inputs, way, step, own))

    def _apply(
        self,
        node: Node,
        inputs: dict[Edge, Node],
        way: Detour,
        step: _Step,
        own: _Root | None,
        gradients: list[Any],
        edges: list[Edge],
    ) -> list[Any]:
        layout = node.layouts[0]
        for root, curvature in step.curvatures.items():
            self.terms[root].append(finite_part(chain_both(gradients[0], curvature)))
        if node in self.terms:
            total = summed(self.terms.pop(node), layout)
            for root, bend in step.bends.items():
                self.terms[root].append(_times_square(total, bend.slope))
        is_twice = None if step.is_twice is None else step.is_twice & (gradients[0] != 0).any()
        results = way.apply(gradients, edges)
        if is_twice is not None:
            results = [_refusing_later(each, is_twice, 1, _TWICE) for each in results]
        if own is None or own not in self.terms:
            return results
        total = summed(self.terms.pop(own), layout)
        if own.size is None:
            for edge, term in zip(node.edges, node.apply([total], node.edges), strict=True):
                if inputs[edge] in self.bends and term is not None:
                    self.terms[inputs[edge]].append(term)
            return results
        total = select_where(own.size == 0, total, 0)
        for place, edge in enumerate(edges):
            if edge not in node.edges:
                continue
            if node.op is _ROOT_OF_SQUARES:
                results[place] = results[place] + total / 2
                continue
            results[place] = results[place] + chain(total, node.saved_at(edge.position))
            if inputs[edge] in self.bends:
                self.terms[inputs[edge]].append(total)
        return results


def reroute(nodes: list[Node], targets: set[Node] | None, detours: dict[Node, Detour]) -> None:
    backward = _Backward()
    for node in on_the_way(nodes, targets):
        # A hook may change the gradient, of which the sum of `b`s would know nothing.
        is_followed = node.op is not None and not is_hooked(node) and _is_real(node.layouts[0])
        if is_followed and (detour := backward.detour(node, detours)):
            detours[node] = detour


class Forward:
    """The lengths of one `jvp` whose tangents have derivatives themselves."""

    def __init__(self) -> None:
        # By the identity of a value's own tangent, for as long as that lives.
        self.bends: dict[int, _Bends] = {}

    def __call__(self, level: dual.Dual, op: Operator, args: tuple[Any, ...], result: Any) -> Any:
        """The result of a call at this level, with what its tangent lacks."""
        if not (self.bends or op in LENGTHS):
            return result
        leaves, rebuild = trees.flatten(args)
        operands = {
            at: self.bends.get(id(own), _Bends())
            for at, leaf in enumerate(leaves)
            if (own := level.own_tangent(leaf)) is not None
        }
        sources = [*operands.values()]
        if not (any(sources) or op in LENGTHS) or not _is_real(result.layout):
            return result
        moving = [leaves[at] for at in operands]
        if form := _elementwise_form(op, moving):
            result, bends = self._elementwise(level, form, args, result, operands)
            if form is not op or not bends:
                return result
        elif _only_moves(op, args.__getitem__, moving, result):
            root, is_new = _moved_root(op, args.__getitem__, sources)
            if is_new:
                given = [
                    _square_tangent(operands.get(at, {}), x)
                    if isinstance(x, Tensor) and _is_real(x.layout)
                    else x
                    for at, x in enumerate(leaves)
                ]
                root.tangent = call_arranged(op, rebuild(given))
            bends = _start(root, sources)
        else:
            return result
        self._keep(level.own_tangent(result), bends)
        return result

    def _keep(self, own: Any, bends: _Bends) -> None:
        self.bends[id(own)] = bends
        weakref.finalize(own, self.bends.pop, id(own), None)

    def pass_on(self, old: Tensor, new: Tensor) -> None:
        """Between the own tangents of two values that have the same derivatives."""
        if id(old) in self.bends:
            self._keep(new, self.bends[id(old)])

    def _elementwise(
        self,
        level: dual.Dual,
        op: Operator,
        args: tuple[Any, ...],
        result: Tensor,
        operands: dict[int, _Bends],
    ) -> tuple[Tensor, _Bends]:
        values = [level.primal(x) if isinstance(x, Tensor) else x for x in (*args, result)]
        held = [*values, *[getattr(each, "layout", None) for each in values]].__getitem__
        step = _through(op, held, operands, result.layout, device_of(result))
        if op in LENGTHS and values[-1].requires_grad and may_be_zero(held(LENGTHS[op])):
            root = _Root(held(LENGTHS[op]))
            terms = [
                level.tangent(args[at]) / 2
                if op is _ROOT_OF_SQUARES
                else chain(level.tangent(args[at]), values[at].conjugate()).real
                + _square_tangent(bends, result)
                for at, bends in operands.items()
            ]
            root.tangent = select_where(root.size == 0, sum(terms), 0)
            step.bends[root] = _Bend()
        if not step.curvatures and step.is_twice is None:
            return result, step.bends
        tangent = level.tangent(result)
        for root, curvature in step.curvatures.items():
            term = chain(root.tangent, curvature)
            tangent = tangent + (term.sum() if term.ndim > result.ndim else term)
        if step.is_twice is not None:
            tangent = _refusing_later(tangent, step.is_twice, 1, _TWICE)
        return level.pair(values[-1], tangent), step.bends


def _square_tangent(bends: dict[_Root, _Bend], like: Tensor) -> Any:
    terms = [_times_square(root.tangent, bend.slope) for root, bend in bends.items()]
    if len(terms) == 1 and terms[0].layout == like.layout:
        return snapshot(terms[0])
    return sum(terms, zeros(like.layout, device_of(like)))
