"""`opcheck`: whether an operator's schema, rules and kernels agree, for one call."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy

from dispatch import registry
from dispatch.autograd import GradcheckError, LostGradientError, enable_grad, gradcheck, no_grad
from dispatch.autograd.node import cut, edge_of
from dispatch.autograd.recording import Recording
from dispatch.data.aliasing import root_of
from dispatch.kernels.backends import ArrayKernel
from dispatch.kernels.functions import CompositeKernel
from dispatch.kernels.results import split_results
from dispatch.keys import BACKENDS, DispatchKey, DispatchKeySet
from dispatch.library import Library
from dispatch.operators import Operator, call_arranged
from dispatch.state import exclude, include
from dispatch.storage import allocate, get_device
from dispatch.tensor import (
    Tensor,
    base_view_of,
    device_of,
    from_array,
    make_view,
    read,
    region_of,
    snapshot,
    wrap,
)
from dispatch.tools import trees
from dispatch.transforms.looping import stacked
from dispatch.transforms.mapping import vmap
from dispatch.transforms.products import jvp

Args = tuple[Any, ...]

_OPTIONAL_KEYS = (
    DispatchKey.InplaceOrView,
    DispatchKey.Functionalize,
    DispatchKey.Autograd,
    DispatchKey.Fusion,
)
# The relative size of the step away from a point that may have no derivative.
_NUDGE = 1e-3
_MOST_SAMPLES = 8


class OpcheckError(AssertionError):
    """An operator does not do what its schema or one of its rules says."""


def _mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, rebuild = trees.flatten(tree)
    return rebuild([function(leaf) if isinstance(leaf, Tensor) else leaf for leaf in leaves])


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in trees.flatten(tree)[0] if isinstance(leaf, Tensor)]


def _difference(got: Any, wanted: Any) -> str | None:
    """How two results differ by more than rounding, if they do."""
    got, wanted = (trees.flatten(_mapped(read, each))[0] for each in (got, wanted))
    if len(got) != len(wanted):
        return f"{len(got)} results against {len(wanted)}"
    for first, second in zip(got, wanted, strict=True):
        first, second = numpy.asarray(first), numpy.asarray(second)
        if (first.shape, first.dtype) != (second.shape, second.dtype):
            return f"{first.dtype}{list(first.shape)} against {second.dtype}{list(second.shape)}"
        same = first == second
        if first.dtype.kind in "fc":
            tolerance = float(numpy.finfo(first.dtype).eps) ** 0.6
            size = float(abs(second[numpy.isfinite(second)]).max(initial=0))
            same = numpy.isclose(first, second, tolerance, tolerance * min(size, 1), True)
        if not same.all():
            index = tuple(numpy.argwhere(~same)[0].tolist())
            return f"{first[index]} against {second[index]} at {index}"
    return None


def _bound(op: Operator, args: Args, kwargs: Mapping[str, Any]) -> tuple[Args, DispatchKey]:
    """The arguments as kernels get them, and the back end that they select."""

    class Caught(BaseException):
        pass

    def catch(_: Operator, keys: DispatchKeySet, /, *given: Any, **named: Any) -> None:
        raise Caught((*given, *named.values()), next(key for key in BACKENDS if key in keys))

    with Library("opcheck") as library:
        key = library.define_key(f"Opcheck{id(library)}")
        library.fallback(key, catch)
        try:
            with include(key):
                op(*args, **kwargs)
        except Caught as caught:
            return caught.args[0], caught.args[1]
    raise AssertionError("the highest key sees every call")


def _through_pure(op: Operator, args: Args) -> None:
    assert op.pure
    args[op.target].copy_(call_arranged(op.pure, args[: len(op.pure.schema.arguments)]))


class _Checks:
    """Each check lists what it finds. All of them work on copies of the arguments."""

    def __init__(self, op: Operator, args: Args, backend: DispatchKey) -> None:
        self.op, self.args, self.backend = op, args, backend
        self.kernel = registry.kernel_for(op, backend)
        self.composite = registry.kernel_for(op, DispatchKey.Composite)

    def copies(self) -> Args:
        """Each view is one of a copy of its base, so that it keeps its strides and its aliases."""
        bases: dict[int, Tensor] = {}

        def copy(tensor: Tensor) -> Tensor:
            base = base_view_of(tensor)
            if id(base) not in bases:
                bases[id(base)] = cut(base)
            copied = bases[id(base)]
            return (
                copied
                if tensor is base
                else make_view(copied, tensor.layout, region_of(tensor).offset)
            )

        args: Args = _mapped(copy, self.args)
        return args

    def outcome(self, run: Callable[[Operator, Args], Any] = call_arranged) -> Any:
        """The results of a call, and the arguments that it may have written to."""
        args = self.copies()
        marked = zip(self.op.schema.arguments, args, strict=True)
        return run(self.op, args), [arg for argument, arg in marked if argument.is_written]

    def _against_schema(
        self, args: Args, result: Any, to_host: Callable[[Any], Any], shares: Callable[..., bool]
    ) -> list[str]:
        schema, found = self.op.schema, []

        def arrays(tree: Any) -> list[Any]:
            return [leaf for leaf in trees.flatten(tree)[0] if hasattr(leaf, "strides")]

        for argument, before, after in zip(schema.arguments, self.args, args, strict=True):
            pairs = zip(arrays(before), arrays(after), strict=True)
            if argument.type != "Tensor" or argument.is_written:
                continue
            if any(read(old).tobytes() != to_host(new).tobytes() for old, new in pairs):
                found.append(f"writes to {argument.name!r}, which is not marked Tensor(a!)")
        if result is None:
            return found
        results = list(zip(schema.returns, split_results(self.op, result), strict=True))
        for number, (declared, each) in enumerate(results):
            sources = [
                argument
                for argument, arg in zip(schema.arguments, args, strict=True)
                if any(shares(a, b) for a in arrays(arg) for b in arrays(each))
            ]
            found += [
                f"returns an alias of {source.name!r} as result {number}, which is not marked so"
                for source in sources
                if not declared.alias or source.alias != declared.alias
            ]
            has_elements = any(array.size and array.ndim for array in arrays(each))
            if declared.alias and has_elements and not sources and not self.op.inverse:
                way_out = "" if declared.is_written else ", and has no inverse="
                found.append(f"returns a copy as result {number}, marked {declared}{way_out}")
        return found

    def _silent_writes(self) -> list[str]:
        """A write that changes no value shows only in a real call, where arrays are read-only."""
        try:
            self.outcome()
        except ValueError as error:
            if "read-only" not in str(error):
                raise
            return ["writes to an argument that is not marked Tensor(a!)"]
        return []

    def schema(self) -> list[str]:
        """Run the kernels themselves, with nothing to stop or repair what they do."""
        found = []
        if isinstance(self.kernel, ArrayKernel) and not (self.kernel.stock and self.op.pointwise):
            device = next(
                map(device_of, _tensors(self.args)), get_device(self.backend.name.lower())
            )
            xp = device.namespace
            arrays = _mapped(lambda each: xp.array(read(each)), self.args)
            result = self.kernel.run(self.op, device, arrays)
            found += self._against_schema(
                arrays,
                result,
                lambda array: array if xp is numpy else array.get(),
                lambda a, b: isinstance(b, xp.ndarray) and bool(xp.may_share_memory(a, b)),
            )
            found = found or self._silent_writes()
        if isinstance(self.composite, CompositeKernel):
            args = _mapped(cut, self.args)
            result = self.composite.run(self.op, args)
            found += self._against_schema(args, result, read, lambda a, b: root_of(b) is root_of(a))
        return [f"its kernel {each}" for each in found]

    def meta(self) -> list[str]:
        if not registry.has_kernel(self.op.pure or self.op, DispatchKey.Meta):
            return []
        device = get_device("meta")
        marked = zip(self.op.schema.arguments, self.args, strict=True)
        args = tuple(device.name if argument.type == "Device" else arg for argument, arg in marked)
        args = _mapped(lambda each: wrap(allocate(device, each.layout.compact())), args)
        real = self.outcome()[0]
        try:
            predicted = call_arranged(self.op, args)
        except Exception as error:
            return [f"its meta rule raises {error!r}, though its kernel runs"]
        got, wanted = (
            [f"{each.dtype}{list(each.shape)}" for each in _tensors(results)]
            for results in (predicted, real)
        )
        return [] if got == wanted else [f"its meta rule gives {got}, but its kernel {wanted}"]

    def kernels(self) -> list[str]:
        """An operator's definitions against each other."""
        op, found = self.op, []
        others: dict[str, Callable[[Operator, Args], Any]] = {}
        if self.kernel is None:
            return []
        if isinstance(self.composite, CompositeKernel):
            others["composite kernel"] = self.composite.run
        if op.pointwise:
            on_arrays = op.pointwise.expression.kernel()
            others["expression"] = lambda _, args: on_arrays(*_mapped(read, args))
        elif op.pure:
            others["pure form"] = _through_pure
        with exclude(DispatchKey.Functionalize):
            own = self.outcome()
        for name, run in others.items():
            result, written = self.outcome(run)
            if difference := _difference((own[0] if result is None else result, written), own):
                found.append(f"its {name} and its kernel disagree: {difference}")
        return found

    def keys(self) -> list[str]:
        usual, found = self.outcome(), []
        if difference := _difference(self.outcome(), usual):
            return [f"two calls give different results: {difference}"]
        for key in _OPTIONAL_KEYS:
            with exclude(key):
                if difference := _difference(self.outcome(), usual):
                    found.append(f"the result changes with {key.name} excluded: {difference}")
        return found

    def inverse(self) -> list[str]:
        op = self.op
        if op.inverse is None or len(op.schema.returns) != 1 or op.schema.returns[0].is_list:
            return []
        base, *rest = self.copies()

        def view_of(tensor: Any) -> Any:
            return cut(call_arranged(op, (tensor, *rest)))

        def restored(view: Tensor) -> Any:
            assert op.inverse
            target = cut(base)
            result = op.inverse(target, cut(view), *rest)
            return target if result is None else result

        if difference := _difference(restored(view_of(base)), base):
            return [f"its inverse changes the base when the view is unchanged: {difference}"]
        values = read(base)
        changed = numpy.where(values == 1, 0, values + 1).astype(values.dtype)
        other = view_of(from_array(changed, device_of(base), False))
        if difference := _difference(view_of(restored(other)), other):
            return [f"its inverse does not put a new value of the view in the base: {difference}"]
        return []

    def derivative(self) -> list[str]:
        leaves, rebuild = trees.flatten(self.args)
        if not any(each.dtype.kind in "fc" for each in _tensors(self.outcome())):
            return []
        inexact = {
            place: leaf
            for place, leaf in enumerate(leaves)
            if isinstance(leaf, Tensor) and leaf.dtype.kind in "fc"
        }
        widened = list(leaves)
        for place, leaf in inexact.items():
            values = read(leaf).astype(numpy.promote_types(leaf.dtype, float))
            widened[place] = from_array(values, device_of(leaf), False)
        found = []
        for place, leaf in inexact.items():

            def call(x: Tensor, place: int = place) -> Any:
                passed = _mapped(cut, widened)
                passed[place] = x
                args = rebuild(passed)
                return call_arranged(self.op, args), _tensors(args) if self.op.is_mutable else None

            try:
                _gradcheck_near(call, widened[place])
            except GradcheckError as error:
                detail = str(error).partition("is wrong: ")[2]
                found.append(f"its derivative for {self._name_of(place)!r} is wrong: {detail}")
            except NotImplementedError as error:
                if edge_of(leaf):
                    found.append(f"{self._name_of(place)!r} requires a gradient, but {error}")
        return found

    def _of_tensors(self) -> tuple[Callable[..., list[Tensor]], list[Tensor]]:
        """The call as a function of its tensors, which gives its results and what it wrote."""
        leaves, rebuild = trees.flatten(self.args)
        places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]

        def call(*tensors: Tensor) -> list[Tensor]:
            given = dict(zip(places, map(snapshot, tensors), strict=True))
            args = rebuild([given.get(place, leaf) for place, leaf in enumerate(leaves)])
            return _tensors([call_arranged(self.op, args), args if self.op.is_mutable else ()])

        return call, [cut(leaves[place]) for place in places]

    def _declares(self, rule: str) -> bool:
        forms = (self.op, self.op.pure, self.op.scatter, self.op.functional)
        return any(getattr(form, rule, None) is not None for form in forms)

    def batching(self) -> list[str]:
        """Without a rule of its own an operator goes by its kind, or by that very loop."""
        if not any(map(self._declares, ("batching", "pointwise", "reduction"))):
            return []
        call, tensors = self._of_tensors()
        everything = range(len(tensors))
        for chosen in dict.fromkeys([tuple(everything), *[(k,) for k in everything]]):
            # As many samples as an axis is long hide a misplaced axis from the shapes.
            for count in sorted(
                {2, *[n for x in tensors for n in x.shape if 1 < n <= _MOST_SAMPLES]}
            ):
                rows = [
                    [_varied(x, number) if k in chosen else x for k, x in enumerate(tensors)]
                    for number in range(count)
                ]
                wanted = [stacked(each) for each in zip(*[call(*row) for row in rows], strict=True)]
                given = [
                    stacked([row[k] for row in rows]) if k in chosen else x
                    for k, x in enumerate(tensors)
                ]
                names = ", ".join(self._name_of_tensor(k) for k in chosen)
                try:
                    got = vmap(call, [0 if k in chosen else None for k in everything])(*given)
                except Exception as error:
                    return [f"its batching raises {error!r} over {names}"]
                if difference := _difference(got, wanted):
                    return [f"its batching over {names} is not what a loop gives: {difference}"]
        return []

    def forward(self) -> list[str]:
        call, tensors = self._of_tensors()
        moving = [k for k, each in enumerate(tensors) if each.dtype.kind in "fc"]
        if not moving or not (self._declares("derivative") or self._declares("linear")):
            return []

        def inexact(*given: Tensor) -> list[Tensor]:
            passed = dict(zip(moving, given, strict=True))
            results = call(*[passed.get(k, each) for k, each in enumerate(tensors)])
            return [each for each in results if each.dtype.kind in "fc"]

        points = [tensors[k] for k in moving]
        directions = [_varied(each, 3) for each in points]
        try:
            with enable_grad():
                recording = Recording("opcheck", inexact, points)
                wanted = recording.transposed()(directions)
        except (NotImplementedError, numpy.linalg.LinAlgError):
            # Backward has no derivative for some argument or some result.
            return []
        except LostGradientError as error:
            return [f"forward mode cannot differentiate its derivative: {error}"]
        difference = _difference(jvp(inexact, points, directions)[1], wanted)
        return [f"its tangent is not what its derivative gives: {difference}"] if difference else []

    def _name_of_tensor(self, number: int) -> str:
        leaves = trees.flatten(self.args)[0]
        return self._name_of([k for k, x in enumerate(leaves) if isinstance(x, Tensor)][number])

    def _name_of(self, place: int) -> str:
        marked = zip(self.op.schema.arguments, self.args, strict=True)
        return [argument.name for argument, arg in marked for _ in trees.flatten(arg)[0]][place]


def _varied(x: Tensor, number: int) -> Tensor:
    """Another sample, which keeps signs, symmetry and indices, and so stays in the domain."""
    if x.dtype.kind not in "fc":
        return x
    varied: Tensor = from_array(read(x) * x.dtype.type(1 - number / 16), device_of(x), False)
    return varied


def _gradcheck_near(call: Callable[[Tensor], Any], x: Tensor) -> None:
    """A sample often lies on a kink, such as 0 for `relu`; a wrong rule is wrong beside it too."""
    try:
        gradcheck(call, (x,))
    except GradcheckError:
        values = read(x)
        steps = numpy.random.default_rng(0).uniform(_NUDGE / 2, _NUDGE, values.shape)
        gradcheck(call, (from_array(values + steps * (1 + abs(values)), device_of(x), False),))


CHECKS = ("schema", "kernels", "keys", "meta", "inverse", "derivative", "batching", "forward")


def opcheck(
    op: Operator | str,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    checks: Collection[str] = CHECKS,
) -> None:
    """Call `op` in every way on copies of the arguments, and raise OpcheckError on what differs.

    The checks are: what the kernel writes and aliases against the "schema"; its "kernels" and
    expression against each other; the result with each of the "keys" excluded; "meta" against real
    shapes and dtypes; the "inverse" of a view; the "derivative" against finite differences; its
    "batching" against a loop over samples; and "forward" mode against backward.
    """
    op = registry.as_operator(op)
    if isinstance(checks, str) or not set(checks) <= set(CHECKS):
        raise ValueError(f"opcheck: checks must be a list of {CHECKS}, got {checks!r}")
    given = tuple(args) if isinstance(args, tuple | list) else (args,)
    bound, backend = _bound(op, given, kwargs or {})
    if backend is DispatchKey.Meta:
        raise ValueError(f"opcheck: {op.name} needs arguments with values, not meta tensors")
    checker = _Checks(op, bound, backend)
    with no_grad(), numpy.errstate(all="ignore"):
        # Later checks assume what the earlier ones test.
        for name in CHECKS:
            if name in checks and (found := getattr(checker, name)()):
                raise OpcheckError(f"opcheck: {op.name}: {'; '.join(found)}")
