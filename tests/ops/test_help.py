"""Signatures, help texts and completion, against the NumPy that is installed."""

import inspect
import pydoc
import re
from operator import attrgetter

import numpy
import pytest

import ops
from ops._core.public import door
from tests.support.versions import REMOVED_METHODS

HOMES = [
    "", "emath", "fft", "lib.stride_tricks", "linalg", "ndarray", "random", "random.Generator",
    "random.RandomState", "testing",
]  # fmt: skip
# They build and test NumPy itself.
LEFT_OUT = {"core", "f2py", "test"}
# Earlier releases still take these, with a warning. Such a call runs in NumPy.
DROPPED = {
    "corrcoef": {"bias": 1, "ddof": 1},
    "reshape": {"newshape": (3, 2), "shape": None},
    **{name: {"interpolation": "lower"} for name in ("quantile", "percentile")},
    **{name: {"interpolation": "lower"} for name in ("nanquantile", "nanpercentile")},
}


def pairs(home):
    """Each public name of one of NumPy's modules or classes, with its object and ours."""
    theirs, ours = (attrgetter(home)(each) if home else each for each in (numpy, ops))
    ours = ops.Tensor if home == "ndarray" else ours
    names = getattr(theirs, "__all__", None) or [name for name in dir(theirs) if name[0] != "_"]
    names = set(names) - (REMOVED_METHODS if home == "ndarray" else set())
    assert set(names) - set(dir(ours)) <= LEFT_OUT
    return [(x, getattr(theirs, x), getattr(ours, x)) for x in sorted(set(names) - LEFT_OUT)]


def functions(home):
    return [
        (name, theirs, ours)
        for name, theirs, ours in pairs(home)
        if callable(theirs) and not isinstance(theirs, type) and ours is not theirs
    ]


@pytest.mark.parametrize("home", HOMES)
def test_every_function_has_a_signature_and_numpys_text(home):
    for name, theirs, ours in functions(home):
        inspect.signature(ours)
        # One ufunc may serve under two names.
        text = getattr(ours, "model", theirs).__doc__ or ""
        assert name == "item" or text.strip() in (ours.__doc__ or ""), name


def test_our_own_functions_have_a_signature_and_a_text():
    for name in set(ops.__all__) - set(dir(numpy)):
        if callable(found := getattr(ops, name)) and not isinstance(found, type):
            assert inspect.signature(found) is not None and found.__doc__, name


@pytest.mark.parametrize(
    ("function", "words"),
    [(ops.exp, "exponential"), (ops.asarray, "new leaf"), (ops.add.reduce, "Reduces")],
)
def test_help_shows_the_call_and_the_text(function, words):
    text = pydoc.render_doc(function, renderer=pydoc.plaintext)
    # Later Pythons put each parameter on a line of its own, and annotations in no quotes.
    call = f"{function.__name__}{inspect.signature(function)}"
    assert re.sub(r"[\s',]", "", call) in re.sub(r"[\s',]", "", text)
    assert words in text


def test_an_operator_shows_its_schemas_arguments():
    assert str(inspect.signature(ops.softmax)) == "(x, axis=-1)"


def is_old(name):
    return set(DROPPED[name]) <= set(inspect.signature(getattr(numpy, name)).parameters)


@pytest.mark.parametrize("name", DROPPED)
def test_a_parameter_that_numpy_dropped_is_taken_where_numpy_takes_it(name):
    def call(np):
        levels = [0.4] if name.endswith("ile") else []
        return getattr(np, name)(np.arange(6.0).reshape(2, 3) ** 2, *levels, **DROPPED[name])

    if is_old(name):
        with pytest.warns(DeprecationWarning):
            assert call(ops).tolist() == call(numpy).tolist()
    else:
        with pytest.raises(TypeError):
            call(ops)


def test_a_parameter_that_is_newer_than_keyfuse_runs_in_numpy():
    def theirs(a, scale=1):
        return a * scale

    ours = door(lambda a: a * 1, theirs, "ops", "scaled")
    result = ours(ops.ones(2), scale=3)
    assert isinstance(result, ops.Tensor) and result.tolist() == [3, 3]
    with pytest.raises(ops.LostGradientError):
        ops.grad(lambda x: ours(x, scale=3).sum())(ops.ones(2))
    with pytest.raises(TypeError, match="slip"):
        ours(ops.ones(2), slip=3)


def refusals(ours, theirs):
    """What NumPy's parameters allow that ours do not."""
    kinds = {each.kind for each in ours.values()}
    by_place = [x for x in ours.values() if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    for place, each in enumerate(theirs.values()):
        named = ours.get(each.name)
        found = named
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            found = by_place[place] if place < len(by_place) else None
            if found is None and each.VAR_POSITIONAL not in kinds:
                yield f"{each.name} by position"
            elif named in by_place and found is not named and each.kind is not each.POSITIONAL_ONLY:
                yield f"{each.name} in its place"
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            is_taken = named is not None and named.kind is not each.POSITIONAL_ONLY
            if not (is_taken or each.VAR_KEYWORD in kinds):
                yield f"{each.name} by name"
        if each.default is not each.empty and found is not None and found.default is each.empty:
            yield f"{each.name} left out"


@pytest.mark.parametrize("home", HOMES)
def test_every_parameter_of_numpys_is_taken(home):
    faults = {}
    for name, theirs, ours in functions(home):
        try:
            wanted = inspect.signature(theirs).parameters
        except ValueError:
            continue
        # The shown signature may be NumPy's own, so this is that of the code.
        code = ours if isinstance(ours, ops.ufunc) else getattr(ours, "function", ours)
        real = inspect.signature(code, follow_wrapped=False).parameters
        dropped = DROPPED[name] if not home and name in DROPPED and is_old(name) else ()
        if found := [x for x in refusals(real, wanted) if x.split()[0] not in dropped]:
            faults[name] = found
    assert faults == {}
