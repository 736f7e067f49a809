"""`detect_nan` raises at the line that made a NaN, and otherwise changes nothing."""

import contextlib
import json
import linecache
import pickle
import random
import threading

import numpy
import pytest

import dispatch
import functionalize
import fusers
import ops
from dispatch import DispatchKey
from tests.support.fusion import bits, launches_of

SIZES = [6, 5000]


@contextlib.contextmanager
def found(text, op, **options):
    """The block must raise at a line that has `text`."""
    with pytest.raises(ops.NaNError) as caught, ops.detect_nan(**options):
        yield caught
    error = caught.value
    source = linecache.getline(error.file, error.line).strip()
    assert text in source and error.op == op
    assert f"{__file__}:{error.line}: {source}" in str(error)


def forward_source(error):
    return linecache.getline(error.forward.file, error.forward.line)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_it_gives_the_line_the_operator_and_the_first_index(size, dtype):
    x = ops.ones((2, size), dtype, order="F")
    x[1, 2] = x[0, 4] = -3
    with found("ops.log", "ops::log") as caught:
        y = x * 2
        y = ops.log(y)
        pytest.fail("it went on")
    assert caught.value.index == (0, 4) and "from -6.0" in str(caught.value)
    assert isinstance(caught.value, FloatingPointError)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    ("text", "op"),
    [
        ("x * big * big * 0", "multiply"), ("(x - 1) / (x - 1)", "divide"), ("x % 0", "remainder"),
        ("(-x) ** 1.5", "power"), ("ops.arccos(x + 1)", "arccos"), ("signed.sum()", "sum"),
        ("signed @ x", "matmul"), ("ops.cumsum(signed)", "cumsum"), ("ops.std(x / 0)", "subtract"),
        ("numpy.sqrt(-x)", "sqrt"), ("0j * x / 0", "divide"),
        ("ops.add.at(signed, [0], -ops.inf)", "index_scatter"), ("x[0] * 0 / 0", "divide"),
        ("ops.sqrt(-x, out=x)", "sqrt"), ("ops.sqrt(-x, out=numpy.ones(len(x)))", "sqrt"),
        ("ops.sqrt(-1.0)", "sqrt"),
    ],
)  # fmt: skip
def test_each_kind_of_operator(text, op, size):
    x, signed = ops.ones(size), ops.ones(size)
    signed[0], signed[-1] = ops.inf, -ops.inf
    names = {"x": x, "signed": signed, "big": 1e200} | globals()
    with found("eval(text", f"ops::{op}"):
        eval(text, names)
        pytest.fail("it went on")


def test_a_composite_operator_raises_at_the_next_use_or_at_the_end_of_the_block():
    x = ops.full(3, ops.inf)
    with found("ops.softmax", "ops::subtract"):
        y = ops.softmax(x)
        y + 1
        pytest.fail("it went on")
    with found("ops.softmax", "ops::subtract"):
        y = ops.softmax(x)


def test_a_number_from_before_the_block_is_checked_too():
    total = ops.zeros(3).sum()
    with found("total / total", "ops::divide"):
        total / total


def test_scalars_are_still_numbers():
    x = ops.zeros(3)
    with ops.detect_nan():
        assert json.dumps([x.sum(), x[1], ops.sinc(x[0]), x @ x]) == "[0.0, 0.0, 1.0, 0.0]"


def test_a_function_that_runs_in_scipy_is_checked_as_one_call():
    from ops.scipy import stats

    with found("stats.norm.ppf", "ppf") as caught:
        stats.norm.ppf(ops.array([0.5, 2]))
    assert caught.value.index == (1,)


def test_a_function_that_runs_in_numpy_is_checked_as_one_call():
    x = ops.array([-ops.inf, ops.inf])
    with found("ops.quantile", "quantile"):
        ops.quantile(x, 0.5, method="midpoint")


@pytest.mark.parametrize("guard", [contextlib.nullcontext, fusers.disabled])
@pytest.mark.parametrize("size", SIZES)
def test_a_write_that_fails_writes_nothing(size, guard):
    x = ops.zeros(size)
    with guard(), found("x[1:] /=", "ops::divide"):
        x[1:] /= x[:-1]
    assert not x.any()


def test_with_functionalization_off():
    x = ops.zeros(3)
    with functionalize.disabled(), found("x /=", "ops::divide_"):
        x /= x


@pytest.mark.parametrize("size", SIZES)
def test_missing_data_passes_but_hides_no_fault_at_another_place(size):
    x = ops.ones(size)
    with ops.detect_nan():
        x[1] = ops.nan
        ops.nanmean(ops.log(x)), x.sum(), ops.sort(x) * ops.nan, ops.full(size, ops.nan)
        ops.empty(size) + 1, ops.i0(x), ops.where(x > 0, x, ops.nan), x[[1]]
    x[3] = -1
    with found("ops.log", "ops::log") as caught:
        ops.log(x)
    assert caught.value.index == (3,)


@pytest.mark.parametrize("size", SIZES)
def test_an_infinity_counts_only_if_asked_for(size):
    x = ops.full(size, 100, "float32")
    with found("y - y", "ops::subtract") as caught:
        y = ops.exp(x)
        y - y
    assert "inf=True" in str(caught.value)
    with found("ops.exp", "ops::exp", inf=True):
        y + 1, ops.where(x > 0, -ops.inf, x)
        ops.exp(x)
    with found("astype", "ops::convert", inf=True):
        (x * 1000).astype("float16")


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("inf", [False, True])
def test_what_a_function_makes_and_discards_inside_is_no_fault(size, inf):
    x, large = ops.linspace(0, 1, size), ops.full(size, ops.inf)
    with ops.detect_nan(inf):
        ops.sinc(x), ops.isclose(large, large), ops.logaddexp(-large, -large)
        ops.divide(1, x, out=ops.zeros(size), where=x > 0)
        ops.log(x - 0.5, out=numpy.zeros(size), where=x > 0.5)
        ops.grad(lambda x: (ops.sinc(x) + ops.hypot(x, x) + abs(x) + x**2.5).sum())(x)
        ops.grad(ops.linalg.norm)(0 * x), ops.grad(ops.std)(0 * x), ops.grad(ops.prod)(x)
        ops.grad(lambda x: ops.hypot(x[0], x[0]) + ops.sinc(x[0]))(x)


@pytest.mark.parametrize("size", SIZES)
def test_a_branch_that_where_discards_can_be_allowed(size):
    def entropy(x):
        logs = ops.log(x)
        return ops.where(x > 0, x * logs, 0).sum()

    x = ops.linspace(-1, 1, size)
    with found("logs = ", "ops::log"):
        entropy(x)
    with ops.detect_nan(allow_discarded=True):
        assert numpy.isfinite(ops.grad(entropy)(x)).all()
        y = ops.sqrt(x)
        y[: size // 2] = 0
    with found("ops.sqrt", "ops::sqrt", allow_discarded=True):
        y = ops.sqrt(x)
        ops.where(x > -0.9, y[::-1][::-1], 0).sum()
        pytest.fail("it went on")
    with found("ops.sqrt", "ops::sqrt", allow_discarded=True):
        ops.sqrt(x).tolist()


@pytest.mark.parametrize("size", SIZES)
def test_backward_gives_the_forward_line_too(size):
    with found("ops.grad(length)", "ops::chain") as caught:
        ops.grad(length)(ops.zeros(size))
        pytest.fail("it went on")
    assert "squares = x * x" in forward_source(caught.value)
    assert "derivative of ops::multiply" in str(caught.value) and "x * x" in str(caught.value)
    x = ops.zeros(size, requires_grad=True)
    with pytest.raises(ops.NaNError, match="infinity") as caught, ops.detect_nan(inf=True):
        length(x).backward()
    assert "ops.sqrt" in forward_source(caught.value) and x.grad is None
    loss = length(x)
    with pytest.raises(ops.NaNError, match="run the forward pass under"), ops.detect_nan():
        loss.backward()


def solve(u, planted=-1, backward=False):
    u = u.copy()
    for step in range(1500):
        u[1:-1] += 0.25 * (u[:-2] - 2 * u[1:-1] + u[2:])
        if step == planted and backward:
            u[3] += ops.sqrt((u[4] - u[4]) ** 2)
        elif step == planted:
            u[3] = ops.sqrt(-1 - u[4] ** 2)
    return (u**2).sum()


@pytest.mark.parametrize("size", SIZES)
def test_a_nan_planted_in_a_long_solver(size):
    u, step = ops.linspace(0, 1, size), random.Random(size).randrange(1500)
    with found("u[3] = ", "ops::sqrt"):
        solve(u, step)
    with pytest.raises(ops.NaNError) as caught, ops.detect_nan():
        ops.grad(solve)(u, step, True)
    assert "u[3] += " in forward_source(caught.value)


def test_work_that_is_sure_to_be_finite_still_fuses_and_has_the_same_bits():
    def work(x):
        return ops.sqrt(x[1:] * x[1:] + 1) / (2 + ops.tanh(x[:-1])) - ops.exp(-abs(x[1:]))

    x = ops.array(numpy.linspace(-9, 9, 50_000))
    with ops.detect_nan():
        launches, result = launches_of(work, x)
    assert launches <= 2 and bits(result) == bits(work(x))


def test_an_earlier_scan_does_not_hide_a_later_write():
    x = ops.array(numpy.ones(5000))
    for write in (lambda: numpy.asarray(x).__setitem__(7, -1), lambda: x.__setitem__(7, -1)):
        x[7] = 1
        with found("ops.sqrt(x[1:])", "ops::sqrt"):
            held = ops.sqrt(x), x + 1
            write()
            ops.sqrt(x[1:])
        assert not ops.isnan(held[0]).any()


def test_nor_does_it_hide_a_write_between_two_blocks():
    x = ops.array(numpy.ones(5000))
    with ops.detect_nan():
        ops.sqrt(x).sum()
    x[7] = -1
    held = x + 1
    with found("ops.sqrt(x)", "ops::sqrt"):
        ops.sqrt(x)
    assert held[7] == 0


FUNCTIONS = ["sqrt", "log", "exp", "abs", "tanh", "square", "negative", "sin"]
PAIRS = ["add", "subtract", "multiply", "divide", "maximum", "minimum"]


@pytest.mark.parametrize("inf", [False, True])
def test_random_formulas_raise_just_where_numpy_first_goes_bad(inf):
    for seed in range(300):
        rng = random.Random(seed)
        dtype, scale = rng.choice(["f4", "f8"]), 10.0 ** rng.choice([-30, -3, 0, 1, 19, 30])
        arrays = [
            numpy.linspace(rng.choice([-1, 0, 0.5]), 1, 3001, dtype=dtype) * scale for _ in range(2)
        ]
        tensors = [ops.array(each) for each in arrays]
        with ops.detect_nan(inf), numpy.errstate(all="ignore"):
            for _ in range(10):
                name = rng.choice(FUNCTIONS + PAIRS)
                places = [rng.randrange(len(arrays)) for _ in range(1 + (name in PAIRS))]
                arrays.append(getattr(numpy, name)(*[arrays[k] for k in places]))
                if (~numpy.isfinite(arrays[-1]) if inf else numpy.isnan(arrays[-1])).any():
                    with pytest.raises(ops.NaNError):
                        getattr(ops, name)(*[tensors[k] for k in places])
                    break
                tensors.append(getattr(ops, name)(*[tensors[k] for k in places]))


def test_inside_jit_and_checkpoint():
    def root(x):
        return ops.sqrt(x - 2)

    compiled, x = fusers.jit(root), ops.ones(4, requires_grad=True)
    compiled(x), compiled(x)
    with found("ops.sqrt", "ops::sqrt"):
        compiled(x)
    with found("ops.sqrt", "ops::sqrt"):
        ops.checkpoint(root, x)
    with pytest.raises(ops.NaNError) as caught, ops.detect_nan():
        ops.checkpoint(lambda x: ops.sqrt((x - 1) * (x - 1)), x).sum().backward()
    assert caught.value.forward.op.name == "ops::multiply"


def test_it_is_a_guard_of_one_thread_that_nests_decorates_and_pickles():
    results, x = [], ops.zeros(2)
    with ops.detect_nan(inf=True):
        thread = threading.Thread(target=lambda: results.append(x / x))
        thread.start()
        thread.join()
        with ops.detect_nan():
            1 / x
    assert ops.isnan(results[0]).all() and ops.isnan(x / x).all()

    @pickle.loads(pickle.dumps(ops.detect_nan(inf=True)))
    def steps():
        yield 1 / x

    with pytest.raises(ops.NaNError) as caught:
        next(steps())
    assert pickle.loads(pickle.dumps(caught.value)).index == (0,)
    with pytest.raises(TypeError, match=r"@ops.detect_nan\(\)"):
        ops.detect_nan(steps)
    with ops.detect_nan():
        assert (ops.zeros(3, device="meta") / 0).shape == (3,)


def test_a_users_key_can_ask_which_call_is_being_differentiated():
    seen = set()

    def note(op, keys, *args):
        if call := dispatch.autograd.current_call():
            seen.add((op.name, call.op.name, linecache.getline(call.file, call.line).strip()))
        return op.redispatch(keys, *args)

    with dispatch.Library("asking") as library:
        key = library.define_key("Asking", above=DispatchKey.Fusion)
        library.fallback(key, note)
        with dispatch.include(key):
            x = ops.ones(3, requires_grad=True)
            y = ops.sin(x)
            y.sum().backward()
    assert ("ops::cos", "ops::sin", "y = ops.sin(x)") in seen
    assert dispatch.autograd.current_call() is None


def length(x):
    squares = x * x
    return ops.sqrt(squares.sum())


def logarithm(x):
    y = x.copy()
    y[1:] = ops.log(y[1:] - 1)
    return (y * y).sum()


def over_two(fn, **options):
    return lambda x: ops.vmap(fn, **options)(ops.stack([x + 2, x]))


TRANSFORMS = {
    "vmap": over_two,
    "vmap in chunks": lambda fn: over_two(fn, chunk_size=1),
    "jvp": lambda fn: lambda x: ops.jvp(fn, (x,), (ops.ones(3),)),
    "vjp": lambda fn: lambda x: ops.vjp(fn, x)[1](1.0),
    "jacfwd": ops.jacfwd,
    "jacrev": ops.jacrev,
    "hessian": ops.hessian,
    "vmap of grad": lambda fn: over_two(ops.grad(fn)),
    "grad of vmap": lambda fn: ops.grad(lambda x: over_two(fn)(x).sum()),
    "grad of grad": lambda fn: ops.grad(lambda x: ops.grad(fn)(x).sum()),
    "grad of jit": lambda fn: ops.grad(fusers.jit(fn)),
    "jit of grad": lambda fn: fusers.jit(ops.grad(fn)),
    "grad of checkpoint": lambda fn: ops.grad(lambda x: ops.checkpoint(fn, x)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_under_each_transform(name):
    transformed, good = TRANSFORMS[name](logarithm), ops.array([2.0, 3, 4])
    expected = ops.tree.ravel(transformed(good))[0].tolist()
    with ops.detect_nan(inf=True):
        assert ops.tree.ravel(transformed(good))[0].tolist() == expected
        TRANSFORMS[name](lambda x: ops.sinc(x).sum() + ops.linalg.norm(x))(ops.zeros(3))
    with found("ops.log", "ops::log"):
        transformed(ops.zeros(3))
        pytest.fail("it went on")


@pytest.mark.parametrize("name", [name for name in TRANSFORMS if not name.startswith("vmap")])
def test_a_derivative_that_fails_under_a_transform_gives_its_forward_line(name):
    def roots(x):
        return ops.sqrt(x).sum()

    with pytest.raises(ops.NaNError, match="infinity") as caught, ops.detect_nan(inf=True):
        TRANSFORMS[name](roots)(ops.zeros(3))
    assert "ops.sqrt" in forward_source(caught.value)
    assert caught.value.forward.op.name == "ops::sqrt"


def test_under_vmap_the_index_starts_with_the_sample():
    with found("ops.log", "ops::log") as caught:
        over_two(logarithm)(ops.array([2.0, 2, 0]))
    assert caught.value.index == (1, 1)


@pytest.mark.parametrize("size", [*SIZES, 100_000])
def test_a_generator_sees_what_was_written_between_its_steps(size):
    x = ops.ones(2 * size)
    low, high = x[:size], x[size:]

    @ops.detect_nan()
    def steps():
        yield ops.sqrt(high) + 1
        yield ops.sqrt(low)

    pending = next(running := steps())
    x[1] = -1
    with pytest.raises(ops.NaNError, match=r"sqrt made a NaN at index \(1,\)"):
        next(running)
    assert (pending == 2).all()


def test_a_generator_must_discard_its_nan_before_it_ends():
    @ops.detect_nan(allow_discarded=True)
    def steps(discards):
        roots = ops.sqrt(x := ops.array([-1.0, 4.0]))
        yield 0
        yield ops.where(x > 0, roots, 0) if discards else roots

    assert list(steps(True))[1].tolist() == [0, 2]
    with pytest.raises(ops.NaNError, match="sqrt"):
        list(steps(False))
