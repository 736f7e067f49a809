"""Random views, writes, reads and dropped references, side by side with NumPy.

For a long run: `python -m tests.functionalize.test_state_machine MINUTES [FIRST_SEED]`.
"""

import contextlib
import itertools
import random
import sys
import time
import warnings

import hypothesis
import numpy
import pytest
from hypothesis import strategies
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

import functionalize
import fusers
import ops
from dispatch.tensor import is_readonly
from tests.support import aliasing

DTYPES = ["f8", "f8", "f8", "f4", "i8", "i2", "u1", "?", "c16", "c8"]
SIZES = {
    "small": aliasing.SMALL,
    "medium": aliasing.MEDIUM,
    "large": aliasing.LARGE,
    "mixed": aliasing.SMALL + aliasing.MEDIUM + aliasing.LARGE,
}
MOST_ALIVE = 7


def step(method):
    """A rule whose choices all follow from one number."""

    def seeded(self, seed):
        self.rng.seed(seed)
        method(self)

    seeded.__name__ = method.__name__
    return rule(seed=strategies.integers(0, 2**32))(seeded)


def moving_strides(x):
    return [stride for stride, size in zip(x.strides, x.shape, strict=True) if size > 1 and x.size]


def root(x):
    while getattr(x, "base", None) is not None:
        x = x.base
    return x


class Aliasing(RuleBasedStateMachine):
    """Nothing is read but by a rule, since a read would run the work that is pending."""

    def __init__(self, shapes):
        super().__init__()
        self.shapes, self.rng = shapes, random.Random()
        self.writer = aliasing.Writer(self.rng)
        self.names = aliasing.namespace(ops)
        self.guards = {}
        # Names that are never written through ops: snapshots, and arrays whose memory is shared.
        self.watched = []

    @contextlib.contextmanager
    def guarded(self, line):
        hypothesis.note(f"with {', '.join(self.guards)}: {line}" if self.guards else line)
        with contextlib.ExitStack() as stack:
            for guard in self.guards.values():
                stack.enter_context(guard)
            yield

    def run(self, line):
        self.writer.run(line)
        with self.guarded(line):
            exec(line, self.names)

    def compare(self, name):
        with self.guarded(f"snapshot({name})"):
            got = self.names["snapshot"](self.names[name])
        wanted = self.writer.names[name]
        if got.dtype != wanted.dtype or not numpy.array_equal(got, wanted):
            numpy.testing.assert_array_equal(got, wanted, name, strict=True)

    def keep(self, text, names=None):
        name = self.writer.fresh_name()
        self.run(f"{name} = {text}")
        got, wanted = self.names[name], self.writer.names[name]
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if names is None and isinstance(wanted, numpy.ndarray):
            assert moving_strides(got) == moving_strides(wanted)
            assert is_readonly(got) != wanted.flags.writeable
            names = self.writer.live
        names = self.watched if names is None else names
        names.append(name)
        if len(names) > MOST_ALIVE:
            self.forget(names)
        return name

    def forget(self, names):
        name = names.pop(self.rng.randrange(len(names) - 1))
        if self.rng.random() < 0.3:
            self.compare(name)
        self.run(f"del {name}")

    def new_data(self):
        shape = self.shape if self.rng.random() < 0.7 else self.rng.choice(self.shapes)
        dtype = self.dtype if self.rng.random() < 0.7 else self.rng.choice(DTYPES)
        return f"data({self.writer.seed()}, {shape}, {dtype!r}, {self.rng.choice('CCF')!r})"

    @initialize(seed=strategies.integers(0, 2**32))
    def start(self, seed):
        self.rng.seed(seed)
        self.shape, self.dtype = self.rng.choice(self.shapes), self.rng.choice(DTYPES)
        self.keep(f"xp.asarray({self.new_data()})")

    @step
    def create(self):
        if self.rng.random() < 0.6:
            self.keep(f"xp.asarray({self.new_data()})")
            return
        outside = self.keep(self.new_data(), self.watched)
        key = self.rng.choice(["...", self.writer.basic_key(self.names[outside].shape)])
        self.keep(f"xp.asarray({outside}[{key}], copy=False)")

    @step
    def view(self):
        x = self.writer.any_array()
        text = self.writer.view(x)
        is_view = root(self.writer.value(text)) is root(self.writer.names[x])
        source = root(self.names[x])
        made = self.names[self.keep(text)]
        assert (root(made) is source) == is_view

    @step
    def compute(self):
        self.keep(self.writer.result())

    def write_once(self):
        target = self.writer.target()
        array = self.writer.value(target)
        if array.flags.writeable and not aliasing.overlaps_itself(array):
            self.run(self.writer.write(target))
            return
        line = self.rng.choice([f"{target}[...] = 1", f"{target}.fill(1)", f"{target}[True] = 1"])
        with self.guarded(f"# {line}"), pytest.raises(ValueError, match=r"read-only|overlaps"):
            exec(line, self.names)

    @step
    def write(self):
        self.write_once()

    @step
    def write_repeatedly(self):
        for _ in range(3):
            self.write_once()

    @step
    def write_behind_its_back(self):
        """A change to shared memory, made through NumPy."""
        for name in self.watched:
            outside = self.names[name]
            if isinstance(outside, numpy.ndarray) and outside.flags.writeable:
                key = self.writer.basic_key(outside.shape)
                self.run(f"{name}[{key}] = {self.rng.randrange(9)}")

    @step
    def change_sign_bits(self):
        x = self.writer.any_array()
        array = self.writer.names[x]
        if (
            array.dtype.kind == "f"
            and array.flags.writeable
            and not aliasing.overlaps_itself(array)
        ):
            self.run(f"{x}.view('u{array.itemsize}')[...] ^= 1 << {8 * array.itemsize - 1}")

    @step
    def take_snapshot(self):
        x = self.writer.target()
        array = self.writer.value(x)
        choices = [f"snapshot({x})", f"frozen({x})"]
        if array.size:
            choices.append(f"{x}[{self.writer.element_key(array.shape)}]")
        self.keep(self.rng.choice(choices), self.watched)

    @step
    def read(self):
        if self.rng.random() < 0.8:
            self.compare(self.rng.choice(self.writer.live + self.watched))
            return
        chosen = [name for name in self.writer.live if self.rng.random() < 0.5]
        with self.guarded(f"fusers.evaluate({', '.join(chosen)})"):
            fusers.evaluate(*[self.names[name] for name in chosen])

    @step
    def drop(self):
        names = self.rng.choice([self.writer.live, self.watched])
        if len(names) > 1:
            self.forget(names)

    @step
    def switch(self):
        self.guards = {
            f"{package.__name__}.disabled()": package.disabled()
            for package in (functionalize, fusers)
            if self.rng.random() < 0.2
        }

    def teardown(self):
        names = self.writer.live + self.watched
        for name in self.rng.sample(names, len(names)) if sys.exception() is None else ():
            self.compare(name)


def explore(size, seed, examples):
    settings = hypothesis.settings(
        max_examples=examples,
        stateful_step_count=50,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
    )
    run_state_machine_as_test(
        hypothesis.seed(seed)(lambda: Aliasing(SIZES[size])), settings=settings
    )


@pytest.mark.parametrize(
    ("size", "examples"), [("small", 100), ("medium", 100), ("large", 25), ("mixed", 40)]
)
def test_views_and_writes_act_as_numpys_do(size, examples, compile_mode):
    compile_mode("never")
    explore(size, 0, examples)


if __name__ == "__main__":
    warnings.simplefilter("error")
    deadline = time.monotonic() + 60 * float(sys.argv[1])
    for seed in itertools.count(int(sys.argv[2]) if sys.argv[2:] else 1):
        if time.monotonic() > deadline:
            break
        size = list(SIZES)[seed % len(SIZES)]
        explore(size, seed, 50)
        print(f"seed {seed}: 50 {size} programs agree with NumPy", flush=True)
