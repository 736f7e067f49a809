"""What happens when a function that should be a black box reads one sample of a batch.

Such are NumPy's own functions, those of `ops` that check values, and users' custom rules. It is run
again for one sample at a time. A gradient or a tangent inside the batch cannot be taken apart in
that way, so then the function runs without it, and backward runs it once more for each sample.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from dispatch.autograd.node import cut
from dispatch.autograd.recording import Recording
from dispatch.kernels.transforming import is_batched
from dispatch.levels import BatchError
from dispatch.tensor import Tensor, freeze, is_readonly, is_scalar, snapshot
from dispatch.tools import trees
from dispatch.tools.user_calls import call_for_user
from dispatch.transforms.attaching import Template, Tensors, attach, is_floating, varies
from dispatch.transforms.batch import Batch
from dispatch.transforms.looping import Copies, deepest_level, looped
from dispatch.transforms.selections import Selection

Function = Callable[..., Any]

_CONVERSIONS = ("item", "to_numpy", "tobytes", "tolist")


def or_looped(function: Function, args: Any, name: str, boxes_numbers: bool = True) -> Any:
    try:
        return function(*args)
    except BatchError as error:
        failure = error
    try:
        return _retried(failure, function, args, name, boxes_numbers)
    finally:
        # Its traceback holds this frame, and the circle would hold the arguments.
        del failure


def through_door(error: BatchError, door: Any, args: Any, options: dict[str, Any]) -> Any:
    """For a public function that has failed. One that gives Python values has no such way out."""
    name = getattr(door, "__name__", "this function")
    if name in _CONVERSIONS:
        raise error
    for arg in (*args, *options.values()):
        if isinstance(arg, Selection):
            return arg.through(door, args, options)
    return _retried(error, partial(call_for_user, door), (args, options), name, False)


def _retried(error: BatchError, function: Function, args: Any, name: str, boxes: bool) -> Any:
    level = deepest_level(args)
    if error.level is None or level is None or level.depth < error.level.depth:
        raise error

    def again(*each: Any) -> Any:
        return or_looped(function, each, name, boxes)

    if isinstance(level, Batch):
        return looped(level, again, args, name, boxes)
    return _with_derivatives(again, args, name)


def _with_derivatives(function: Function, args: Any, name: str) -> Any:
    arguments = Template(args, lambda leaf: isinstance(leaf, Tensor))
    inputs = arguments.taken()
    moving = [place for place, each in enumerate(inputs) if varies(each)]
    # The rule must not hold the inputs, since a write would have them hold it in turn.
    flags = [(is_readonly(each), is_scalar(each)) for each in inputs]
    written: set[int] = set()
    # By its place among the results: the argument that it is, or None if it must be read-only.
    aliases: dict[int, int | None] = {}

    def pure(*tensors: Tensor) -> tuple[Any, list[Any]]:
        """The result, and the arguments afterwards."""
        copies = Copies(tensors, snapshot)
        leaves = [
            freeze(x, like[1]) if like[0] else x
            for x, like in zip(copies.leaves, flags, strict=True)
        ]
        result = function(*arguments.filled(leaves, as_they_are=True))
        changed = [copies.tensors[place] for place in copies.written()]
        written.update(k for k, leaf in enumerate(leaves) if any(leaf is x for x in changed))
        for place, each in enumerate(trees.flatten(result, deep=True)[0]):
            if not isinstance(each, Tensor) or is_scalar(each):
                continue
            number = next((k for k, leaf in enumerate(leaves) if leaf is each), None)
            if number is not None or is_readonly(each) or copies.place_of(each.base) is not None:
                aliases[place] = number
        return result, leaves

    def pulled(tensors: Tensors, grad: Tensors) -> Tensors:
        def floating(*each: Tensor) -> list[Any]:
            return [*filter(is_floating, trees.flatten(pure(*each), deep=True)[0])]

        return Recording(name, floating, tensors, moving).pull(grad, is_last=True)

    def rule(grad: Tensors, tensors: Tensors, saved: Tensors, out: Tensors) -> Tensors:
        found = dict(zip(moving, _each_sample(pulled, (tensors, grad), name), strict=True))
        return [found.get(place) for place in range(len(tensors))]

    results = Template(pure(*map(cut, inputs)), is_floating)
    arguments.keep_arrays()
    result, after = results.filled(attach(results.taken(), inputs, (), rule))
    for place in sorted(written):
        inputs[place][...] = after[place]
    if not aliases:
        return result
    # As in `looped`: a write to what would have been a view could not reach its base.
    found, structure = trees.flatten(result, deep=True)
    for place, number in aliases.items():
        found[place] = freeze(found[place]) if number is None else inputs[number]
    return structure(found)


def _each_sample(function: Function, args: Any, name: str) -> Any:
    """For a function that is known to read its arguments."""
    level = deepest_level(args)
    if level is None:
        return function(*args)

    def again(*each: Any) -> Any:
        return _each_sample(function, each, name)

    if isinstance(level, Batch):
        return looped(level, again, args, name)
    if not any(map(is_batched, [x for x in trees.objects_in(args) if isinstance(x, Tensor)])):
        return function(*args)
    return _with_derivatives(again, args, name)
