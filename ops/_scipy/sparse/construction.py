"""The ways to make a sparse matrix of live values, and for SciPy's own to meet a live operand."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy
from scipy import sparse

from dispatch.autograd import LostGradientError
from ops._core.base import Tensor
from ops._core.convert import as_tensor, asarray, is_in_shared_memory
from ops._scipy.border import Function, constant, form, is_live
from ops._scipy.sparse.entries import Pattern
from ops._scipy.sparse.formats import COMPRESSED, alone, kind_of
from ops._scipy.sparse.matrices import Sparse, as_sparse, from_labels, moved
from ops._scipy.sparse.storage import Entries, Marked, of_diagonals
from ops._scipy.standins import adopt_instances

_FORMATS = ("csr", "csc", "coo", "dia", "lil", "dok", "bsr")
_TAKING_OPERANDS = (
    "__add__", "__radd__", "__sub__", "__rsub__", "__mul__", "__rmul__", "__truediv__", "__pow__",
    "__matmul__", "__rmatmul__", "dot", "multiply", "power",
)  # fmt: skip


def _as_type(matrix: Any, dtype: Any) -> Any:
    """SciPy marks a dtype that was not given by an object of its own."""
    return matrix if dtype is None or type(dtype) is object else matrix.astype(dtype, copy=False)


def _writable(given: Any, copied: Any) -> Any:
    """The array of indices itself, if SciPy could sort it."""
    array = numpy.asarray(given) if isinstance(given, Tensor | numpy.ndarray) else None
    return array if array is not None and array.flags.writeable else copied


def _constructed(
    kind: Any, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False
) -> Any:
    format, shape = kind.__name__[:3], constant(shape)
    if not isinstance(arg1, tuple):
        if not sparse.issparse(arg1) and not issubclass(kind, sparse.sparray):
            arg1 = numpy.atleast_2d(as_tensor(arg1))
        made = as_sparse(arg1).asformat(format, copy)
        if shape is not None and tuple(shape) != made.shape:
            raise ValueError(f"shape {shape} does not fit a matrix of shape {made.shape}")
        return _as_type(
            made._alias(kind) if sparse.issparse(arg1) else Sparse(made._held, kind), dtype
        )
    values, places = asarray(arg1[0], dtype, copy=copy or None), constant(arg1[1:])
    if format == "dia":
        return Sparse(of_diagonals(values, places[0], shape), kind)
    # SciPy checks the indices, and finds the shape.
    source = kind_of("coo", True) if format in ("csr", "csc") and len(places) == 1 else kind
    is_shared = source is kind and format in COMPRESSED and not copy
    if is_shared:
        places = [*map(_writable, arg1[1:], places)]
    twin = source((numpy.ones(values.shape, bool), *places), shape)
    flat = twin.tocoo(copy=True)
    entries = Entries(Pattern(flat.coords, flat.shape), values[: flat.nnz])
    if source is not kind:
        return Sparse(entries.merged(format), kind)
    return Sparse(alone(entries, twin if is_shared else None), kind)


@functools.cache
def _laid_out_like(kind: Any) -> type:
    """An object can move only between classes that gain their `__dict__` above the same base."""
    while kind.__dictoffset__:
        kind = kind.__base__
    return type("Sparse", (type("Layout", (kind,), {}), Sparse), {})


def _become(matrix: Any, ours: Sparse) -> Any:
    """For a write of live values, which every holder of the matrix must see."""
    matrix.__class__ = _laid_out_like(matrix.__class__)
    vars(matrix).clear()
    vars(matrix).update(vars(ours))
    return matrix


def _written(matrix: Any) -> Any:
    """The matrix as one of ours, with its values where they are: a tensor may share them."""
    if matrix.format == "lil":
        return _become(matrix, as_sparse(matrix))
    coords = () if matrix.format == "dia" else tuple(map(numpy.copy, matrix.tocoo(False).coords))
    values = asarray(vars(matrix).pop("data"))
    if is_in_shared_memory(values):
        matrix.data = values
        raise LostGradientError(
            "cannot write a value with a gradient to a sparse matrix that shares its values with "
            "an array or with another matrix, such as its transpose; write to a .copy(), or drop "
            "the other first"
        )
    kind = kind_of(matrix.format, isinstance(matrix, sparse.sparray))
    if matrix.format == "dia":
        held = of_diagonals(values, matrix.offsets, matrix.shape)
    else:
        twin = None
        if matrix.format in COMPRESSED:
            parts = numpy.ones(len(values), bool), matrix.indices, matrix.indptr
            twin = kind(parts, matrix.shape)
        held = alone(Entries(Pattern(coords, matrix.shape), values[: len(coords[0])]), twin)
        held.is_merged = matrix.format == "coo" and matrix.has_canonical_format
    return _become(matrix, Sparse(held, kind))


def _refuse_write(matrix: Any, *args: Any, **options: Any) -> Any:
    """SciPy would have written by the time that the border raised."""
    raise LostGradientError(
        f"cannot write a value with a gradient to a {matrix.format.upper()} matrix; "
        "use .tolil() or .tocsr() first"
    )


def _refuse_scaling(matrix: Any, other: Any) -> Any:
    """Only a number scales in place."""
    return NotImplemented if numpy.ndim(other) else _refuse_write(matrix)


def _by_ours(name: str, convert: Function = as_sparse) -> Function:
    return lambda matrix, *args, **options: getattr(convert(matrix), name)(*args, **options)


def _set_attribute(matrix: Any, name: str, value: Any) -> None:
    if not isinstance(value, Tensor):
        object.__setattr__(matrix, name, value)
    elif name == "data" and is_live(value) and matrix.format in ("csr", "csc", "coo"):
        _become(matrix, as_sparse(matrix)).data = value
    else:
        object.__setattr__(matrix, name, numpy.asarray(value))


def _declare_classes() -> None:
    forms = {name: _by_ours(name) for name in _TAKING_OPERANDS}
    forms |= {"__iadd__": forms["__add__"], "__isub__": forms["__sub__"]}
    writes = ("__setitem__", "setdiag", "__imul__", "__itruediv__")
    writing = {name: _by_ours(name, _written) for name in writes}
    refusing = {
        name: _refuse_scaling if name.startswith("__i") else _refuse_write for name in writes
    }
    adding = {name: _by_ours(name, _written) for name in ("__iadd__", "__isub__")}
    for format, is_array in itertools.product(_FORMATS, (False, True)):
        kind = kind_of(format, is_array)
        if format != "bsr":
            form(kind)(functools.partial(_constructed, kind))
        # A dictionary cannot change its class, and blocks have no live form.
        own = {"dok": refusing, "bsr": refusing, "lil": writing | adding}.get(format, writing)
        adopt_instances(kind, forms | own, _set_attribute)


def _diagonals(routine: Function, diagonals: Any, *args: Any, **options: Any) -> Any:
    labels, dtype = Marked(), options.pop("dtype", None)
    is_listed = isinstance(diagonals, list | tuple)
    given = [labels.of(each)[()] for each in diagonals] if is_listed else labels.of(diagonals)[()]
    made = routine(given, *constant(args), **constant(options))
    if made.format == "dia" and routine is sparse.spdiags and not is_listed:
        held = of_diagonals(as_tensor(diagonals), made.offsets, made.shape)
        return _as_type(Sparse(held, type(made)), dtype)
    ours = from_labels(made, labels)
    if made.format != "dia":
        ours = Sparse(ours._entries.without_zeros(), ours._kind)
    return _as_type(ours, dtype)


def _blocks(routine: Function, blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    def as_matrix(item: Any) -> Any:
        return item if item is None or sparse.issparse(item) else as_tensor(item)

    is_grid = routine in (sparse.bmat, sparse.block_array)
    blocks = [list(map(as_matrix, row)) if is_grid else as_matrix(row) for row in blocks]
    return _as_type(moved(functools.partial(routine, format=format), [blocks]), dtype)


def _triangle(routine: Function, A: Any, k: int = 0, format: Any = None) -> Any:
    return moved(lambda labels: routine(labels, k, format), [A])


@form(sparse.kron)
def kron(A: Any, B: Any, format: Any = None) -> Any:
    first, second = (as_sparse(each)._dropping() for each in (A, B))
    (left, a, _), (right, b, _) = first, second
    if len(left.shape) != 2 or len(right.shape) != 2:
        return NotImplemented
    coords = tuple(
        (outer.astype(numpy.intp)[:, None] * size + inner).ravel()
        for outer, inner, size in zip(left.coords, right.coords, right.shape, strict=True)
    )
    pattern = Pattern(coords, (left.shape[0] * right.shape[0], left.shape[1] * right.shape[1]))
    kind = kind_of("coo", isinstance(A, sparse.sparray) or isinstance(B, sparse.sparray))
    entries = Entries(pattern, (a[:, None] * b).ravel())
    if first.marks is not None or second.marks is not None:
        marks = numpy.logical_and(first.all_marks()[:, None], second.all_marks())
        entries = entries._replace(marks=marks.ravel())
    return Sparse(entries, kind).asformat(format)


@form(sparse.kronsum)
def kronsum(A: Any, B: Any, format: Any = None) -> Any:
    is_array = isinstance(A, sparse.sparray) or isinstance(B, sparse.sparray)
    eye = sparse.eye_array if is_array else sparse.eye
    ones = [eye(as_sparse(each).shape[0], dtype=bool) for each in (A, B)]
    return (kron(ones[1], A) + kron(B, ones[0])).asformat(format)


def _declare_functions() -> None:
    table: dict[Function, tuple[Any, ...]] = {
        _diagonals: (sparse.diags, sparse.diags_array, sparse.spdiags),
        _blocks: (sparse.bmat, sparse.block_array, sparse.block_diag, sparse.hstack, sparse.vstack),
        _triangle: (sparse.tril, sparse.triu),
    }
    for ours, routines in table.items():
        for routine in routines:
            form(routine)(functools.partial(ours, routine))
    # These look at the class alone.
    for name in ("issparse", "isspmatrix", *[f"isspmatrix_{format}" for format in _FORMATS]):
        form(getattr(sparse, name), always=True)(getattr(sparse, name))


_declare_classes()
_declare_functions()
