"""Jacobians and Hessians: `jvp` or `vjp`, batched over the vectors of a basis."""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy

from dispatch.autograd.escapes import LostGradientError
from dispatch.autograd.functional import ByArguments
from dispatch.autograd.node import cut, zeros
from dispatch.autograd.recording import Inputs, Recording, is_number
from dispatch.data.scalars import as_numbers
from dispatch.kernels.transforming import is_batched
from dispatch.layout import Layout
from dispatch.operators import ROLES
from dispatch.tensor import Tensor, device_of, freeze, make_view, read, snapshot
from dispatch.tools import draws
from dispatch.tools.watch import watcher
from dispatch.transforms.batch import Batch
from dispatch.transforms.mapping import whole_of
from dispatch.transforms.products import Pushed, is_inexact

# For each output, a block for each input. An output that has no derivative has None.
Blocks = list[list[Any] | None]
Linear = Callable[[list[Any]], Sequence[Any]]


def _basis(like: Tensor, first: int, count: int) -> Any:
    """`count` arrays like this one, of which the kth has a one at the flat index `first + k`."""
    rows = zeros(Layout((count, *like.shape), like.dtype), device_of(like))
    start, stop = max(0, -first), min(count, like.size - first)
    if start < stop:
        step = (like.size + 1) * like.itemsize
        ones = Layout((stop - start,), like.dtype, (step,))
        make_view(rows, ones, start * step + first * like.itemsize)[...] = 1
    return rows


def _over_basis(linear: Linear, likes: list[Tensor], chunk_size: int | None) -> list[list[Any]]:
    """For each of `likes`, each result of `linear` for all of its unit vectors: in its shape, then
    in the result's own."""
    starts = list(itertools.accumulate([like.size for like in likes], initial=0))
    total = starts[-1]
    step, chunks = chunk_size or max(total, 1), []
    for at in range(0, max(total, 1), step):
        count = min(step, total - at)
        rows = [_basis(like, at - start, count) for like, start in zip(likes, starts, strict=False)]
        if count == 1:
            found = linear([snapshot(each[0, ...]) for each in rows])
            chunks.append([None if each is None else each[None] for each in found])
            continue
        with Batch(count) as level:
            found = linear([level.sample(each, False) for each in rows])
            chunks.append([None if each is None else whole_of(level, each) for each in found])
    wholes = [
        ROLES.concatenate(pieces, 0) if pieces[1:] and pieces[0] is not None else pieces[0]
        for pieces in zip(*chunks, strict=True)
    ]
    return [
        [None if x is None else x[start:stop].reshape(like.shape + x.shape[1:]) for x in wholes]
        for like, (start, stop) in zip(likes, itertools.pairwise(starts), strict=True)
    ]


def _check_real(name: str, tensors: Sequence[Tensor], what: str, other: str) -> None:
    if any(each.dtype.kind == "c" for each in tensors):
        raise TypeError(
            f"{name}: the {what} must be real; use {other}, or split them into their two parts"
        )


def _check_repeated(before: list[Any], now: list[Any]) -> None:
    """The columns of two chunks must be of one function. A trace or a batch cannot be asked."""
    for a, b in zip(before, now, strict=True):
        if is_inexact(a) and watcher() is None and not is_batched(b) and b.device != "meta":
            a, b = read(cut(a)), read(cut(b))
            slack = numpy.finfo(a.dtype).eps ** 0.5 * abs(a).max(initial=0, where=numpy.isfinite(a))
            if not numpy.allclose(a, b, 0, slack, equal_nan=True):
                raise RuntimeError(
                    "jacfwd: the function gave another result for a later chunk; draw random "
                    "numbers from ops.random, or leave out chunk_size"
                )


class _Jacobian(ByArguments):
    def __init__(
        self, fn: Callable[..., Any], argnums: Any, has_aux: bool, chunk_size: Any, name: str
    ) -> None:
        self._name = name
        super().__init__(fn, argnums, has_aux, chunk_size)
        if chunk_size is not None and operator.index(chunk_size) < 1:
            raise ValueError(f"{name}: chunk_size must be at least 1, got {chunk_size}")
        self._has_aux, self._chunk_size = has_aux, chunk_size

    def _maker(self) -> Callable[..., Any]:
        return {"jacfwd": jacfwd, "jacrev": jacrev, "jacobian": jacobian}[self._name]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        fn, positions = self._with(kwargs), self._positions(args)
        call: Recording | Pushed
        if self._name == "jacfwd":
            inputs, states = Inputs(self._name, args, positions), draws.States()
            calls: list[Pushed] = []

            def push(tangents: list[Any]) -> Sequence[Any]:
                with self._drawing(states, not calls):
                    last = Pushed(self._name, fn, inputs, tangents, self._has_aux)
                if calls:
                    _check_repeated(calls[0].outputs, last.outputs)
                calls[:] = [last]
                tangents, last.tangents = last.tangents, []
                return [each if is_inexact(each) else None for each in tangents]

            columns = self._columns(push, inputs)
            call = calls[-1]
            blocks = _from_columns(columns, call.outputs, inputs)
        else:
            call = Recording(self._name, fn, args, positions, self._has_aux)
            inputs, blocks = call.inputs, self._cheaper(call)
        found = call.structure(
            [
                None if row is None else self._tree(row, output, inputs, args)
                for row, output in zip(blocks, call.outputs, strict=True)
            ]
        )
        return (found, call.aux) if self._has_aux else found

    @contextlib.contextmanager
    def _drawing(self, states: draws.States, is_first: bool) -> Iterator[None]:
        """All chunks draw the same numbers, or their columns would be of different functions."""
        if self._chunk_size is None:
            yield
        elif is_first:
            with draws.recorded(states):
                draws.note_draw(numpy.random)
                yield
        else:
            with draws.replayed(states):
                yield

    def _tree(self, row: list[Any], output: Tensor, inputs: Inputs, args: Sequence[Any]) -> Any:
        blocks = [
            as_numbers(freeze(snapshot(block), True))
            if is_number(output) and is_number(leaf)
            else snapshot(block)
            for block, leaf in zip(row, inputs.leaves, strict=True)
        ]
        return self._picked(inputs.trees_of(blocks), args)

    def _columns(self, push: Linear, inputs: Inputs) -> list[list[Any]]:
        _check_real(self._name, inputs.tensors, "arguments", "jacrev")
        return _over_basis(push, inputs.tensors, self._chunk_size)

    def _cheaper(self, call: Recording) -> Blocks:
        outputs = [*filter(is_inexact, call.outputs)]
        sizes = [sum(each.size for each in side) for side in (call.inputs.tensors, outputs)]
        kinds = [{each.dtype.kind for each in side} for side in (call.inputs.tensors, outputs)]
        if self._name == "jacobian" and "c" not in kinds[0]:
            if "c" in kinds[1]:
                return self._by_columns(call)
            if sizes[0] < sizes[1]:
                try:
                    return self._by_columns(call)
                except (LostGradientError, NotImplementedError):
                    # Some rule for backward cannot itself be differentiated.
                    pass
        _check_real(self._name, outputs, "results", "jacfwd")

        def pull(seeds: list[Any]) -> Sequence[Any]:
            given = iter(seeds)
            return call.pull([next(given) if is_inexact(x) else None for x in call.outputs])

        rows = iter(_over_basis(pull, outputs, self._chunk_size))
        return [next(rows) if is_inexact(each) else None for each in call.outputs]

    def _by_columns(self, call: Recording) -> Blocks:
        """The function has run already, and its effects must not happen again."""
        columns = self._columns(call.transposed(), call.inputs)
        return _from_columns(columns, call.outputs, call.inputs)


def _from_columns(columns: list[list[Any]], outputs: list[Any], inputs: Inputs) -> Blocks:
    def block(column: Any, rank: int) -> Any:
        return column.transpose([*range(rank, column.ndim), *range(rank)]) if rank else column

    return [
        [block(column[k], x.ndim) for column, x in zip(columns, inputs.tensors, strict=True)]
        if is_inexact(output)
        else None
        for k, output in enumerate(outputs)
    ]


Argnums = int | Sequence[int]


def jacfwd(
    fn: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, chunk_size: Any = None
) -> Callable[..., Any]:
    """A function that gives the Jacobian of `fn` by forward mode, which suits few inputs.

    Each block has the shape of a result, then that of an argument. `chunk_size` columns are found
    at a time, by one call of `fn`.
    """
    return _Jacobian(fn, argnums, has_aux, chunk_size, "jacfwd")


def jacrev(
    fn: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, chunk_size: Any = None
) -> Callable[..., Any]:
    """As `jacfwd`, by reverse mode, which suits few results. `fn` is called once."""
    return _Jacobian(fn, argnums, has_aux, chunk_size, "jacrev")


def jacobian(
    fn: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, chunk_size: Any = None
) -> Callable[..., Any]:
    """As `jacrev`, by columns or by rows, whichever are fewer."""
    return _Jacobian(fn, argnums, has_aux, chunk_size, "jacobian")


def hessian(
    fn: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, chunk_size: Any = None
) -> Callable[..., Any]:
    """The Jacobian of the Jacobian of `fn`."""
    first = jacrev(fn, argnums, has_aux, chunk_size=chunk_size)
    return jacrev(first, argnums, has_aux, chunk_size=chunk_size)
