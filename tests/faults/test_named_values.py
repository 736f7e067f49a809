"""Reference counts decide which memory is reused, and from Python 3.14 passing a local variable
does not count. Whatever a local variable names must keep its values all the same."""

import numpy
import pytest

import dispatch
import fusers
import ops

USES = [
    "y = x + 1",
    "y = -x * x",
    "y = xp.abs(x)",
    "y = x.copy(); y[1:] += x[:-1]",
    "y = x * 1; y[0] = 5",
    "y = xp.concatenate([x, x])",
    "y = xp.where(x > 9, x, 0)",
    "y = x.astype('i8')",
    "y = x - x.max()",
    "y = xp.array(x); y *= 2",
    "y = numpy.asarray(x) + 1",
    "y = numpy.array(x); y += 1",
    "y = xp.asarray(data) + x",
    "y = data * x",
    "y = jit(twice)(x)",
    "y = jit(twice)(data)",
    "y = same(x); y += 1",
]
PROGRAM = """
def program(xp, jit, same, read, size):
    data = numpy.arange(float(size))
    base = xp.array(data) * 3
    read(base)
    x = {named}
    {forget}
    {use}
    return [numpy.array(each) for each in (y, x, data)]
"""


def twice(x):
    return x * 2


@pytest.mark.parametrize("size", [8, 40_000], ids=["at once", "deferred"])
@pytest.mark.parametrize("named", ["base", "base[::-1]", "base.reshape(-1)", "base + 1"])
@pytest.mark.parametrize("forget", ["", "del base"], ids=["two names", "one name"])
def test_what_a_local_variable_names_is_not_overwritten(size, named, forget, compile_mode):
    compile_mode("never")
    with dispatch.Library("named") as library:
        same = library.define("same(Tensor x) -> Tensor")
        library.impl(same, dispatch.DispatchKey.CPU, lambda x: x)
        for use in USES:
            names = {"numpy": numpy, "twice": twice}
            exec(PROGRAM.format(named=named, forget=forget, use=use), names)
            wanted = names["program"](numpy, lambda f: f, numpy.copy, id, size)
            compiled = {twice: fusers.jit(twice)}.get
            for read in (fusers.evaluate, id):
                got = names["program"](ops, compiled, same, read, size)
                for ours, theirs in zip(got, wanted, strict=True):
                    numpy.testing.assert_array_equal(ours, theirs, use, strict=True)


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a[...]], ids=["array", "view"])
def test_array_that_only_a_callers_variable_names_is_not_taken_from_a_kernel(view):
    def arrays():
        kept = numpy.zeros(40_000)
        while True:
            yield view(kept)

    source = arrays()
    with dispatch.Library("named") as library:
        fetch = library.define("fetch(Tensor x) -> Tensor")
        library.impl(fetch, dispatch.DispatchKey.CPU, lambda x: next(source))
        fetch(ops.ones(3))[0] = 1
        fusers.evaluate(fetch(ops.ones(3)) + 1)
    assert not next(source).any()
