"""Every function against NumPy's, in every parameter. See tests/support/audit."""

import numpy
import pytest

import ops
from tests.support.audit.cases import CALLS
from tests.support.audit.verdicts import audit
from tests.support.versions import NUMPY, REMOVED_METHODS

MODULES = {
    "": (ops, numpy),
    "linalg.": (ops.linalg, numpy.linalg),
    "fft.": (ops.fft, numpy.fft),
    "lib.stride_tricks.": (ops.lib.stride_tricks, numpy.lib.stride_tricks),
}
# These run in NumPy, or take only what a tensor cannot hold.
NUMPYS_OWN = {
    "fromiter",
    "isnat",
    "ndarray.dump",
    "ndarray.dumps",
    "ndarray.getfield",
    "ndarray.tofile",
}


def is_implemented(ours, theirs):
    if ours is theirs or not callable(theirs) or isinstance(theirs, type):
        return False
    return getattr(ours, "__wrapped__", None) is not theirs or ours.twin is not None


def test_every_function_and_method_has_a_call():
    names = {
        prefix + name
        for prefix, (ours, theirs) in MODULES.items()
        for name in ours.__all__
        if is_implemented(getattr(ours, name), getattr(theirs, name, None))
    }
    names |= {
        f"ndarray.{name}"
        for name, member in vars(numpy.ndarray).items()
        if callable(member) and not name.startswith("_")
    }
    assert {"sum", "add", "linalg.solve", "ndarray.take"} <= names
    assert names - NUMPYS_OWN - {f"ndarray.{x}" for x in REMOVED_METHODS} - set(CALLS) == set()


@pytest.mark.parametrize("name", CALLS)
def test_a_function_agrees_with_numpy_in_every_parameter(name, compile_mode):
    compile_mode("never")
    report = audit(name, mixed=6, is_quick=True)
    assert [str(each) for each in report.findings] == []
    assert report.compared
    # Earlier releases have parameters that have been dropped, and lack some signatures.
    if NUMPY >= (2, 4):
        assert {each for call in CALLS[name] for each in call.parameters()} <= report.tried


@pytest.mark.parametrize(
    ("aspect", "spoiled"),
    [
        ("value", lambda a, **options: ops.cumsum(a, **options) * (1 + 1e-9)),
        ("dtype", lambda a, dtype=None, **options: ops.cumsum(a, **options)),
        ("shape", lambda a, axis=None, **options: ops.cumsum(a, **options)),
        ("order", lambda a, **options: ops.cumsum(a, **options).copy()),
        ("gradient", lambda a, **options: ops.cumsum(ops.array(a).detach(), **options).copy("K")),
        ("no gradient", lambda a, **options: (ops.union1d(a, a), ops.cumsum(a, **options))[1]),
    ],
)
def test_the_audit_finds_a_fault_that_is_put_in(aspect, spoiled, monkeypatch):
    def nancumsum(a, axis=None, dtype=None, out=None):
        a = ops.array(a)
        return spoiled(ops.where(a != a, False, a), axis=axis, dtype=dtype, out=out)

    monkeypatch.setattr(ops, "nancumsum", nancumsum)
    findings = audit("nancumsum", mixed=0, is_quick=False).findings
    assert aspect in {each.aspect for each in findings}
