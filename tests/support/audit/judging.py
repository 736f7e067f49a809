"""Runs one case in NumPy and in ops, and says how they differ."""

import functools
import re
import warnings

import numpy

import ops
from tests.support.audit import forms
from tests.support.audit.cases import names_in
from tests.support.samples import leaves

_VALUES = (ops.Tensor, numpy.ndarray, numpy.generic)
_ARRAYS = (ops.Tensor, numpy.ndarray)
_ERRORS = (
    numpy.exceptions.AxisError, numpy.linalg.LinAlgError, OverflowError, ZeroDivisionError,
    TypeError, ValueError, IndexError,
)  # fmt: skip
# NumPy stumbles over some arguments without meaning to refuse them, as over a list for its `.ndim`.
_STUMBLES = re.compile(
    "index out of range|has no attribute|is not iterable|has no len|unsized|to unpack|"
    "not subscriptable|unsupported operand|not supported between|iteration over a 0-d|"
    "is not callable|too many indices for array|invalid index to scalar|unhashable"
)
_UNWRITTEN = ("empty", "empty_like", "ndarray")
# These leave the gradient behind by design.
_READS = ("ndarray.item", "ndarray.tolist")
_LARGEST = 40_000


class Disagreement(AssertionError):
    """Its arguments are the aspect, such as "dtype", and the details."""


def _require(holds, aspect, details):
    if not holds:
        raise Disagreement(aspect, details() if callable(details) else details)


def _assign(x, key, value):
    x[key] = value
    return x


@functools.lru_cache(maxsize=64)
def _compiled(source):
    return compile(source, "<case>", "eval")


class Run:
    """One evaluation of a case. `make` gives the base of each array, by name."""

    def __init__(self, case, np, make, like=None):
        self.inputs, self.error, self.results = {}, None, []
        for name in names_in(case.source):
            shapes = case.forms_of(name)
            x = forms.values(name, case.n, shapes)
            self.inputs[name] = forms.laid_out(x, shapes, functools.partial(make, name))
        self.given = dict(self.inputs)

        def output(dtype=None, *shapes, extra=(), place=0):
            """An `out` that fits what the call gives without one."""
            model = numpy.asarray(like[place])
            x = numpy.full(extra + model.shape, 3, dtype or model.dtype)
            x = forms.laid_out(x, shapes * bool(x.ndim), functools.partial(make, "out"))
            self.inputs[f"out{place}"] = x
            return x

        def outputs(*args):
            return tuple(output(*args, place=place) for place in range(len(like)))

        names = {"np": np, "n": case.n, "output": output, "outputs": outputs, "assign": _assign}
        try:
            with numpy.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                self.whole = eval(_compiled(case.source), names | self.inputs)
                self.results = leaves(self.whole)
        except Exception as error:
            self.error = error


def _same(name, base):
    return base


def _tensor(name, base):
    return ops.array(base)


def _host(x):
    return numpy.array(x.detach() if isinstance(x, ops.Tensor) else x)


def _precision(case, items):
    """The relative error of the narrowest floats that the case may compute in."""
    dtypes = [each.dtype for each in items if isinstance(each, _VALUES)]
    dtypes += map(numpy.dtype, re.findall(r"'([fc]\d+)'", case.source))
    narrow = [numpy.finfo(each).eps for each in dtypes if each.kind in "fc"]
    return float(max(narrow, default=0))


def _compare_values(got, want, precision, label):
    if got.tobytes() == want.tobytes():
        return

    def details():
        return f"{label}: {got.ravel()[wrong.ravel()][:4]} for {want.ravel()[wrong.ravel()][:4]}"

    wrong = numpy.asarray(got != want)
    if want.dtype.kind in "fc":
        with numpy.errstate(all="ignore"):
            wide = want.astype(numpy.result_type(want, float))
            allowed = precision * abs(wide[numpy.isfinite(wide)]).max(initial=1)
            wrong = wrong & ~(numpy.isnan(got) & numpy.isnan(want))
            if want.dtype.kind == "c":
                # Which part of a complex number is NaN, and which infinite, varies within NumPy.
                wrong &= numpy.isfinite(got) | numpy.isfinite(want)
            wrong = numpy.asarray(wrong & ~(abs(got - wide) <= allowed))
    _require(not wrong.any(), "value", details)


def _order(x):
    moving = [axis for axis, size in enumerate(x.shape) if size > 1]
    axes = sorted(moving, key=lambda axis: -abs(x.strides[axis])) if x.size else []
    return axes, "C" * x.flags.c_contiguous + "F" * x.flags.f_contiguous


def _compare(case, got, want, precision, label, bases):
    if not isinstance(want, numpy.ndarray | numpy.generic):
        if isinstance(want, float | complex) and type(got) is type(want):
            return _compare_values(numpy.array(got), numpy.array(want), precision, label)
        is_same = type(got) is type(want) and got == want
        return _require(is_same, "type", lambda: f"{label}: {got!r} for {want!r}")
    _require(isinstance(got, _VALUES), "type", f"{label}: a {type(got).__name__} for an array")
    _require(got.shape == want.shape, "shape", f"{label}: {got.shape} for {want.shape}")
    _require(got.dtype == want.dtype, "dtype", lambda: f"{label}: {got.dtype} for {want.dtype}")
    if case.call.name not in _UNWRITTEN:
        _compare_values(_host(got), numpy.asarray(want), precision, label)
    is_scalar = isinstance(want, numpy.generic)
    _require(ops.isscalar(got) == is_scalar, "scalar", f"{label}: NumPy's is a {type(want)}")
    if not is_scalar:
        ours, theirs = _order(got), _order(want)
        if want.base is not None and not any(want.base is x for x in bases) and not theirs[1]:
            # Every other element, say, of memory that nothing else can reach.
            ours, theirs = ours[0], theirs[0]
        _require(ours == theirs, "order", lambda: f"{label}: {ours} for {theirs}")


def _compare_aliases(ours, theirs):
    for place, (got, want) in enumerate(zip(ours.results, theirs.results, strict=True)):
        if not (isinstance(got, ops.Tensor) and isinstance(want, numpy.ndarray) and want.size):
            continue
        for name, x in ours.inputs.items():
            if isinstance(x, _ARRAYS):
                array = theirs.inputs[name]
                shares = numpy.may_share_memory(want, array)
                details = f"result {place} should {'' if shares else 'not '}be a view of {name}"
                _require(ops.may_share_memory(got, x) == shares, "view", details)
                if name.startswith("out"):
                    _require((got is x) == (want is array), "view", "the result should be out")
        # Writing to a view that overlaps itself is refused.
        if 0 not in want.strides and all(type(x) is ops.Tensor for x in ours.inputs.values()):
            wanted = want.flags.writeable
            _require(got.flags.writeable == wanted, "writeable", f"result {place}: not {wanted}")


def _compare_errors(case, ours, theirs, before):
    got, want = ours.error, theirs.error
    if _STUMBLES.search(str(want)):
        return
    _require(got is not None, "accepted", lambda: f"NumPy raises {want!r}")
    kind = next((each for each in _ERRORS if isinstance(want, each)), Exception)
    # Of several faults, either side may find any first.
    if case.variations < 2:
        _require(isinstance(got, kind), "exception", lambda: f"{got!r} for {want!r}")
    for name, x in ours.given.items():
        if isinstance(x, _ARRAYS) and case.call.callee:
            is_kept = _host(x).tobytes() == before(name).tobytes()
            _require(is_kept, "write", f"the call failed, but wrote to {name}")


class Trial:
    """A case, and what NumPy makes of it."""

    def __init__(self, case):
        self.case, self.like, self.is_void = case, None, False
        if "output" in case.source:
            plain = Run(case.without("out", "where", "casting"), numpy, _same)
            self.like = plain.results
            self.is_void = not self.like or not isinstance(self.like[0], _VALUES)
        self.theirs = theirs = Run(case, numpy, _same, self.like)
        self.is_void |= any(x.size > _LARGEST for x in theirs.results if _is_value(x))
        # Some of NumPy's functions stop at 32 dimensions, or need one more than they are given.
        self.is_void |= theirs.error is not None and "deep" in theirs.inputs
        # What a tensor cannot hold is not audited here.
        self.is_void |= any(x.dtype.kind not in "biufc" for x in theirs.results if _is_value(x))

    def _before(self, name):
        shapes = self.case.forms_of(name)
        return forms.laid_out(forms.values(name, self.case.n, shapes), shapes, lambda x: x)

    def check(self, np):
        """`np` is ops, or NumPy itself, which is given tensors."""
        case, theirs = self.case, self.theirs
        ours = Run(case, np, _tensor, self.like)
        if theirs.error is not None:
            return _compare_errors(case, ours, theirs, self._before)
        _require(ours.error is None, "refused", lambda: repr(ours.error))
        _require(len(ours.results) == len(theirs.results), "type", "another number of results")
        if isinstance(theirs.whole, list | tuple):
            fields = [getattr(run.whole, "_fields", type(run.whole)) for run in (ours, theirs)]
            _require(fields[0] == fields[1], "type", f"{fields[0]} for {fields[1]}")
        eps = _precision(case, [*theirs.results, *theirs.inputs.values()])
        bases = [getattr(x, "base", None) for x in theirs.inputs.values()]
        bases += theirs.inputs.values()
        # NumPy adds halves in order, in their own precision.
        precision = eps * (8 + case.n / 4 if eps > 1e-4 else 64 + case.n / 4) or 1e-14
        for place, (got, want) in enumerate(zip(ours.results, theirs.results, strict=True)):
            _compare(case, got, want, precision, f"result {place}", bases)
        for name, want in theirs.inputs.items():
            if isinstance(want, numpy.ndarray) and "overwrite_input" not in case.arguments:
                got = _host(ours.inputs[name])
                _require(got.shape == want.shape, "shape", f"{name} has shape {got.shape}")
                _compare_values(got, want, precision, f"{name} afterwards")
        _compare_aliases(ours, theirs)

    def has_slope(self):
        case, theirs = self.case, self.theirs
        is_plain = all(form in (*forms.LAYOUTS, "c16") for _, form in case.forms)
        return (
            theirs.error is None
            and is_plain
            and case.n <= forms.SMALL
            and case.call.name not in (*_UNWRITTEN, *_READS)
            and "overwrite_input" not in case.arguments
            and any(_is_double(x) and x.size for x in theirs.given.values())
            and any(map(_is_inexact, [*theirs.results, *theirs.inputs.values()]))
        )

    def check_gradient(self, np):
        """The derivative along one random direction, of one random sum of all that the call
        gives and writes. Every input moves, so a gradient that is missing shows."""
        case, rng, inputs, steps = self.case, numpy.random.default_rng(1), {}, {}

        def tracked(name, base):
            if name == "out" or not _is_double(base):
                return ops.array(base)
            inputs[name], steps[name] = ops.array(base, requires_grad=True), _noise(rng, base)
            return inputs[name].copy()

        def outcome(run):
            return [*run.results, *run.inputs.values()]

        ours, middle = Run(case, np, tracked, self.like), outcome(self.theirs)
        _require(ours.error is None, "no gradient", lambda: repr(ours.error))
        eps = _precision(case, middle)
        if eps > 1e-4:
            return
        for got, want in zip(ours.results, self.theirs.results, strict=True):
            if _is_value(want):
                _compare_values(_host(got), numpy.asarray(want), 64 * eps, "with a gradient")
        size, tolerance = (1e-6, 1e-4) if eps < 1e-10 else (1e-3, 2e-2)
        up, down = (
            Run(case, numpy, lambda k, x, by=by: x + by * steps[k] if k in steps else x, self.like)
            for by in (size, -size)
        )
        if up.error or down.error or len(up.results) != len(down.results):
            return
        loss, want, scale = 0, 0, 0
        for got, here, above, below in zip(
            outcome(ours), middle, outcome(up), outcome(down), strict=True
        ):
            if not _is_inexact(here) or not numpy.shape(above) == numpy.shape(below) == numpy.shape(
                here
            ):
                continue
            here, above, below = (
                numpy.asarray(each) + numpy.float64(0) for each in (here, above, below)
            )
            with numpy.errstate(all="ignore"):
                slope, bend = (above - below) / (2 * size), (above - 2 * here + below) / size
                # Differences say nothing at a jump, a kink or a pole.
                is_smooth = abs(bend) < 10 * tolerance * (0.1 + abs(slope))
                is_smooth &= abs(slope) * size < 0.05
            weights = numpy.where(is_smooth, _noise(rng, here), 0)
            terms = (numpy.where(is_smooth, slope, 0) * weights).real
            want, scale = want + terms.sum(), scale + numpy.square(terms).sum()
            if getattr(got, "requires_grad", False):
                loss = loss + (ops.where(is_smooth, got, 0) * weights).real.sum()
        try:
            if getattr(loss, "requires_grad", False):
                loss.backward()
        except Exception as error:
            raise Disagreement("no gradient", repr(error)) from error
        got = sum(
            numpy.vdot(_host(x.grad), steps[name]).real
            for name, x in inputs.items()
            if x.grad is not None
        )
        _require(abs(got - want) <= tolerance * (0.1 + scale**0.5), "gradient", f"{got} for {want}")


def _noise(rng, like):
    """Numbers of either sign, none of them near zero."""
    parts = rng.uniform(-0.5, 0.5, (2, like.size))
    real, imaginary = parts + numpy.copysign(0.5, parts)
    return (real + 1j * imaginary if like.dtype.kind == "c" else real).reshape(like.shape)


def _is_value(x):
    return isinstance(x, numpy.ndarray | numpy.generic)


def _is_double(x):
    return _is_value(x) and x.dtype.char in "dD"


def _is_inexact(x):
    return isinstance(x, float | complex) or (_is_value(x) and x.dtype.kind in "fc")
