"""`gradcheck`: derivatives against central finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy
from numpy.typing import NDArray

from dispatch.autograd.node import edge_of
from dispatch.autograd.running import enable_grad, gradients
from dispatch.autograd.tape import make_leaf
from dispatch.operators import ROLES
from dispatch.storage import Device, get_device
from dispatch.tensor import Tensor, device_of, from_array, read
from dispatch.tools import trees

Array = NDArray[Any]
Flat = Callable[[list[Tensor]], list[Tensor]]

_DIRECTIONS = 2
# After a failure, an input up to this size is searched for its worst element.
_SEARCHED = 256


class GradcheckError(AssertionError):
    """A derivative disagrees with finite differences."""


@dataclass
class _Input:
    name: str
    point: Array
    device: Device


def _is_inexact(leaf: Any) -> bool:
    return isinstance(leaf, Tensor | numpy.ndarray) and leaf.dtype.kind in "fc"


def _widened(name: str, leaf: Any) -> _Input:
    is_tensor = isinstance(leaf, Tensor)
    point = (read(leaf) if is_tensor else leaf).astype(numpy.promote_types(leaf.dtype, "f8"))
    return _Input(name, point, device_of(leaf) if is_tensor else get_device(None))


def _private(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return ROLES.convert(leaf, leaf.layout.compact()) if leaf.ndim else leaf
    return leaf.copy("K") if isinstance(leaf, numpy.ndarray) else leaf


def _flattened(fn: Callable[..., Any], args: Sequence[Any]) -> tuple[Flat, list[_Input]]:
    """`fn` as a function from its differentiable inputs to its results and what it wrote to."""
    leaves, rebuild = trees.flatten(tuple(args))
    places = [k for k, leaf in enumerate(leaves) if isinstance(leaf, Tensor) and edge_of(leaf)]
    places = places or [k for k, leaf in enumerate(leaves) if _is_inexact(leaf)]
    if not places:
        raise TypeError("gradcheck: no argument is a floating or complex tensor or array")

    def flat(inputs: list[Tensor]) -> list[Tensor]:
        passed = [_private(leaf) for leaf in leaves]
        for place, tensor in zip(places, inputs, strict=True):
            passed[place] = ROLES.convert(tensor, tensor.layout)
        before = [(each, _origin(each)) for each in passed if isinstance(each, Tensor)]
        results = trees.flatten(fn(*rebuild(passed)))[0]
        results += [each for each, origin in before if _origin(each) is not origin]
        results = [each for each in results if isinstance(each, Tensor) and _is_inexact(each)]
        if not results:
            raise TypeError("gradcheck: the function gave no floating or complex tensor")
        return results

    return flat, [_widened(f"input {place}", leaves[place]) for place in places]


def _origin(tensor: Tensor) -> Any:
    return edge.node if (edge := edge_of(tensor)) else None


def _pullback(fn: Flat, count: int) -> Flat:
    """From the inputs of `fn` and a weight for each of its results, the inputs' gradients."""

    def pulled(tensors: list[Tensor]) -> list[Tensor]:
        inputs = tensors[:count]
        return gradients(fn(inputs), inputs, tensors[count:], create_graph=True)

    return pulled


def _leaves(inputs: list[_Input]) -> list[Tensor]:
    return [make_leaf(from_array(each.point, each.device, False)) for each in inputs]


def _noise(rng: numpy.random.Generator, like: Any) -> Array:
    noise = rng.standard_normal((2, *like.shape))
    return numpy.asarray(noise[0] + 1j * noise[1] if like.dtype.kind == "c" else noise[0])


def _inner(left: Array, right: Array) -> float:
    return float(numpy.vdot(left, right).real)


class _Comparison:
    """The gradient of a randomly weighted sum of the results, found in both ways."""

    def __init__(
        self, fn: Flat, inputs: list[_Input], eps: float, rng: numpy.random.Generator
    ) -> None:
        self.fn, self.inputs, self.eps = fn, inputs, eps
        leaves = _leaves(inputs)
        results = fn(leaves)
        self.weights = [
            _Input(f"the gradient of result {k}", _noise(rng, each), device_of(each))
            for k, each in enumerate(results)
        ]
        seeds = [from_array(each.point, each.device, False) for each in self.weights]
        self.gradients = [read(each) for each in gradients(results, leaves, seeds)]

    def _moved(self, place: int, step: Array) -> list[Array]:
        inputs, chosen = list(self.inputs), self.inputs[place]
        inputs[place] = _Input(chosen.name, chosen.point.copy("K"), chosen.device)
        inputs[place].point += step
        return [read(each) for each in self.fn(_leaves(inputs))]

    def slopes(self, place: int, direction: Array) -> tuple[float, float]:
        """The slope along a direction: by backward, and by finite differences."""
        ahead, behind = (self._moved(place, sign * self.eps * direction) for sign in (1, -1))
        rise = sum(
            _inner(weight.point, numpy.where(high == low, 0, high - low))
            for weight, high, low in zip(self.weights, ahead, behind, strict=True)
        )
        return _inner(self.gradients[place], direction), rise / (2 * self.eps)

    def worst_element(self, place: int) -> str:
        point, found = self.inputs[place].point, []
        for index in numpy.ndindex(point.shape):
            for unit in (1, 1j) if point.dtype.kind == "c" else (1,):
                direction = numpy.zeros_like(point)
                direction[index] = unit
                got = (self.gradients[place][index] * unit.conjugate()).real
                wanted = self.slopes(place, direction)[1]
                where = f"{'the imaginary part of ' * (unit != 1)}element {index}"
                found.append(
                    (numpy.nan_to_num(abs(got - wanted), nan=numpy.inf), where, got, wanted)
                )
        _, where, got, wanted = max(found)
        return f"at {where}, backward gives {got:.8g} and finite differences give {wanted:.8g}"


def gradcheck(
    fn: Callable[..., Any],
    args: Any,
    *,
    order: int = 1,
    eps: float = 1e-6,
    rtol: float = 1e-5,
    atol: float = 1e-7,
    seed: int = 0,
) -> bool:
    """Check the derivatives of `fn(*args)` up to `order`. Returns True or raises GradcheckError.

    The inputs are the tensors in `args` that require a gradient or, if none does, every floating
    or complex tensor and array. `fn` gets double-precision copies of them, and one that it writes
    to counts as a result. Slopes are compared along random directions, so size is no obstacle.
    """
    if order < 1 or not eps > 0:
        raise ValueError(f"gradcheck: order and eps must be positive, got {order} and {eps}")
    rng = numpy.random.default_rng(seed)
    with enable_grad(), numpy.errstate(all="ignore"):
        flat, inputs = _flattened(fn, args if isinstance(args, tuple | list) else (args,))
        for level in range(1, order + 1):
            comparison = _Comparison(flat, inputs, eps, rng)
            for place, each in enumerate(inputs):
                # Along a random direction the slope is about this large, unless by chance.
                typical = float(numpy.linalg.norm(comparison.gradients[place].ravel()))
                for _ in range(_DIRECTIONS):
                    got, wanted = comparison.slopes(place, _noise(rng, each.point))
                    if numpy.isfinite(got) and abs(got - wanted) <= atol + rtol * typical:
                        continue
                    detail = (
                        comparison.worst_element(place)
                        if 0 < each.point.size <= _SEARCHED
                        else f"along a random direction, backward gives {got:.8g} and finite "
                        f"differences give {wanted:.8g}"
                    )
                    raise GradcheckError(
                        f"gradcheck: the derivative of order {level} with respect to "
                        f"{each.name} is wrong: {detail}"
                    )
            flat, inputs = _pullback(flat, len(inputs)), inputs + comparison.weights
    return True
