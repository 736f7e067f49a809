"""What ops refuses on purpose, and the calls for which NumPy itself has no one answer."""

import re
from typing import NamedTuple


class Refusal(NamedTuple):
    """Patterns for the function's name, the case as it is printed, and the exception."""

    aspect: str
    name: str
    case: str
    error: str


REFUSALS = [
    # A NumPy array cannot keep a gradient.
    Refusal("no gradient", ".*", "'ndarray'", "lose the gradient"),
    # The bounds decide the length.
    Refusal("no gradient", "arange|mgrid", "", "lose the gradient"),
    Refusal("no gradient", "pad", "'(mean|maximum|minimum|median|linear_ramp|odd)'", "in NumPy"),
    Refusal("no gradient", r"random\..*\.(normal|standard_gamma)", "", "draw has no derivative"),
    Refusal("refused", ".*as_strided", "", "outside its base"),
    # NumPy gives something for these only because it does not look.
    Refusal("refused", "indices|tile", "-1", "negative"),
    Refusal("refused|exception", "put", r"v\[1\]", "cannot write to a scalar"),
]


def refusal_for(finding):
    for each in REFUSALS:
        if (
            re.fullmatch(each.aspect, finding.aspect)
            and re.fullmatch(each.name, finding.case.call.name)
            and re.search(each.case, str(finding.case))
            and re.search(each.error, finding.details)
        ):
            return each
    return None


def _matcher(*entries):
    """Each entry has patterns for the function's name, and for the case as it is printed."""
    return lambda case: any(
        re.fullmatch(name, case.call.name) and re.search(text, str(case)) for name, text in entries
    )


_is_listed = _matcher(
    # C leaves casts of NaN and infinities to integers undefined.
    (".*", r"(?=.*(\bnan\b|inf|\bh\b))(?=.*\b([iu][1248]|int)\b)"),
    # LAPACK may never return, or complains on standard error.
    (r"linalg\..*", "infinite"),
    ("linalg.lstsq", "nan"),
    # The knots must rise.
    ("interp", r"^(?!.*[ =]rising[,)])|(all|rising): (nan|infinite|ties|broadcast|[iu][18]|bool)"),
    # These methods do not take by position what their signatures say.
    ("ndarray.choose", r"choose\((\[.*?\]|\w+), (?!out=|mode=)"),
    ("ndarray.(all|any)", r"\((None|-?\d|\(.*?\)|np.int8\(1\)), (?!\w+=)"),
    # NumPy forgets to pass `out` on, and leaves it unwritten.
    ("fft.(hfft|ifft2|irfft2)", "output|out=1|, 1\\)"),
    # NumPy gives a list in place of a tuple.
    ("meshgrid", "(?=.*sparse=True)(?=.*copy=(False|None))"),
    ("apply_over_axes", r"v\[1"),
    (r"random\..*", r"out=1|, 1\)$|permutation.*u8"),
    # NumPy takes the length of a list for that of any axis.
    (".*split", "list"),
    # NumPy reads what it has just written.
    ("place|putmask|put|ndarray.put|fill_diagonal", r"^(?=(.*?[( =]a[,)]){2})|^a.put.*[ =]a[,)]"),
)
has_no_derivative = _matcher(
    # Equal rows make a matrix singular.
    (r"linalg\..*|gradient", "broadcast"),
    # The phase of a complex vector is arbitrary.
    ("linalg.(eig|eigh|svd)", "c16"),
    # The stairs are finer than the step of the differences.
    (".*round", "20"),
)


def is_unspecified(case):
    is_reduction = "keepdims" in case.call.parameters() or case.call.name == "copyto"
    # The elements that are left out are uninitialised.
    is_partial = "where" in case.arguments and "output" not in case.source and not is_reduction
    return is_partial or _is_listed(case)
