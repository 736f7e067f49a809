"""One object of each kind that users pickle, and every public name that pickles by reference.

    cd CHECKOUT && PYTHONPATH=. python THIS_FILE FOLDER

stores them as that checkout does. The folder `release` has those of ebe5497, and never changes.
"""

import contextlib
import functools
import importlib
import pickle
import sys
from pathlib import Path

import numpy
import user_program

import dispatch
import fusers
import ops
from dispatch import DispatchKey, DispatchKeySet

MODULES = (
    "dispatch", "dispatch.autograd", "functionalize", "fusers", "ops", "ops.fft",
    "ops.lib.stride_tricks", "ops.linalg", "ops.random",
)  # fmt: skip


def objects():
    leaf = ops.asarray([1.0, 2.0], requires_grad=True)
    (leaf * leaf).sum().backward()
    generator, legacy = ops.random.default_rng(5), ops.random.RandomState(5)
    generator.normal(size=3)
    legacy.normal(size=3)
    captured = fusers.jit(user_program.weighted, name="captured", cache_size=3)
    captured.set_captured_vars(user_program.weights)
    with dispatch.record() as calls:
        ops.exp(ops.asarray(numpy.ones(2)))
    return {
        "tensors": [ops.arange(6, dtype="int16").reshape(2, 3).T, ops.arange(4.0).sum()],
        "leaf": leaf,
        "generators": [generator, legacy],
        "guards": [ops.no_grad(), fusers.disabled(), dispatch.include(DispatchKey.Fusion)],
        "operators": [dispatch.get_op("ops::add"), ops.softmax],
        "keys": [DispatchKey.Autograd, DispatchKeySet(DispatchKey.CPU, DispatchKey.Fusion)],
        "ufuncs": [ops.sigmoid, ops.add.reduce],
        "grad": [ops.grad(user_program.energy), ops.value_and_grad(user_program.energy, (0, 1))],
        "grad_of_builtin": [ops.grad(ops.sum), ops.grad(ops.Tensor.mean)],
        "jit": [user_program.decorated, fusers.jit(ops.grad(user_program.energy))],
        "jit_of_builtin": fusers.jit(ops.cumsum),
        "jit_method": user_program.Model(3.0).predict,
        "jit_captured": captured,
        "index_tricks": [ops.r_, ops.c_, ops.mgrid, ops.ogrid],
        "recorded_call": calls[-1],
    }


def resolve(path):
    """The object that "ops.linalg:norm" or "ops:Tensor.reshape" stands for."""
    module, _, name = path.partition(":")
    return functools.reduce(getattr, name.split("."), importlib.import_module(module))


def by_reference():
    """The pickle of each of keyfuse's public functions, classes and methods that loads
    as the very same object."""
    paths = [f"{m}:{name}" for m in MODULES for name in importlib.import_module(m).__all__]
    paths += [f"ops:Tensor.{name}" for name in dir(ops.Tensor) if not name.startswith("_")]
    found = {}
    for path in sorted(paths):
        with contextlib.suppress(pickle.PicklingError, TypeError, AttributeError):
            item = resolve(path)
            is_ours = callable(item) and not item.__module__.startswith(("numpy", "builtins"))
            if is_ours and pickle.loads(data := pickle.dumps(item, 4)) is item:
                found[path] = data
    return found


if __name__ == "__main__":
    for name, item in {**objects(), "names": by_reference()}.items():
        (Path(sys.argv[1]) / f"{name}.pickle").write_bytes(pickle.dumps(item, 4))
