"""`einsum` term by term, for the runs in which a product of some operands leaves the range."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy

from ops._matrices.einsum import einsum, parse
from ops._onnx.builder import Value
from ops._onnx.elementwise import formula, widened
from ops._onnx.routines import reduce

# So many terms are held at once, or as many as the largest operand has elements.
_TERMS = 1 << 22


def _whole(g: Any, name: str, text: str, x: Value) -> Value:
    x = formula(g, text, x=g.cast(x, float))
    return reduce(g, name, x, range(x.ndim), False, x.dtype)


def _is_doubtful(g: Any, result: Value, operands: Sequence[Value]) -> Value:
    """The test that the kernel of `einsum_unless_finite` makes."""
    lost = _whole(g, "logical_or", "~isfinite(x)", result)
    if len(operands) < 3:
        return lost
    most = least = g.constant(1.0)
    for x in operands:
        most = g.op("Mul", most, _whole(g, "maximum", "maximum(abs(x), 1)", x))
        least = g.op("Mul", least, _whole(g, "minimum", "minimum(abs(x) + (x == 0), 1)", x))
    return formula(
        g, "lost | (smallest < tiny * most) & (least < tiny)", lost=lost, most=most, least=least,
        smallest=_whole(g, "minimum", "abs(x)", result), tiny=float(numpy.finfo(result.dtype).tiny),
    )  # fmt: skip


def _aligned(g: Any, x: Value, labels: str, order: list[str]) -> Value:
    """With an axis for each label of `order`."""
    axes = [order.index(label) for label in labels]
    sizes = dict(zip(axes, x.shape, strict=True))
    x = g.trace(lambda x: einsum(x, axes, sorted(sizes)), x)
    return g.reshape(x, [sizes.get(k, 1) for k in range(len(order))])


def _term_by_term(g: Any, result: Value, operands: Sequence[Value], subscripts: str) -> Value:
    inputs, output, sizes = parse(subscripts, tuple(x.shape for x in operands))
    order = [*[label for label in sizes if label not in output], *output]
    shape, wide = [sizes[label] for label in order], widened(result.dtype)
    most = max(_TERMS, *[math.prod(x.shape) for x in (result, *operands)])
    # The first summed axes are walked in a loop, until the terms of the others fit.
    walked = next(k for k in range(len(order) + 1) if math.prod(shape[k:]) <= most)
    pairs = zip(operands, inputs, strict=True)
    factors = [_aligned(g, g.cast(x, wide), labels, order) for x, labels in pairs]

    def part(trip: Value) -> Value:
        pieces = factors
        for axis in range(walked):
            place = g.op("Mod", g.op("Div", trip, math.prod(shape[axis + 1 : walked])), shape[axis])
            pieces = [g.op("Gather", x, place if x.shape[0] > 1 else g.constant(0)) for x in pieces]
        terms = functools.reduce(functools.partial(g.op, "Mul"), pieces)
        return reduce(g, "add", terms, range(terms.ndim - len(output)), False, wide)

    return g.cast(g.total(math.prod(shape[:walked]), part, result.shape, wide), result.dtype)


def unless_finite(g: Any, result: Value, operands: Sequence[Value], subscripts: str) -> Value:
    if any(0 in x.shape for x in operands):
        return result
    again = functools.partial(_term_by_term, g, result, operands, subscripts)
    return g.either(_is_doubtful(g, result, operands), again, result)
