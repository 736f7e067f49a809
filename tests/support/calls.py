"""Calls of the NumPy-style namespace, as source that runs under NumPy and under ops.

One line is one case: statements separated by "; ", of which the last is the result. The table in
docs/functions.md is made by watching these calls.
"""

import re
from pathlib import Path

import numpy

import ops
from tests.support.samples import assert_close, is_like, leaves
from tests.support.versions import NUMPY


def arrays(n, seed=7):
    """The names that a case may use. `n` is 4, or a length at which work is deferred."""
    rng = numpy.random.default_rng(seed)
    a, b = rng.uniform(-2, 2, (2, n, 3))
    holes = a.copy()
    holes[0, 1] = holes[2] = numpy.nan
    return {
        "a": a.copy(),
        "b": b.copy(),
        "v": rng.uniform(-2, 2, n),
        "w": rng.uniform(0.5, 2, n),
        "u": rng.uniform(0.5, 2, 3),
        "t": rng.uniform(-2, 2, (2, n, 3)),
        "m": rng.uniform(-1, 1, (3, 3)) + numpy.diag([4.0, 7, 11]),
        "z": a + 1j * b,
        "f": b.astype("f4"),
        "h": holes,
        "i": rng.integers(-9, 9, (n, 3)),
        "k": rng.integers(0, 3, n),
        "s": rng.integers(0, 99, n).astype("i1"),
        "c": numpy.resize([True, False, False, True, True], (n, 3)),
    }


def compiled(case):
    """The case as a function of a module and its arrays, and the names of the arrays it uses."""
    *statements, result = case.split("; ")
    names = {}
    exec(f"def run(np, {', '.join(NAMES)}): {'; '.join([*statements, f'return {result}'])}", names)
    words = set(re.findall(r"(?<![\w.'])[a-z]\b(?!=[^=])", case))
    used = [name for name in NAMES if name in words]
    run = names["run"]
    return lambda np, given: run(np, *map(given.get, NAMES)), used


def as_tensors(given):
    return {name: ops.array(array) for name, array in given.items()}


def assert_same(got, want, ulps=64):
    assert len(got) == len(want)
    for place, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        if isinstance(theirs, numpy.ndarray | numpy.generic):
            assert is_like(ours, theirs), place
            assert_close(ours, theirs, ulps, cancels=True, label=f"result {place}")
        else:
            assert (type(ours), ours) == (type(theirs), theirs), place


def differentiable_results(run, used):
    """The leaves, by name, and the results of a case that is given copies of them."""
    tensors = as_tensors(arrays(4))
    inputs = {name: ops.asarray(tensors[name], requires_grad=True) for name in used}
    return inputs, leaves(run(ops, tensors | {name: x.copy() for name, x in inputs.items()}))


# NumPy does not hand these calls over, and answers for what it takes a tensor to be.
NEEDS_OPS = ("np.isscalar",)
NAMES = list(arrays(4))
CASES = (Path(__file__).parent / "calls.txt").read_text().strip().splitlines()
CASES = [line for line in CASES if line and not line.startswith("#")]
if NUMPY < (2, 3):
    CASES = [line for line in CASES if "out=..." not in line]
