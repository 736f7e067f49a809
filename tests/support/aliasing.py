"""Random lines of Python that make views and write through them, for NumPy and ops alike.

A `Writer` runs each line under NumPy as it goes, so it knows the shapes that the next may use.
Lines are text so that a failure can be printed as a program.
"""

import functools
import math

import numpy
from numpy.lib import stride_tricks

from dispatch.tensor import Tensor, read

# Either side of each size at which keyfuse changes its ways: 512 and 32,768 elements, and 1 MiB.
SMALL = [(), (1,), (7,), (0, 3), (5, 6), (2, 3, 4), (4, 1, 3, 2), (16, 32)]
MEDIUM = [(513,), (19, 27), (3000,), (40, 70), (600, 3), (3, 900), (9, 20, 12), (128, 256)]
LARGE = [(32_769,), (260, 300), (2, 40_000), (50, 30, 28), (140_000,), (380, 400), (70_000, 4)]


def scrambled(seed, shape, low, high):
    """Whole numbers that look random. They come from no generator, so `jit` can trace them."""
    bits = numpy.arange(numpy.prod(shape, dtype=int), dtype="u8") + seed * 1_000_003
    for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
        bits *= factor
        bits ^= bits >> 32
    return ((bits % (high - low)).astype(int) + low).reshape(shape)


def _whole_numbers(seed, shape):
    return scrambled(seed, shape, -9, 10).astype("i1")


def data(seed, shape, dtype, order="C"):
    """Small whole numbers."""
    array = _whole_numbers(seed, shape).astype(dtype, order=order)
    if array.dtype.kind == "c":
        array.imag = _whole_numbers(seed + 1000, shape)
    return array


def places(seed, length, shape):
    return scrambled(seed, shape, -length, length)


def mask(seed, shape):
    return numpy.asarray(_whole_numbers(seed + 2000, shape) < 2 * (seed % 9) - 7)


def namespace(xp):
    names = {"xp": xp, "numpy": numpy, "data": data, "places": places, "mask": mask}
    names["score"] = lambda x, seed: (xp.sin(x.real + 2 * x.imag) * data(seed, x.shape, "f8")).sum()
    if xp is not numpy:
        return names | {
            "tricks": xp,
            "apart": lambda x: x,
            "copy_": xp.Tensor.copy_,
            "at": lambda ufunc, *args: ufunc.at(*args),
            "frozen": xp.Tensor.detach,
            "snapshot": lambda x: read(x) if isinstance(x, Tensor) else numpy.array(x),
        }
    return names | {
        "tricks": stride_tricks,
        # NumPy means to read a source before it writes, but misses some overlaps.
        "apart": lambda x: x.copy() if isinstance(x, numpy.ndarray) else x,
        "copy_": lambda x, source: x.__setitem__(..., source),
        # Nor does it always broadcast the operand of ufunc.at.
        "at": lambda ufunc, x, key, y: ufunc.at(x, key, numpy.broadcast_to(y, x[key].shape)),
        "frozen": numpy.array,
        "snapshot": numpy.array,
    }


@functools.lru_cache(4096)
def _compiled(expression):
    return compile(expression, "<expression>", "eval")


def overlaps_itself(array):
    if array.flags.forc or not array.size:
        return False
    grids = numpy.indices(array.shape, sparse=True)
    starts = sum(grid * stride for grid, stride in zip(grids, array.strides, strict=True))
    return bool((numpy.diff(numpy.sort(starts, axis=None)) < array.itemsize).any())


class Writer:
    """With `smooth`, every line is differentiable. With `steady`, no shape depends on values.
    `shift` moves every slice, index and roll along its axis, and changes no size."""

    def __init__(self, rng, smooth=False, steady=False, shift=0):
        self.rng, self.smooth, self.steady, self.shift = rng, smooth, steady or smooth, shift
        self.names = namespace(numpy)
        self.live, self.lines = [], []

    def value(self, text):
        with numpy.errstate(all="ignore"):
            return eval(_compiled(text), self.names)

    def run(self, line):
        self.lines.append(line)
        with numpy.errstate(all="ignore"):
            exec(line, self.names)

    def fresh_name(self):
        return f"a{len(self.lines)}"

    def seed(self):
        return self.rng.randrange(1000)

    def any_array(self):
        return self.rng.choice(self.live)

    def _slice(self, size):
        rng, half = self.rng, size // 2
        if rng.random() < 0.2:
            ends = [rng.choice(["", rng.randint(-size - 1, size + 1)]) for _ in range(2)]
            return f"{ends[0]}:{ends[1]}:{rng.choice([1, -1, 2, -2, 7])}"
        return rng.choice(
            [
                ":",
                ":",
                ":",
                "1:",
                ":-1",
                "1:-1",
                "::-1",
                "::2",
                "-2::-3",
                f"{half}:",
                f":{half + 1}",
            ]
        )

    def _shifted_slice(self, size):
        text = self._slice(size)
        span = self.shift and range(size)[self.value(f"numpy.s_[{text}]")]
        if not span:
            return text
        low, high = sorted((span[0], span[-1]))
        move = (low + self.shift) % (size - high + low) - low
        stop = span[-1] + move + (1 if span.step > 0 else -1)
        return f"{span.start + move}:{stop if stop >= 0 else ''}:{span.step}"

    def _index(self, size):
        return str((self.rng.randrange(2 * size) + self.shift) % (2 * size) - size)

    def _entries(self, shape):
        return [
            self._index(size) if self.rng.random() < 0.15 and size else self._shifted_slice(size)
            for size in shape
        ]

    def basic_key(self, shape):
        """A key that gives a view, never a scalar."""
        entries = self._entries(shape)
        start = self.rng.randint(0, len(entries))
        entries[start : start + (self.rng.random() < 0.2)] = ["..."]
        if self.rng.random() < 0.15 and len(shape) < 5:
            entries.insert(self.rng.randint(0, len(entries)), "None")
        return ", ".join(entries)

    def element_key(self, shape):
        return ", ".join(map(self._index, shape)) or "()"

    def array_key(self, x):
        rng, shape = self.rng, self.value(x).shape
        kind = rng.randrange(8)
        if kind == 0 and not self.steady:
            least = rng.randint(-5, 5)
            # NumPy 2.2.0 crashes when it compares a strided array with an integer out of its range.
            if self.value(x).dtype.kind == "u" and numpy.__version__.startswith("2.2."):
                least = abs(least)
            return f"{x}.real > {least}"
        if kind < 3 or not shape or 0 in shape:
            return f"mask({self.seed()}, {shape[: rng.randint(min(len(shape), 1), len(shape))]})"
        entries = self._entries(shape)
        axes = rng.sample(range(len(shape)), rng.randint(1, len(shape)))
        if kind == 3:
            entries[axes[0]] = f"mask({self.seed()}, {shape[axes[0]]})"
            return ", ".join(entries)
        room = min(math.prod(shape[axis] for axis in axes), 40_000)
        count = rng.choice([(1,), (3,), (2, 2), (room // 3,), (room,)])
        for axis in axes:
            text = f"places({self.seed()}, {shape[axis]}, {count})"
            entries[axis] = rng.choice([text, f"xp.asarray({text})"])
        return ", ".join(entries)

    def _looked_up(self, x):
        """Single elements of `x`, at tensors of indices that are mostly not negative."""
        rng, shape = self.rng, self.value(x).shape
        if not shape or 0 in shape:
            return self.formula(x)
        count = rng.choice([shape, (min(math.prod(shape), 40_000),), (5,)])
        entries = []
        for axis, size in enumerate(shape):
            own = rng.choice([count, count, (*count[:-1], 1), count[-1:]])
            dtype = rng.choice(["i8", "i8", "i4", "u1"])
            wrapped = f" % {size}" * (rng.random() < 0.9 or dtype == "u1")
            text = f"xp.array(places({self.seed()}, {size}, {own}){wrapped}).astype({dtype!r})"
            entries.append(self._index(size) if axis and rng.random() < 0.2 else text)
        return self.formula(f"{x}[{', '.join(entries)}]")

    def _reshaped(self, x, array):
        shapes = [(-1,), array.shape[::-1], (1, *array.shape)[array.ndim > 4 :]]
        shapes += [(k, -1) for k in (2, 3, 4, 5) if array.size and not array.size % k]
        return f"{x}.reshape({self.rng.choice(shapes)}, order={self.rng.choice('CCCF')!r})"

    def _restrided(self, x, array):
        rng = self.rng
        if not array.flags.c_contiguous or not array.size:
            return f"{x}.T"
        steps = [
            rng.choice([0, 1, 2, 3, 5, array.shape[-1] if array.ndim else 1]) for _ in range(2)
        ]
        inner = min(rng.randint(1, 3), (array.size - 1) // max(steps[1], 1) + 1)
        outer = (array.size - 1 - (inner - 1) * steps[1]) // steps[0] + 1 if steps[0] else 2
        strides = tuple(step * array.itemsize for step in steps)
        return f"tricks.as_strided({x}, {(min(outer, 100_000), inner)}, {strides})"

    def _retyped(self, x, array):
        rng, kind = self.rng, array.dtype.kind
        if kind == "c" and rng.random() < 0.7:
            return f"{x}.{rng.choice(['real', 'imag'])}"
        if kind == "b":
            return f"{x}.view()"
        if kind in "iu":
            dtype = rng.choice(["u1", "i2", "i4", "i8", f"u{array.itemsize}"])
        elif array.itemsize == 2:
            return f"{x}.view()"
        else:
            dtype = f"f{array.itemsize // 2}" if kind == "c" else f"c{array.itemsize * 2}"
        try:
            array.view(dtype)
        except ValueError:
            return f"{x}.view()"
        return f"{x}.view({dtype!r})"

    def view(self, x):
        """A view of `x`; or a copy, where NumPy makes one."""
        rng, array = self.rng, self.value(x)
        ndim, kind = array.ndim, rng.randrange(22)
        axis, other = (rng.randrange(max(ndim, 1)) for _ in range(2))
        can_grow = ndim < 5 and array.size < 150_000
        choices = {
            0: f"{x}.T",
            1: f"xp.transpose({x}, {rng.sample(range(ndim), ndim)})",
            2: f"{x}.ravel({rng.choice('CCFK')!r})",
            3: f"xp.squeeze({x})",
            4: can_grow and f"xp.expand_dims({x}, {axis})",
            5: can_grow and f"xp.broadcast_to({x}, {(2, *array.shape)})",
        }
        if array.size and ndim:
            size = array.shape[axis]
            window = f"{min(size, rng.randint(1, 3))}, {axis}, writeable={rng.random() < 0.5}"
            choices |= {
                6: f"xp.moveaxis({x}, {axis}, {other})",
                7: f"xp.flip({x}, {rng.choice([None, axis])})",
                8: f"xp.array_split({x}, 2, {axis})[{rng.randrange(2)}]",
                9: ndim > 1
                and size < 50
                and f"xp.unstack({x}, axis={axis})[{rng.randrange(size)}]",
                10: axis != other and f"{x}.diagonal({rng.randint(-1, 1)}, {axis}, {other})",
                11: can_grow and f"tricks.sliding_window_view({x}, {window})",
            }
        if kind in (12, 13):
            return self._reshaped(x, array)
        if kind == 14:
            return self._restrided(x, array)
        if kind in (15, 16):
            return self._retyped(x, array)
        return choices.get(kind) or f"{x}[{self.basic_key(array.shape)}]"

    def _can_feed(self, array, dtype):
        if dtype.kind in "iu":
            return numpy.can_cast(array.dtype, dtype)
        return numpy.can_cast(array.dtype, dtype, "same_kind")

    def operand(self, shape, dtype, near=None):
        """Something that broadcasts to `shape`: most often a part of a live array, and by choice
        of one that overlaps the array `near`."""
        rng = self.rng
        candidates = rng.sample(self.live, len(self.live))
        if near is not None and rng.random() < 0.5:
            candidates.sort(key=lambda x: not numpy.may_share_memory(self.names[x], near))
        for x in candidates if rng.random() < 0.85 else ():
            x = rng.choice([x, x, x, f"{x}.T", f"{x}.reshape(-1)"])
            array = self.value(x)
            if array.ndim > len(shape) or not self._can_feed(array, dtype):
                continue
            wanted = [1 if rng.random() < 0.05 else k for k in shape[len(shape) - array.ndim :]]
            if all(size >= k for size, k in zip(array.shape, wanted, strict=True)):
                starts = [
                    (rng.choice([0, size - k, min(1, size - k)]) + self.shift) % (size - k + 1)
                    for size, k in zip(array.shape, wanted, strict=True)
                ]
                spans = [f"{start}:{start + k}" for start, k in zip(starts, wanted, strict=True)]
                part = f"{x}[{', '.join([*spans, '...'])}]"
                return f"{part}[::-1]" if spans and rng.random() < 0.15 else part
        x = self.any_array()
        if (array := self.value(x)).size and self._can_feed(array, dtype) and rng.random() < 0.5:
            return f"{x}[{self.element_key(array.shape)}]"
        if dtype.kind == "b" or rng.random() < 0.5:
            return f"data({self.seed()}, {shape[rng.randint(0, len(shape)) :]}, '{dtype}')"
        return str(rng.randint(1, 3))

    def formula(self, x):
        """An expression with the shape of `x`. Unless smooth, it has one right value to the bit."""
        # No `+` between arrays: NumPy may reuse a large temporary there, and so keep its strides.
        rng = self.rng
        for _ in range(rng.randint(1, 3)):
            array = self.value(x)
            y, kind = self.operand(array.shape, array.dtype), array.dtype.kind
            along = f"axis={rng.randrange(array.ndim)}, keepdims=True" if array.ndim else ""
            choices = [f"xp.where(mask({self.seed()}, {array.shape}), {x}, {y})"]
            if array.ndim:
                steps = rng.choice([1, -1, 3]) + self.shift
                choices += [f"xp.roll({x}, {steps}, {rng.randrange(array.ndim)})"]
                choices += [f"xp.roll({x}, ({steps}, 2), (0, 1))"] * (array.ndim > 1)
            if kind == "b":
                choices += [f"xp.bitwise_xor({x}, {y})", f"xp.bitwise_or({x}, {y})", f"(~{x})"]
            else:
                choices += [f"xp.add({x}, {y})", f"xp.subtract({y}, {x})", f"(-{x})", f"({x} * 2)"]
            if self.smooth:
                choices += [f"(xp.multiply({x}, {y}) * 0.25)", f"({x} / (1 + xp.abs({x} + 50)))"]
                choices += [f"({x} - {x}.mean({along}))"] * bool(array.size)
                choices += [f"xp.sin({x})", f"xp.tanh({x})"] * (kind == "f")
            elif kind in "if":
                choices += [f"xp.clip(xp.multiply({x}, {y}), -9, 9)", f"xp.maximum({x}, {y})"]
                choices += [f"({x} - {x}.max({along}))"] * bool(array.size)
                choices += [f"({x} + ({x} > 0).sum({along}).astype('{array.dtype}'))"]
            x = rng.choice(choices)
        return x

    def _joined(self, x):
        """A stack or a concatenation of `x`, of its like, and of formulas of it."""
        rng, array = self.rng, self.value(x)
        if array.size > 100_000 or array.ndim > 4:
            return self.formula(x)
        pieces = [x]
        for _ in range(rng.randint(1, 2)):
            like = self.operand(array.shape, array.dtype)
            fits = numpy.shape(self.value(like)) == array.shape and "[" in like
            pieces.append(like if rng.random() < 0.6 and fits else self.formula(x))
        rng.shuffle(pieces)
        name = "concatenate" if rng.random() < 0.5 and array.ndim else "stack"
        return f"xp.{name}([{', '.join(pieces)}], {rng.randrange(array.ndim + (name == 'stack'))})"

    def _reduced(self, x):
        """Unless smooth, the terms of a sum are so small that every order gives the same."""
        rng, array = self.rng, self.value(x)
        if not (array.size and array.ndim):
            return self.formula(x)
        axes = tuple(rng.sample(range(array.ndim), rng.randint(1, array.ndim)))
        along = f"axis={axes}, keepdims={rng.random() < 0.5 or len(axes) == array.ndim}"
        if self.smooth:
            return f"{x}.mean({along})"
        choices = [f"{x}.any({along})", f"({x} != 1).all({along})"]
        if array.dtype.kind == "c":
            return rng.choice([*choices, f"{x}.sum({along}, dtype='c16')"])
        choices += [f"{x}.max({along})", f"{x}.min({along})"]
        choices += [f"xp.where({x} > 0, -1, 1).prod({along})", f"({x} > 0).sum({along})"]
        return rng.choice([*choices, *[f"xp.clip({x}, 0, 9).sum({along}, dtype='f8')"] * 2])

    def result(self, x=None):
        """An expression whose value is a new array, or a view of one."""
        rng, x = self.rng, x or self.any_array()
        array, kind = self.value(x), rng.randrange(18)
        if kind == 16:
            return self._looked_up(x)
        if kind == 17 and array.ndim > 1 and array.size and array.dtype.kind in "if":
            fold = "mean" if self.smooth else "max"
            return f"({x} - {x}.{fold}(-1, keepdims=True)).{fold}(0)"
        if kind == 0:
            return f"{x}.copy({rng.choice('CFK')!r})"
        if kind == 1:
            return f"{x}[{self.array_key(x)}]"
        if kind == 2:
            return f"xp.{rng.choice(['zeros', 'ones'])}_like({x})"
        if kind in (3, 4, 5):
            return self._joined(x)
        if kind in (6, 7):
            return self._reduced(self.formula(x) if kind == 6 else x)
        if kind == 8 and array.dtype.kind != "c" and not self.smooth:
            return f"xp.clip({x}, 0, 9).astype({rng.choice(['f8', 'f4', 'f2', 'i4', 'u1', '?'])!r})"
        if kind in (9, 10, 11):
            x = self.result(x)
            for _ in range(rng.randint(1, 2)):
                x = self.view(x) if isinstance(self.value(x), numpy.ndarray) else x
            return x
        return self.formula(self.view(x) if kind == 12 else x)

    def _source(self, target):
        array = self.value(target)
        source = self.operand(array.shape, array.dtype, array)
        if self.rng.random() < 0.5 and "[" in source:
            changed = self.formula(self.rng.choice([source, target]))
            source = changed if self._can_feed(self.value(changed), array.dtype) else source
        return f"apart({source})"

    def target(self):
        x = self.any_array()
        for _ in range(self.rng.choice([0, 1, 1, 2])):
            x = self.view(x)
        return x

    def _by_parts(self, x):
        """Writes of one shape, one after another, as to the components of a field."""
        rng, shape = self.rng, self.value(x).shape
        axis = rng.choice([0, len(shape) - 1])
        indices = [*range(shape[axis])][:: rng.choice([1, 1, -1, 2])][: rng.randint(2, 5)]
        parts = [f"{x}[{':, ' * axis}{index}, ...]" for index in indices]
        array = self.value(parts[0])
        ones = f"xp.ones({array.shape}, '{array.dtype}')"
        sources = [self.operand(array.shape, array.dtype) for _ in parts]
        return "; ".join(
            f"{part} = xp.multiply({ones}, {source})"
            for part, source in zip(parts, sources, strict=True)
        )

    def _under_mask(self, x, name):
        """An update of what a mask picks, from what it picks of this array and of another."""
        array = self.value(x)
        chosen = f"xp.array(mask({self.seed()}, {array.shape}))"
        other = f"xp.broadcast_to({self._source(x)}, {array.shape}).astype('{array.dtype}', 'C')"
        return f"{x}[{chosen}] = xp.{name}({x}[{chosen}], {other}[{chosen}])"

    def write(self, x):
        """A statement that writes to `x`."""
        rng, array = self.rng, self.value(x)
        signs = {"+": "add", "-": "subtract"}
        if array.dtype.kind == "b":
            signs = {"^": "bitwise_xor", "|": "bitwise_or"}
        sign, name = rng.choice(list(signs.items()))
        kind = rng.randrange(18)
        if kind > 12 and array.ndim and array.size:
            return self._by_parts(x) if kind > 14 else self._under_mask(x, name)
        if kind == 0:
            return f"copy_({x}, {self._source(x)})"
        if kind == 1:
            return f"{x}.fill(apart({self.operand((), array.dtype)}))"
        if kind in (2, 3):
            where = f", where=mask({self.seed()}, {array.shape[-2:]})" * (kind == 3)
            return f"xp.{name}({self._source(x)}, {x}, out={x}{where})"
        if kind == 4 and array.size:
            key = self.element_key(array.shape)
        elif kind in (5, 6, 7, 8):
            key = self.array_key(x)
        else:
            key = rng.choice(["...", self.basic_key(array.shape)])
        part = f"{x}[{key}]"
        if kind == 8:
            return f"at(xp.{name}, {x}, numpy.s_[{key}], {self._source(part)})"
        if self.smooth and rng.random() < 0.25:
            return f"{part} *= 0.25 * {self._source(part)}"
        return f"{part} {rng.choice(['', sign])}= {self._source(part)}"
