"""The arrays that a call may name, and the other forms that each can take."""

import functools

import numpy

import ops
from tests.support import calls

SMALL = 4
SIZES = (0, 1, 40, 1100)
DTYPES = ("f2", "f4", "c8", "c16", "i1", "u1", "i8", "u8", "bool")
CONTENTS = ("nan", "infinite", "ties")
LAYOUTS = ("fortran", "rolled", "reversed", "strided", "broadcast")
TYPES = ("list", "ndarray")
KINDS = (CONTENTS, DTYPES, LAYOUTS, TYPES)
_SPECIALS = {
    "nan": (numpy.nan, None, None, numpy.nan, None, None, numpy.nan, None, None, numpy.nan),
    "infinite": (numpy.inf, None, None, None, -numpy.inf, None, numpy.inf),
    "ties": (0.0, 1.0, -0.0, 1.0, 0.5, -1.0, 2.5),
}


@functools.cache
def arrays(n):
    """Those of `calls`, and some that particular functions need."""
    found = {name: x[:, :n] if name == "t" else x for name, x in calls.arrays(max(n, 3)).items()}
    found |= {name: found[name][:n] for name in "abvwzfhiksc"}
    rng = numpy.random.default_rng(3)
    return found | {
        "p": found["m"] + found["m"].T,
        "ms": found["m"] + rng.uniform(-1, 1, (2, 3, 3)),
        "rising": numpy.cumsum(found["w"]) - 2,
        "deep": rng.uniform(-2, 2, (2, *[1] * 62, 3)),
    }


NAMES = frozenset(arrays(SMALL))


def _with_specials(x, specials):
    x = x.copy()
    if x.dtype.kind in "fc":
        flat = x.reshape(-1)
        for place, special in enumerate(specials):
            if special is not None:
                flat[place :: len(specials)] = special
    return x


def _in_dtype(x, dtype):
    dtype = numpy.dtype(dtype)
    if x.dtype.kind not in "fc":
        return x.astype(dtype)
    if dtype.kind == "c":
        return (x + 0.5j * numpy.cos(5 * numpy.nan_to_num(x.real, posinf=1, neginf=1))).astype(
            dtype
        )
    if dtype.kind == "f":
        return x.real.astype(dtype)
    # Bytes are large enough for their sums and differences to overflow.
    whole = numpy.nan_to_num(x.real, posinf=2, neginf=-2) * (60 if dtype.char in "bB" else 2)
    return (abs(whole) if dtype.kind == "u" else whole).astype(int).astype(dtype)


def values(name, n, forms):
    x = arrays(n)[name]
    for form in forms:
        if form in CONTENTS:
            x = _with_specials(x, _SPECIALS[form])
    for form in forms:
        if form in DTYPES:
            x = _in_dtype(x, form)
    return x


def _stored(x, layout):
    """A base, and the function that views it as `x`."""
    if layout == "fortran":
        return x.T, lambda base: base.T
    if layout == "rolled":
        return numpy.moveaxis(x, 0, -1), lambda base: base.transpose(-1, *range(x.ndim - 1))
    if layout == "reversed":
        return x[::-1].T, lambda base: base.T[::-1]
    if layout == "strided":
        return x.repeat(2, -1), lambda base: base[..., ::2]
    if layout == "broadcast":
        return x[:1], lambda base: (ops if type(base) is ops.Tensor else numpy).broadcast_to(
            base, x.shape
        )
    return x, lambda base: base


def laid_out(x, forms, make):
    """`x` in the layout and type that the forms ask for. `make` turns an array into a base."""
    layouts = [form for form in forms if form in LAYOUTS]
    base, view = _stored(x, next(iter(layouts), None))
    base = numpy.array(base, order="C")
    if "list" in forms:
        return view(base).tolist()
    return view(base if "ndarray" in forms else make(base))
