"""Functions with derivatives of their own, and `stop_gradient`.

Such a function runs on arguments that have no derivatives, so it may call anything.
"""

from __future__ import annotations

import contextlib
import inspect
import operator
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any

import numpy

from dispatch.autograd import escapes
from dispatch.autograd.functional import Transformed
from dispatch.autograd.node import zeros
from dispatch.autograd.recording import Recording
from dispatch.data.scalars import as_numbers
from dispatch.kernels.transforming import is_batched, plain_tensor
from dispatch.reads.kinds import is_trusted
from dispatch.tensor import Tensor, device_of, freeze, read
from dispatch.tools import draws, trees
from dispatch.tools.user_calls import call_for_user
from dispatch.tools.watch import watcher
from dispatch.transforms.attaching import (
    Template,
    Tensors,
    attach,
    detached,
    is_data,
    is_floating,
    varies,
)
from dispatch.transforms.dual import Dual
from dispatch.transforms.looping import deepest_level
from dispatch.transforms.products import is_inexact, matched, vector_for
from dispatch.transforms.retrying import or_looped

_CONSTANTS = (type(None), Number, str, bytes, slice, type, numpy.ndarray, numpy.bool, numpy.dtype)


def stop_gradient(x: Any) -> Any:
    """`x`, which may be a tree, as read-only snapshots with no gradient and no tangent."""
    leaves, structure = trees.flatten(x, deep=True)
    return structure(map(_stopped, leaves, structure.paths("x")))


def _stopped(leaf: Any, name: str) -> Any:
    if isinstance(leaf, numpy.ndarray):
        leaf = leaf.copy("K")
        leaf.flags.writeable = False
    elif not isinstance(leaf, Tensor) and any(map(varies, trees.hidden_in(leaf))):
        raise TypeError(
            f"stop_gradient: cannot reach the tensors in {name}, a {type(leaf).__name__}; keep "
            "them in a dataclass or in a class that ops.tree.register knows"
        )
    return as_numbers(detached(leaf))


class _Custom(Transformed):
    def __init__(self, fn: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        super().__init__(fn, nondiff_argnums)
        self._fixed = sorted(map(operator.index, nondiff_argnums))

    def _run(self, function: Callable[..., Any], *args: Any) -> Any:
        """A function that NumPy or SciPy computes is run for one sample at a time."""
        return or_looped(lambda *each: call_for_user(function, each, {}), args, self._name, True)

    def _in_order(self, args: Any, kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """With the defaults of a user's function. Rules for NumPy's want no `out` or `dtype`."""
        function, by_name = self.__wrapped__, {*kwargs}
        if not is_trusted(getattr(function, "__module__", None)):
            # One that is written in C may not say what it takes.
            with contextlib.suppress(ValueError):
                bound = inspect.signature(function).bind(*args, **kwargs)
                bound.apply_defaults()
                args, by_name = bound.args, by_name & {*bound.kwargs}
        if by_name:
            raise TypeError(f"{self._name}: its rules take every argument by position")
        return tuple(args)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        args = self._in_order(args, kwargs)
        if not any(map(varies, trees.flatten(args, deep=True)[0])):
            return self._run(self.__wrapped__, *args)
        fixed = [args[place] for place in self._fixed]
        if any(map(varies, trees.flatten(fixed, deep=True)[0])):
            raise escapes.lost_gradient(f"{self._name}: an argument in nondiff_argnums has one")
        if (tracer := watcher()) and not tracer.is_for_export:
            tracer.give_up("it calls a function with a custom derivative")
        free = tuple(arg for place, arg in enumerate(args) if place not in self._fixed)
        return self._differentiated(fixed, Template(free, is_data, keeps_numbers=True))

    def _merged(self, fixed: list[Any], free: Any) -> list[Any]:
        args = list(free)
        for place, arg in zip(self._fixed, fixed, strict=True):
            args.insert(place, arg)
        return args

    def _differentiated(self, fixed: list[Any], arguments: Template) -> Any:
        raise NotImplementedError

    def _missing(self, method: str) -> Exception:
        return TypeError(f"{self._name}: {self.__wrapped__!r} has no rule yet; call .{method}")

    def __reduce__(self) -> Any:
        found = super().__reduce__()
        rules = {name: x for name, x in vars(self).items() if name in ("_rules", "_rule")}
        return found if isinstance(found, str) else (*found, rules)


class custom_vjp(_Custom):
    """A function whose gradient is given by `defvjp`. The arguments that `nondiff_argnums` names
    are settings, and come first to the backward rule."""

    _name = "custom_vjp"
    _rules: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def defvjp(self, forward: Callable[..., Any], backward: Callable[..., Any]) -> custom_vjp:
        """`forward(*args)` gives the result and what to save. `backward(saved, gradient)` gives a
        tuple with each argument's gradient, or None for zeros."""
        if not (callable(forward) and callable(backward)):
            raise TypeError("defvjp: expected two functions")
        self._rules = forward, backward
        return self

    def _differentiated(self, fixed: list[Any], arguments: Template) -> Any:
        if self._rules is None:
            raise self._missing("defvjp")
        (forward, backward), inputs = self._rules, arguments.taken()

        def run_forward(fixed: list[Any], tensors: Tensors) -> tuple[Template, Template]:
            found = self._run(forward, *self._merged(fixed, arguments.filled(tensors)))
            if not isinstance(found, tuple | list) or len(found) != 2:
                raise TypeError("custom_vjp: the forward rule must return (result, saved)")
            return Template(found[0], is_floating), Template(found[1], is_data, keeps_numbers=True)

        constants, states = [*map(detached, inputs)], draws.States()
        with draws.recorded(states):
            results, saved = run_forward(fixed, constants)
        settings, count_saved = _settings(fixed), len(saved.places)
        arguments.keep_arrays()
        saved.keep_arrays()
        # For higher orders, what was saved must depend on the inputs. Often it is one, or a result.
        known = [*constants, *results.tensors]
        sources = [next((k for k, y in enumerate(known) if y is x), None) for x in saved.tensors]
        # An object, such as a pullback, may hide tensors, which no level can then hand to the rule.
        hides = not all(isinstance(leaf, _CONSTANTS) for leaf in saved.leaves)
        hides_samples = hides and any(map(is_batched, [*inputs, *settings.tensors]))

        def rule(grad: Tensors, inputs: Tensors, tensors: Tensors, out: Tensors) -> Tensors:
            fixed, tensors = settings.filled(tensors[count_saved:]), tensors[:count_saved]
            kept, is_higher = saved, any(map(varies, inputs))
            if hides_samples or (is_higher and (hides or None in sources)):
                with draws.replayed(states):
                    again, kept = run_forward(fixed, inputs)
                first, second = [*out, *tensors], [*again.tensors, *kept.tensors]
                _check_repeated("custom_vjp: the forward rule, run again,", first, second)
                tensors = kept.tensors
            elif is_higher:
                tensors = [(*inputs, *out)[source] for source in sources]  # type: ignore[index]
            found = self._run(backward, *fixed, kept.filled(tensors), results.filled(grad, False))
            count = len(arguments.structure.children)
            if not isinstance(found, tuple | list) or len(found) != count:
                raise TypeError(
                    f"custom_vjp: the backward rule must return a tuple of {count}, with a "
                    f"gradient or None for each argument; got {found!r:.60}"
                )
            entries = matched("custom_vjp", arguments.structure, found, "gradients")
            return [
                _gradient(*entries[place], like) if is_inexact(like) else None
                for place, like in zip(arguments.places, inputs, strict=True)
            ]

        held = [*saved.taken(), *settings.taken()]
        return results.filled(attach(results.taken(), inputs, held, rule))


def _settings(fixed: list[Any]) -> Template:
    """For backward, which gets their tensors with those that were saved."""
    settings = Template(fixed, lambda leaf: isinstance(leaf, Tensor))
    settings.keep_arrays()
    return settings


def _check_repeated(what: str, first: Tensors, again: Tensors) -> None:
    if len(first) != len(again) or not all(map(_agree, first, again)):
        raise escapes.LostGradientError(
            f"{what} gave other values than the call did; pass as arguments what it draws, and "
            "whatever it reads that changes before backward"
        )


def _agree(first: Any, again: Any) -> bool:
    """Up to rounding, since one of the runs may have been batched."""
    if first.shape != again.shape:
        return False
    if first.device == "meta":
        return True
    first, again = detached(first), detached(again)
    differs = (first != again) & ((first == first) | (again == again))
    if not read(plain_tensor(differs.any())).any():
        return True
    if not (is_inexact(first) and is_inexact(again)):
        return False
    sizes = abs(read(plain_tensor(first)))
    eps = max(numpy.finfo(each.dtype).eps for each in (first, again))
    slack = eps**0.5 * sizes.max(initial=0, where=sizes < numpy.inf)
    with numpy.errstate(all="ignore"):
        return not read(plain_tensor(differs & ~(abs(first - again) <= slack))).any()


def _gradient(name: str, given: Any, like: Tensor) -> Any:
    if isinstance(given, int | float) and given == 0:
        return None
    return vector_for("custom_vjp", name, given, like)


class custom_jvp(_Custom):
    """A function whose derivatives, forward and backward, are given by `defjvp`. The arguments that
    `nondiff_argnums` names are settings, and come first to the rule."""

    _name = "custom_jvp"
    _rule: Callable[..., Any] | None = None

    def defjvp(self, rule: Callable[..., Any]) -> Any:
        """`rule(primals, tangents)` gives the result and its tangent, which must be linear in
        `tangents`. This returns the function, and so is a decorator too."""
        if not callable(rule):
            raise TypeError(f"defjvp: expected a function, got a {type(rule).__name__}")
        self._rule = rule
        return self

    def _differentiated(self, fixed: list[Any], arguments: Template) -> Any:
        if (user_rule := self._rule) is None:
            raise self._missing("defjvp")
        inputs = arguments.taken()

        def pushed(fixed: Any, primals: Tensors, tangents: Tensors) -> tuple[Template, list[Any]]:
            given = arguments.filled(primals), arguments.filled(tangents, False)
            found = self._run(user_rule, *fixed, *given)
            if not isinstance(found, tuple | list) or len(found) != 2:
                raise TypeError("custom_jvp: the rule must return (result, tangent)")
            results = Template(found[0], is_floating)
            entries = matched("custom_jvp", results.structure, found[1], "its tangent")
            return results, [
                _or_zeros(vector_for("custom_jvp", *entries[place], like), like)
                for place, like in zip(results.places, results.tensors, strict=True)
            ]

        level = deepest_level(inputs)
        if isinstance(level, Dual):
            tangents = [_or_zeros(level.tangent(each), each) for each in inputs]
            results, found = pushed(fixed, [freeze(level.primal(x)) for x in inputs], tangents)
            # The function may close over a value of a level that was opened later.
            deepest = deepest_level([results.tensors, found])
            if deepest is None or deepest.depth <= level.depth:
                pairs = zip(results.taken(), found, strict=True)
                return results.filled([_paired(level, *pair) for pair in pairs])

        def rule(grad: Tensors, inputs: Tensors, saved: Tensors, out: Tensors) -> Tensors:
            places = [place for place, each in enumerate(inputs) if is_inexact(each)]
            blanks = [_or_zeros(None, each) for each in inputs]

            def linear(*moving: Tensor) -> list[Any]:
                given = dict(zip(places, moving, strict=True))
                tangents = [given.get(place, blank) for place, blank in enumerate(blanks)]
                with draws.replayed(states):
                    again, found = pushed(settings.filled(saved), inputs, tangents)
                _check_repeated("custom_jvp: the rule, run in backward,", out, again.tensors)
                return found

            call = Recording("custom_jvp", linear, [blanks[place] for place in places])
            found = dict(zip(places, call.pull(grad, is_last=True), strict=True))
            return [found.get(place) for place in range(len(inputs))]

        constants, states = arguments.filled([*map(detached, inputs)]), draws.States()
        with draws.recorded(states):
            result = self._run(self.__wrapped__, *self._merged(fixed, constants))
        results = Template(result, is_floating)
        settings = _settings(fixed)
        arguments.keep_arrays()
        return results.filled(attach(results.taken(), inputs, settings.taken(), rule))


def _or_zeros(tangent: Any, like: Tensor) -> Any:
    return zeros(like.layout, device_of(like)) if tangent is None else tangent


def _paired(level: Dual, result: Tensor, tangent: Any) -> Any:
    """The result has a tangent already if the function closes over something that has one."""
    own, tangent = level.tangent(result), level.primal(tangent)
    return level.pair(level.primal(result), tangent if own is None else tangent + own)
