"""However deep a thing is nested, the call works or raises. It never overflows the C stack."""

import contextlib
import dataclasses
import functools
import os
import threading
import warnings
from collections import namedtuple

import functionalize
import fusers
import ops

DEPTH = 100_000
Pair = namedtuple("Pair", "inner")


@dataclasses.dataclass(frozen=True)
class Options:
    inner: object


def nested(wrap):
    return functools.reduce(lambda inner, _: wrap(inner), range(DEPTH), 1.0)


def test_deep_and_cyclic_containers_are_refused(sandbox):
    def scenario():
        x, cyclic, tuples = ops.ones(3), [], nested(lambda inner: (inner,))
        cyclic.append(cyclic)
        trees = [tuples, cyclic, nested(lambda inner: [inner]), nested(lambda inner: {0: inner})]
        keys = [nested(lambda inner: frozenset([inner])), Options(tuples), slice(tuples)]
        calls = [
            lambda tree: ops.grad(lambda _, x: x.sum(), (0, 1))(tree, x),
            fusers.evaluate,
            lambda tree: ops.array(tree, float),
            ops.concatenate,
            x.__getitem__,
            x.reshape,
        ]
        for tree in [*trees, *keys, nested(Pair)]:
            for call in calls:
                with contextlib.suppress(TypeError, ValueError, IndexError, RecursionError):
                    call(tree)
                    raise AssertionError(f"{call} took a {type(tree).__name__}")
            with warnings.catch_warnings(action="ignore", category=fusers.JitWarning):
                assert fusers.jit(lambda x, _: x + 1)(x, tree).tolist() == [2] * 3
            with contextlib.suppress(TypeError, RecursionError):
                functionalize.capture(lambda x, _: x + 1, x, tree)
        assert (
            fusers.jit(lambda x, _: x + 1)(x, Options(frozenset([(1, (2,))]))).tolist() == [2] * 3
        )
        os._exit(0)  # Python itself frees some of these by recursion

    sandbox.run(scenario)


def test_deep_stack_of_guards_is_freed_when_its_thread_ends(sandbox):
    def scenario():
        def enter_without_leaving():
            for _ in range(10 * DEPTH):
                ops.no_grad().__enter__()

        thread = threading.Thread(target=enter_without_leaving)
        thread.start()
        thread.join()
        assert ops.is_grad_enabled()

    sandbox.run(scenario)
