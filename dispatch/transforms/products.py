"""`jvp` and `vjp`: the Jacobian's product with a vector, from either side."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dispatch.autograd import escapes
from dispatch.autograd.node import zeros
from dispatch.autograd.recording import (
    ON,
    Inputs,
    Recording,
    as_tensor,
    flattened_result,
    is_array,
    is_discrete,
    like_leaf,
    split_aux,
    without_derivatives,
)
from dispatch.autograd.running import is_grad_enabled
from dispatch.data.scalars import as_numbers
from dispatch.operators import ROLES
from dispatch.tensor import Tensor, device_of
from dispatch.tools import trees
from dispatch.tools.user_calls import call_for_user
from dispatch.transforms.dual import Dual


def is_inexact(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and leaf.dtype.kind in "fc"


def vector_for(caller: str, name: str, given: Any, like: Tensor) -> Tensor | None:
    """A tangent or a cotangent, in the dtype of its tensor. None stands for zeros."""
    if given is None:
        return None
    try:
        vector = as_tensor(given, like)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{caller}: {name} must be an array or None: {error}") from None
    if (vector.shape, vector.device) != (like.shape, like.device):
        raise ValueError(
            f"{caller}: {name} must have shape {like.shape} on {like.device}, got {vector.shape} "
            f"on {vector.device}"
        )
    if vector.dtype.kind == "c" != like.dtype.kind:
        raise TypeError(f"{caller}: {name} must be real, got {vector.dtype}")
    return vector if vector.dtype == like.dtype else ROLES.convert(vector, like.layout.compact())


def matched(caller: str, structure: trees.Structure, tree: Any, name: str) -> list[tuple[str, Any]]:
    """Each entry of `tree` at a leaf of `structure`, with its path."""
    try:
        entries = structure.matched(tree, name, lambda entry: entry is None)
    except ValueError as error:
        raise ValueError(f"{caller}: {error}") from None
    return list(zip(structure.paths(name), entries, strict=True))


class Pushed:
    """`fn` has run on the inputs, with a tangent or None for each of their tensors."""

    def __init__(
        self,
        caller: str,
        fn: Callable[..., Any],
        inputs: Inputs,
        tangents: Sequence[Tensor | None],
        has_aux: bool,
    ) -> None:
        outer = is_grad_enabled()

        def kept(leaf: Any) -> Any:
            return leaf if outer else without_derivatives(leaf)

        def primal(leaf: Any) -> Any:
            return kept(level.primal(leaf)) if isinstance(leaf, Tensor) else leaf

        with ON, Dual() as level:
            given = [
                level.primal(kept(x)) if tangent is None else level.pair(kept(x), kept(tangent))
                for x, tangent in zip(inputs.tensors, tangents, strict=True)
            ]
            with escapes.transforming():
                result = call_for_user(fn, tuple(inputs.passed(given)), {})
            level.close_tape()
            result, aux = split_aux(caller, result, has_aux)
            found, self.structure = flattened_result(caller, result)
            found = [as_tensor(each) if is_array(each) else each for each in found]
            self.outputs = [primal(each) for each in found]
            self.tangents = [kept(_tangent(level, each)) for each in found]
            extras, rebuild = trees.flatten(aux, deep=True)
            self.aux = rebuild([as_numbers(primal(each)) for each in extras])


def _tangent(level: Dual, output: Any) -> Any:
    if not isinstance(output, Tensor):
        return None
    tangent = level.tangent(output)
    return zeros(output.layout, device_of(output)) if tangent is None else tangent


def jvp(
    fn: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`fn(*primals)`, and its derivative in the direction of `tangents`; with `has_aux`, then aux.

    `fn` gets private copies. A tangent of None stands for zeros.
    """
    if not callable(fn):
        raise TypeError(f"jvp: expected a function, got a {type(fn).__name__}")
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp: primals and tangents are tuples, even of one argument")
    if len(primals) != len(tangents):
        raise ValueError(f"jvp: got {len(primals)} primals and {len(tangents)} tangents")
    moving = [k for k, tangent in enumerate(tangents) if tangent is not None]
    inputs = Inputs("jvp", primals, moving, passes_integers=True)
    entries = [
        entry
        for k, child in zip(moving, inputs.structure.children, strict=True)
        for entry in matched("jvp", child, tangents[k], f"tangents[{k}]")
    ]
    for leaf, (name, tangent) in zip(inputs.entries, entries, strict=True):
        if tangent is not None and is_discrete(leaf):
            raise TypeError(
                f"jvp: arguments must be floating or complex, got {leaf.dtype}; pass None for "
                f"{name}"
            )
    vectors = [
        vector_for("jvp", *entries[place], like)
        for place, like in zip(inputs.places, inputs.tensors, strict=True)
    ]
    call = Pushed("jvp", fn, inputs, vectors, has_aux)
    found = [
        None if tangent is None else like_leaf(tangent, output)
        for tangent, output in zip(call.tangents, call.outputs, strict=True)
    ]
    results = call.structure(map(as_numbers, call.outputs)), call.structure(found)
    return (*results, call.aux) if has_aux else results


def vjp(fn: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`fn(*primals)`, and a function from that result's gradient to a tuple of the arguments'; with
    `has_aux`, then aux. That function may be called any number of times."""
    if not callable(fn):
        raise TypeError(f"vjp: expected a function, got a {type(fn).__name__}")
    call = Recording("vjp", lambda *args: call_for_user(fn, args, {}), primals, None, has_aux)

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        entries = matched("vjp", call.structure, cotangent, "the cotangent")
        seeds = [
            vector_for("vjp", *entry, output) if is_inexact(output) else None
            for entry, output in zip(entries, call.outputs, strict=True)
        ]
        slopes = [*map(like_leaf, call.pull(seeds), call.inputs.leaves)]
        return tuple(call.inputs.trees_of(slopes).values())

    return (call.values(), pullback, call.aux) if has_aux else (call.values(), pullback)
