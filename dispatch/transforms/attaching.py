"""The operator `dispatch::custom`, which gives results a rule for backward, made at run time.

    outputs = custom(fn(cut(x)), inputs=[x], saved, rule)

Each level treats it as it treats any operator. What else `fn` uses, such as a weight that it closes
over, is differentiated as usual.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy

from dispatch.autograd import escapes
from dispatch.autograd.node import cut
from dispatch.autograd.recording import as_tensor, is_array, without_derivatives
from dispatch.autograd.running import is_grad_enabled
from dispatch.data.scalars import as_numbers
from dispatch.keys import DispatchKey
from dispatch.library import Library
from dispatch.tensor import Tensor, device_of, freeze, from_number, is_scalar, snapshot
from dispatch.tools import trees
from dispatch.transforms.batch import Batch

Tensors = Sequence[Any]
# From the outputs' gradients, the inputs, what was saved and the outputs: each input's gradient.
Rule = Callable[[Tensors, Tensors, Tensors, Tensors], Tensors]


def varies(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and leaf.requires_grad and is_grad_enabled()  # type: ignore[attr-defined]


def _by_rule(
    grad: Tensors, inputs: Tensors, saved: Tensors, out: Tensors, rule: Rule, needs: Sequence[bool]
) -> Any:
    return (
        _for_closure(grad, inputs) if needs[0] else None,
        _for_inputs(rule, grad, inputs, saved, out) if needs[1] else None,
        None,
    )


def _for_closure(grad: Tensors, inputs: Tensors) -> Tensors:
    """The gradient goes on to what the function closes over, through a graph in which the inputs
    are constants. So what arrives there cannot be differentiated with respect to them."""
    if not (live := [*filter(varies, inputs)]):
        return grad
    # A factor, unlike a term, is still there when forward mode has transposed this.
    ones = [from_number(1, each.layout.code, device_of(each)) for each in grad]
    return [each * one for each, one in zip(grad, _refusing(ones, live, _MIXED), strict=True)]


_MIXED = (
    "a second derivative is asked of a function with a custom rule, by an argument and by a tensor "
    "that it closes over; pass that tensor as an argument too"
)


def _for_inputs(rule: Rule, *given: Tensors) -> Tensors:
    with escapes.transforming():
        try:
            return rule(*given)
        except escapes.LostGradientError as error:
            live = [each for tensors in given[:3] for each in tensors if varies(each)]
            if not live or isinstance(rule, _Refusal):
                raise
            message = f"a custom rule is being differentiated in turn, and {error}"
        # The rule cannot be differentiated, which matters only if someone does.
        found = rule(*[[*map(without_derivatives, tensors)] for tensors in given])
    slopes = iter(_refusing([each for each in found if each is not None], live, message))
    return [None if each is None else next(slopes) for each in found]


def _refusing(outputs: Tensors, inputs: Tensors, message: str) -> Any:
    return attach(outputs, inputs, (), _Refusal(message))


class _Refusal:
    def __init__(self, message: str) -> None:
        self.message = message

    def __call__(self, *_: Tensors) -> Tensors:
        raise escapes.LostGradientError(self.message)


def _for_batch(
    batched: tuple[Any, ...], outputs: Tensors, inputs: Tensors, saved: Tensors, rule: Rule
) -> Any:
    groups = list(zip((outputs, inputs, saved), batched, strict=False))
    size = next(len(x) for xs, marks in groups for x, mark in zip(xs, marks, strict=True) if mark)

    def wholes(tensors: Tensors, marks: Sequence[bool]) -> list[Any]:
        spread = Batch(size).spread_over
        return [x if mark else spread(x) for x, mark in zip(tensors, marks, strict=True)]

    def for_all(grad: Tensors, inputs: Tensors, saved: Tensors, out: Tensors) -> Tensors:
        with Batch(size) as level:

            def samples(tensors: Tensors, marks: Sequence[bool]) -> list[Any]:
                return [level.sample(x) if m else x for x, m in zip(tensors, marks, strict=True)]

            every = [True] * len(out)
            given = samples(grad, every), samples(inputs, batched[1]), samples(saved, batched[2])
            # Backward sums the gradient of an input that all samples share.
            found = rule(*given, samples(out, every))
            return [None if each is None else level.whole(each) for each in found]

    return attach(wholes(outputs, batched[0]), inputs, saved, for_all)


_library = Library("dispatch", trusted=True)
attach = _library.define(
    "custom(Tensor[] outputs, Tensor[] inputs, Tensor[] saved, Any rule) -> Tensor[]",
    derivative=_by_rule,
    batching=_for_batch,
)
_library.impl(attach, DispatchKey.Composite, lambda outputs, *_: [*map(snapshot, outputs)])


def detached(leaf: Any) -> Any:
    return freeze(cut(leaf), is_scalar(leaf)) if isinstance(leaf, Tensor) else leaf


class Template:
    """A tree without its tensors.

    With `keeps_numbers`, Python's own come back as they were, and so promote no dtype.
    """

    def __init__(
        self, tree: Any, is_taken: Callable[[Any], bool], keeps_numbers: bool = False
    ) -> None:
        self.leaves, self.structure = trees.flatten(tree, deep=True)
        self.places = [place for place, leaf in enumerate(self.leaves) if is_taken(leaf)]
        self.tensors = [as_tensor(self.leaves[place]) for place in self.places]
        self.are_scalars = [is_scalar(each) for each in self.tensors]
        for place in self.places:
            if not (keeps_numbers and type(self.leaves[place]) in (float, complex)):
                self.leaves[place] = None

    def taken(self) -> list[Any]:
        tensors, self.tensors = self.tensors, []
        return tensors

    def keep_arrays(self) -> None:
        """Copy NumPy's arrays among the other leaves, which may be written before backward."""
        for place, leaf in enumerate(self.leaves):
            if isinstance(leaf, numpy.ndarray):
                self.leaves[place] = copy = leaf.copy("K")
                copy.flags.writeable = False

    def filled(self, tensors: Tensors, others: bool = True, as_they_are: bool = False) -> Any:
        leaves = list(self.leaves) if others else [None] * len(self.leaves)
        for place, each, scalar in zip(self.places, tensors, self.are_scalars, strict=True):
            if each is not None and leaves[place] is None:
                leaves[place] = (
                    as_numbers(freeze(snapshot(each), True)) if scalar and not as_they_are else each
                )
        return self.structure(leaves)


def is_floating(leaf: Any) -> bool:
    return is_array(leaf) and getattr(getattr(leaf, "dtype", None), "kind", "f") in "fc"


def is_data(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) or is_floating(leaf)
