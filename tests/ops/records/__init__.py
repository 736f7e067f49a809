"""One record for each operator. Every module here has a list, `RECORDS`, and all are collected.

    Record(
        "cumsum",
        reference=lambda x, axis: x.cumsum(axis, x.dtype),
        samples=lambda make: [(make(make.n, 3), 0), (make(2, make.n).T, 1), (make(0), 0)],
        bad=[(ValueError, (numpy.ones(3), 5))],
        ulps=16,
        cancels=True,
    )

In-place, `out=` and functional forms are tested through the record of their source.
"""

import functools
import importlib
import pkgutil
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy

import dispatch
import ops  # noqa: F401
from tests.support.points import Point

BOOL = ("bool",)
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
FLOATS = ("float16", "float32", "float64")
COMPLEX = ("complex64", "complex128")
REAL = BOOL + INTEGERS + FLOATS
ALL = REAL + COMPLEX


class Maker:
    """Makes the seeded arrays of a sample.

    `n` is 3, or with `large` a length above the size that Fusion runs at once. `smooth` is set for
    finite differences: leave out ties, infinities and other points with no derivative.
    """

    def __init__(self, dtype, large=False, smooth=False, seed=0):
        self.dtype = numpy.dtype(dtype)
        self.large, self.smooth = large, smooth
        self.n = 531 if large else 3
        self.rng = numpy.random.default_rng(seed)

    def __call__(self, *shape, low=-3, high=3, dtype=None):
        dtype = numpy.dtype(dtype or self.dtype)
        if dtype.kind == "b":
            return numpy.asarray(self.rng.random(shape) < 0.5)
        if dtype.kind in "iu":
            low = max(int(low), 0) if dtype.kind == "u" else int(low)
            return numpy.asarray(self.rng.integers(low, int(high), shape, dtype, endpoint=True))
        values = self.rng.uniform(low, high, shape)
        if dtype.kind == "c":
            values = values + 1j * self.rng.uniform(low, high, shape)
        return numpy.asarray(values, dtype)

    def special(self):
        """The dtype's awkward values."""
        if self.dtype.kind == "b":
            return numpy.array([False, True])
        if self.dtype.kind in "iu":
            limits = numpy.iinfo(self.dtype)
            values = [0, 1, 2, limits.bits - 1, limits.bits, limits.max - 1, limits.max]
            signed = [-1, -2, limits.min + 1, limits.min] * (self.dtype.kind == "i")
            return numpy.array(values + signed, self.dtype)
        if self.dtype.kind == "c":
            parts = [0.0, -1.0, numpy.inf, numpy.nan]
            values = [complex(real, imag) for real in parts for imag in parts]
            return numpy.array([*values, complex(-4, -0.0), complex(-0.0, 2)], self.dtype)
        limits = numpy.finfo(self.dtype)
        sizes = [0, limits.smallest_subnormal, limits.tiny, 0.5, 1, 2.5, 100, limits.max, numpy.inf]
        sizes = numpy.array(sizes, self.dtype)
        return numpy.array([*sizes, *-sizes, numpy.nan], self.dtype)


@dataclass(frozen=True)
class Record:
    # The operator, in `ops` unless the name has a namespace.
    name: str
    # Takes a sample and gives what the operator should. For a mutating one, it writes likewise.
    reference: Callable
    # From a Maker, tuples of all the operator's arguments, with NumPy arrays for the tensors.
    # Where the reference raises for a sample, the operator must raise the same.
    samples: Callable[[Maker], Iterable[tuple]]
    dtypes: Sequence[str] = ALL
    # Pairs of an exception and the arguments that must raise it.
    bad: Sequence[tuple[type, tuple]] = ()
    # The allowed error in floating results, in units of the last place. 0 asks for equal bits.
    ulps: float = 0
    # Whether the error is relative to the largest result, as in a sum, rather than to each one.
    cancels: bool = False
    # Whether the result's strides are the reference's too.
    strides: bool = False
    # False if the result's shape depends on values.
    meta: bool = True
    # False if backward is meant to raise. Integer and boolean results need no mention.
    differentiable: bool = True
    # Zeros, ties and the like, at which derivatives go wrong. See tests/support/points.py.
    points: Sequence[Point] = ()

    @property
    def op(self):
        return dispatch.get_op(self.name if "::" in self.name else f"ops::{self.name}")

    def make(self, dtype, large=False, smooth=False):
        maker = Maker(dtype, large, smooth, zlib.crc32(self.name.encode()))
        return list(self.samples(maker))


@functools.cache
def all_records():
    modules = [f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__)]
    return [record for name in modules for record in importlib.import_module(name).RECORDS]
