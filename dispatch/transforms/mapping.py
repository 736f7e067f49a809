"""`vmap`: a function of one sample, run once for a whole batch."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy

from dispatch.autograd.functional import Transformed
from dispatch.autograd.recording import as_tensor
from dispatch.data.aliasing import overlap
from dispatch.data.scalars import as_numbers
from dispatch.data.sharing import is_holdable, share_array
from dispatch.levels import BatchError
from dispatch.operators import ROLES
from dispatch.reads.reading import within_reach
from dispatch.tensor import Tensor, freeze, is_readonly, snapshot, value_of
from dispatch.tools import draws, trees
from dispatch.tools.user_calls import call_for_user
from dispatch.transforms.batch import Batch
from dispatch.transforms.selections import Selection

_ARRAYS = (Tensor, numpy.ndarray)
_DATA = (*_ARRAYS, int, float, complex, numpy.number, numpy.bool)


def _is_axis(entry: Any) -> bool:
    return entry is None or isinstance(entry, int | numpy.integer)


def _is_numbers(item: Any) -> bool:
    """Whether it is one, or a list of them that a user would take for an array."""
    if type(item) is list and item:
        return all(map(_is_numbers, item))
    return isinstance(item, (*_DATA, range)) and not isinstance(item, _ARRAYS)


def _axis(given: Any, rank: int, name: str) -> int:
    if not _is_axis(given) or isinstance(given, bool):
        raise TypeError(f"vmap: the axis for {name} must be an integer or None, got {given!r}")
    if not -rank <= given < rank:
        raise ValueError(f"vmap: {name} has {rank} dimensions, and so no axis {given}")
    return int(given % rank)


def _moved(tensor: Any, source: int, target: int) -> Any:
    if source == target:
        return tensor
    order = [axis for axis in range(tensor.ndim) if axis != source]
    order.insert(target, source)
    return tensor.transpose(order)


def _matched(structure: trees.Structure, axes: Any, name: str) -> list[Any]:
    try:
        return structure.matched(axes, name, _is_axis)
    except ValueError as error:
        raise ValueError(f"vmap: {error}") from None


class _Arguments:
    """`batches` has the mapped leaves by their places, each as a view with the batch axis first."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], in_axes: Any) -> None:
        # An argument that is not mapped is passed as it is, whatever it holds.
        by_argument = _matched(trees.flatten([0] * len(args))[1], in_axes, "in_axes")
        self.args, self.mapped = args, [k for k, x in enumerate(by_argument) if x is not None]
        self.leaves, self.structure = trees.flatten(
            ([args[k] for k in self.mapped], kwargs), deep=True
        )
        positional, named = self.structure.children
        axes, self.names = [], []
        for position, child in zip(self.mapped, positional.children, strict=True):
            axes += _matched(child, by_argument[position], f"in_axes[{position}]")
            self.names += child.paths(f"args[{position}]")
            if child.kind in (None, list) and not isinstance(args[position], _ARRAYS):
                self._check_setting(args[position], f"args[{position}]", True)
        axes += [0] * named.count()
        self.names += named.paths("kwargs")
        self.batches: dict[int, Any] = {}
        # What is passed twice is one sample, so that a write to either shows in both.
        self.firsts: dict[int, int] = {}
        seen: dict[tuple[int, int], int] = {}
        for place, (leaf, axis) in enumerate(zip(self.leaves, axes, strict=True)):
            if axis is not None and isinstance(leaf, _ARRAYS):
                axis = _axis(axis, leaf.ndim, self.names[place])
                self.firsts[place] = seen.setdefault((id(leaf), axis), place)
                if self.firsts[place] == place:
                    self.batches[place] = _moved(self._tensor(leaf), axis, 0)
            elif axis is not None:
                self._check_setting(leaf, self.names[place], False)
        self.size = self._size()

    @staticmethod
    def _tensor(leaf: Any) -> Tensor:
        if isinstance(leaf, Tensor):
            return leaf
        return share_array(leaf) if is_holdable(leaf) else freeze(as_tensor(leaf))

    @staticmethod
    def _check_setting(leaf: Any, name: str, is_argument: bool) -> None:
        """Inside a tree, what is no array is the same for all samples."""
        is_data = hasattr(leaf, "__array__") and not isinstance(leaf, numpy.generic | type)
        if is_data or (is_argument and _is_numbers(leaf)):
            raise TypeError(
                f"vmap: cannot map over {name}, a {type(leaf).__name__}; pass an array, or None "
                "for it in in_axes"
            )

    def _size(self) -> int:
        sizes = {len(batch): self.names[place] for place, batch in self.batches.items()}
        if not sizes:
            raise ValueError("vmap: no argument is an array with an axis to map over")
        if len(sizes) > 1:
            found = " and ".join(f"{size} for {name}" for size, name in sizes.items())
            raise ValueError(f"vmap: the mapped axes must have one length, got {found}")
        return next(iter(sizes))

    def passed(self, samples: dict[int, Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        leaves = [
            samples[self.firsts[place]] if place in self.firsts else leaf
            for place, leaf in enumerate(self.leaves)
        ]
        (mapped, kwargs), args = self.structure(leaves), list(self.args)
        for position, tree in zip(self.mapped, mapped, strict=True):
            args[position] = tree
        return tuple(args), kwargs

    def check_alone(self, place: int, reached: list[Any]) -> None:
        """A write to a sample reaches the batch at the end, too late for others to have seen it."""
        others = [each for k, each in self.batches.items() if k != place]
        unmapped = [arg for k, arg in enumerate(self.args) if k not in self.mapped]
        unmapped += [leaf for k, leaf in enumerate(self.leaves) if k not in self.firsts]
        arrays = [x for x in (*trees.objects_in(unmapped), *reached) if isinstance(x, _ARRAYS)]
        others += [x for x in arrays if isinstance(x, Tensor)]
        others += [numpy.asarray(x) for x in arrays if not isinstance(x, Tensor) and is_holdable(x)]
        batch = self.batches[place]
        for other in map(self._tensor, others):
            if overlap(other, batch):
                raise BatchError(
                    f"vmap: the function writes to {self.names[place]}, which overlaps another "
                    "argument or an array that it names; pass a .copy() of one"
                )


class _Mapped(Transformed):
    _name = "vmap"

    def __init__(
        self, fn: Callable[..., Any], in_axes: Any, out_axes: Any, chunk_size: int | None
    ) -> None:
        super().__init__(fn, in_axes, out_axes, chunk_size)
        if chunk_size is not None and operator.index(chunk_size) < 1:
            raise ValueError(f"vmap: chunk_size must be at least 1, got {chunk_size}")
        self._in_axes, self._out_axes, self._chunk_size = in_axes, out_axes, chunk_size

    def _maker(self) -> Callable[..., Any]:
        return vmap

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arguments = _Arguments(args, kwargs, self._in_axes)
        step = self._chunk_size or arguments.size
        if step >= arguments.size:
            chunks = [self._run(arguments, arguments.batches)]
        else:
            chunks = [
                self._run(arguments, {k: x[at : at + step] for k, x in arguments.batches.items()})
                for at in range(0, arguments.size, step)
            ]
        structure, axes, _ = chunks[0]
        if any(chunk[0] != structure for chunk in chunks):
            raise BatchError("vmap: the function's results are nested differently for two chunks")
        results = []
        for axis, name, *pieces in zip(
            axes, structure.paths("the result"), *[chunk[2] for chunk in chunks], strict=True
        ):
            if axis is None:
                results.append(as_numbers(pieces[0]))
                continue
            whole = ROLES.concatenate(tuple(pieces), 0) if pieces[1:] else pieces[0]
            results.append(snapshot(_moved(whole, 0, _axis(axis, whole.ndim, name))))
        return structure(results)

    def _run(
        self, arguments: _Arguments, batches: dict[int, Any]
    ) -> tuple[trees.Structure, list[Any], list[Any]]:
        """The structure of the result, and for each leaf its axis and its batch."""
        with Batch(len(next(iter(batches.values()))), True) as level, draws.without_shortcuts():
            samples = {place: level.sample(batch) for place, batch in batches.items()}
            for place, sample in samples.items():
                if is_readonly(batches[place]):
                    freeze(sample)
            before = {place: value_of(sample) for place, sample in samples.items()}
            result = call_for_user(self.__wrapped__, *arguments.passed(samples))
            level.close_tape()
            leaves, structure = trees.flatten(result, deep=True)
            axes = _matched(structure, self._out_axes, "out_axes")
            axes = [x if isinstance(y, _DATA) else None for x, y in zip(axes, leaves, strict=True)]
            found = [
                _returned(level, *each)
                for each in zip(leaves, axes, structure.paths("the result"), strict=True)
            ]
            written = {
                place: level.whole(sample)
                for place, sample in samples.items()
                if value_of(sample) is not before[place]
            }
        reached = within_reach(self.__wrapped__) if written else []
        for place in written:
            arguments.check_alone(place, reached)
        for place, whole in written.items():
            batches[place][...] = whole
        return structure, axes, found


def _returned(level: Batch, leaf: Any, axis: Any, name: str) -> Any:
    if axis is not None:
        return whole_of(level, as_tensor(leaf))
    if isinstance(leaf, Selection):
        leaf.refuse()
    if level.has(leaf) or any(map(level.has, trees.hidden_in(leaf))):
        way_out = "give it an axis in out_axes" if isinstance(leaf, Tensor) else _REGISTER
        raise BatchError(f"vmap: {name} differs from sample to sample; {way_out}")
    return leaf


_REGISTER = "return arrays, in a dataclass or in a class that ops.tree.register knows"


def whole_of(level: Batch, tensor: Tensor) -> Any:
    """A writable base with the batch axis first, even if all samples are the same."""
    whole = level.whole(tensor)
    if level.has(tensor):
        return whole
    return ROLES.concatenate((whole,), 0)


def vmap(
    fn: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, chunk_size: int | None = None
) -> Callable[..., Any]:
    """A function that gives what a loop of `fn` over samples would, stacked, with one call of `fn`.

    `in_axes` and `out_axes` say where the batch axis is: an integer, None for what all samples
    share, or a tree of those. Keyword arguments are mapped over axis 0. With `chunk_size`, `fn` is
    called once for each run of so many samples.
    """
    return _Mapped(fn, in_axes, out_axes, chunk_size)
