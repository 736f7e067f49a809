"""Random small calls, done on memory and by their operators, and beside NumPy."""

import random
import warnings

import numpy
import pytest

import dispatch
import fusers
import ops

DTYPES = ["f8", "f8", "f8", "f4", "i8", "i4", "u1", "?", "c16", "c8", "f2"]


class Chooser(random.Random):
    """Writes the source of a call, and makes the arrays that it names."""

    def __init__(self, seed):
        super().__init__(seed)
        self.arrays, self.rng = {}, numpy.random.default_rng(seed)
        self.dtype = self.choice(DTYPES)
        self.shape = tuple(self.choices([0, 1, 1, 2, 3, 3, 4, 5, 9, 20], k=self.randint(1, 3)))
        if self.random() < 0.1:
            self.shape = self.choice([(700,), (5000,), (70, 9), (3, 300), (130, 130), (300, 2, 3)])

    def named(self, array):
        self.arrays[name := f"x{len(self.arrays)}"] = array
        return name

    def array(self, shape=None, dtype=None, low=-9, high=9):
        """An operand, often a view with gaps or with its axes reversed."""
        shape = self.shape if shape is None else shape
        dtype = dtype or (self.dtype if self.random() < 0.9 else self.choice(DTYPES))
        steps = self.choices([1, 2, -1], [8, 1, 1], k=len(shape))
        whole = tuple(abs(step) * size for step, size in zip(steps, shape, strict=True))
        is_reversed = self.random() < 0.15
        data = self.rng.uniform(low, high, whole[::-1] if is_reversed else whole)
        data = data > 0 if dtype == "?" else abs(data) if dtype == "u1" else data
        if dtype == "f8" and data.size and self.random() < 0.1:
            data.flat[:: self.randint(1, 3)] = self.choice([numpy.nan, -0.0, numpy.inf])
        text = self.named(numpy.array(data).astype(dtype)) + ".T" * is_reversed
        if set(steps) - {1}:
            text += f"[{', '.join(f'::{step}' for step in steps)}]"
        return text

    def operand(self, shape):
        numbers = ["2", "0.5", "True", "300", "numpy.float64(1.5)", "numpy.int32(3)"]
        part = tuple(self.choice([size, size, size, 1]) for size in shape[self.randint(0, 1) :])
        return self.choice([self.choice(numbers), self.array(shape), self.array(part)])

    def axis(self):
        return self.randint(-len(self.shape), len(self.shape) - (self.random() < 0.95))

    def key(self):
        entries, axis, picks = [], 0, self.choice([(3,), (1,), (2, 2), (0,), (7,)])
        while axis < len(self.shape) and (not entries or self.random() < 0.8):
            size, kind = self.shape[axis], self.choice("aaalmm::ine")
            reach = size + (self.random() < 0.03)
            if kind == "a":
                shape = self.choice([picks, picks, (1,), (2, 1)])
                entries.append(self.array(shape, self.choice(["i8", "i8", "i4"]), -reach, reach))
            elif kind == "l":
                entries.append(str([self.randint(-1, max(reach - 1, 0)) for _ in range(picks[0])]))
            elif kind == "m":
                covered = self.shape[axis : axis + self.randint(1, 2)]
                entries.append(self.array(covered, "?"))
                axis += len(covered) - 1
            else:
                choices = {":": [":", "1:", "::-1", "-2:9"], "i": ["0", "numpy.int8(-1)"]}
                entries.append(self.choice(choices.get(kind, ["None" if kind == "n" else "..."])))
            axis += kind not in "ne"
        return ", ".join(entries)

    def reading(self):
        return f"{self.array()}[{self.key()}]"

    def writing(self):
        target, key = self.array(), self.key()
        try:
            shape = eval(f"{target}[{key}]", {"numpy": numpy, **self.arrays}).shape
        except IndexError:
            shape = ()
        source = self.choice([self.operand(shape), self.operand(shape), f"{target}[{key}]"])
        if self.dtype == "?" or self.random() < 0.6:
            return f"{target}.__setitem__(numpy.s_[{key}], {source})"
        if len(self.shape) == 1 and len(shape) > 1:
            # NumPy reads past the end of values that it should broadcast here.
            source = self.array(shape)
        return f"np.{self.choice(['add', 'subtract'])}.at({target}, numpy.s_[{key}], {source})"

    def arithmetic(self):
        target, name = self.array(), self.choice(["add", "multiply", "less", "maximum", "divide"])
        other = self.choice([self.operand(self.shape), self.operand(self.shape), f"{target}[::-1]"])
        if name in ("multiply", "divide") and any(
            x.dtype.kind == "c" for x in self.arrays.values()
        ):
            name = "subtract"
        return self.choice(
            [
                f"np.{name}({target}, {other})",
                f"np.{name}({other}, {target}, out={target})",
                f"{target}.__iadd__({other})",
                f"{target}.fill({self.choice([2, 0.5, True, 300, 1j])})",
                f"{target}.__setitem__({(0,) * len(self.shape)}, {self.operand(())})",
                f"{target}.__setitem__(..., {self.choice([[1], [0.5, 2], [[1, 2]], (1, 2, 3)])})",
                f"{target}.__setitem__(..., {other})",
                f"np.where({self.array(dtype='?')}, {target}, {other})",
            ]
        )

    def reduction(self):
        name = self.choice(["sum", "sum", "mean", "max", "min", "all", "any", "linalg.norm"])
        options = ["", f", axis={self.axis()}", f", axis={self.axis()}, keepdims=True"]
        options.append(f", axis=({self.axis()}, {self.axis()})")
        whole = ["argmax", "argmin", "count_nonzero", "flatnonzero"]
        if self.random() < 0.25:
            return f"np.{self.choice(whole)}({self.array()})"
        if self.random() < 0.05:
            return f"np.{self.choice(['nonzero', 'where'])}({self.array(self.shape[:1])})"
        return f"np.{name}({self.array()}{self.choice(options)})"

    def joining(self):
        other = [self.choice([size, size, size, 2]) for size in self.shape]
        pieces = f"[{self.array()}, {self.array(tuple(other))}, {self.array()}]"
        return self.choice(
            [
                f"np.{self.choice(['concatenate', 'stack'])}({pieces}, axis={self.axis()})",
                f"np.{self.choice(['hstack', 'vstack', 'column_stack', 'array'])}({pieces})",
                f"np.roll({self.array()}, {self.randint(-7, 7)}, {self.axis()})",
                f"np.roll({self.array()} + 0, {self.randint(-7, 7)}, {self.axis()})",
                f"np.roll({self.array()}, {self.randint(-7, 7)})",
            ]
        )

    def making(self):
        x, dtype = self.array(), self.choice(["None", "float", "int", "'f4'", "bool"])
        numbers = ["1", "2.5", "True", "2**63", "numpy.int64(4)", "numpy.float32(1)", "[1]"]
        row = f"[{', '.join(self.choices(numbers, [9, 9, 1, 1, 3, 1, 1], k=2))}]"
        return self.choice(
            [
                f"np.{self.choice(['zeros', 'ones'])}({self.shape}, {dtype})",
                f"np.{self.choice(['zeros_like', 'ones_like'])}({x}, dtype={dtype})",
                f"np.full({self.shape}, 0.5), np.eye({self.shape[0] % 30})",
                f"np.linspace({self.choice(numbers)}, {self.uniform(-9, 9)}, {self.shape[0]})",
                f"np.linspace(3, {self.choice([3, 0.1])}, num={self.shape[0]}, endpoint=False)",
                f"np.arange({self.randint(-3, 3)}, {self.shape[0]})",
                f"np.array([{row}, (3, 4)], {dtype}), np.asarray({row})",
                f"np.copy({x}), np.array({x}), {x}.copy(), {x}.flatten(), {x}.ravel()",
                f"{x}.astype({self.choice(['float', 'bool', 'complex'])})",
            ]
        )

    def viewing(self):
        x, ndim = self.array(), len(self.shape)
        axes = tuple(self.sample(range(-ndim, 0), ndim) if self.random() < 0.9 else [0] * ndim)
        shape = self.choice([(-1,), (-1, 1), (2, -1), (-1, -1), (3, 0), self.shape[::-1], (1, 7)])
        view = self.choice(
            [
                f"{x}.reshape(*{shape})",
                f"np.reshape({x}, {shape})",
                f"{x}.transpose(*{axes})",
                f"np.transpose({x}, {axes})",
                f"np.swapaxes({x}, {self.axis()}, {self.axis()})",
                f"np.{self.choice(['squeeze', 'expand_dims', 'flip'])}({x}, axis={self.axis()})",
                f"np.{self.choice(['ravel', 'squeeze', 'transpose', 'flip'])}({x})",
                f"np.{self.choice(['ascontiguousarray', 'real', 'imag', 'diagonal'])}({x})",
                f"np.atleast_{self.randint(1, 3)}d({x})",
            ]
        )
        # Whether it is a view shows in what a write to it changes.
        return f"(y := {view}).copy('K'), y.fill(1)"

    def product(self):
        rows, terms, columns = self.choices([1, 2, 3, 17], k=3)
        a = self.array(self.choice([(terms,), (rows, terms), (terms, terms)]))
        b = self.array(self.choice([(terms,), (terms, columns)]))
        calls = ["np.dot({}, {})", "{} @ {}", "np.outer({}, {})", "np.linalg.solve({}, {})"]
        calls += ["np.linalg.inv({})", "np.linalg.det({})", "np.linalg.pinv({})"]
        return self.choice(calls).format(a, b)


def outcome(call, arrays, np):
    """The results, then every array afterwards. A refusal counts as a result."""
    given = {name: np.array(array) for name, array in arrays.items()}
    fusers.evaluate()
    try:
        with warnings.catch_warnings(action="ignore"):
            result = eval(call, {"np": np, "numpy": numpy, **given})
    except (IndexError, OverflowError, TypeError, ValueError):
        result = -12345
    results = result if type(result) is tuple else (result,)
    return [described(each) for each in (*results, *given.values()) if each is not None]


def described(item):
    array = numpy.array(item)
    strides = [s for s, n in zip(getattr(item, "strides", ()), array.shape, strict=True) if n > 1]
    form = isinstance(item, numpy.generic), array.dtype, array.shape, array.size and strides
    return form, array


def bits(array):
    return numpy.where(array != array, 0, array).tobytes(), (array != array).tobytes()


@pytest.mark.parametrize(
    "kind",
    ["reading", "writing", "arithmetic", "reduction", "joining", "making", "viewing", "product"],
)
def test_a_call_gives_what_its_operators_and_numpy_give(kind, at_once, count=400):
    at_once()
    for seed in range(count):
        chooser = Chooser(seed)
        call = getattr(chooser, kind)()
        got, wanted = (outcome(call, chooser.arrays, np) for np in (ops, numpy))
        with dispatch.Library("demo") as lib:
            # Users' kernels for these send every call the whole way.
            for name in ("erf", "as_strided_scatter", "as_strided_copy"):
                lib.impl(f"ops::{name}", dispatch.DispatchKey.CUDA, lambda *args: None)
            routed = outcome(call, chooser.arrays, ops)
        label = f"{seed}: {call}, {[(x.dtype, x.shape) for x in chooser.arrays.values()]}"
        forms = [[form for form, _ in each] for each in (got, routed, wanted)]
        assert forms[0] == forms[1] == forms[2], label
        for (_, ours), (_, whole), (_, theirs) in zip(got, routed, wanted, strict=True):
            is_inexact = ours.dtype.kind in "fc" and kind in ("reduction", "product")
            if kind != "product":
                assert bits(ours) == bits(whole), label
            if not is_inexact or (
                kind == "reduction"
                and ".norm" not in call
                and max(chooser.shape) <= 5
                and (ours.dtype != "c8" or ".mean" not in call)
            ):
                assert bits(ours) == bits(theirs), label
            elif ours.dtype != "f2":
                slack = 1000 * numpy.finfo(ours.dtype).eps
                numpy.testing.assert_allclose(ours, theirs, slack, 99 * slack, err_msg=label)
