"""`einsum`, two operands at a time: a matrix product where there is one, else a fused sum."""

from __future__ import annotations

import functools
import math
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy

from dispatch import Layout
from ops._convert import as_dtype, cast
from ops._joining import as_tensors
from ops._products import product
from ops._tensor import Tensor
from ops._ufunc import check_cast, deliver
from ops._views import permute, strided

__all__ = ["einsum"]

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
# Labels for the axes under an ellipsis, counted from the right.
_UNNAMED = "".join(chr(0x100 + k) for k in range(64))


class _Term(NamedTuple):
    labels: str
    tensor: Tensor


class _Plan(NamedTuple):
    inputs: tuple[str, ...]
    output: str
    sizes: dict[str, int]


def _spelled(sublist: Sequence[Any]) -> str:
    if not all(each is Ellipsis or 0 <= each < len(_LETTERS) for each in sublist):
        raise ValueError(f"einsum: subscripts must be from 0 to {len(_LETTERS) - 1}")
    return "".join("..." if each is Ellipsis else _LETTERS[each] for each in sublist)


def _expanded(labels: str, ndim: int) -> str:
    before, dots, after = labels.partition("...")
    extra = ndim - len(before + after)
    if not set(before + after) <= set(_LETTERS) or extra < 0 or (extra and not dots):
        raise ValueError(f"einsum: the subscripts {labels!r} do not fit {ndim} dimensions")
    return before + _UNNAMED[:extra][::-1] + after


@functools.lru_cache(maxsize=1024)
def _plan(subscripts: str, shapes: tuple[tuple[int, ...], ...]) -> _Plan:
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
    return _Plan(inputs, output, sizes)


def _arranged(term: _Term, labels: str) -> Tensor:
    """A view with these axes: repeated labels become a diagonal, and missing ones get size 1."""
    if term.labels == labels:
        return term.tensor
    if sorted(term.labels) == sorted(labels):
        permuted: Tensor = permute(term.tensor, tuple(map(term.labels.index, labels)))
        return permuted
    x, shape, strides = term.tensor, dict.fromkeys(labels, 1), dict.fromkeys(labels, 0)
    for label, size, stride in zip(term.labels, x.shape, x.strides, strict=True):
        if label in shape:
            shape[label] = size
            strides[label] += stride
    view: Tensor = strided(x, Layout([*shape.values()], x.dtype, [*strides.values()]), 0)
    return view


def _reshaped(x: Tensor, shape: list[int]) -> Any:
    return x if x.shape == tuple(shape) else x.reshape(*shape)


def _summed(term: _Term, needed: str) -> _Term:
    axes = tuple([k for k, label in enumerate(term.labels) if label not in needed])
    if not axes:
        return term
    labels = "".join([label for label in term.labels if label in needed])
    return _Term(labels, term.tensor.sum(axes, term.tensor.dtype))


def _contracted(a: _Term, b: _Term, needed: str, sizes: dict[str, int]) -> _Term:
    a, b = _summed(a, needed + b.labels), _summed(b, needed + a.labels)
    batch = "".join([each for each in a.labels if each in b.labels and each in needed])
    inner = "".join([each for each in a.labels if each not in needed])
    rows = "".join([each for each in a.labels if each not in b.labels])
    columns = "".join([each for each in b.labels if each not in a.labels])
    if not inner or not ((rows and columns) if batch else (rows or columns)):
        longer, shorter = (a, b) if len(a.labels) >= len(b.labels) else (b, a)
        labels = "".join(dict.fromkeys(longer.labels + shorter.labels))
        return _summed(_Term(labels, _arranged(a, labels) * _arranged(b, labels)), needed)

    def matrices(term: _Term, *groups: str) -> Tensor:
        shape = [sizes[each] for each in batch]
        shape += [math.prod([sizes[each] for each in group]) for group in groups]
        return _reshaped(_arranged(term, batch + "".join(groups)), shape)

    labels = batch + rows + columns
    flat = product(matrices(a, rows, inner), matrices(b, inner, columns))
    return _Term(labels, _reshaped(flat, [sizes[each] for each in labels]))


def _cheapest_pair(terms: list[_Term], output: str, sizes: dict[str, int]) -> tuple[int, int]:
    def cost(pair: tuple[int, int]) -> tuple[int, int]:
        labels = set(terms[pair[0]].labels + terms[pair[1]].labels)
        needed = output + "".join(term.labels for k, term in enumerate(terms) if k not in pair)
        kept = labels.intersection(needed)
        return math.prod(map(sizes.__getitem__, labels)), math.prod(map(sizes.__getitem__, kept))

    return min([(j, k) for k in range(len(terms)) for j in range(k)], key=cost)


def einsum(
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    order: str = "K",
    casting: Any = "safe",
    optimize: Any = False,
) -> Any:
    if operands and isinstance(operands[0], str):
        subscripts, tensors = operands[0], as_tensors(operands[1:])
    else:
        subscripts, tensors = ",".join(map(_spelled, operands[1::2])), as_tensors(operands[:-1:2])
        subscripts += f"->{_spelled(operands[-1])}" if len(operands) % 2 else ""
    inputs, output, sizes = _plan(subscripts, tuple([each.shape for each in tensors]))
    if dtype is None:
        dtype = numpy.result_type(*[x.dtype for x in (*tensors, out) if x is not None])
    dtype, terms = as_dtype(dtype), []
    for labels, x in zip(inputs, tensors, strict=True):
        if x.dtype != dtype:
            check_cast("einsum", x.dtype, dtype, casting)
        # An axis that is broadcast has no part in the operand.
        kept = "".join(
            {each: 0 for each, n in zip(labels, x.shape, strict=True) if n == sizes[each]}
        )
        terms.append(_Term(kept, _arranged(_Term(labels, cast(x, dtype)), kept)))
    while len(terms) > 1:
        first, second = _cheapest_pair(terms, output, sizes) if len(terms) > 2 else (0, 1)
        b, a = terms.pop(second), terms.pop(first)
        terms.append(_contracted(a, b, output + "".join([term.labels for term in terms]), sizes))
    result = _arranged(_summed(terms[0], output), output)
    if order in ("C", "F") and len(tensors) > 1:
        result = result.astype(dtype, order, copy=False)
    return deliver("einsum", result if result.ndim else result[()], out, casting)
