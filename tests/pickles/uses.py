"""Loads one stored pickle, before keyfuse is imported, and uses it: `python uses.py FILE`.

Each function here gets what the entry of that name in samples.py made.
"""

import pickle
import sys
from pathlib import Path

import numpy
from numpy.testing import assert_allclose, assert_array_equal

stored = Path(sys.argv[1])
if stored.stem in ("operators", "recorded_call"):
    # An operator is stored as its name, so whoever defines it must come first.
    import ops
loaded = pickle.loads(stored.read_bytes())

import samples  # noqa: E402

import dispatch  # noqa: E402
import ops  # noqa: E402
from dispatch import DispatchKey, DispatchKeySet  # noqa: E402

X = ops.array([1.0, 2.0])


def tensors(transposed, scalar):
    expected = numpy.arange(6, dtype="int16").reshape(2, 3).T
    assert_array_equal(numpy.asarray(transposed + 1), expected + 1, strict=True)
    assert transposed.strides == expected.strides
    assert isinstance(scalar, numpy.float64) and scalar == 6


def leaf(x):
    x.sum().backward()
    assert x.is_leaf and x.grad.tolist() == [3, 5]


def generators(generator, legacy):
    references = numpy.random.default_rng(5), numpy.random.RandomState(5)
    for ours, reference in zip((generator, legacy), references, strict=True):
        drawn = ours.normal(size=2)
        assert type(drawn) is ops.Tensor
        assert drawn.tolist() == reference.normal(size=5)[3:].tolist()


def guards(no_grad, unfused, fused):
    with no_grad, unfused:
        assert dispatch.local_state().excluded == DispatchKey.Autograd | DispatchKey.Fusion
        with fused:
            assert list(dispatch.local_state().excluded) == [DispatchKey.Autograd]


def operators(add, softmax):
    assert add is dispatch.get_op("ops::add")
    assert softmax(ops.zeros(2)).tolist() == [0.5, 0.5]


def keys(key, key_set):
    assert key is DispatchKey.Autograd
    assert key_set == DispatchKeySet(DispatchKey.CPU, DispatchKey.Fusion)


def ufuncs(sigmoid, add_reduce):
    assert sigmoid is ops.sigmoid and add_reduce(X) == 3


def grad(slope, value_and_slopes):
    assert slope(X, X + 2).tolist() == [6, 16]
    value, (by_x, by_y) = value_and_slopes(X, X + 2)
    assert (value, by_x.tolist(), by_y.tolist()) == (19, [6, 16], [1, 4])


def grad_of_builtin(of_sum, of_mean):
    assert (of_sum(X).tolist(), of_mean(X).tolist()) == ([1, 1], [0.5, 0.5])


def replayed(function, *args):
    function(*args)
    result = function(*args)
    assert function.hits == 1
    return result.tolist()


def jit(decorated, slope):
    assert_allclose(replayed(decorated, X), numpy.expm1([1, 2]))
    assert replayed(slope, X, X + 2) == [6, 16]


def jit_of_builtin(cumsum):
    assert replayed(cumsum, X) == [1, 3]


def jit_method(predict):
    assert replayed(predict, X) == [3, 6]


def jit_captured(weighted):
    assert replayed(weighted, X) == [2, 6] and weighted.name == "captured"


def index_tricks(r_, c_, mgrid, ogrid):
    assert (r_[X, 3].tolist(), c_[X, X].tolist()) == ([1, 2, 3], [[1, 1], [2, 2]])
    assert (mgrid[:2, :3].shape, ogrid[:2, :3][1].shape) == ((2, 2, 3), (1, 3))


def recorded_call(call):
    assert call.op is ops.exp.op and call.args[0].shape == (2,)


def names(pickles):
    """A function and the method of that name were one object, and now have a door each."""
    assert len(pickles) == 591
    for path, data in pickles.items():
        found, wanted = pickle.loads(data), samples.resolve(path)
        assert getattr(found, "function", found) is getattr(wanted, "function", wanted), path


globals()[stored.stem](*loaded if type(loaded) is list else [loaded])
