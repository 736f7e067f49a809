"""Where CuPy 14's functions do not give NumPy's results, as functions on NumPy's arrays.

Each is taken from CuPy's source or from what its libraries leave undefined. The stand-in calls
these in place of NumPy's, so that keyfuse cannot lean on a kindness that a GPU would not show.
"""

import cupyx
import numpy


def flushed(x):
    """CuPy compiles its kernels with -ftz=true."""
    if x.dtype != "f4":
        return x
    return numpy.where(abs(x) < numpy.finfo("f4").tiny, x * 0, x)


def astype(x, dtype, order="K", copy=True):
    if x.dtype.kind == "f" and numpy.dtype(dtype).kind in "iu":
        limits = numpy.iinfo(dtype)
        x = numpy.nan_to_num(x.astype(numpy.longdouble)).clip(limits.min, limits.max)
    return (x if x.dtype == dtype else flushed(x)).astype(dtype, order, copy=copy)


def arange(start, stop=None, step=1, dtype=None):
    start, stop = (0, start) if stop is None else (start, stop)
    kind = numpy.dtype(dtype or type(start + stop + step)).type
    positions = numpy.arange(numpy.ceil((stop - start) / step)).astype(kind)
    return kind(start) + positions * kind(step)


def _position(function):
    def find(x, axis):
        """Any of several NaNs may be found; here it is the last."""
        last_nan = x.shape[axis] - 1 - numpy.flip(x != x, axis).argmax(axis)
        return numpy.where((x != x).any(axis), last_nan, function(flushed(x), axis))

    return find


def argsort(x, axis=-1, kind=None):
    """A vector goes through a radix sort."""
    assert x.size, "nothing says that Thrust is given an empty array safely"
    if x.ndim > 1 or x.dtype not in ("f4", "f8"):
        return x.argsort(axis, "stable")
    return numpy.lexsort([x, ~(numpy.isnan(x) & numpy.signbit(x))])


def searchsorted(ordered, x, side):
    """Any side but "right" is the left. Operands meet in the type that C would choose."""
    kinds = sorted([ordered.dtype, x.dtype], key=lambda t: (t.kind in "fc", t.itemsize, t.kind))
    common = kinds[1] if kinds[1].itemsize >= 4 else numpy.result_type(*kinds)
    ordered, x = (flushed(each.astype(common)) for each in (ordered, x))
    return numpy.asarray(ordered.searchsorted(x, "right" if side == "right" else "left"))


def _scan(ufunc):
    def scan(x, axis=None, dtype=None):
        """In a tree, not from left to right."""
        lines = numpy.moveaxis(flushed(x.ravel() if axis is None else x), axis or 0, 0)
        lines, reach = lines.astype(dtype or ufunc.reduce(x[:0], None).dtype), 1
        while reach < len(lines):
            lines[reach:] = ufunc(lines[reach:], lines[:-reach])
            reach *= 2
        return numpy.moveaxis(lines, 0, axis or 0)

    return scan


def interp(x, knots, values):
    if not x.flags.c_contiguous:
        raise NotImplementedError("x must be in C order")
    return numpy.interp(x, knots, values)


def convolve(a, v, mode):
    """Floats go through Fourier transforms."""
    direct, size = numpy.convolve(a.ravel(), v, mode), a.size + v.size - 1
    if "f" not in a.dtype.kind + v.dtype.kind:
        return direct
    full = numpy.fft.ifft(numpy.fft.fft(a.ravel(), size) * numpy.fft.fft(v, size))
    return full.real[(size - direct.size) // 2 :][: direct.size].astype(direct.dtype)


def matmul(a, b):
    if a.ndim <= 2 and b.ndim <= 2 and (product := a @ b).size == 1 and product.dtype == "f2":
        return (a.ravel() * b.ravel()).sum().reshape(product.shape)
    return a @ b


def rfft(x, *options):
    return numpy.fft.rfft(x.real, *options)


def irfft(x, n, axis, norm):
    own_images = [term for term in (0, n / 2) if term in range(x.shape[axis])]
    assert not x.take(numpy.array(own_images, int), axis).imag.any(), "undefined in cuFFT"
    return numpy.fft.irfft(x, n, axis, norm)


def _lapack(name):
    def compute(a, *rest):
        """Batches must match, and a failure is silent unless `cupyx.errstate` says otherwise."""
        if any(a.shape[:-1] != b.shape[:-1] for b in rest):
            raise ValueError("a must be (..., M, M) and b (..., M, K)")
        try:
            return getattr(numpy.linalg, name)(a, *rest)
        except numpy.linalg.LinAlgError:
            if cupyx.geterr()["linalg"] == "raise":
                raise
            return numpy.full_like([a, *rest][-1], numpy.nan)

    return compute


def _nan_extreme(function):
    return lambda x, *args, **options: function(flushed(x), *args, **options)


QUIRKS = {
    "arange": arange,
    "argsort": argsort,
    "sort": lambda x, axis=-1, kind=None: numpy.take_along_axis(x, argsort(x, axis), axis),
    "searchsorted": searchsorted,
    "nonzero": lambda x: flushed(x).nonzero(),
    "count_nonzero": lambda x: numpy.intp(numpy.count_nonzero(flushed(x))),
    "nanmax": _nan_extreme(numpy.nanmax),
    "nanmin": _nan_extreme(numpy.nanmin),
    "cumsum": _scan(numpy.add),
    "cumprod": _scan(numpy.multiply),
    "interp": interp,
    "convolve": convolve,
    "matmul": matmul,
    "ndarray.astype": astype,
    "ndarray.argmax": _position(numpy.argmax),
    "ndarray.argmin": _position(numpy.argmin),
    "linalg.eig": lambda a: [each + 0j for each in numpy.linalg.eig(a)],
    "fft.rfft": rfft,
    "fft.irfft": irfft,
    **{f"linalg.{name}": _lapack(name) for name in ("solve", "inv", "cholesky")},
}
