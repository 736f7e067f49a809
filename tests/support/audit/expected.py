"""What ops refuses or accepts on purpose, and the calls for which NumPy has no one answer.

No entry can excuse a wrong value, dtype, order, view or gradient.
"""

import re
from typing import NamedTuple

from tests.support.versions import DLPACK_WRITES, NUMPY


class Entry(NamedTuple):
    """Patterns for a function's name, for the case as it is printed, and for the exception."""

    name: str
    case: str = ""
    error: str = ""

    def covers(self, case, details=""):
        return bool(
            re.fullmatch(self.name, case.call.name)
            and re.search(self.case, str(case))
            and re.search(self.error, details)
        )


_LOST = "lose the gradient|LostGradientError"
_RANKS = "(nan)?(quantile|percentile)"
_EMPTY = r":0\b|n = 0"

WITHOUT_GRADIENT = [
    # A NumPy array cannot keep one.
    Entry(".*", "'ndarray'", _LOST),
    # The bounds decide the length.
    Entry("mgrid", "", _LOST),
    Entry("ndarray.(byteswap|setfield|tobytes)|unique_values", "", _LOST),
    Entry("modf|frexp", r"=|output", _LOST),
    Entry("divmod|matmul|matvec|vecmat|vecdot", "signature=|axes=", _LOST),
    Entry("logical_or.accumulate", "output", _LOST),
    Entry(_RANKS, rf"'(lower|higher|nearest|midpoint|hazen|inverted_cdf)'|{_EMPTY}", _LOST),
    Entry("nanquantile", r"q=[01]\b|\(\w+, [01]\b(?!\.)", _LOST),
    Entry("interp", r"period=|(, [^,]+){5}|c16|1j", _LOST),
    Entry("linalg.pinv", f"True|{_EMPTY}", _LOST),
    Entry("linalg.qr", "'raw'", _LOST),
    Entry("linalg.svdvals", "deep", "too many dimensions"),
    Entry(r"random\..*\.standard_gamma", "", "draw has no derivative"),
]
REFUSED = [
    Entry(".*as_strided", "", "outside its base"),
    Entry("ndarray.resize", "fortran|rolled", "in place"),
    Entry("ndarray.setflags", "", "always aligned"),
    Entry("matvec|nanquantile", "deep", "dimensions"),
    # NumPy gives something for these only because it does not look.
    Entry("indices|tile", "-1", "negative"),
    Entry("select", "300", "out of bounds for int8"),
    Entry("linalg.cross", "None", "NoneType"),
    Entry("put", r"v\[1\]", "cannot write to a scalar"),
    Entry(f".*cum(sum|prod)|nanmedian|{_RANKS}", "extra", "out has shape"),
]
# NumPy raises for these, and ops gives the obvious result.
ACCEPTED = [
    Entry(".*", "like=.*list", "like"),
    Entry(".*", "dtype=None", "both 'signature' and 'dtype'"),
    Entry("astype", "list", "Input should be a NumPy array"),
    Entry("ndarray.partition", "", "positional arguments|at the same time"),
    Entry("negative.at", "None", "second operand"),
    Entry("clip", "=None|, None", "forbidden|missing 1 required"),
    Entry("(ndarray.|nan)?(sum|prod)|.*reduce", "None", "identity"),
]
# Both raise, but not the same type: mostly the call has two faults, and each finds another first.
OTHER_EXCEPTION = [
    *REFUSED,
    Entry(r".*\.at", "", "broadcast"),
    Entry("clip", "min=", "given twice"),
    Entry("nanm(ax|in)", "where=", "broadcast"),
    Entry("gradient", "n = [01]]", "edge_order"),
]
ALLOWED = {
    "no gradient": WITHOUT_GRADIENT,
    "refused": REFUSED,
    "accepted": ACCEPTED,
    "exception": OTHER_EXCEPTION,
}

_UNSPECIFIED = [
    # C leaves casts of NaN and infinities to integers undefined.
    Entry(".*", r"^(?=.*(\bnan\b|\binf|\bh\b))(?=.*\b([iu][1248]|int)\b)"),
    # The method is NumPy's own.
    Entry(r"ndarray\..*", r"^\(?(\w+).*(all|\b\1): (ndarray|list)"),
    # LAPACK may never return, or complains on standard error.
    Entry(r"linalg\..*", "infinite"),
    Entry("linalg.lstsq", "nan"),
    # The knots must rise.
    Entry("interp", r"^(?!.*[ =]rising[,)])|(all|rising): (nan|inf|ties|broadcast|[iu][18]|bool)"),
    # These methods do not take by position what their signatures say.
    Entry("ndarray.choose", r"choose\((\[.*?\]|\w+), (?!out=|mode=)"),
    Entry("ndarray.(all|any)", r"\((None|-?\d|\(.*?\)|np.int8\(1\)), (?!\w+=)"),
    # NumPy forgets to pass `out` on, and leaves it unwritten.
    Entry("fft.(hfft|ifft2|irfft2)", r"output|out=1|, 1\)"),
    # NumPy treats a list otherwise than the array that it stands for.
    Entry(".*split|nanmax|nanmin", "list"),
    # NumPy gives a list here, and a tuple in every other case.
    Entry("meshgrid", "^(?=.*sparse=True)(?=.*copy=(False|None))"),
    # NumPy does not check these arguments, and what comes of them is an accident.
    Entry("apply_over_axes", r"v\[1"),
    Entry(r"random\..*", r"out=1|, 1\)$|permutation.*u8"),
    # NumPy reads what it has just written.
    Entry("place|putmask|put|fill_diagonal", r"^(.*?[( =]a[,)]){2}"),
    Entry("ndarray.put", r"[( =]a[,)]"),
]
if NUMPY < (2, 4):
    _UNSPECIFIED += [
        # Some functions crash on more than 32 dimensions.
        Entry(".*", "deep"),
        # The axis of a vector is not looked at, and a dtype of None is not the default.
        Entry("trim_zeros", "axis=|, .*, .*, "),
        Entry("ndarray.view", "None"),
    ]
    # ops takes what later releases take.
    _LATER = Entry(
        ".*", "", "unexpected keyword|multiple values|integral type|of ArrayType|be an array"
    )
    WITHOUT_GRADIENT.append(Entry("corrcoef", r"bias=|ddof=|(, [^,]+){3}", _LOST))
    ACCEPTED.append(_LATER)
    OTHER_EXCEPTION.append(_LATER)
    ALLOWED["writeable"] = [] if DLPACK_WRITES else [Entry("from_dlpack")]
_WITHOUT_DERIVATIVE = [
    # Equal rows make a matrix singular, and equal points have no slope between them.
    Entry(r"linalg\..*|gradient", "broadcast"),
    # The phase of a complex vector is arbitrary.
    Entry("linalg.(eig|eigh|svd)", "c16"),
    # The stairs are finer than the step of the differences.
    Entry(".*round", "20"),
]


def is_unspecified(case):
    is_reduction = "keepdims" in case.call.parameters() or case.call.name == "copyto"
    # The elements that are left out are uninitialised.
    is_partial = "where" in case.arguments and "output" not in case.source and not is_reduction
    return is_partial or any(each.covers(case) for each in _UNSPECIFIED)


def has_no_derivative(case):
    return any(each.covers(case) for each in _WITHOUT_DERIVATIVE)
