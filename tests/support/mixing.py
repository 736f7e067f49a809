"""Random programs that mix tensors with arrays, exports and outside writes.

A program is a list of statements on a pool of names, and `np` is either `ops` or NumPy. Each name
is a tensor or an array by chance, so memory passes back and forth, and holders come and go.
"""

import pickle
import random
import sys

import numpy

import fusers
import ops
from tests.support.versions import DLPACK_WRITES

SIZES = (4, 24, 24, 190)
MAKERS = (
    "np.arange({n} * {n}, dtype=float).reshape({n}, {n}) % 7",
    "numpy.arange({n} * {n}, dtype=float).reshape({n}, {n}) % 5",
    "np.asarray(numpy.ones(({n}, {n}), order='F'))",
    "np.zeros(({n}, {n}))",
    "np.asarray(numpy.ones(({n}, 2 * {n}))[:, ::2])",
)
# Each gives a square array, as {a} and {b} are.
ALIASES = (
    "np.asarray({a})",
    "numpy.asarray({a})",
    "np.asarray(numpy.asarray({a})[::-1])",
    "numpy.asarray(memoryview({a}))",
    "np.asarray(memoryview({a}))",
    "np.transpose({a})",
    "np.flip({a}, 1)",
    "{a}.T",
    "{a}[::-1]",
    "np.real_if_close({a})",
    "np.asarray(numpy.ma.masked_array({a}))",
    *(
        "numpy.from_dlpack({a}) if min({a}.strides) > 0 else {a}",
        "np.from_dlpack(numpy.asarray({a}))",
    )
    * DLPACK_WRITES,
)
VALUES = (
    "np.array({a})",
    "numpy.array({a})",
    "{a}.copy()",
    "pickle.loads(pickle.dumps({a}, 5))",
    "np.add({a}, {b})",
    "{a} * 2 - {b}",
    "np.where({a} > {b}, {a}, 1.0)",
    "np.roll({a}, 1, 0) + {b}.T",
    "{a} - np.max({b})",
    "np.maximum({a}, np.sum({b} > 2, axis=0))",
    "np.concatenate([{a}[1:], {b}[:1]])",
)
WRITES = (
    "{a} += 1",
    "{a} -= {b}",
    "{a}[1:] += {b}[:-1]",
    "{a}[...] = {b} % 9",
    "{a}[:, ::2] = {b}[:, 1::2] * 2",
    "{a}[{i}, {j}] = {b}[{j}, {i}] + 3",
    "{a}[{i}] = {j}",
    "{a}[[{i}, {j}], 1] = 4",
    "np.minimum({a}, {b}, out={a})",
    "numpy.subtract({b}, 1, out={a})",
    "np.add.at({a}, ([{i}, {i}], {j}), 1)",
    "np.fill_diagonal({a}, {i})",
    "numpy.asarray({a})[{i}] -= 2",
    "memoryview({a})[{i}, {j}] = 8.0",
    "{a}.sort()",
)
OTHERS = ("seen.append({a}.tolist())", "seen.append(float({a}[{i}, {j}]))", "evaluate()")


def program(seed):
    choose = random.Random(seed)
    n, names = choose.choice(SIZES), []

    def filled(template):
        a, b = choose.choices(names, k=2) if names else (None, None)
        return template.format(a=a, b=b, n=n, i=choose.randrange(n), j=choose.randrange(n))

    statements = []
    for step in range(30):
        (kind,) = choose.choices(
            (MAKERS, ALIASES, VALUES, WRITES, OTHERS, None), (1, 5, 4, 7, 1, 4)
        )
        kind = kind if names else MAKERS
        if kind is None:
            statements.append(f"del {names.pop(choose.randrange(len(names)))}")
        elif kind in (WRITES, OTHERS):
            statements.append(filled(choose.choice(kind)))
        else:
            statements.append(f"v{step} = {filled(choose.choice(kind))}")
            names.append(f"v{step}")
    return "\n".join([*statements, *[f"seen.append({name}.tolist())" for name in names]])


def run(source, np):
    names = {"np": np, "numpy": numpy, "pickle": pickle, "evaluate": fusers.evaluate, "seen": []}
    exec(source, names)
    return names["seen"]


def check(seed):
    source = program(seed)
    assert run(source, ops) == run(source, numpy), f"program {seed} differs:\n{source}"


if __name__ == "__main__":
    for each in range(*map(int, sys.argv[1:])):
        check(each)
