"""The root finders of `scipy.optimize`, in `args` and in whatever the function closes over."""

from __future__ import annotations

import functools
from typing import Any

import numpy
from scipy import optimize

from dispatch.autograd import no_grad
from dispatch.autograd.node import cut
from dispatch.levels import open_stack
from dispatch.tools.trees import mapped
from ops._core import above
from ops._core.convert import as_tensor, asarray, unboxed
from ops._elementwise import chain
from ops._matrices import lapack
from ops._scipy.border import NUMBERS, Function, form, has_derivative, is_live, run_in_scipy
from ops._scipy.implicit import as_root, values_alone
from ops._scipy.operators import LONGEST_LINE, arguments_of, inexact
from ops._scipy.samples import for_each_sample, picked

# No solver that has converged is further than this from its root, unless it was asked to be.
_ROUGH = 1e-3
# The solvers' estimates of the Jacobian. The residual that they give is zero for any parameters.
_ESTIMATES = ("cov_x", "fjac", "jac", "r")


def _searched(routine: Function, named: dict[str, Any], args: tuple[Any, ...]) -> tuple[Any, bool]:
    """SciPy's result, and whether the function has a derivative in anything."""
    is_seen, are_live = has_derivative(args), is_live(args)

    def quiet(function: Function, extra: tuple[Any, ...]) -> Function:
        def call(*given: Any) -> Any:
            nonlocal is_seen
            # Under `vmap`, this spares the function from running for the whole batch.
            result = function(*given, *(mapped(picked, extra) if are_live else extra))
            if isinstance(result, NUMBERS) or not has_derivative(result):
                return result
            is_seen = True
            return values_alone(result)

        return call

    args, given = values_alone(args), values_alone(named) if has_derivative(named) else dict(named)
    for key, each in named.items():
        if callable(each):
            given[key] = quiet(each, () if key == "callback" else args)
    return for_each_sample(lambda: run_in_scipy(routine, **given)), is_seen


def _if_found(x: Any, residual: Function, solve: Function, tolerance: float) -> Any:
    """`x` as a root. Backward raises if a step of Newton's would still move it far. The solvers'
    own verdicts will not do: some give none, and some report failure at a root."""
    with no_grad():
        value = as_tensor(residual(x))
        is_lost = ~(abs(solve(value)) <= tolerance * (1 + abs(x)))
    reason = "backward: the solver did not reach a root, so its result has no known derivative"
    return lapack.refusing(as_root(x, residual, solve), is_lost, reason, 1)


def _each_alone(x: Any, residual: Function, tolerance: float) -> Any:
    """Each element is the root of an equation of its own."""
    with no_grad():
        slope = above.ops.jvp(residual, (x,), (numpy.ones(x.shape, x.dtype),))[1]

    def solve(value: Any) -> Any:
        # Where the slope is zero, the root keeps its value.
        return chain(value, 1 / slope).reshape(x.shape)

    return unboxed(_if_found(x, residual, solve, tolerance))


def _together(x: Any, residual: Function, tolerance: float) -> Any:
    """A complex unknown is two real ones."""
    if x.size > LONGEST_LINE:
        raise NotImplementedError(
            f"a root has a derivative for at most {LONGEST_LINE:,} unknowns, got {x.size:,}"
        )

    def packed(value: Any) -> Any:
        flat = as_tensor(value).ravel()
        if flat.size != x.size:
            raise NotImplementedError(
                f"a root has a derivative only with as many equations as unknowns, got {flat.size} "
                f"for {x.size}"
            )
        return numpy.concatenate([flat.real, flat.imag]) if x.dtype.kind == "c" else flat

    def unpacked(flat: Any) -> Any:
        flat = flat[: x.size] + 1j * flat[x.size :] if x.dtype.kind == "c" else flat
        return flat.reshape(x.shape)

    with no_grad():
        slope = above.ops.jacobian(lambda flat: packed(residual(unpacked(flat))))(packed(x))
    inverse = lapack.inv(slope)
    return _if_found(x, residual, lambda value: unpacked(inverse @ packed(value)), tolerance)


def _solved(routine: Function, name: str, /, *args: Any, **options: Any) -> Any:
    """`name` is that of the routine's function."""
    named = arguments_of(routine, args, options)
    extra = named.pop("args")
    # These two unpack any sequence.
    is_unpacked = isinstance(extra, tuple) or routine in (optimize.newton, optimize.fixed_point)
    extra = tuple(extra) if is_unpacked else (extra,)
    found, is_seen = _searched(routine, named, extra)
    if not is_seen:
        return found
    # With these, the function gives its derivatives too.
    gives_more = any(named.get(key) is True for key in ("jac", "fprime", "fprime2"))

    def residual(x: Any) -> Any:
        value = named[name](unboxed(x), *extra)
        value = asarray(value[0] if gives_more else value)
        return value - x if routine is optimize.fixed_point else value

    is_system = routine in (optimize.root, optimize.fsolve, optimize.fixed_point)
    derived = _together if is_system else _each_alone
    tolerance = max(_ROUGH, *[10 * (named.get(key) or 0) for key in ("tol", "xtol", "rtol")])
    return _with_root(found, lambda x: derived(x, residual, tolerance))


def _with_root(found: Any, derived: Function) -> Any:
    """SciPy's result, with `derived` of its root wherever that stands."""
    holder = next(filter(_is_record, found if isinstance(found, tuple) else [found]), None)
    field = "root" if isinstance(holder, optimize.RootResults) else "x"
    root = derived(inexact(getattr(holder, field) if holder is not None else _first(found)))
    if holder is not None:
        setattr(holder, field, root)
    for part in found if isinstance(found, tuple) else [found]:
        for key in _ESTIMATES if isinstance(part, dict) else ():
            if part.get(key) is not None:
                part[key] = _without_derivative(part[key], root, key)
    if not isinstance(found, tuple):
        return root if holder is None else found
    return getattr(type(found), "_make", tuple)((root, *found[1:]))


def _without_derivative(value: Any, root: Any, name: str) -> Any:
    """It moves with the root in an unknown way. Forward mode cannot tell whether it will be used,
    and so gives it a tangent of NaN where backward raises."""
    zero = (root - cut(root)).real.sum()
    if any(hasattr(level, "tangent") for level in open_stack()):
        return value + chain(zero, numpy.nan)
    reason = f"backward: {name} is the solver's estimate, and has no derivative; use .detach()"
    return value + lapack.refusing(zero, asarray(True), reason, 1)


def _is_record(item: Any) -> bool:
    return isinstance(item, optimize.RootResults | optimize.OptimizeResult)


def _first(found: Any) -> Any:
    return found[0] if isinstance(found, tuple) else found


for _name, _routines in {
    "f": "bisect brenth brentq ridder root_scalar toms748",
    "func": "fixed_point fsolve newton",
    "fun": "root",
}.items():
    for _routine in [getattr(optimize, each) for each in _routines.split()]:
        form(_routine, always=True)(functools.partial(_solved, _routine, _name))
