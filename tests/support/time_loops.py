"""Scripts that run one random program again and again, as a simulation or a training loop does.

A plan or a trace is made on one step and reused on the next, so a script has several *rounds* of a
few steps each. The rounds have the same program, and differ in one thing that a cache might
overlook: which values are held, where slices start, where the inputs start, or their sizes.

Beside the names of `aliasing.namespace`, a script calls these, which whoever runs it provides:

    see(x)                               reads x now
    keep(x)                              holds x, and reads it when the script has ended
    evaluate(*xs), jit(f)                as in `fusers`
    descend(f, point, steps, way, seed)  some steps of gradient descent
"""

import random
import re
from typing import NamedTuple

import numpy

from tests.support import aliasing

DTYPES = ["f8", "f8", "f8", "f4", "f4", "f2", "i8", "i2", "u1", "?", "c16", "c8"]
# A round may add or remove one index, so a shape at a threshold is met on both sides of it.
SHAPES = {
    "small": [(), (1,), (7,), (0, 3), (5, 6), (2, 3, 4), (4, 1, 3, 2), (40,), (9, 12), (17, 33)],
    "medium": [
        (512,), (601,), (16, 32), (19, 27), (4096,), (8192,), (40, 48), (600, 3), (3, 900),
        (9, 20, 12), (17, 128), (128, 128), (3, 2048),
    ],
    "large": [(32_768,), (256, 256), (2, 40_000), (50, 30, 28), (131_072,), (8, 16_384)],
}  # fmt: skip
DESCENTS = ["backward", "backward", "backward", "grad", "jit"]
TRANSFORMS = ["vmap of grad", "grad of vmap", "jvp", "vmap of jvp"]


class Steady(random.Random):
    """Spends one draw on a choice however many options it has, so that one seed makes the same
    choices for other sizes. (A subclass that defines `random` gets that from `Random`.)"""

    def random(self):
        return super().random()


class Round(NamedTuple):
    fates: int = 0  # the seed of what is dropped, held or read
    shift: int = 0  # of slices, indices and rolls
    inset: int = 0  # of the inputs that are windows on larger arrays
    growth: int = 0  # of one axis of the inputs


def _rounds(rng):
    first = Round()
    others = [Round(fates=1), Round(shift=1), Round(inset=1), Round(growth=rng.choice([1, -1]))]
    others.append(Round(fates=2, shift=rng.randint(2, 5), inset=2, growth=rng.choice([2, -1])))
    return [first, *rng.sample(others, 3), first][: rng.randint(3, 5)]


def _indented(lines):
    return [f"    {line}" for line in lines]


def _with_fates(lines, rng, fates):
    """Each value is dropped after its last use, or lives on; and may be read, held or computed."""
    made = {line.split()[0]: k for k, line in enumerate(lines) if re.match(r"a\d+ = ", line)}
    after = [[] for _ in lines]
    for name, first in made.items():
        last = max(k for k, line in enumerate(lines) if re.search(rf"\b{name}\b", line))
        if fate := rng.choice(fates):
            last = max(last, place := rng.randrange(first, len(lines)))
            after[place].append(f"{fate}({name})")
        if rng.random() < 0.7:
            after[last].append(f"del {name}")
    return [each for line, more in zip(lines, after, strict=True) for each in (line, *more)]


class Program:
    """`length` is the number of statements in a step."""

    def __init__(self, seed, size, length):
        rng = random.Random(f"program {seed}")
        self.seed, self.length = seed, length
        self.shape, self.dtype = rng.choice(SHAPES[size]), rng.choice(DTYPES)
        self.axis = rng.randrange(len(self.shape) or 1)
        self.names = [f"x{k}" for k in range(rng.randint(1, 3))]
        self.rounds, self._steps = _rounds(rng), {}
        # Enough steps, now and then, for work that nobody reads to reach the backlog's limits.
        self.steps = 25 if rng.random() < 0.02 and size != "large" else rng.randint(2, 3)

    def _grown(self, growth):
        return tuple(max(n + growth * (k == self.axis), 0) for k, n in enumerate(self.shape))

    def _input(self, name, round_, smooth):
        """The text of the array that holds an input, and the key that finds the input in it."""
        rng, shape = random.Random(f"{name} {self.seed}"), self._grown(round_.growth)
        dtype = self.dtype if rng.random() < 0.7 else rng.choice(DTYPES)
        if smooth:
            dtype = "c16" if rng.random() < 0.1 else "f8"
        key, order = "", rng.choice("CCF")
        if rng.random() < 0.15 and len(shape) > 1:
            shape = rng.choice([shape[1:], (*shape[:-1], 1)])
        if rng.random() < 0.3 and shape and not smooth:
            key = f"[..., {round_.inset}:{round_.inset + shape[-1]}]"
            shape = (*shape[:-1], shape[-1] + 2)
        seed = rng.randrange(1000) + sum(round_) + 1
        return f"data({seed}, {shape}, {dtype!r}, {order!r})", key

    def _writer(self, round_, smooth):
        writer = aliasing.Writer(Steady(), smooth, steady=True, shift=round_.shift)
        for name in self.names:
            writer.names[name] = writer.value("".join(self._input(name, round_, smooth)))
            writer.live.append(name)
        return writer

    def _statements(self, writer):
        for number in range(self.length):
            # Seeded afresh, so that a choice which another size changes spoils only its own line.
            writer.rng.seed(f"line {number} {self.seed}")
            kind, name = writer.rng.randrange(10), f"a{number}"
            if kind < 3:
                target = writer.target()
                array = writer.value(target)
                if array.flags.writeable and not aliasing.overlaps_itself(array):
                    writer.run(writer.write(target))
                    continue
            # The newest value is the likeliest to be pending still.
            x = writer.live[-1] if writer.rng.random() < 0.5 else writer.any_array()
            writer.run(f"{name} = {writer.view(x) if kind in (3, 4) else writer.result(x)}")
            if isinstance(writer.names[name], numpy.ndarray):
                writer.live.append(name)
        writer.rng.seed(f"end {self.seed}")

    def _step(self, round_):
        """The lines of a step, which end by giving the state its next values and making `last`."""
        key = round_.shift, round_.growth
        if key not in self._steps:
            self._steps[key] = self._write_step(self._writer(round_, smooth=False))
        return list(self._steps[key])

    def _write_step(self, writer):
        self._statements(writer)
        for name in self.names:
            text, old = writer.formula(name), writer.names[name]
            new = writer.value(text)
            alike = old.ndim and (new.dtype, new.strides) == (old.dtype, old.strides)
            if writer.rng.random() < 0.7 and alike:
                writer.run(f"{name} = {text}")
        writer.run(f"last = {writer.live[-1]}")
        return writer.lines

    def _fates(self, round_):
        return random.Random(f"fates {round_.fates} {self.seed}")

    def _inputs(self, round_, wrappers):
        wrap = random.Random(f"wrappers {self.seed}").choice
        for name in self.names:
            base, key = self._input(name, round_, smooth=False)
            yield f"{name} = {wrap(wrappers).format(base)}{key}"

    def plain(self):
        lines, state = [], ", ".join(self.names)
        for round_ in self.rounds:
            rng = self._fates(round_)
            fates = [None] * 5 + ["see", "keep", "evaluate"]
            body = _with_fates(self._step(round_), rng, fates)
            ending = rng.choice(["see(last)", "keep(last)", f"evaluate(last, {state})"])
            lines += [f"# {round_}", *self._inputs(round_, ["xp.array({})"] * 7 + ["shared({})"])]
            lines += [f"for _ in range({self.steps}):", *_indented([*body, ending, "del last"])]
            lines += [f"keep({name})" for name in self.names]
        return lines

    def _defined(self, known, body, lines, decorators=()):
        """The name of the function with this body. Rounds that have one body share its traces."""
        if tuple(body) not in known:
            name = known[tuple(body)] = f"step{len(known)}"
            lines += [*decorators, f"def {name}({', '.join(self.names)}):", *_indented(body)]
        return known[tuple(body)]

    def under_jit(self):
        lines, known, state = [], {}, ", ".join(self.names)
        wrapper = random.Random(f"arrays {self.seed}").choice(["xp.array({})"] * 3 + ["{}"])
        for round_ in self.rounds:
            rng, body = self._fates(round_), self._step(round_)
            made = re.findall(r"^a\d+(?= = )", "\n".join(body), re.MULTILINE)
            returned = [name for name in made if rng.random() < 0.3]
            body.append(f"return {', '.join([state, 'last', *returned])}")
            lines.append(f"# {round_}")
            name = self._defined(known, body, lines, ["@jit"])
            lines += [*self._inputs(round_, [wrapper]), f"for _ in range({self.steps}):"]
            lines += [f"    {state}, *made = {name}({state})"]
            lines += [f"    made = list(map({rng.choice(['see', 'keep'])}, made))"]
            lines += [f"keep({name})" for name in self.names]
        return lines

    def _loss(self, round_):
        writer, rng = self._writer(round_, smooth=True), random.Random(f"copies {self.seed}")
        for name in self.names:
            writer.names[name].flags.writeable = False
            if rng.random() < 0.5:
                writer.run(f"{name} = {name}.copy('K')")
        self._statements(writer)
        scored = [writer.live[-1], *[writer.target() for _ in range(rng.randrange(3))]]
        terms = [f"score({each}, {writer.seed()})" for each in scored]
        return [*writer.lines, f"return {' + '.join(terms)}"]

    def with_gradients(self, ways=DESCENTS):
        lines, known = [], {}
        way = random.Random(f"descent {self.seed}").choice(ways)
        for round_ in self.rounds:
            *body, end = self._loss(round_)
            fates = [None] * 7 + ["evaluate"] * (way != "jit")
            body = _with_fates([*body, end], self._fates(round_), fates)
            lines.append(f"# {round_}")
            name = self._defined(known, body[: body.index(end) + 1], lines)
            point = ", ".join(self._input(each, round_, smooth=True)[0] for each in self.names)
            steps = min(self.steps, 3)
            lines.append(f"descend({name}, [{point}], {steps}, {way!r}, {round_.fates})")
        return lines
