"""The degree of a value in each vector of a factoring, which tells if the basis of a tie can show.

    y = x @ v               1
    r = (y * y).sum(0)      2       one number for each vector, as an eigenvalue is
    r.sum()                 none    a total of squares is the same in every basis
    v * r @ v.T             4       the same in every basis only for as long as the values tie

The gradients of the last look like those of a projector, and yet its slope is another. So a value
*bends* if it is past the second degree, and something differentiable besides the vectors has been
mixed in. A function that is not a polynomial counts as 3 or 4. bending.py refuses what bends.

This reads shapes alone. What it cannot follow stays open, which may refuse a right gradient. It
takes a sum at the second degree for a total, though that may leave out or favour a tied vector.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from dispatch import Region
from dispatch.autograd.node import Edge, Node
from ops._matrices import slots
from ops._matrices.slots import Slot
from ops._primitives.index_kernels import along

# In place of a vector's number: a sum over several that were picked, which takes in further terms.
_SEVERAL = -1


class Degrees(NamedTuple):
    along: dict[Slot, int]
    # The degree in vectors that no axis counts, and which one that is, if it is known.
    picked: int = 0
    which: int | None = None
    is_mixed: bool = False
    # Whether the picked ones were last subtracted, which tells a total from a gap between two.
    is_negated: bool = False
    shape: slots.Shape = ()

    @property
    def highest(self) -> int:
        """In a row of `v.T @ a @ v`, the one picked vector counts apart, as in the whole."""
        counted = max(self.along.values(), default=0)
        is_row = self.which is not None and self.picked <= counted
        return counted if is_row else self.picked + counted

    @property
    def bends(self) -> bool:
        return self.highest > 2

    @property
    def is_weight(self) -> bool:
        """Whether it may be a function of the eigenvalues, which has no sign to choose."""
        return self.is_mixed and max(self.along.values(), default=self.picked) in (2, 4)


_NONE = Degrees({})
Operands = dict[Edge, Degrees]
Rule = Callable[[Node, Operands], Degrees]


def _at(operands: Operands, position: int) -> Degrees:
    return next((x for edge, x in operands.items() if edge.position == position), _NONE)


def _common(terms: Iterable[Degrees]) -> int | None:
    found = {each.which for each in terms if each.picked}
    return found.pop() if len(found) == 1 else None


def _either(*terms: Degrees) -> Degrees:
    pairs = sorted((pair for each in terms for pair in each.along.items()), key=lambda x: x[1])
    return Degrees(dict(pairs), max(each.picked for each in terms), _common(terms))


def _times(a: Degrees, b: Degrees) -> Degrees:
    def degree(x: Degrees, slot: Slot) -> int:
        return max((n for each, n in x.along.items() if each.overlaps(slot)), default=0)

    both = {slot: degree(a, slot) + degree(b, slot) for slot in a.along | b.along}
    return Degrees(both, a.picked + b.picked, _common((a, b)))


def _moved(x: Degrees, to: Callable[[Slot], list[Slot]], which: Any = lambda slot: None) -> Degrees:
    """A slot that goes nowhere has had one vector picked. Two that meet make a diagonal."""
    parts = [
        Degrees(dict.fromkeys(new, degree))
        if (new := to(slot))
        else Degrees({}, degree, which(slot))
        for slot, degree in x.along.items()
    ]
    return functools.reduce(_times, parts, x._replace(along={}))


def _shifted(x: Degrees, to: Callable[[int], int]) -> Degrees:
    return _moved(x, lambda slot: [slot._replace(axis=to(slot.axis))])


def _summed(x: Degrees, axes: set[int], is_kept: bool) -> Degrees:
    left = {slot: n for slot, n in x.along.items() if slot.axis not in axes or n != 2}
    x = _moved(x._replace(along=left), lambda slot: [] if slot.axis in axes else [slot])
    return x if is_kept else _shifted(x, lambda axis: axis + sum(k > axis for k in axes))


def _bent(x: Degrees) -> Degrees:
    if x.along:
        return Degrees({slot: 4 - degree % 2 for slot, degree in x.along.items()})
    return Degrees({}, x.picked and 4 - x.picked % 2, x.which)


def _diagonal(x: Degrees) -> Degrees:
    """What a mask or a write has left of `v.T @ a @ v` may be its diagonal."""
    return x._replace(along=dict.fromkeys(x.along, sum(x.along.values())))


def _curved(node: Node, operands: Operands) -> Degrees:
    """Such a function of the vectors alone has no slope at a tie to lose, until it is mixed."""
    total = _either(*operands.values())
    return _bent(total) if _is_mixed(node, operands) else total


def is_lost(node: Node) -> bool:
    """Only a first result is followed, and a user's operator may put the vectors in any."""
    return len(node.layouts) > 1 and not (node.op and node.op.name.startswith("ops::"))


def _is_mixed(node: Node, operands: Operands) -> bool:
    has_other = len(operands) < len(node.edges) or is_lost(node)
    return has_other or any(each.is_mixed for each in operands.values())


def _kept(node: Node, operands: Operands) -> Degrees:
    return _either(*operands.values())


def _negated(x: Degrees) -> Degrees:
    return x._replace(is_negated=not x.is_negated)


def _added(*terms: Degrees) -> Degrees:
    total, picks = _either(*terms), [x for x in terms if x.picked or x.which == _SEVERAL]
    numbers, signs = {x.which for x in picks}, {x.is_negated for x in picks}
    is_total = len(numbers) > 1 or _SEVERAL in numbers
    if is_total and None not in numbers and total.picked % 2 == 0 and len(signs) == 1:
        total = Degrees(total.along, 0, _SEVERAL)
    return total._replace(is_negated=signs == {True})


def _hypot(node: Node, operands: Operands) -> Degrees:
    return _bent(_added(*[_times(x, x) for x in operands.values()]))


def _masked(node: Node, operands: Operands, result: Degrees, positions: Iterable[int]) -> Degrees:
    if len(result.along) > 1 and _is_mixed(node, operands):
        for position in {*positions} - {edge.position for edge in operands}:
            shape = getattr(node.saved_at(position), "shape", ())
            if sum(-x.axis <= len(shape) and shape[x.axis] > 1 for x in result.along) > 1:
                return _diagonal(result)
    return result


def _multiplied(node: Node, operands: Operands) -> Degrees:
    result = _times(_at(operands, 0), _at(operands, 1))
    x, *others = operands.values()
    # A sum of `r[i] * eye[i]` is no total: it puts them side by side.
    if not others and not x.along and x.is_weight and x.shape != node.layouts[0].shape:
        return _bent(result._replace(which=None))
    return _masked(node, operands, result, (0, 1))


def _divided(node: Node, operands: Operands) -> Degrees:
    below = _at(operands, 1)
    return _times(_at(operands, 0), _bent(below) if below.is_mixed else _NONE)


def _viewed(x: Degrees, region: Region) -> Degrees:
    return _moved(
        x, lambda slot: slots.viewed(slot, region), lambda slot: slots.picked(slot, region)
    )


def _spread(x: Degrees, axis: int, shape: slots.Shape) -> Degrees:
    """Picked vectors that are put side by side are counted again."""
    return _times(Degrees(x.along), Degrees({slots.whole(axis, shape): x.picked}))


def _scattered(node: Node, operands: Operands) -> Degrees:
    region, base = node.saved_at(1), _at(operands, 0)
    shape, ways = region.base.shape, slots.written(region)
    source = _moved(
        _at(operands, 2),
        lambda slot: [slots.whole(axis, shape) for axis, by in ways.items() if slot.axis in by],
    )
    fixed = [axis for axis, by in ways.items() if not by]
    counted = [slot.axis for slot in base.along if slot.axis in fixed] or fixed
    if source.picked and len(counted) == 1:
        source = _spread(source, counted[0], shape)
    result = _either(base, source._replace(which=None) if fixed else source)
    is_cut = 1 < len(base.along) != len(_viewed(base, region).along)
    return _diagonal(result) if is_cut and base.is_mixed else result


def _joined(node: Node, operands: Operands) -> Degrees:
    shape = node.layouts[0].shape
    axis = node.saved_at(1) % len(shape) - len(shape)
    total = _either(
        *[
            _moved(x, lambda slot: [slots.whole(axis, shape) if slot.axis == axis else slot])
            for x in operands.values()
        ]
    )
    may_differ = total.along or total.which is None or total.picked % 2 == 0
    if total.picked and shape[axis] > 1 and may_differ:
        return _either(Degrees(total.along), _spread(Degrees({}, total.picked), axis, shape))
    return total


def _gathered(node: Node, operands: Operands, index: Any) -> Degrees:
    ((edge, x),), shape = operands.items(), node.layouts[0].shape
    ways = slots.gathered(edge.layout.shape, index, shape)
    # An axis that another index moves along too is that of a batch.
    counted = {slot.axis for slot in x.along}
    shared = set().union(*[moving for axis, moving in ways.items() if axis not in counted])
    return _moved(x, lambda slot: [slots.whole(k, shape) for k in ways[slot.axis] - shared])


def _reduced(node: Node, operands: Operands) -> Degrees:
    ((edge, x),) = operands.items()
    rank = edge.layout.ndim
    axes = {axis % rank - rank for axis in node.saved_at(1)}
    return _summed(x, axes, node.layouts[0].ndim == rank)


def _contracted(a: Degrees, b: Degrees, ranks: tuple[int, int], shape: slots.Shape) -> Degrees:
    """The terms of a matrix product have the axes (..., rows, inner, columns)."""
    a = _shifted(a, lambda axis: axis - 1)
    b = _shifted(b, lambda axis: -2 if ranks[1] == 1 else axis - (axis < -2))
    shape = (*shape, 1) if ranks[1] == 1 else shape
    shape = (*shape[:-1], 1, shape[-1]) if ranks[0] == 1 else shape
    terms, passed = _times(a, b), _NONE
    inner = [[n for slot, n in x.along.items() if slot.axis == -2] for x in (a, b)]
    # A matrix that counts no vectors on its inner axis may be a diagonal of weights.
    axis, size = (-1, shape[-1]) if inner[0] else (-3, shape[-2])
    if any(inner) and not all(inner) and size > 1:
        passed = Degrees({Slot(axis, 1, size): max(inner[0] + inner[1])})
        terms = terms._replace(along={x: n for x, n in terms.along.items() if x.axis != -2})
    gone = {-2} | {axis for axis, rank in zip((-3, -1), ranks, strict=True) if rank == 1}
    return _summed(_either(terms, passed), gone, False)


def _product(node: Node, operands: Operands) -> Degrees:
    ranks = {edge.position: edge.layout.ndim for edge in node.edges}
    a, b = (ranks.get(k) or node.saved_at(k).ndim for k in (0, 1))
    return _contracted(_at(operands, 0), _at(operands, 1), (a, b), node.layouts[0].shape)


def _inverse(x: Degrees) -> Degrees:
    turned = _shifted(x, lambda axis: axis if axis < -2 else -3 - axis)
    return turned if x.highest < 2 or not x.is_mixed else _bent(turned)


def _solved(node: Node, operands: Operands) -> Degrees:
    shape = node.layouts[0].shape
    return _contracted(_inverse(_at(operands, 0)), _at(operands, 1), (2, min(len(shape), 2)), shape)


def _unknown(node: Node, operands: Operands) -> Degrees:
    """An axis that keeps its length is taken to be the same."""
    shape = node.layouts[0].shape

    def staying(old: slots.Shape, slot: Slot) -> list[Slot]:
        return [slot] if len(old) == len(shape) and old[slot.axis] == shape[slot.axis] else []

    total = _either(*[_moved(x, functools.partial(staying, x.shape)) for x in operands.values()])
    is_linear = node.op is not None and node.op.linear is not None and len(operands) == 1
    return total if is_linear or not _is_mixed(node, operands) else _bent(total)


def _invariant(node: Node, operands: Operands) -> Degrees:
    """No basis changes the determinant or the eigenvalues of `v.T @ b @ v`."""
    x = _at(operands, 0)
    return _NONE if x.highest < 2 or not x.is_mixed else _unknown(node, operands)


def _put(node: Node, operands: Operands) -> Degrees:
    shape, base, values = node.layouts[0].shape, _at(operands, 0), _at(operands, 3)
    is_aligned = len(values.shape) == len(shape) and node.saved_at(1).is_whole()
    values = _moved(
        values,
        lambda slot: [slots.whole(slot.axis, shape)] if is_aligned and shape[slot.axis] > 1 else [],
    )
    result = _either(base, values._replace(which=None))
    return _diagonal(result) if base.is_mixed else result


_BY_NAMES: dict[str, Rule] = {
    "positive conjugate absolute fabs convert": _kept,
    "einsum_unless_finite": lambda node, operands: _at(operands, 0),
    "negative": lambda node, operands: _negated(_at(operands, 0)),
    "add": lambda node, operands: _added(*operands.values()),
    "subtract": lambda node, operands: _added(_at(operands, 0), _negated(_at(operands, 1))),
    "hypot": _hypot,
    "where": lambda node, operands: _masked(node, operands, _kept(node, operands), (0,)),
    "multiply": _multiplied,
    "square": lambda node, operands: _times(*[_at(operands, 0)] * 2),
    "divide": _divided,
    "as_strided_copy": lambda node, operands: _viewed(_at(operands, 0), node.saved_at(1)),
    "as_strided_scatter": _scattered,
    "concatenate": _joined,
    "index select_each_copy": lambda node, operands: _gathered(node, operands, node.saved_at(1)),
    "take": lambda node, x: _gathered(node, x, along(node.saved_at(2), node.saved_at(1))),
    "index_scatter": _put,
    "sum": _reduced,
    "matmul": _product,
    "inv pinv scipy::matrix_function scipy::sqrtm": lambda node, operands: _inverse(
        _at(operands, 0)
    ),
    "solve solve_triangular lstsq": _solved,
    "det slogdet track": _invariant,
    # A step has no slope. The rest are terms of a derivative, which bends only if its source does.
    "sign floor ceil trunc rint chain chain_both matmul.chain mend_product solve.quick cofactors": (
        lambda node, operands: _NONE
    ),
}
_RULES = {
    name if "::" in name else f"ops::{name}": rule
    for names, rule in _BY_NAMES.items()
    for name in names.split()
}


def of_vectors(shape: slots.Shape, axis: int) -> Degrees:
    if shape[axis] > 1:
        return Degrees({slots.whole(axis, shape): 1}, shape=shape)
    return Degrees({}, 1, 0, shape=shape)


def of_result(node: Node, fed: list[Degrees | None]) -> Degrees | None:
    """Those of a node's first result, from those at each edge, which may lead to another result.
    None if no vector can be told in it."""
    pairs = zip(node.edges, fed, strict=True)
    operands = {edge: x for edge, x in pairs if x and x.shape == edge.layout.shape}
    if not operands or not (layout := node.layouts[0]) or not layout.size:
        return None
    rule = _unknown if node.op is None or not node.op.pointwise else _curved
    x = _RULES.get(node.op.name if node.op else "", rule)(node, operands)
    if not x.highest and x.which != _SEVERAL:
        return None
    is_mixed = _is_mixed(node, operands) and bool(x.highest)
    most = 4 if is_mixed else 2

    def capped(degree: int) -> int:
        return min(degree, most - degree % 2)

    counted = {slot: capped(degree) for slot, degree in x.along.items()}
    return Degrees(counted, capped(x.picked), x.which, is_mixed, x.is_negated, layout.shape)


def picks(node: Node, fed: list[Degrees | None]) -> bool:
    """Whether a node takes single vectors from an axis that counts them."""
    found = of_result(node, [x and x._replace(picked=0, which=None) for x in fed])
    return found is not None and bool(found.picked or found.which == _SEVERAL)
