"""One call of a function, recorded for `grad`, `vjp` and the Jacobians."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import numpy

from dispatch import state
from dispatch.autograd import engine, escapes
from dispatch.autograd.leaves import holder_of, start_graph
from dispatch.autograd.node import Edge, Node, cut, edge_of
from dispatch.autograd.running import is_grad_enabled, run_backward
from dispatch.autograd.tape import Tape
from dispatch.data.dtypes import Unholdable
from dispatch.data.scalars import as_numbers
from dispatch.kernels.transforming import level_of
from dispatch.keys import DispatchKey
from dispatch.levels import innermost
from dispatch.operators import ROLES
from dispatch.storage import Device, get_device
from dispatch.tensor import Tensor, device_of, freeze, from_array, from_number, is_scalar
from dispatch.tools import trees
from dispatch.tools.attending import default_device_name

ON = state.allow(DispatchKey.Autograd)
_NUMBERS = (float, complex, numpy.inexact)


def is_array(leaf: Any) -> bool:
    """Whether a tree's leaf is data. A Python integer or string is a setting."""
    return isinstance(leaf, (Tensor, numpy.ndarray, *_NUMBERS))


def is_discrete(leaf: Any) -> bool:
    return isinstance(leaf, Tensor | numpy.ndarray) and leaf.dtype.kind in "biu"


def is_number(leaf: Any) -> bool:
    return is_scalar(leaf) if isinstance(leaf, Tensor) else not isinstance(leaf, numpy.ndarray)


def as_tensor(leaf: Any, like: Tensor | None = None) -> Tensor:
    if isinstance(leaf, Tensor):
        return leaf
    tensor: Tensor = from_array(leaf, get_device(None) if like is None else device_of(like), False)
    return freeze(tensor, True) if is_number(leaf) else tensor


def like_leaf(tensor: Tensor, leaf: Any) -> Any:
    """The derivative of a number is a number."""
    return as_numbers(freeze(tensor, True)) if is_number(leaf) and not tensor.ndim else tensor


def without_derivatives(leaf: Any) -> Any:
    if not isinstance(leaf, Tensor) or not leaf.requires_grad:  # type: ignore[attr-defined]
        return leaf
    return freeze(cut(leaf), True) if is_scalar(leaf) else cut(leaf)


class Inputs:
    """The arguments of a function that is differentiated, and the `leaves` of those that vary.

    With `passes_integers`, arrays of those are settings, and no error.
    """

    def __init__(
        self,
        caller: str,
        args: Sequence[Any],
        positions: Sequence[int],
        passes_integers: bool = False,
    ) -> None:
        self.args, self.positions = args, sorted({*positions})
        self.entries, self.structure = trees.flatten([args[k] for k in self.positions], deep=True)
        self.places = [place for place, entry in enumerate(self.entries) if is_array(entry)]
        if passes_integers:
            self.places = [place for place in self.places if not is_discrete(self.entries[place])]
        self.leaves = [self.entries[place] for place in self.places]
        device = self._device_for_arrays()
        self.tensors = [self._checked(caller, place, device) for place in self.places]
        entries = iter(self.entries)
        for position, child in zip(self.positions, self.structure.children, strict=True):
            self._check_settings(caller, position, child, [*islice(entries, child.count())])

    def path(self, place: int) -> str:
        pairs = zip(self.positions, self.structure.children, strict=True)
        return [path for k, child in pairs for path in child.paths(f"args[{k}]")][place]

    def _device_for_arrays(self) -> Device | None:
        """That of `default_device`, unless another argument would be left behind on the host."""
        name = default_device_name() or "cpu"
        if name == "cpu":
            return None
        others = [arg for k, arg in enumerate(self.args) if k not in self.positions]
        arrays = [x for x in trees.objects_in(others) if isinstance(x, Tensor | numpy.ndarray)]
        arrays += [leaf for leaf in self.leaves if isinstance(leaf, Tensor)]
        return None if any(x.ndim and x.device == "cpu" for x in arrays) else get_device(name)

    def _checked(self, caller: str, place: int, device: Device | None) -> Tensor:
        entry = self.entries[place]
        if getattr(entry, "dtype", numpy.dtype(float)).kind not in "fc":
            raise TypeError(
                f"{caller}: arguments must be floating or complex, got {entry.dtype} for "
                f"{self.path(place)}"
            )
        try:
            if device is not None and isinstance(entry, numpy.ndarray):
                return from_array(entry, device, False)
            return as_tensor(entry)
        except Unholdable as error:
            raise TypeError(f"{caller}: {self.path(place)}: {error}") from None

    def _check_settings(
        self, caller: str, position: int, child: trees.Structure, entries: list[Any]
    ) -> None:
        """A gradient of None would hide a mistake if the argument had nothing to vary, or held
        arrays where no walk finds them."""
        is_idle = not any(map(is_array, entries))
        settings = [k for k, x in enumerate(entries) if x is not None and not is_array(x)]
        paths = child.paths(f"args[{position}]") if settings else []
        for entry, path in [(entries[k], paths[k]) for k in settings]:
            if isinstance(entry, numbers.Integral | numpy.bool) and is_idle:
                kind = numpy.asarray(entry).dtype
                raise TypeError(
                    f"{caller}: arguments must be floating or complex, got {kind} for {path}"
                )
            if (is_idle and child.kind is None) or _hides_arrays(entry):
                raise TypeError(
                    f"{caller}: cannot differentiate with respect to {path}, a "
                    f"{type(entry).__name__}; pass arrays, in a dataclass or in a class that "
                    "ops.tree.register knows"
                )

    def passed(self, tensors: Sequence[Tensor]) -> list[Any]:
        entries, args = list(self.entries), list(self.args)
        for place, tensor in zip(self.places, tensors, strict=True):
            entries[place] = tensor
        for position, tree in zip(self.positions, self.structure(entries), strict=True):
            args[position] = tree
        return args

    def trees_of(self, items: Sequence[Any]) -> dict[int, Any]:
        """By its position, each argument with these in place of its arrays, and None elsewhere."""
        entries: list[Any] = [None] * len(self.entries)
        for place, item in zip(self.places, items, strict=True):
            entries[place] = item
        return dict(zip(self.positions, self.structure(entries), strict=True))


def _hides_arrays(entry: Any) -> bool:
    if isinstance(entry, type | numpy.generic | numpy.dtype):
        return False
    return hasattr(entry, "__array__") or any(
        isinstance(each, Tensor | numpy.ndarray) and each.dtype.kind in "fc"
        for each in trees.hidden_in(entry)
    )


def flattened_result(caller: str, result: Any) -> tuple[list[Any], trees.Structure]:
    """A leaf that is no array has no derivative, so it must not hold what has one."""
    found, structure = trees.flatten(result, deep=True)
    for place, leaf in enumerate(found):
        held = () if is_array(leaf) else trees.hidden_in(leaf)
        if any(isinstance(x, Tensor) and x.requires_grad for x in held):  # type: ignore[attr-defined]
            raise TypeError(
                f"{caller}: cannot differentiate {structure.paths('the result')[place]}, a "
                f"{type(leaf).__name__}; return arrays, in a dataclass or in a class that "
                "ops.tree.register knows"
            )
    return found, structure


def split_aux(caller: str, result: Any, has_aux: bool) -> tuple[Any, Any]:
    if not has_aux:
        return result, None
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError(
            f"{caller}: with has_aux, the function must return a pair, got {result!r:.80}"
        )
    return result[0], result[1]


def _private_copy(tensor: Tensor, tape: Tape | None, outer: bool) -> tuple[Tensor, Node | None]:
    """A copy that `fn` may write to, and the leaf made for it unless it already had a gradient."""
    made, scalar = None, is_scalar(tensor)
    if tape is not None or not outer or edge_of(tensor) is None:
        tensor = tensor if outer and tape is not None else cut(tensor)
        tensor = start_graph(tensor) if tape is None else tape.leaf(tensor)
        made = edge_of(tensor)
    copy = ROLES.convert(tensor, tensor.layout.compact())
    return freeze(copy, True) if scalar else copy, made.node if made else None


class Recording:
    """`fn(*args)` has run on private copies of the arguments at `positions`, or of all.

    `outputs` are the leaves of its result, with tensors for arrays and floating numbers.
    """

    def __init__(
        self,
        caller: str,
        fn: Callable[..., Any],
        args: Sequence[Any],
        positions: Sequence[int] | None = None,
        has_aux: bool = False,
    ) -> None:
        self.caller, outer = caller, is_grad_enabled()
        self.inputs = Inputs(caller, args, range(len(args)) if positions is None else positions)
        is_inside = innermost() is not None or any(map(level_of, self.inputs.tensors))
        tape, self._is_on_tape = Tape() if is_inside else None, is_inside
        oldest = Node().sequence
        with ON, tape or contextlib.nullcontext():
            copies = [_private_copy(each, tape, outer) for each in self.inputs.tensors]
            self._wanted = [(edge_of(copy), copy) for copy, _ in copies]
            with escapes.transforming():
                result = fn(*self.inputs.passed([copy for copy, _ in copies]))
            escapes.check_own_leaves(caller, [leaf for _, leaf in copies])
            self.result, aux = split_aux(caller, result, has_aux)
            found, self.structure = flattened_result(caller, self.result)
            self.outputs = [as_tensor(each) if is_array(each) else each for each in found]
            self._roots = [self._root(each, tape) for each in self.outputs]
            extras, rebuild = trees.flatten(aux, deep=True)
            edges = [edge for each in extras if (edge := self._root(each, tape))]
        ends: list[Node] = []
        self._nodes = engine.reachable([root for root in self._roots if root], oldest, ends)
        # The results can be differentiated again exactly when something outside takes part.
        # The leaves of inner calls are no part of it: nothing holds them any more.
        ours = {leaf for _, leaf in copies}
        if is_inside:
            self.is_nested = outer and any(
                isinstance(each, Tensor) and each.requires_grad  # type: ignore[attr-defined]
                for each in (*self.outputs, *extras)
            )
        else:
            engine.reachable(edges, oldest, ends)
            self.is_nested = outer and any(
                node.sequence < oldest or (node not in ours and holder_of(node) is not None)
                for node in ends
            )
        if not self.is_nested:
            self.outputs = [without_derivatives(each) for each in self.outputs]
            extras = [without_derivatives(each) for each in extras]
        self.aux = rebuild(map(as_numbers, extras))

    def _root(self, output: Any, tape: Tape | None) -> Edge | None:
        if not isinstance(output, Tensor):
            return None
        if tape is None and level_of(output) is not None:
            raise RuntimeError(
                f"{self.caller}: the function uses a value of another thread's transform; pass "
                "that as an argument to differentiate"
            )
        return edge_of(output) if level_of(output) is tape else None

    def values(self) -> Any:
        return self.structure(map(as_numbers, self.outputs))

    def pull(self, seeds: Sequence[Tensor | None], is_last: bool = False) -> list[Tensor]:
        """The gradient of each input tensor, from those of the outputs."""
        starts = [
            (root, seed)
            for root, seed in zip(self._roots, seeds, strict=True)
            if root and seed is not None
        ]
        is_recorded = is_grad_enabled() and (
            self.is_nested or any(seed.requires_grad for _, seed in starts)  # type: ignore[attr-defined]
        )
        # Backward on a tape records only on the graphs beneath it.
        retain = not is_last or (is_recorded and not self._is_on_tape)
        nodes, self._nodes = self._nodes, [] if is_last else list(self._nodes)
        roots, given = [root for root, _ in starts], [seed for _, seed in starts]
        return run_backward(roots, given, self._wanted, nodes, retain, is_recorded)

    def transposed(self) -> Callable[[Sequence[Tensor]], list[Tensor | None]]:
        """The map from the inputs' tangents to the outputs'. Backward is linear in its seeds, so
        this is the backward of that. The seeds are not zeros, which would hide a missing
        derivative."""
        places = [
            place
            for place, each in enumerate(self.outputs)
            if isinstance(each, Tensor) and each.dtype.kind in "fc"
        ]

        def pull(*seeds: Tensor) -> list[Tensor]:
            given = dict(zip(places, seeds, strict=True))
            return self.pull([given.get(place) for place in range(len(self.outputs))])

        ones = [
            ROLES.convert(from_number(1, each.layout.code, device_of(each)), each.layout.compact())
            for each in map(self.outputs.__getitem__, places)
        ]
        second = Recording(self.caller, pull, ones)
        second.is_nested = self.is_nested

        def push(tangents: Sequence[Tensor]) -> list[Tensor | None]:
            found = dict(zip(places, second.pull(tangents), strict=True))
            return [found.get(place) for place in range(len(self.outputs))]

        return push
