"""Random schemas and kernels, under random keys, against the same kernels on NumPy arrays.

Each operator is linear, with small whole coefficients, so that values and differences are exact.
`python -m tests.dispatch.test_random_operators 5000` runs that many seeds.
"""

import contextlib
import random
import sys
import warnings
from dataclasses import dataclass

import numpy
import pytest

import dispatch
import fusers
import ops
from dispatch import DispatchKey, Library
from tests.support.libraries import watch

BASES = 4
SWITCHES = ("InplaceOrView", "Functionalize", "Autograd", "Fusion")
READ = ("Tensor", "Tensor?", "Tensor[]", "Tensor?[]", "Tensor[2]")
WRITTEN = ("Tensor(@!)", "Tensor(@!)?", "Tensor(@!)[]", "Tensor(@!)?[]")
PLAIN = ("float", "int", "int[]", "float?", "Scalar", "bool", "Any")
RESULTS = ("Tensor", "Tensor[]", "Tensor?", "Tensor?[]", "float", "alias")


class Halfway(Exception):
    pass


def flat(value):
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in flat(item)]
    return [value]


def mapped(function, value):
    if isinstance(value, tuple | list):
        return [mapped(function, item) for item in value]
    return None if value is None else function(value)


class Definition:
    """A schema, and a kernel for it that works on arrays and on tensors."""

    def __init__(self, rng):
        kinds = [rng.choice(("Tensor", "Tensor(@!)"))]
        kinds += [rng.choice(rng.choice((READ, WRITTEN, PLAIN))) for _ in range(rng.randrange(5))]
        self.kinds = [kind.replace("@", "abcde"[place]) for place, kind in enumerate(kinds)]
        # Some names are those of a fallback's own parameters.
        self.names = rng.sample(["x", "y", "self", "op", "keys", "gain", "bias"], len(kinds))
        self.positional = rng.randint(1, len(kinds))
        self.written = [place for place, kind in enumerate(self.kinds) if "!" in kind]
        self.results = [rng.choice(RESULTS) for _ in range(rng.randint(not self.written, 2))]
        self.returned = rng.choice([None, *self.written])
        self.form = rng.choice(("kernel", "rule", "composite"))
        self.fails = False

    def schema(self):
        parts = [f"{kind} {name}" for kind, name in zip(self.kinds, self.names, strict=True)]
        if self.positional < len(parts):
            parts.insert(self.positional, "*")
        results = [kind.replace("alias", "Tensor") for kind in self.results]
        results += [] if self.returned is None else [self.kinds[self.returned]]
        return f"f({', '.join(parts)}) -> ({', '.join(results)})"

    def split(self, args):
        """The tensors that are given, and the factor that the other arguments make."""
        tensors, factor = [], 1
        for place, (kind, arg) in enumerate(zip(self.kinds, args, strict=True)):
            if "Tensor" in kind:
                tensors += [each for each in flat(arg) if each is not None]
            elif arg is not None:
                factor = factor + (place + 1) * (arg["by"] if kind == "Any" else sum(flat(arg)))
        return tensors, factor

    @staticmethod
    def weight(output, number):
        return (3 * output + 2 * number) % 5 - 2

    def kernel(self, /, *args, **kwargs):
        args = [*args, *[kwargs[name] for name in self.names[len(args) :]]]
        tensors, factor = self.split(args)
        outputs = iter(range(100))

        def mixed(output):
            return factor * sum(self.weight(output, k) * x for k, x in enumerate(tensors))

        targets = [each for place in self.written for each in flat(args[place]) if each is not None]
        new = [mixed(next(outputs)) for _ in targets]
        made = {
            "Tensor": lambda: mixed(next(outputs)),
            "Tensor[]": lambda: [mixed(next(outputs)), mixed(next(outputs))],
            "Tensor?": lambda: None,
            "Tensor?[]": lambda: [None, mixed(next(outputs))],
            "float": lambda: mixed(next(outputs)).sum(),
            "alias": lambda: args[0][::-1],
        }
        results = [made[kind]() for kind in self.results]
        for target, value in zip(targets, new, strict=True):
            target[...] = value
            if self.fails:
                break
        if self.fails:
            raise Halfway
        results += [] if self.returned is None else [args[self.returned]]
        return tuple(results) if len(results) > 1 else results[0] if results else None

    def derivative(self, grad, *args):
        tensors, factor = self.split(args)
        kinds = ["Tensor" for place in self.written for _ in flat(args[place])]
        kinds += [kind for kind in self.results for _ in range(1 + kind.endswith("[]"))]
        given = [pair for pair in zip(kinds, flat(grad), strict=True) if pair[1] is not None]
        mixes = [each for kind, each in given if kind != "alias"]
        zero = ops.zeros(tensors[0].shape)
        found = [
            factor * sum((self.weight(output, k) * each for output, each in enumerate(mixes)), zero)
            for k in range(len(tensors))
        ]
        aliases = sum((each[::-1] for kind, each in given if kind == "alias"), zero)
        if 0 in self.written:
            # The alias shows the first argument's new value.
            found = [each + factor * self.weight(0, k) * aliases for k, each in enumerate(found)]
        else:
            found[0] = found[0] + aliases
        rest = iter(found)
        pairs = zip(self.kinds, args, strict=True)
        return [mapped(lambda _: next(rest), arg) for kind, arg in pairs if "Tensor" in kind]

    def register(self, lib):
        def derivative(grad, *args):
            found = self.derivative(grad, *args)
            return found if len(found) > 1 else found[0]

        rules = {} if self.form == "composite" else {"derivative": derivative}
        if self.form == "rule":
            rules["kernel"] = lambda xp, /, *args, **kwargs: self.kernel(*args, **kwargs)
        op = lib.define(self.schema(), **rules)
        if self.form != "rule":
            key = DispatchKey.CPU if self.form == "kernel" else DispatchKey.Composite
            lib.impl(op, key, self.kernel)
        return op


@dataclass(frozen=True)
class Part:
    """Half of a base: a slice of it, which may then be rolled."""

    base: int
    key: tuple
    shift: int

    def indices(self, size):
        return numpy.roll(numpy.arange(2 * size)[slice(*self.key)], self.shift)


def random_arguments(rng, definition, size, is_linked):
    halves = [
        [(None, size), (size, None)],
        [(None, None, 2), (1, None, 2)],
        [(size - 1, None, -1), (None, size - 1, -1)],
    ]
    free = [(base, key) for base in range(BASES) for key in rng.choice(halves)]
    rng.shuffle(free)

    def part(kind):
        anywhere = rng.randrange(BASES), rng.choice(rng.choice(halves))
        return Part(*(free.pop() if "!" in kind else anywhere), is_linked * rng.randrange(2))

    def argument(kind):
        if kind.endswith("?") and rng.random() < 0.3:
            return None
        if "Tensor" not in kind:
            number = rng.randrange(2)
            others = {"int[]": [number, 1], "bool": bool(number), "Any": {"by": numpy.ones(size)}}
            return others.get(kind, number)
        if not kind.endswith("]"):
            return part(kind)
        count = 2 if "2" in kind else rng.randint(0, 1 if "!" in kind and len(free) < 6 else 2)
        return [None if "?" in kind and rng.random() < 0.3 else part(kind) for _ in range(count)]

    return [argument(kind) for kind in definition.kinds]


def with_parts(definition, args, function):
    pairs = zip(definition.kinds, args, strict=True)
    return [mapped(function, arg) if "Tensor" in kind else arg for kind, arg in pairs]


def on_numpy(definition, args, arrays):
    """The call's new results. The arrays are changed unless it fails."""
    size = len(arrays[0]) // 2
    given = with_parts(definition, args, lambda part: arrays[part.base][part.indices(size)])
    result = definition.kernel(*given)
    for place in definition.written:
        for part, value in zip(flat(args[place]), flat(given[place]), strict=True):
            if part is not None:
                arrays[part.base][part.indices(size)] = value
    return new_results(definition, result)


def new_results(definition, result):
    is_single = len(definition.results) + (definition.returned is not None) == 1
    return flat(list([result] if is_single else result or ())[: len(definition.results)])


class Trial:
    def __init__(self, seed, lib):
        self.rng = rng = random.Random(seed)
        self.size = rng.choice((3, 700))
        self.definition = Definition(rng)
        self.op = self.definition.register(lib)
        self.rolled = lib.define(
            "rolled(Tensor(a) x, int shift) -> Tensor(a)",
            kernel=lambda xp, x, shift: xp.roll(x, shift),
            inverse=lambda view, shift: ops.roll(view, -shift),
            derivative=lambda grad, shift: ops.roll(grad, -shift),
        )
        places = [getattr(DispatchKey, name) for name in (*SWITCHES, "CPU")]
        self.keys = [watch(lib, f"Watch{k}", above=each)[0] for k, each in enumerate(places)]
        self.numbers = numpy.random.default_rng(seed)

    def arrays(self):
        return list(self.numbers.integers(-3, 4, (BASES, 2 * self.size)).astype(float))

    @contextlib.contextmanager
    def switched(self, names):
        off = [getattr(DispatchKey, name) for name in names if self.rng.random() < 0.25]
        on = [key for key in self.keys if self.rng.random() < 0.2]
        with dispatch.exclude(*off), dispatch.include(*on):
            yield

    def view(self, bases, part):
        view = bases[part.base][slice(*part.key)]
        return self.rolled(view, part.shift) if part.shift else view

    def call(self, given):
        definition = self.definition
        named = list(zip(definition.names, given, strict=True))
        count = self.rng.randint(0, definition.positional)
        keywords = dict(self.rng.sample(named[count:], len(named) - count))
        return new_results(definition, self.op(*given[:count], **keywords))

    def check_values(self):
        definition, arrays = self.definition, self.arrays()
        memory = self.rng.choice(("private", "pending", "shared", "arrays"))
        outside = [each.copy() for each in arrays]
        make = {
            "private": ops.array,
            "pending": lambda each: ops.array(each) + 0,
            "shared": lambda each: ops.asarray(each, copy=False),
            "arrays": lambda each: each,
        }
        bases, views = [make[memory](each) for each in outside], {}
        for _ in range(3):
            args = random_arguments(self.rng, definition, self.size, memory != "arrays")
            definition.fails = self.rng.random() < 0.25
            doubled, before = bases[0] * 2, arrays[0] * 2
            with self.switched(SWITCHES):
                given = with_parts(
                    definition, args, lambda part: views.setdefault(part, self.view(bases, part))
                )
                if definition.fails:
                    with pytest.raises(Halfway):
                        self.call(given)
                    got = wanted = []
                else:
                    got, wanted = self.call(given), on_numpy(definition, args, arrays)
            numpy.testing.assert_equal(mapped(numpy.array, got), wanted)
            for result in got:
                if getattr(result, "ndim", 0):
                    result += 100
            if memory == "shared":
                outside[0][1] = arrays[0][1] = 9
            for part, view in views.items():
                assert view.tolist() == arrays[part.base][part.indices(self.size)].tolist()
            numpy.testing.assert_equal(mapped(numpy.array, [*bases, doubled]), [*arrays, before])
        definition.fails = False

    def check_gradient(self):
        definition, arrays, steps = self.definition, self.arrays(), self.arrays()
        args = random_arguments(self.rng, definition, self.size, True)
        weights = self.numbers.integers(1, 4, 2 * self.size).astype(float)

        def loss(values):
            terms = [each for each in values if each is not None]
            return sum((each * weights[: numpy.size(each)]).sum() for each in terms)

        def loss_at(start):
            return loss([*on_numpy(definition, args, start), *start])

        moved = [each + step for each, step in zip(arrays, steps, strict=True)]
        wanted = loss_at(moved) - loss_at([each.copy() for each in arrays])
        leaves = [ops.array(each).requires_grad_() for each in arrays]
        bases = [each * 1 for each in leaves]
        with self.switched(("InplaceOrView", "Fusion")):
            given = with_parts(definition, args, lambda part: self.view(bases, part))
            total = loss([*self.call(given), *bases])
        for arg in args:
            if isinstance(arg, dict):
                arg["by"] += 1
        with self.switched(SWITCHES):
            total.backward()
        got = sum((leaf.grad * step).sum() for leaf, step in zip(leaves, steps, strict=True))
        assert got == wanted

    def check_compiled(self):
        definition = self.definition
        args = random_arguments(self.rng, definition, self.size, True)

        @fusers.jit
        def program(*bases):
            given = with_parts(definition, args, lambda part: self.view(bases, part))
            keywords = dict(zip(definition.names, given, strict=True))
            return new_results(definition, self.op(**keywords))

        for _ in range(3):
            arrays = self.arrays()
            bases = [ops.array(each) for each in arrays]
            got, wanted = program(*bases), on_numpy(definition, args, arrays)
            numpy.testing.assert_equal(mapped(numpy.array, [*got, *bases]), [*wanted, *arrays])


def run(seed):
    with Library("fuzz") as lib, warnings.catch_warnings():
        warnings.simplefilter("ignore", fusers.JitWarning)
        trial = Trial(seed, lib)
        try:
            trial.check_values()
            trial.check_gradient()
            trial.check_compiled()
        except BaseException as error:
            error.add_note(f"seed {seed}: {trial.definition.form} {trial.op.schema}")
            raise


@pytest.mark.parametrize("first", range(0, 120, 40))
def test_a_random_operator_does_what_its_kernel_does_on_arrays(first):
    for seed in range(first, first + 40):
        run(seed)


if __name__ == "__main__":
    for number in range(int(sys.argv[1])):
        run(number)
