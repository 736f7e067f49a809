"""Calls of SciPy's differentiable functions, one a line, for the tests and the table of functions.

In a line, a subpackage is SciPy's or that of `ops.scipy`, and `np` is NumPy or `ops`.
The names in `INPUTS` are differentiated. With a `0` after it, such a name is a constant array.
"""

import ast
import re
from pathlib import Path

import numpy
import scipy

import ops.scipy

_rng = numpy.random.default_rng(0)


def _normal(*shape):
    return _rng.standard_normal(shape)


def _definite(a):
    return a @ a.conj().mT + 4 * numpy.eye(4)


INPUTS = {
    "s": numpy.array(0.7),
    "t": numpy.array(2.3),
    "p": _rng.uniform(0.1, 0.9, 4),
    "u": _rng.uniform(1.2, 3, 4),
    "v": _normal(4),
    "w": _normal(3),
    "x": _normal(24),
    "y": _normal(9),
    "z": _normal(4) + 1j * _normal(4),
    "A": _normal(4, 4),
    "B": _normal(4, 3),
    "C": _normal(4, 4) + 1j * _normal(4, 4),
    "P": _definite(_normal(4, 4)),
    "H": _definite(_normal(4, 4) + 1j * _normal(4, 4)),
    "T": _definite(_normal(2, 4, 4)),
    "F": _normal(7, 9),
    "band": _normal(3, 4) * 0.3 + [[0], [0], [4]],
    "data": _normal(9) + numpy.array([5, 0, 5, 0, 0, 5, 0, 5, 0]),
}
CONSTANTS = {
    "rows": numpy.array([0, 0, 1, 3, 2, 2, 3, 3, 0]),
    "cols": numpy.array([0, 2, 1, 0, 1, 2, 2, 3, 2]),
    "knots": numpy.cumsum(_rng.uniform(0.2, 0.6, 9)),
    "counts": numpy.array([0, 3, 1, 5]),
    **{f"{name}0": value for name, value in INPUTS.items()},
}


def _expanded(line):
    """`{a|b}` stands for each of its choices."""
    if not (found := re.search(r"\{([^{}]*\|[^{}]*)\}", line)):
        return [line]
    lines = [line.replace(found[0], choice) for choice in found[1].split("|")]
    return [each for line in lines for each in _expanded(line)]


CASES = [
    case
    for line in Path(__file__).with_suffix(".txt").read_text().splitlines()
    if line and not line.startswith("#")
    for case in _expanded(line)
]


def inputs_of(case):
    used = {node.id for node in ast.walk(ast.parse(case)) if isinstance(node, ast.Name)}
    return {name: value for name, value in INPUTS.items() if name in used}


def as_function(case, is_ours=True):
    """The value of a line's last statement, as a function of its inputs."""
    *steps, last = ast.parse(case).body
    steps = compile(ast.Module(steps, []), case, "exec")
    last = compile(ast.Expression(last.value), case, "eval")
    top = ops.scipy if is_ours else scipy
    modules = {name: getattr(top, name) for name in scipy.submodules if f"{name}." in case}

    def function(*args):
        names = {"np": ops if is_ours else numpy, **modules, **CONSTANTS}
        names |= zip(inputs_of(case), [x if x.ndim else x[()] for x in args], strict=True)
        exec(steps, names)
        return eval(last, names)

    return function
