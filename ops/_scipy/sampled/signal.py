"""The convolutions, filters and resamplers of `scipy.signal`."""

from __future__ import annotations

import functools
from typing import Any

import numpy
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import signal

from dispatch import Layout, Operator
from ops._core.base import Tensor
from ops._core.convert import as_tensor
from ops._matrices.products import conjugated
from ops._numpy.padding import pad
from ops._primitives.index_kernels import along
from ops._scipy.border import Function, constant, form, is_live
from ops._scipy.operators import Array, by_trial, define, inexact, linear, resized
from ops._scipy.sampled import ndimage
from ops._scipy.sampled.convolution import convolution, convolved, turned

Sections = list[tuple[Any, Any]]


# Convolutions


@form(signal.convolve)
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    routine = functools.partial(signal.convolve, mode=mode, method=method)
    return convolution(as_tensor(in1), as_tensor(in2), routine, None)


@form(signal.correlate)
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return convolve(in1, turned(as_tensor(in2)), mode, method)


def _by_transform(
    routine: Function, in1: Any, in2: Any, mode: str = "full", axes: Any = None
) -> Any:
    in1, in2 = as_tensor(in1), as_tensor(in2)
    axes = None if axes is None else normalize_axis_tuple(axes, in1.ndim)
    return convolution(in1, in2, functools.partial(routine, mode=mode, axes=axes), axes)


def _planar(
    is_turned: bool, in1: Any, in2: Any, mode: str = "full", boundary: str = "fill",
    fillvalue: Any = 0,
) -> Any:  # fmt: skip
    in1, in2 = as_tensor(in1), turned(as_tensor(in2)) if is_turned else as_tensor(in2)
    edges = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}.get(boundary)
    if not (edges and in1.ndim == in2.ndim == 2 and mode in ("full", "same", "valid")):
        return NotImplemented
    if mode != "valid":
        halves = [(size // 2, (size - 1) // 2)[:: -1 if is_turned else 1] for size in in2.shape]
        widths = halves if mode == "same" else [(size - 1, size - 1) for size in in2.shape]
        in1 = in1.astype(numpy.result_type(in1.dtype, in2.dtype), copy=False)
        in1 = pad(
            in1, widths, edges, **{"constant_values": fillvalue} if boundary == "fill" else {}
        )
    return convolution(in1, in2, functools.partial(signal.convolve2d, mode="valid"), None)


for _routine in (signal.fftconvolve, signal.oaconvolve):
    form(_routine)(functools.partial(_by_transform, _routine))
form(signal.convolve2d)(functools.partial(_planar, False))
form(signal.correlate2d)(functools.partial(_planar, True))


# Recursive filters, along the last axis


def _backward(b: Any, a: Tensor, grad: Tensor) -> Any:
    return _filter(b, conjugated(a), grad[..., ::-1])[..., ::-1]


def _by_taps(grad: Tensor, a: Tensor, x: Tensor, taps: Layout) -> Any:
    """For each delay, the sum of `x`, so delayed, times the gradient before the feedback."""
    delayed = pad(conjugated(x), {-1: (taps.size - 1, 0)})
    inner = _backward(numpy.ones(1, a.dtype), a, grad)
    return convolved(delayed, numpy.flip(inner), "valid").ravel()[::-1]


_filter: Operator = define(
    "lfilter(Tensor b, Tensor a, Tensor x) -> Tensor",
    signal.lfilter,
    linear="b, x",
    batching=lambda batched, *args: NotImplemented if any(batched[:2]) else _filter(*args),
    derivative={
        "b": lambda grad, a, x, b_layout: _by_taps(grad, a, x, b_layout),
        "a": lambda grad, a, out, a_layout: -_by_taps(grad, a, out, a_layout),
        "x": lambda grad, b, a: _backward(conjugated(b), a, grad),
    },
)


def _from_state(b: Tensor, a: Tensor, x: Tensor, state: Tensor) -> tuple[Any, Any]:
    """The state acts as an input to the feedback alone, and what is yet to act is the next."""
    order, size = max(len(a), len(b)) - 1, x.shape[-1]
    if state.ndim != x.ndim or state.shape[-1] != order:
        raise ValueError(f"zi must have {x.ndim} axes and {order} delays, got shape {state.shape}")
    y = _filter(b, a, x) + _filter(a[:1], a, resized(state, size, -1))

    def still_to_act(taps: Tensor, past: Tensor) -> Any:
        recent = past[..., -order:]
        taps = resized(taps, order + 1, 0)[(None,) * (past.ndim - 1)]
        return convolved(recent, taps, "full")[..., recent.shape[-1] :]

    rest = resized(state[..., size:], order, -1)
    return y, rest + (still_to_act(b, x) - still_to_act(a, y)) / a[0]


def _taps(*coefficients: Any) -> Any:
    return tuple(numpy.atleast_1d(inexact(each)) for each in coefficients)


@form(signal.lfilter)
def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    (b, a), x = _taps(b, a), inexact(x).swapaxes(axis, -1)
    if zi is None:
        return _filter(b, a, x).swapaxes(axis, -1)
    results = _from_state(b, a, x, inexact(zi).swapaxes(axis, -1))
    return tuple(each.swapaxes(axis, -1) for each in results)


def _sections(sos: Any) -> Sections:
    table = numpy.atleast_2d(inexact(sos))
    if table.ndim != 2 or table.shape[1] != 6:
        raise ValueError(f"sos must have shape (sections, 6), got {table.shape}")
    return [(row[:3], row[3:]) for row in table]


@form(signal.sosfilt)
def sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    states = []
    for place, (b, a) in enumerate(_sections(sos)):
        if zi is None:
            x = lfilter(b, a, x, axis)
        else:
            x, state = lfilter(b, a, x, axis, zi[place])
            states.append(state)
    return x if zi is None else (x, numpy.stack(states))


def _there_and_back(sections: Sections, x: Any, axis: int, padtype: Any, width: int) -> Any:
    x, width = inexact(x).swapaxes(axis, -1), width if padtype else 0
    if padtype not in ("odd", "even", "constant", None):
        raise ValueError(f"padtype must be 'odd', 'even', 'constant' or None, got {padtype!r}")
    if x.shape[-1] <= width:
        raise ValueError(f"the signal must be longer than padlen, {width}, got {x.shape[-1]}")
    options = {"reflect_type": padtype} if padtype in ("odd", "even") else {}
    x = pad(x, {-1: width}, "reflect" if options else "edge", **options)
    for _ in range(2):
        # It starts as if the first sample had always been the input.
        level, x = x[..., :1], x - x[..., :1]
        for b, a in sections:
            level, x = level * (b.sum() / a.sum()), _filter(b, a, x)
        x = (x + level)[..., ::-1]
    return x[..., width : x.shape[-1] - width].swapaxes(axis, -1)


@form(signal.filtfilt)
def filtfilt(
    b: Any, a: Any, x: Any, axis: int = -1, padtype: Any = "odd", padlen: Any = None,
    method: str = "pad", irlen: Any = None,
) -> Any:  # fmt: skip
    if method != "pad":
        return NotImplemented
    taps = _taps(b, a)
    width = 3 * max(map(len, taps)) if padlen is None else padlen
    return _there_and_back([taps], x, axis, padtype, width)


@form(signal.sosfiltfilt)
def sosfiltfilt(sos: Any, x: Any, axis: int = -1, padtype: Any = "odd", padlen: Any = None) -> Any:
    sections = _sections(sos)
    if padlen is None:
        unused = min(
            sum(int(taps[2] == 0) for taps in side) for side in zip(*sections, strict=True)
        )
        padlen = 3 * (2 * len(sections) + 1 - unused)
    return _there_and_back(sections, x, axis, padtype, padlen)


# Other linear routines


@form(signal.savgol_filter)
def savgol_filter(
    x: Any, window_length: int, polyorder: int, deriv: int = 0, delta: float = 1.0,
    axis: int = -1, mode: str = "interp", cval: float = 0.0,
) -> Any:  # fmt: skip
    x, design = inexact(x).swapaxes(axis, -1), constant((window_length, polyorder, deriv, delta))
    edges = "constant" if mode == "interp" else mode
    y = ndimage.convolve1d(x, signal.savgol_coeffs(*design), -1, None, edges, cval)
    if mode == "interp" and (half := design[0] // 2):
        first, last = (
            by_trial(signal.savgol_filter, each, *design)
            for each in (x[..., : design[0]], x[..., -design[0] :])
        )
        y = numpy.concatenate([first[..., :half], y[..., half:-half], last[..., -half:]], -1)
    return y.swapaxes(axis, -1)


@form(signal.detrend)
def detrend(
    data: Any, axis: int = -1, type: str = "linear", bp: Any = 0, overwrite_data: bool = False
) -> Any:
    """A projection, and so its own adjoint."""
    routine = functools.partial(signal.detrend, axis=axis, type=type, bp=constant(bp))
    return linear(inexact(data), routine, routine)


@form(signal.hilbert)
def hilbert(x: Any, N: Any = None, axis: int = -1) -> Any:
    """A real weight for each frequency, and so its own adjoint."""
    x, routine = inexact(x), functools.partial(signal.hilbert, axis=axis)
    x = x if N is None else resized(x, N, axis)
    return linear(x, routine, lambda grad: routine(grad.real) + 1j * routine(grad.imag))


@form(signal.upfirdn)
def upfirdn(
    h: Any,
    x: Any,
    up: int = 1,
    down: int = 1,
    axis: int = -1,
    mode: str = "constant",
    cval: Any = 0,
) -> Any:
    if mode != "constant" or cval != 0 or min(up, down) < 1:
        return NotImplemented
    x = inexact(x).swapaxes(axis, -1)
    spread = pad(x[..., None], {-1: (0, up - 1)}).reshape(*x.shape[:-1], -1)
    spread, taps = spread[..., : (x.shape[-1] - 1) * up + 1], inexact(h)[(None,) * (x.ndim - 1)]
    return convolved(spread, taps, "full")[..., ::down].swapaxes(axis, -1)


@form(signal.resample_poly)
def resample_poly(x: Any, up: int, down: int, axis: int = 0, *args: Any, **options: Any) -> Any:
    if args or options:
        is_linear = options.get("padtype") not in ("median", "minimum", "maximum")
        if args[1:] or options.get("cval") or not is_linear:
            return NotImplemented
        return by_trial(signal.resample_poly, x, up, down, axis, *args, **options)
    x, (up, down) = inexact(x), constant((up, down))
    kept = along(axis % x.ndim, slice(x.shape[axis]))
    return linear(
        x,
        lambda x: signal.resample_poly(x, up, down, axis),
        # The filter is symmetric, and the same in both directions.
        lambda grad: signal.resample_poly(grad, down, up, axis)[kept] * float(up / down),
    )


@form(signal.resample)
def resample(
    x: Any, num: int, t: Any = None, axis: int = 0, window: Any = None, domain: str = "time"
) -> Any:
    if t is not None or domain != "time" or is_live(window):
        return NotImplemented
    if window is not None:
        return by_trial(signal.resample, x, num, None, axis, window)
    x, num = inexact(x).swapaxes(axis, -1), int(num)
    size, shorter = x.shape[-1], min(x.shape[-1], num)

    def with_highest(short: Array, gain: float) -> Any:
        """Going up splits the highest frequency in two, and going down adds the two."""
        wave = numpy.resize(numpy.array([1, -1], short.dtype), shorter)
        is_split = shorter % 2 == 0 and size != num
        return short + (short * wave).mean(-1, keepdims=True) * wave * ((gain - 1) * is_split)

    def adjoint(grad: Array) -> Any:
        back = signal.resample(with_highest(grad, 2) if num < size else grad, size, axis=-1)
        return (back if num < size else with_highest(back, 0.5)) * (num / size)

    return linear(x, lambda x: signal.resample(x, num, axis=-1), adjoint).swapaxes(axis, -1)


@form(signal.decimate)
def decimate(
    x: Any, q: int, n: Any = None, ftype: Any = "iir", axis: int = -1, zero_phase: bool = True
) -> Any:
    if ftype != "iir":
        return by_trial(signal.decimate, x, q, n, ftype, axis, zero_phase)
    x = inexact(x)
    sos = signal.cheby1(8 if n is None else n, 0.05, 0.8 / q, output="sos").astype(x.dtype)
    smooth = (sosfiltfilt if zero_phase else sosfilt)(sos, x, axis)
    return smooth[along(axis % x.ndim, slice(None, None, q))]
