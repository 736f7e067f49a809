"""The functions that a door may do without their operators: see direct.pyx and ops/_direct/.

A function belongs here only if that gives its operators' very bits. A test compares the two ways.
Its results must not share memory with each other, as the two of `diag_indices` do.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy

from dispatch.rules.reduction import REDUCERS
from ops._core.direct import Direct, InNumpy, InPlace, Native
from ops._core.spelling import Spelling
from ops._core.versions import NUMPY
from ops._direct import joining, making, matrices, reducing, reshaping, viewing

_KINDS = {
    "opaque": """
        argmax argmin argpartition argsort argwhere bincount cumprod cumsum digitize flatnonzero
        lexsort nonzero partition searchsorted sort take compress extract delete insert repeat
        intersect1d isin setdiff1d union1d unique ravel_multi_index take_along_axis
        arange tril_indices triu_indices tril_indices_from triu_indices_from geomspace
        bartlett blackman hamming hanning kaiser packbits unpackbits tobytes setxor1d
        frexp modf
        convolve correlate interp unwrap accumulate reduceat poly polyadd polymul polysub roots
        cond det eigvals eigvalsh inv lstsq matrix_rank pinv polyfit solve matmul vander""",
    "dense": "dot inner tensordot vdot",
    "choice": "where cholesky",
    "numbers": "array asarray atleast_1d atleast_2d atleast_3d ravel squeeze unravel_index",
    "moderate": """
        c_ r_ append block choose diag diagflat dstack ediff1d indices resize tile tri tril triu
        eye full_like identity
        fft fft2 fftn ifft ifft2 ifftn irfft irfft2 irfftn rfft rfft2 rfftn
        fftfreq fftshift ifftshift""",
    "shaped": "empty full ones zeros",
    "small": """
        all any max median min prod sum trace count_nonzero divmod
        column_stack concatenate hstack roll stack vstack""",
}
# How many of its first arguments NumPy's function would copy if they were read-only.
_UNCOPIED = {
    "argmax": 1, "argmin": 1, "bincount": 2, "convolve": 2, "correlate": 2, "interp": 3,
    "repeat": 2, "take": 2,
}  # fmt: skip
_KIND_OF = {name: kind for kind, names in _KINDS.items() for name in names.split()}
_WRITERS = frozenset({"copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"})
# NumPy's function of this name only calls the method.
_BY_METHOD = frozenset(
    {"all", "any", "argmax", "argmin", "argsort", "cumprod", "cumsum", "max", "min", "prod", "sum"}
)

# What is tried before NumPy.
_NATIVE: dict[str, Direct] = {
    "array": making.Converting(True),
    "asarray": making.Converting(False),
    "asanyarray": making.Converting(False),
    "ascontiguousarray": making.Converting(False, is_contiguous=True),
    "astype": making.Casting(),
    "arange": making.Counting(),
    "linspace": making.Spacing(),
    "flatten": reshaping.Raveling(True),
    "tolist": making.Listing(),
    "full": making.Full(),
    "full_like": making.Full(is_like=True),
    "eye": making.Identity(),
    "identity": making.Identity(),
    **{
        name + suffix: making.Filling(number, bool(suffix))
        for name, number in (("empty", None), ("zeros", 0), ("ones", 1))
        for suffix in ("", "_like")
    },
    **{
        name: joining.Joining(name)
        for name in ("concatenate", "stack", "hstack", "vstack", "column_stack", "r_", "c_")
    },
    "append": joining.Appending(),
    "sort": making.Sorting(),
    "roll": joining.Rolling(),
    **{
        name: reducing.Reducing(name)
        for name in ("sum", "mean", "var", "std", "norm", "max", "min", "all", "any")
    },
    "amax": reducing.Reducing("max"),
    "amin": reducing.Reducing("min"),
    "argmax": reducing.Locating(True),
    "argmin": reducing.Locating(False),
    **{name: reducing.Finding(name) for name in ("count_nonzero", "flatnonzero", "nonzero")},
    "trace": reducing.Tracing(viewing.Diagonal()),
    "unravel_index": reducing.Unravelling(),
    "where": reducing.Finding("nonzero"),
    "dot": matrices.Multiplying(),
    "matmul": matrices.Multiplying(),
    "pinv": matrices.PseudoInverse(),
    "outer": matrices.Outer(),
    **{name: matrices.Factoring(name) for name in ("det", "inv", "solve")},
    "ravel": reshaping.Raveling(False),
    "swapaxes": viewing.Swapping(),
    "moveaxis": viewing.Moving(),
    **{name: viewing.Measuring(name) for name in ("shape", "ndim")},
    "squeeze": viewing.Squeezing(),
    "expand_dims": viewing.Expanding(),
    "diag": making.OnDiagonal(viewing.Diagonal()),
    "diagonal": viewing.Diagonal(),
    "real": viewing.Component(False),
    "imag": viewing.Component(True),
    "flip": viewing.Flipping(),
    **{f"atleast_{least}d": viewing.Unchanged(least) for least in (1, 2, 3)},
}
if NUMPY < (2, 3):
    # It gives Python's integer there.
    del _NATIVE["count_nonzero"], _KIND_OF["count_nonzero"]
# These differ as methods.
_BY_FORM: dict[str, Callable[[bool], Direct | None]] = {
    **dict.fromkeys(
        ("conj", "conjugate"),
        lambda is_method: viewing.Unchanged(1, is_real=True) if is_method else None,
    ),
    "copy": lambda is_method: making.Copying(not is_method),
    "reshape": reshaping.Reshaping,
    "transpose": viewing.Transposing,
}


def writes_first(name: str, is_method: bool = False) -> bool:
    """Whether it writes to its first argument. The functions `sort` and `partition` make copies."""
    return name in _WRITERS or (is_method and name in ("fill", "partition", "sort"))


def opaque_way(name: str, function: Any) -> Direct | None:
    """For a function that runs in NumPy either way, when no gradient is needed."""
    kind = _KIND_OF.get(name)
    return InNumpy(function, kind) if kind in ("opaque", "numbers") else None


def folding_way(ufunc: str, method: str, twin: Any) -> Direct | None:
    """For a method of a ufunc."""
    # NumPy's folds of some other ufuncs skip elements.
    if ufunc not in REDUCERS:
        return None
    if method == "reduce" and (name := REDUCERS[ufunc]) in _NATIVE:
        return Native(name, reducing.Reducing(name, axis=0), None)
    return opaque_way(method, twin)


def direct_way(name: str, twin: Any, is_method: bool = False, own: Any = None) -> Direct | None:
    """`own` is the function behind the door, for its parameters."""
    if twin is None or (is_method and name in ("fill", "resize")):
        return None
    if writes_first(name, is_method):
        return InPlace(getattr(numpy.ndarray, name) if is_method else twin)
    in_numpy = None
    if name in _KIND_OF:
        function = getattr(numpy.ndarray, name) if is_method or name in _BY_METHOD else twin
        in_numpy = InNumpy(function, _KIND_OF[name], _UNCOPIED.get(name, 0), name in _BY_METHOD)
    native = _BY_FORM[name](is_method) if name in _BY_FORM else _NATIVE.get(name)
    return in_numpy if native is None else Native(name, native, in_numpy, own and Spelling(own))
