"""`einsum`, two operands at a time: a matrix product where there is one, else a fused sum.

Subscripts and shapes settle every step, so the steps are worked out once and kept as a function.
"""

from __future__ import annotations

import functools
import math
import operator
import string
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy

from dispatch import Layout
from dispatch.operators import ROLES
from ops._core.base import Tensor
from ops._core.convert import as_dtype, as_tensors, cast, convert, unboxed
from ops._core.quick import check_room
from ops._core.versions import NUMPY
from ops._matrices.products import einsum_unless_finite, product
from ops._primitives.views import broadcast_to, permute, reshape, strided
from ops._ufunc import check_cast, deliver, writable

__all__ = ["einsum"]

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
# Labels for the axes under an ellipsis, counted from the right.
_UNNAMED = "".join(chr(0x100 + k) for k in range(64))
_PATH = ("einsum_path",)
# Finding the memory order takes a time that doubles with each of this many axes.
_MOST_CANDIDATES = 24
_MOST_AXES = 22
_MOST_OPERANDS = 63


class _Term(NamedTuple):
    """An operand or an intermediate result: its axes, and how to make it from the operands."""

    labels: str
    make: Callable[[list[Tensor]], Tensor]

    def then(self, labels: str, step: Callable[..., Tensor], *args: Any) -> _Term:
        make = self.make
        return _Term(labels, lambda operands: step(make(operands), *args))


class _Parsed(NamedTuple):
    inputs: tuple[str, ...]
    output: str
    sizes: dict[str, int]


def _spelled(sublist: Sequence[Any]) -> str:
    if not all(each is Ellipsis or 0 <= operator.index(each) < len(_LETTERS) for each in sublist):
        raise ValueError(f"einsum: subscripts must be from 0 to {len(_LETTERS) - 1}")
    return "".join("..." if each is Ellipsis else _LETTERS[each] for each in sublist)


def _expanded(labels: str, ndim: int) -> str:
    before, dots, after = labels.partition("...")
    extra = ndim - len(before + after)
    if not set(before + after) <= set(_LETTERS) or extra < 0 or (extra and not dots):
        raise ValueError(f"einsum: the subscripts {labels!r} do not fit {ndim} dimensions")
    return before + _UNNAMED[:extra][::-1] + after


def parse(subscripts: str, shapes: tuple[tuple[int, ...], ...]) -> _Parsed:
    given, arrow, output = subscripts.replace(" ", "").partition("->")
    if given.count(",") + 1 != len(shapes):
        raise ValueError(f"einsum: {subscripts!r} does not fit {len(shapes)} operands")
    pairs = zip(given.split(","), shapes, strict=True)
    inputs = tuple(_expanded(labels, len(shape)) for labels, shape in pairs)
    sizes: dict[str, int] = {}
    for labels, shape in zip(inputs, shapes, strict=True):
        for label, size in zip(labels, shape, strict=True):
            known = sizes.get(label, 1)
            if size != shape[labels.index(label)] or (size != known and 1 not in (size, known)):
                raise ValueError(f"einsum: the shapes {shapes} do not agree with {subscripts!r}")
            sizes[label] = size if known == 1 else known
    if not arrow:
        output = "..." + "".join(each for each in _LETTERS if given.count(each) == 1)
    output = _expanded(output, len(output.replace("...", "")) + len(sizes.keys() & set(_UNNAMED)))
    if len(set(output)) != len(output) or not set(output) <= sizes.keys():
        raise ValueError(
            f"einsum: each output subscript in {subscripts!r} must be an input's, once"
        )
    return _Parsed(inputs, output, sizes)


def _diagonals(x: Tensor, own: str, kept: str) -> Any:
    """A view with one axis for each kept label, however many it has in `x`."""
    shape = [x.shape[own.index(label)] for label in kept]
    steps = list(zip(own, x.strides, strict=True))
    strides = [sum(step for each, step in steps if each == label) for label in kept]
    return strided(x, Layout(shape, x.dtype, strides), 0)


def _arranged(term: _Term, labels: str) -> _Term:
    """A view with these axes, of which those that the term lacks have size 1."""
    present = "".join([label for label in labels if label in term.labels])
    if present != term.labels:
        term = term.then(present, permute, tuple(map(term.labels.index, present)))
    if present != labels:
        key = tuple([slice(None) if label in present else None for label in labels])
        term = term.then(labels, operator.getitem, key)
    return term


def _summed(term: _Term, needed: str) -> _Term:
    axes = tuple([k for k, label in enumerate(term.labels) if label not in needed])
    labels = "".join([label for label in term.labels if label in needed])
    return term.then(labels, lambda x: ROLES.sum(x, axes, False, x.dtype)) if axes else term


def _combined(labels: str, op: Callable[..., Tensor], a: _Term, b: _Term) -> _Term:
    left, right = a.make, b.make
    return _Term(labels, lambda operands: op(left(operands), right(operands)))


def _plus_zero(a: Tensor, b: Tensor) -> Any:
    return a * b + 0 if a.dtype.kind in "fc" else a * b


def _contracted(a: _Term, b: _Term, needed: str, sizes: dict[str, int]) -> _Term:
    a, b = _summed(a, needed + b.labels), _summed(b, needed + a.labels)
    own = [each for each in needed if (each in a.labels) != (each in b.labels)]
    if own and own[0] in b.labels:
        # The product then lies in memory as the result must.
        a, b = b, a
    batch = "".join([each for each in a.labels if each in b.labels and each in needed])
    inner = "".join([each for each in a.labels if each not in needed])
    rows = "".join([each for each in a.labels if each not in b.labels])
    columns = "".join([each for each in b.labels if each not in a.labels])
    if not inner or not ((rows and columns) if batch else (rows or columns)):
        longer, shorter = (a, b) if len(a.labels) >= len(b.labels) else (b, a)
        labels = "".join(dict.fromkeys(longer.labels + shorter.labels))
        a, b = _arranged(a, labels), _arranged(b, labels)
        # NumPy adds each product to a zero, which leaves none negative.
        return _summed(_combined(labels, operator.mul if inner else _plus_zero, a, b), needed)

    def matrices(term: _Term, *groups: str) -> _Term:
        """One axis for each group. Without rows or without columns, this is a vector."""
        term = _arranged(term, batch + "".join(groups))
        shape = [math.prod(map(sizes.__getitem__, each)) for each in (*batch, *groups) if each]
        return term if len(shape) == len(term.labels) else term.then("", reshape, tuple(shape))

    labels = batch + rows + columns
    flat = _combined(labels, product, matrices(a, rows, inner), matrices(b, inner, columns))
    if len(rows) < 2 and len(columns) < 2:
        return flat
    return flat.then(labels, reshape, tuple([sizes[each] for each in labels]))


def _cheapest_pair(terms: list[_Term], output: str, sizes: dict[str, int]) -> tuple[int, int]:
    uses = Counter(output + "".join([term.labels for term in terms]))

    def cost(pair: tuple[int, int]) -> tuple[int, int]:
        both = terms[pair[0]].labels + terms[pair[1]].labels
        kept = [label for label in set(both) if uses[label] > both.count(label)]
        return math.prod(map(sizes.__getitem__, set(both))), math.prod(map(sizes.__getitem__, kept))

    # Each step then costs the same, however many operands there are.
    count = min(len(terms), _MOST_CANDIDATES)
    return min([(j, k) for k in range(count) for j in range(k)], key=cost)


def _stand_in(layout: Layout, limits: Sequence[int]) -> Any:
    """A small array whose strides rank as the layout's do, and which is dense only if that is."""
    shape = [min(size, most) for size, most in zip(layout.shape, limits, strict=True)]
    strides, length = [0] * len(shape), 1 if layout.dense else 2
    for axis in sorted(range(len(shape)), key=lambda axis: (abs(layout.strides[axis]), -axis)):
        if layout.strides[axis] and shape[axis] > 1:
            strides[axis], length = length, length * shape[axis]
    return numpy.ndarray(shape, bool, bytes(length), 0, strides)


def _memory_order(
    subscripts: str, layouts: tuple[Layout, ...], parsed: _Parsed, order: Any, optimize: Any
) -> tuple[int, ...]:
    """The axes of NumPy's result, outermost first. They follow from the operands' strides and from
    the path, so NumPy is asked, with small operands."""
    labels = dict.fromkeys(parsed.output + "".join(parsed.sizes))
    limits = {label: 1 + (place < _MOST_AXES) for place, label in enumerate(labels)}
    # NumPy checks any other `optimize`. Its search takes seconds for a hundred operands.
    if optimize is not False and (optimize is not True or len(parsed.output) > 1):
        wholes = [numpy.broadcast_to(False, each.shape) for each in layouts]
        optimize = list(optimize) if type(optimize) is tuple and optimize[:1] == _PATH else optimize
        optimize = numpy.einsum_path(subscripts, *wholes, optimize=optimize)[0]
        # NumPy sorts the axes of an intermediate result by size.
        ranking = sorted({0, 1, *parsed.sizes.values()})
        limits = {label: ranking.index(size) for label, size in parsed.sizes.items()}
    if len(parsed.output) < 2:
        return tuple(range(len(parsed.output)))
    small = [
        _stand_in(layout, [limits[label] for label in own])
        for layout, own in zip(layouts, parsed.inputs, strict=True)
    ]
    strides = numpy.einsum(subscripts, *small, order=order, optimize=optimize).strides
    return tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis]))


class _Plan(NamedTuple):
    make: Callable[[list[Tensor]], Tensor]
    # None if the result is a view of the one operand.
    order: tuple[int, ...] | None
    # Whether a sum comes before a product, where NumPy would multiply first.
    regroups: bool


@functools.lru_cache(maxsize=1024)
def _planned(subscripts: str, layouts: tuple[Layout, ...], wanted: Any, optimize: Any) -> _Plan:
    if len(layouts) > _MOST_OPERANDS and optimize is False:
        raise ValueError(f"einsum: too many operands; without optimize it takes {_MOST_OPERANDS}")
    shapes = tuple([each.shape for each in layouts])
    inputs, output, sizes = parsed = parse(subscripts, shapes)
    order = _memory_order(subscripts, layouts, parsed, wanted, optimize)
    stored, terms = "".join([output[axis] for axis in order]), []
    for place, (labels, shape) in enumerate(zip(inputs, shapes, strict=True)):
        # An axis that is broadcast has no part in the operand.
        kept = "".join({each: 0 for each, n in zip(labels, shape, strict=True) if n == sizes[each]})
        term = _Term(labels, operator.itemgetter(place))
        terms.append(term if kept == labels else term.then(kept, _diagonals, labels, kept))
    regroups = len(terms) > 2 or (
        len(terms) == 2 and not set(terms[0].labels) ^ set(terms[1].labels) <= set(output)
    )
    while len(terms) > 1:
        first, second = _cheapest_pair(terms, output, sizes)
        b, a = terms.pop(second), terms.pop(first)
        terms.append(_contracted(a, b, stored + "".join([term.labels for term in terms]), sizes))
    is_view = len(inputs) == 1 and len(output) == len(sizes)
    make = _arranged(_summed(terms[0], output), output).make
    return _Plan(make, None if is_view else order, regroups and optimize is False)


def _subscripts_and_tensors(operands: tuple[Any, ...]) -> tuple[str, list[Tensor]]:
    if len(operands) < 2:
        raise ValueError("einsum: needs subscripts and at least one operand")
    if isinstance(first := operands[0], str | bytes):
        return first if isinstance(first, str) else first.decode(), as_tensors(operands[1:])
    subscripts = ",".join(map(_spelled, operands[1::2]))
    subscripts += f"->{_spelled(operands[-1])}" if len(operands) % 2 else ""
    return subscripts, as_tensors(operands[:-1:2])


def einsum(
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    order: Any = "K",
    casting: Any = None,
    optimize: Any = False,
) -> Any:
    subscripts, tensors = _subscripts_and_tensors(operands)
    if type(optimize) is list:
        optimize = tuple([tuple(each) if type(each) is list else each for each in optimize])
    plan = _planned(subscripts, tuple([each.layout for each in tensors]), order, optimize)
    # NumPy adds up in `out`, unless it optimises: then it stores a finished product there.
    is_stored = optimize is not False and len(tensors) > 1
    if casting is None:
        # Later releases make such a product by `matmul`, with its default.
        casting = "same_kind" if is_stored and NUMPY >= (2, 4) else "safe"
    if casting != "safe" or order != "K":
        # NumPy checks the words.
        numpy.einsum("", False, order=order, casting=casting)
    dtype = None if dtype is None else as_dtype(dtype)
    if plan.order is None and out is None:
        view = plan.make(tensors)
        if NUMPY >= (2, 6) and dtype is not None and numpy.can_cast(view.dtype, dtype, casting):
            view = cast(view, dtype)
        return view[...] if view.ndim and view is tensors[0] else unboxed(view)
    if out is not None:
        writable("einsum", out)
    operands = (*tensors, *[out][: out is not None and not is_stored])
    dtypes = {x.dtype for x in operands}
    if dtype is None and len(dtypes) == 1:
        (dtype,) = dtypes
    else:
        dtype = numpy.result_type(*dtypes) if dtype is None else dtype
        for x in operands:
            check_cast("einsum", x.dtype, dtype, casting)
        tensors = [cast(x, dtype) for x in tensors]
    if dtype.char == "e":
        # NumPy multiplies and adds in float32, so no product overflows that the total does not.
        result = cast(plan.make([cast(x, as_dtype("f4")) for x in tensors]), dtype)
    else:
        result = plan.make(tensors)
    check_room(result.layout, result.device)
    if plan.regroups and dtype.kind in "fc":
        result = einsum_unless_finite(result, tensors, subscripts)
    if out is not None:
        return deliver("einsum", _spread_over(result, out), out, "unsafe" if is_stored else casting)
    if result.ndim < 2:
        return unboxed(result)
    if result.layout.order == plan.order and result.layout.dense:
        return result
    layout = Layout(result.shape, result.dtype, order=plan.order)
    return result if result.layout == layout else convert(result, layout)


def _spread_over(result: Tensor, out: Any) -> Tensor:
    """An axis that has one element in every operand may have more in `out`."""
    return broadcast_to(result, out.shape) if out.ndim == result.ndim > 0 else result
