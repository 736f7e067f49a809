"""Writes random functions of nested loops, for tests/fusers/loops/fuzz.py.

Each reads and writes the vectors `a` and `b`, the matrix `m` and the integers `k`, and keeps the
numbers `s`, `u` and `t`. A `smooth` one keeps its values small and has no jumps in them, so that
its gradient means something. Some draw from `rng`, and some others change the lists `items` and
`rows`, and keep the hash `h`.
"""

import random

HEAD = """\
import math


def blend(x, y, weight=0.25):
    if x > y:
        return x - weight * y
    return y * weight + x


def bump(row, place, by):
    for q in range(2):
        row[place - q] += by * (q + 1) / 4
    return row[place]


def kernel(np, given, s, t):
    a, b, m, k = given.a, given.b, given.m, given.k
    n, u, v = len(a), 0, a * 0.5
    items, rows, rng, h = given.items, given.rows, given.rng, 0xCBF29CE484222325
"""
SMOOTH = ["np.sin({})", "np.tanh({})", "np.cos({})", "np.sqrt(1 + ({}) ** 2)", "np.arctan({})",
          "np.exp(-abs({}))", "np.log1p(({}) ** 2)", "-({})", "abs({})",
          "np.square({})"]  # fmt: skip
ROUGH = ["np.floor({})", "math.sin({})", "float({})", "math.sqrt({})", "np.log({})",
         "np.sign({})", "math.exp({})",
         "({}) ** 3", "({}) ** 0.5", "np.float32({})", "np.rint({})"]  # fmt: skip
SMOOTH_PAIRS = ["({} + {})", "({} - {})", "({} * {})", "({} / (2 + np.sin({})))",
                "np.maximum({}, {})", "np.hypot({}, 1 + abs({}))"]  # fmt: skip
ROUGH_PAIRS = ["({} / {})", "({} // {})", "({} % {})", "np.arctan2({}, {})", "np.fmin({}, {})"]


class Writer:
    def __init__(self, seed, smooth):
        self.random, self.smooth = random.Random(seed), smooth
        self.counters, self.lines, self.depth, self.made = [], [], 1, 0
        self.draws, self.has_lists = self.chance(0.3), self.chance(0.4) and not smooth

    def pick(self, *choices):
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def chance(self, odds):
        return self.random.random() < odds

    def index(self):
        counter = self.pick(*self.counters)
        if not self.smooth and self.chance(0.04):
            return self.pick(f"{counter} + 2", f"k[{counter} % n]", "t", f"-{counter} - 3")
        return self.pick(
            f"{counter} % n", f"{counter} % n - 1", f"-1 - {counter} % n", "0", "-1", "t % n",
            f"int(k[{counter} % n]) % n", f"({counter} * 3 + 1) % n",
        )  # fmt: skip

    def element(self):
        if self.has_lists and self.chance(0.3):
            return f"{self.list()}[{self.index()}]"
        vector = self.pick("a", "b", "v")
        return self.pick(
            f"{vector}[{self.index()}]", f"m[{self.index()}, {self.index()}]",
            f"m[{self.index()}][{self.index()}]",
        )  # fmt: skip

    def list(self):
        return self.pick("items", "rows[1]", f"rows[{self.pick(*self.counters)} % 3]")

    def list_statement(self):
        value = self.number(1)
        return self.pick(
            f"{self.list()}.append({value})", f"items = {self.list()}[::-1]",
            f"rows[1], rows[-1] = rows[-1], {self.list()}", f"rows[2] = [{value}, t] * n",
            f"rows[0] = [{value} + z for z in {self.list()}[:n]]", f"items += [{value}]",
            f"u = {self.list()}.pop()", f"s = max({self.list()})", f"u = round({value}, 2)",
            f"h = (h ^ int({self.whole(1)}) & 255) * 0x100000001B3 & 0xFFFFFFFFFFFFFFFF",
            "h ^= (h << 13) % 2**64", "t = (h ^ h >> 7) % 1009",
        )  # fmt: skip

    def whole(self, depth=2):
        if not depth or self.chance(0.3):
            return self.pick("t", "n", "3", "-2", *self.counters, f"k[{self.index()}]")
        x, y = self.whole(depth - 1), self.whole(depth - 1)
        return self.pick(
            f"({x} + {y})", f"({x} - {y})", f"({x} * {y})", f"({x} // {y})", f"({x} % {y})",
            f"({x} ^ {y})", f"({x} & {y})", f"({x} >> 1)", f"({x} << 9)", f"min({x}, {y})",
            f"abs({x})", f"int({x})", f"({x}) ** 2", f"(({x} < {y}) * 1)",
            f"(({x} * 6364136223846793005 + -{y}) % {self.pick('(2**61 - 1)', '2**40', 't')})",
            f"((({x} << 61) - {y} * 4611686018427387905) & 0xFFFFFFFFFF)",
        )  # fmt: skip

    def combined(self, part, depth):
        if self.chance(0.35):
            return self.pick(*SMOOTH).format(part(depth - 1))
        return self.pick(*SMOOTH_PAIRS).format(part(depth - 1), part(depth - 1))

    def number(self, depth=2):
        if self.draws and self.chance(0.15):
            return self.pick("rng.random()", "rng.normal(0.5, 0.1)", "rng.standard_normal(n)[1]")
        if depth <= 0 or self.chance(0.15):
            return self.pick(self.element, self.element, "s", "u", "0.75", *self.counters[-1:])
        if self.chance(0.6):
            return self.combined(self.number, depth)
        x, y = self.number(depth - 1), self.number(depth - 1)
        if not self.smooth and self.chance(0.5):
            return self.pick(self.whole, *ROUGH, *ROUGH_PAIRS).format(x, y)
        return self.pick(
            f"min({x}, {y})", f"max({x}, {y}, 0.5)", f"blend({x}, {y})",
            lambda: f"({x} if {self.test()} else {y})", lambda: f"np.sum({self.array(1)})",
            lambda: f"sum(z * {x} for z in {self.row()} if z > 0.31)",
            lambda: f"np.max({self.row()})", lambda: f"{self.row()}.mean()",
        )  # fmt: skip

    def test(self):
        sign = self.pick("<", ">", "<=", ">=")
        simple = self.pick(
            lambda: f"{self.element()} {sign} 0.31",
            lambda: f"{self.pick(*self.counters)} % 3 == 1",
            lambda: f"0.13 < {self.number(1)} < 0.87",
        )
        return (
            f"{simple} {self.pick('and', 'or not')} {self.test()}" if self.chance(0.2) else simple
        )

    def row(self):
        """An array of `n` elements that can be written to."""
        return self.pick("a", "b", "v", "a[::-1]", f"m[{self.index()}]", f"m[:, {self.index()}]")

    def array(self, depth=2):
        if depth <= 0 or self.chance(0.2):
            return self.pick(self.row, self.row, "b[k % n]", "np.flip(v)", "np.roll(a, t)")
        x = self.array(depth - 1)
        return self.pick(
            lambda: self.combined(self.array, depth),
            lambda: self.combined(self.array, depth),
            lambda: f"({x} * {self.number(0)})",
            lambda: f"np.where({x} > 0.31, {self.array(depth - 1)}, 0.5)",
            lambda: f"(m * {x}).sum(axis={self.pick(0, 1)})",
            lambda: f"np.clip({x}, 0.21, 0.83)",
            lambda: f"np.outer({x}, b)[{self.index()}]",
        )

    def bounded(self, text):
        return f"np.sin({text})" if self.smooth else text

    def array_statement(self):
        row, value, cut = self.row(), self.bounded(self.array()), f"{self.counters[-1]} % n"
        return self.pick(
            f"{row}[:] = {value}", f"{row}[1:] += 0.5 * ({value})[:-1]", f"v = {value} + 0.0",
            f"{row}[:{cut}] -= 0.5 * {self.row()}[n - {cut} :]", f"{row}[{cut} :: 2] = 0.25",
            f"{row}[{self.row()} > 0.31] *= 0.5", f"{row}[k % n] = {value}", "a, v = v, a",
            f"m[1:, :-1] = 0.5 * (m[:-1, 1:] + ({value})[1:])", f"{row}[1:] = {row}[:-1]",
            f"v = m[{self.index()}]", f"m[{cut} :] -= 0.2 * np.outer({row}[{cut} :], {value})",
            f"m[:, 1:] *= np.cos({row}[:, None] * {self.row()}[1:])",
        )  # fmt: skip

    def simple(self):
        value, name = self.bounded(self.number()), self.pick("s", "u")
        if self.has_lists and self.chance(0.3):
            return self.list_statement()
        if self.chance(0.25):
            return self.array_statement()
        if not self.smooth and self.chance(0.3):
            return self.pick(
                f"t = {self.whole()}", f"t += {self.whole(1)}", "t = int(t) * 1_000_003 + 7",
                f"k[{self.index()}] = {self.whole()}", f"k[{self.index()}] += {self.whole(1)}",
            )  # fmt: skip
        return self.pick(
            f"{name} = {value}", f"{name} += {value}", f"{self.element()} = {value}",
            f"{self.element()} -= {value}", f"s, u = u, {value}", "t += 1",
            f"{self.element()}, {name} = s, {value}",
            f"{name} = bump({self.row()}, ({self.index()}){' % n' * self.smooth}, {value})",
        )  # fmt: skip

    def write(self, line):
        self.lines.append("    " * self.depth + line)

    def block(self, head, *counters, first=None):
        self.write(head)
        self.depth, self.counters = self.depth + 1, [*self.counters, *counters]
        if first:
            self.write(first)
        for _ in range(self.random.randint(1, 3)):
            self.statement()
        self.depth, self.counters = (
            self.depth - 1,
            self.counters[: len(self.counters) - len(counters)],
        )

    def loop(self):
        self.made += 1
        i, outer = f"i{self.made}", self.pick("2", *self.counters)
        if self.chance(0.2):
            self.write(f"{i} = 0")
            test = f" and not ({self.test()})" if self.counters and self.chance(0.5) else ""
            self.block(f"while {i} < 4{test}:", i, first=f"{i} += 1")
        else:
            head = self.pick(
                f"{i} in range(n)", f"{i} in range(n - 1, -1, -2)", f"{i} in range({outer}, n)",
                f"{i}, u in enumerate(b)", f"{i}, (s, _) in enumerate(zip(a, m), 1)",
                f"{i} in (3, 0, 1)", f"{i}, _ in np.ndindex(2, 2)", f"{i} in reversed(range(3))",
                *[f"{i}, u in zip(range(9), items)"] * 2 * self.has_lists,
            )  # fmt: skip
            self.block(f"for {head}:", i)
        if self.counters and self.chance(0.2):
            self.block("else:")

    def statement(self):
        if self.depth < 4 and self.chance(0.25):
            self.loop()
        elif self.depth < 5 and self.chance(0.2):
            self.block(f"if {self.test()}:")
            if self.chance(0.4):
                self.block("else:")
        elif self.chance(0.12):
            self.write(f"if {self.test()}:")
            self.write("    " + self.pick("break", "continue", "continue", "return s, u, t, v"))
        else:
            self.write(self.simple())


def source(seed, smooth):
    writer = Writer(seed, smooth)
    writer.loop()
    return HEAD + "\n".join(writer.lines) + "\n    given.hash = h\n    return s, u, t, v\n"
