"""The per-call path gives back every reference that it takes, when it fails too."""

import contextlib
import gc
import sys

import numpy
import pytest

import dispatch
import functionalize
import fusers
import ops
from dispatch.memory import pool_usage
from dispatch.tensor import value_of
from fusers.common.deferring.pending import pending_count

ROUNDS = 200
# The interpreter's cache of attributes keeps up to 4,096 names alive, and fills at random.
clear_caches = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache
WORKING = [
    "x + y",
    "x * number + array",
    "numpy.asarray(ops.exp(x[1:]).T)",
    "x[2].item(), float(x.sum()), bool(x[0] < y[0])",
    "z = x.copy(); z[1:] += y[1:]; z[0] = number; z[index] = 1; z[z > 2] = 0; z.max().item()",
    "z = x * 1; z.add_(y, alpha=number); ops.add(x, y, out=z); fusers.evaluate(z)",
    "ops.concatenate([x + 1, y]).reshape(2, -1).astype('f4').sum(axis=0).tolist()",
    "x @ y, x[index], numpy.sin(x), ops.where(x > 1, x, number)",
    "ops.asarray(array, copy=False) * x",
    "(leaf[1:] * x[1:]).sum().backward(); leaf.grad = None",
    "ops.grad(lambda u: ops.grad(lambda v: (v * v * u).sum())(u).sum())(x)",
    "with functionalize.disabled(), ops.no_grad(): z = x + y; z[1:] *= number",
    "with dispatch.record(): x[1:] * 2",
    "double(x)",
]
FAILING = [
    ("x + y[1:]", ValueError),
    ("x[len(x)]", IndexError),
    ("x[index + len(x)] = number", IndexError),
    ("x[1:] = y", ValueError),
    ("x[0] = text", ValueError),
    ("x + text", TypeError),
    ("x & y", TypeError),
    ("index += x[:2]", TypeError),
    ("index + 2**70", OverflowError),
    ("x.reshape(3, 7)", ValueError),
    ("x.sum(axis=3)", ValueError),
    ("x.add_(y, beta=number)", TypeError),
    ("leaf[1:] += 1", RuntimeError),
    ("x + x.to_device('meta')", (RuntimeError, ValueError)),
    ("broken(x, number)", ZeroDivisionError),
    ("double(leaf).sum().backward()", NotImplementedError),
]


@pytest.fixture(params=[8, 1000], ids=["at once", "deferred"])
def names(request, compile_mode):
    compile_mode("never")
    array = numpy.arange(float(request.param))
    with dispatch.Library("references") as library:
        double = library.define("double(Tensor x) -> Tensor")
        broken = library.define("broken(Tensor x, float factor) -> Tensor")
        library.impl("double", dispatch.DispatchKey.CPU, lambda x: x * 2)
        library.impl("broken", dispatch.DispatchKey.CPU, lambda x, factor: factor / 0)
        yield {
            **{each.__name__: each for each in (numpy, ops, dispatch, functionalize, fusers)},
            "array": array,
            "x": ops.array(array),
            "y": ops.array(array),
            "leaf": ops.asarray(array, requires_grad=True),
            "index": ops.asarray([1, 3]),
            "number": float("2.5"),
            "text": "no number",
            "double": double,
            "broken": broken,
        }


def check(statement, names, outcome):
    code = compile(statement, "statement", "exec")
    tensors = [each for each in names.values() if isinstance(each, ops.Tensor)]
    watched = [*names.values(), *map(value_of, tensors), *[each.layout for each in tensors]]
    watched += [value_of(each).buffer for each in tensors]
    shared = [None, True, False, NotImplemented, numpy.dtype("f8"), ops.Tensor]

    def after_rounds():
        for _ in range(ROUNDS):
            with outcome():
                exec(code, dict(names))
        clear_caches()
        gc.collect()
        exact = [*map(sys.getrefcount, watched), pool_usage()[0], pending_count()]
        return exact, [*map(sys.getrefcount, shared), sys.getallocatedblocks()]

    gc.freeze()  # so that collecting is quick
    try:
        (exact, rough), (exact_later, rough_later) = after_rounds(), after_rounds()
    finally:
        gc.unfreeze()
    assert exact_later == exact
    # The interpreter's own caches move these a little. A leak would move them on every round.
    assert max(abs(a - b) for a, b in zip(rough, rough_later, strict=True)) < ROUNDS // 2


@pytest.mark.parametrize("statement", WORKING)
def test_call_leaks_nothing(statement, names):
    check(statement, names, contextlib.nullcontext)


@pytest.mark.parametrize(("statement", "error"), FAILING)
def test_failing_call_leaks_nothing(statement, error, names):
    check(statement, names, lambda: pytest.raises(error))
