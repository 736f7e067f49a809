"""Random loop nests under `jit`, against the plain function: bits, types, exceptions and gradients.

python -m tests.fusers.loops.fuzz FIRST LAST
"""

import contextlib
import functools
import linecache
import sys
import traceback
import warnings
from types import SimpleNamespace
from unittest import mock

import numpy

import fusers
import ops
from fusers import settings
from fusers.cpu.compiling import compiler
from fusers.loops.nests import Code
from tests.support import loop_nests
from tests.support.loops import described, outcome, runs

WAYS = ("tensors", "arrays", "gradients")
BATCH = 24


class NotBuilt(BaseException):
    pass


def build_together(cases):
    """Run the cases until each needs code, build all that as one library, and go round again."""
    while cases:
        codes, waiting = [], []

        def stop(code, codes=codes):
            codes.append(code)
            raise NotBuilt

        for case in cases:
            try:
                with mock.patch.object(Code, "build", stop), contextlib.suppress(Exception):
                    check(*case)
            except NotBuilt:
                waiting.append(case)
        parts = [x.source.replace("int program", f"int nest{k}_") for k, x in enumerate(codes)]
        seconds = settings.current.compile_timeout * len(parts)
        with mock.patch.object(settings.current, "compile_timeout", seconds):
            library = compiler.load("".join(parts)) if parts else None
        for k, code in enumerate(codes):
            code.adopt(library, f"nest{k}_")
        cases = waiting if library else []


@functools.lru_cache(BATCH)
def kernel_for(seed, smooth):
    text, file, names = loop_nests.source(seed, smooth), f"<nest {seed} {smooth}>", {}
    linecache.cache[file] = len(text), None, text.splitlines(True), file
    exec(compile(text, file, "exec"), names)
    return names["kernel"]


def arguments(seed, np, n, smooth):
    """The dtypes and the overlap go by the seed, and the values by the size too."""
    kinds, rng = numpy.random.default_rng(seed), numpy.random.default_rng([seed, n])
    real, whole = (
        kinds.choice(["f8", "f8", "f8" if smooth else "f4"]),
        kinds.choice(["i8", "i4", "u1"]),
    )
    line, m = (np.array(rng.random(shape).astype(real)) for shape in (2 * n + 1, (n, n)))
    k = np.array(rng.integers(0, 2 * n, n).astype(whole))
    overlap = kinds.integers(6)

    def given(line, m):
        b = (line[:n], line[1 : n + 1], line[::2][:n], m[1], line[n:-1], line[n:-1].copy())[overlap]
        items, source = [0.5, 2, *range(n - 2)], np.random.default_rng(seed)
        rows = [items, *[[0.25 * j for j in range(n)] for _ in range(2)]]
        source = np.random.RandomState(seed) if overlap % 2 else source
        return SimpleNamespace(a=line[:n], b=b, m=m, k=k.copy(), items=items, rows=rows, rng=source)

    return given, line, m


def values(function, file, np, given):
    found = outcome(function, file, np, given, 0.5, 1)
    given.rng = given.rng.random()
    return [*found, *map(described, vars(given).values())]


def gradients(function, make, line, m):
    def loss(line, m, start):
        given = make(line, m)
        s, u, _, v = function(ops, given, start, 1)
        return (
            s
            + given.rng.random() * u
            + sum(ops.sum(ops.cos(x + 0.3)) for x in (v, line, m, given.b))
        )

    return ops.value_and_grad(loss, argnums=(0, 1, 2))(line, m, 0.5)


def check(seed, way):
    """Raise if the compiled function differs. Gives how often compiled code ran."""
    smooth, np = way == "gradients", numpy if way == "arrays" else ops
    plain = kernel_for(seed, smooth)
    compiled = fusers.jit(plain, strict=True)
    for n in (5, 8):
        make, line, m = arguments(seed, np, n, smooth)
        with numpy.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            if smooth:
                found, expected = (gradients(each, make, line, m) for each in (compiled, plain))
                assert described(found[0]) == described(expected[0])
                for ours, theirs in zip(found[1], expected[1], strict=True):
                    numpy.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-11)
            else:
                found, expected = (
                    values(each, plain.__code__.co_filename, np, make(line.copy(), m.copy()))
                    for each in (compiled, plain)
                )
                assert found == expected, [
                    x for x in zip(found, expected, strict=False) if x[0] != x[1]
                ]
    return runs(plain)


def cases(first, last):
    """Each seed with its way, and with its code built."""
    for start in range(first, last, BATCH):
        batch = [(seed, WAYS[seed % len(WAYS)]) for seed in range(start, min(start + BATCH, last))]
        build_together(batch)
        yield from batch


def main(first, last):
    failed = 0
    for seed, way in cases(first, last):
        try:
            assert check(seed, way), "it never ran compiled"
        except Exception:
            failed += 1
            text = loop_nests.source(seed, way == "gradients").removeprefix(loop_nests.HEAD)
            print(f"seed {seed}, on {way}:\n{text}{traceback.format_exc(-3)}", flush=True)
    print(f"{failed} of {last - first} failed")
    return failed


if __name__ == "__main__":
    sys.exit(bool(main(*map(int, sys.argv[1:]))))
