"""Exported models pass ONNX's checker, and give NumPy's results in onnxruntime."""

import random

import numpy
import onnx
import onnxruntime
import pytest
import scipy.special
import scipy.stats  # noqa: F401
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import dispatch
import fusers
import ops
import ops.scipy
from dispatch import DispatchKey
from dispatch.tools import trees
from examples import char_lstm, gpt2, inverse_heat
from ops._onnx.translating import RULES
from tests.ops.records import all_records
from tests.support import programs

RNG = numpy.random.default_rng(0)
DTYPES = {"bool", "int16", "int64", "uint8", "uint64", "float16", "float32", "float64"}
GATHERS = {"Gather", "GatherND", "GatherElements", "ScatterND", "ScatterElements"}


def run(model, *args):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    arrays = [x for x in trees.flatten(args)[0] if isinstance(x, numpy.ndarray)]
    return session.run(None, dict(zip(names(model.graph.input), arrays, strict=True)))


def names(values):
    return [each.name for each in values]


def kinds(model):
    return {node.op_type for node in model.graph.node}


def assert_same(results, expected, tolerance=1e-12):
    expected = [numpy.asarray(each) for each in trees.flatten(expected)[0]]
    assert len(results) == len(expected)
    for result, wanted in zip(results, expected, strict=True):
        if wanted.dtype.kind != "f":
            numpy.testing.assert_array_equal(result, wanted, strict=True)
            continue
        scale = tolerance * float(abs(wanted[numpy.isfinite(wanted)]).max(initial=0))
        numpy.testing.assert_allclose(result, wanted, tolerance, scale, strict=True)


def check(fn, *args, tolerance=1e-12):
    """Export `fn(np, *args)` on other values than it then runs on."""
    others = trees.mapped(lambda x: x[::-1] if isinstance(x, numpy.ndarray) else x, args)
    model = ops.to_onnx(lambda *given: fn(ops, *given), *others)
    assert_same(run(model, *args), fn(numpy, *args), tolerance)
    return model


def test_the_demos_lstm_step_and_its_gradients():
    def step(p, inputs, targets):
        return ops.value_and_grad(char_lstm.loss_of)(p, inputs, targets)

    p = {name: x.to_numpy() for name, x in char_lstm.make_parameters(20, 8, 16).items()}
    inputs, targets = RNG.integers(0, 20, (2, 6, 4))
    model = ops.to_onnx(step, p, 0 * inputs, 0 * targets)
    assert {"p.embed", "p.bias", "inputs", "targets"} <= set(names(model.graph.input))
    assert_same(run(model, p, inputs, targets), step(p, inputs, targets), 1e-5)


def test_a_stencil_solver_is_slices_and_no_tables():
    model = check(lambda np, u: inverse_heat.spread(u, 20), RNG.random((30, 40)), tolerance=0)
    assert not kinds(model) & GATHERS
    assert all(numpy.prod(each.dims) <= 2 for each in model.graph.initializer)


def test_a_stencil_solvers_gradient_matches_finite_differences():
    guess, observed, step = RNG.random((3, 12, 15))
    model = ops.to_onnx(ops.grad(inverse_heat.misfit), 0 * guess, 0 * observed, 10)
    (gradient,) = run(model, guess, observed)
    above, below = (inverse_heat.misfit(guess + h * step, observed, 10) for h in (1e-4, -1e-4))
    assert (gradient * step).sum() == pytest.approx((above - below) / 2e-4, rel=1e-8)
    assert not kinds(model) & GATHERS


def test_gpt2s_forward_pass():
    config, weights, tokenizer = gpt2.load(gpt2.MODEL)
    tokens = numpy.array(tokenizer.encode(gpt2.PROMPT).ids)
    config |= {"n_positions": 16}
    check(lambda np, tokens: gpt2.GPT2(np, config, weights)(tokens), tokens, tolerance=1e-5)


@pytest.mark.parametrize("seed", range(40))
def test_random_programs(seed):
    def program(np, *pool):
        rng, pool = random.Random(seed), [each.copy() for each in pool]
        for _ in range(25):
            programs.step(np, rng, pool, None)
        return pool

    rng = random.Random(seed)
    shape = rng.choice(programs.SHAPES)
    pool = [RNG.integers(-9, 9, shape).astype(rng.choice(programs.DTYPES)) for _ in range(3)]
    model = ops.to_onnx(lambda *given: program(ops, *given), *map(numpy.zeros_like, pool))
    assert_same(run(model, *pool), program(numpy, *pool), 0)
    assert not kinds(model) & GATHERS


def is_exported(record):
    op = record.op
    # These are refused, or need a second device.
    is_apart = record.name in ("nonzero", "bincount", "to_device")
    return (op.pointwise or op.reduction or op in RULES) and not is_apart


def is_real(sample):
    leaves = trees.flatten(sample)[0]
    given = [x.base if isinstance(x, dispatch.Region) else x for x in leaves]
    return not any(
        isinstance(x, complex) or getattr(getattr(x, "dtype", x), "kind", "") == "c" for x in given
    )


@pytest.mark.parametrize("record", [*filter(is_exported, all_records())], ids=lambda x: x.name)
def test_each_operator_in_each_dtype(record):
    """All of a dtype's samples that NumPy accepts are the outputs of one model."""
    exported = 0
    for dtype in sorted({*record.dtypes} & DTYPES):
        samples, expected = [], []
        for sample in filter(is_real, record.make(dtype)):
            try:
                with numpy.errstate(all="ignore"):
                    wanted = numpy.asarray(record.reference(*sample))
                ops.to_onnx(record.op, *sample)
            except NotImplementedError as error:
                reasons = ("masked selection", "does not fit", "reinterprets", "has no scatter")
                assert any(each in str(error) for each in reasons), error
            except (TypeError, ValueError, OverflowError, IndexError) as error:
                assert "to_onnx" not in str(error) and "ONNX" not in str(vars(error))
            else:
                samples.append(sample)
                expected.append(wanted)
        if not samples:
            continue
        model = ops.to_onnx(lambda samples: [record.op(*each) for each in samples], samples)
        for result, wanted, sample in zip(run(model, samples), expected, samples, strict=True):
            exported += 1
            if wanted.dtype.kind != "f":
                numpy.testing.assert_array_equal(result, wanted, repr(sample), strict=True)
                continue
            limits = numpy.finfo(wanted.dtype)
            error = (4 if wanted.dtype == "f2" else 32) * float(limits.eps)
            # onnxruntime's own functions are accurate beside 1, and flush subnormal numbers.
            floor = error * (10 if record.cancels else 1)
            numpy.testing.assert_allclose(result, wanted, error, floor, err_msg=repr(sample))
            assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
    assert exported


@pytest.mark.parametrize(
    "name", ["expm1", "log1p", "arctan", "arcsin", "arcsinh", "arctanh", "sinh", "tan", "cbrt"]
)
def test_formulas_keep_their_relative_accuracy_near_zero(name):
    x = numpy.geomspace(1e-300, 0.9, 200) * RNG.choice([-1, 1], 200)
    (result,) = run(ops.to_onnx(getattr(ops, name), x), x)
    numpy.testing.assert_allclose(result, getattr(numpy, name)(x), rtol=2e-15)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "text",
    [
        "special.expit(x)", "special.log_expit(x)", "special.logit(x)", "special.xlogy(x, x)",
        "special.xlog1py(x, x)", "special.entr(x)", "special.erfc(x)", "special.ndtr(x)",
        "special.logsumexp(x[:9])", "stats.norm.cdf(x[:9], 1, 2)", "stats.norm.logpdf(x[:9])",
    ],
)  # fmt: skip
def test_scipys_functions_keep_their_relative_accuracy(text, dtype):
    x = numpy.r_[numpy.linspace(-12, 9, 211), 0, 0.5, 0.501, 1, numpy.inf, -numpy.inf, numpy.nan]
    x = x.astype(dtype)
    model = ops.to_onnx(lambda x: eval(f"sp.{text}", {"sp": ops.scipy, "x": x}), numpy.ones_like(x))
    tolerance = 1e-13 if dtype == "float64" else 1e-6
    numpy.testing.assert_allclose(run(model, x)[0], eval(f"scipy.{text}"), tolerance, strict=True)


def test_transforms_checkpoints_and_custom_derivatives():
    def valley(x):
        return ((x[1:] - x[:-1] ** 2) ** 2).sum()

    doubled = ops.custom_vjp(lambda x: 2 * x)
    doubled.defvjp(lambda x: (2 * x, x), lambda x, g: (g * x,))
    x = numpy.array([2.0, 3])
    for fn, expected in [
        (ops.hessian(valley), numpy.array([[12 * 4 - 4 * 3.0, -8], [-8, 2]])),
        (ops.vmap(ops.grad(ops.sin)), numpy.cos(x)),
        (ops.jacfwd(ops.exp), numpy.diag(numpy.exp(x))),
        (ops.grad(lambda x: ops.checkpoint(ops.sin, x).sum()), numpy.cos(x)),
        (ops.grad(lambda x: doubled(x).sum()), x),
    ]:
        assert_same(run(ops.to_onnx(fn, x + 1), x), expected)


KEYS = [
    "i", "i, j", ":, i", ":, i, j", "i, :, j", "1, :, i", "None, i", "..., i", "i[:, None], j",
    "1:, i, ::-2", "i, None, j", ":, i, ..., j", "::2, None, i, 1", "i[:0]",
]  # fmt: skip


@pytest.mark.parametrize("key", KEYS)
def test_indexing_by_arrays_with_repeats(key):
    def program(np, x, i, j):
        index = eval(f"numpy.s_[{key}]", {"numpy": numpy, "i": i, "j": j})
        picked, stored, added = x[index], x.copy(), x.copy()
        stored[index] = np.arange(picked.size).reshape(picked.shape)
        np.add.at(added[::-1], index, picked)
        return picked, stored, added

    check(program, RNG.random((4, 5, 6)), numpy.array([0, -1, 2, 0]), numpy.array([1, 3, -2, 1]))


@pytest.mark.parametrize("key", ["i", "i, j", "j, i", "1, i", "j, :, i", "i[:, None], j"])
@pytest.mark.parametrize(
    "use", ["y = x[K]", "y = x.copy(); y[K] = 1", "y = x + 0; add.at(y, K, 1)"]
)
def test_an_index_out_of_range_fails_the_run(key, use):
    def program(x, i, j):
        scope = {"x": x, "add": ops.add, "K": eval(f"numpy.s_[{key}]")}
        exec(use, scope)
        return scope["y"]

    x, j = RNG.random((4, 4, 4)), numpy.array([1, 2])
    model = ops.to_onnx(program, x, j, j)
    assert_same(run(model, x, numpy.array([3, -4]), j), program(x, numpy.array([3, -4]), j))
    for bad in ([0, 4], [-5, 0], [1 << 62, 0]):
        with pytest.raises(InvalidArgument, match="out of data bounds"):
            run(model, x, numpy.array(bad), j)


@pytest.mark.parametrize(
    "use",
    [
        "x[i]", "x[1, i]", "np.take(x, i, 1)", "np.cumsum(x)[4 * i]", "x.copy()[i] = 1",
        "x[i, :0]", "2 ** (3 - i)", "y[:] = x[i]; y[:] = 0",
    ],
)  # fmt: skip
def test_a_call_whose_result_is_unused_fails_the_run_too(use):
    def program(np, x, i):
        exec(use, {"np": np, "x": x, "i": i, "y": (y := np.ones((2, 4)))})
        return x.sum(), y

    x, good = RNG.random((4, 4)), numpy.array([1, 2])
    model = check(program, x, good)
    with pytest.raises(InvalidArgument, match="out of data bounds"):
        run(model, x, good + 2)


def test_a_derivative_that_is_refused_fails_the_run():
    model = ops.to_onnx(ops.hessian(lambda x: (abs(x) * abs(x)).sum()), numpy.ones(2))
    assert_same(run(model, numpy.array([1.0, -2])), 2 * numpy.eye(2))
    with pytest.raises(InvalidArgument):
        run(model, numpy.zeros(2))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_stable_sort_keeps_the_order_of_zeros(dtype):
    x = RNG.choice(numpy.array([0.0, -0.0, 1, -1], dtype), 300)
    (result,) = run(ops.to_onnx(lambda x: ops.sort(x, stable=True), x), x)
    assert result.tobytes() == numpy.sort(x, stable=True).tobytes()


def test_a_negative_power_of_an_integer_fails_the_run():
    x = numpy.array([2, 3])
    model = check(lambda np, x, y: x**y, x, x - 2)
    with pytest.raises(InvalidArgument):
        run(model, x, x - 3)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    "text",
    [
        "np.where(y > 0, x, y)", "np.where(y > 0, -0.0, x)", "np.where(~(y > 0), x, 1)", "x % y",
        "x // y", "np.arctan(x)", "np.arcsin(x)", "np.expm1(x)", "np.log1p(x)", "np.sinh(x)",
        "np.trunc(x)", "np.heaviside(x, y)", "np.fmax(x, y * np.inf)", "np.arctan2(x, y)",
    ],
)  # fmt: skip
def test_a_zero_has_numpys_sign(text, dtype):
    values = numpy.array([0.0, -0.0, 0.5, -0.5, 1, -1, numpy.inf, -numpy.inf], dtype)
    x, y = values[:, None], values
    (result,) = run(ops.to_onnx(lambda x, y: eval(text, {"np": ops, "x": x, "y": y}), x, y), x, y)
    with numpy.errstate(all="ignore"):
        expected = eval(text, {"np": numpy, "x": x, "y": y})
    zeros = expected == 0
    assert zeros.any() and result[zeros].tobytes() == expected[zeros].tobytes()


@pytest.mark.parametrize("terms", [1, 1 << 22])
@pytest.mark.parametrize("scales", [(1, 1, 1), (1e-200, 1e200, 1e200), (1e200, 1e-200, 1e-200)])
@pytest.mark.parametrize("subscripts", ["ij,jk,kl->il", "ij,jk,kl", "ij,jk,kk->", "...j,jk,kl"])
def test_einsum_has_numpys_range(subscripts, scales, terms, monkeypatch):
    """The last two operands are the cheapest pair, and their product leaves the range."""
    monkeypatch.setattr("ops._onnx.einsum._TERMS", terms)
    shapes = [(9, 3), (3, 2), (2, 2)]
    operands = [scale * RNG.random(shape) for scale, shape in zip(scales, shapes, strict=True)]
    check(lambda np, *operands: np.einsum(subscripts, *operands), *operands)


def test_masks_that_are_known_or_that_keep_the_shape():
    def program(np, x):
        y, known = x.copy(), numpy.arange(5) % 2 == 0
        y[x > 0.5] = 0
        y[x[:, 0] > 0.5] = 2
        y[..., x[0] < 0.5] = 3
        y[:, known] += x[:, np.arange(5) < 3]
        return y

    check(program, RNG.random((4, 5)))


def test_windows_that_overlap_and_their_gradient():
    def windows(np, x):
        return np.lib.stride_tricks.sliding_window_view(x, 3).prod(axis=1).sum()

    x = RNG.random(9)
    check(windows, x)
    gradient = ops.grad(lambda x: windows(ops, x))
    assert_same(run(ops.to_onnx(gradient, 0 * x), x), gradient(x))


@pytest.mark.parametrize(
    "text",
    [
        "np.einsum('ij,kj->ik', x, x)", "np.var(x, axis=0)", "np.median(x, axis=1)",
        "np.pad(x, 2, 'reflect')", "np.roll(x, 2, 1)", "np.tril(x)", "np.linalg.norm(x)",
        "np.gradient(x)", "np.tile(x, (2, 1))", "np.nanmean(x)", "np.diag(x[0])", "np.cov(x)",
        "x @ np.linalg.inv(np.eye(5) + 1)", "np.take_along_axis(x, np.argsort(x), 1)",
        "np.linspace(0, 1, 5) * x", "np.outer(x[0], x[1])", "np.round(x, 2)",
    ],
)  # fmt: skip
def test_functions_written_in_operators(text):
    check(lambda np, x: eval(text), RNG.random((4, 5)))


def test_a_zero_gradient_cancels_a_nan_in_a_product():
    data, w = RNG.random((4, 3)), RNG.random((3, 2))
    data[1] = numpy.nan
    gradient = ops.grad(lambda w, x: ops.where(ops.isnan(x[:, :1]), 0, x @ w).sum())
    expected = numpy.nansum(data, axis=0)[:, None] * numpy.ones(2)
    assert_same(run(ops.to_onnx(gradient, w, 0 * data), w, data), expected)


def test_written_arguments_are_outputs_and_the_callers_stay_as_they_are():
    def step(state, rate):
        state["u"][1:] += rate * state["v"][:-1]
        return {"total": state["u"].sum(), "nothing": None}

    state = {"u": numpy.ones(4), "v": numpy.arange(4.0)}
    model = ops.to_onnx(step, state, 0.5)
    assert names(model.graph.input) == ["state.u", "state.v"]
    assert names(model.graph.output) == ["output.total", "state.u.new"]
    assert state["u"].tolist() == [1] * 4
    assert_same(run(model, state), [numpy.float64(5.5), numpy.array([1, 1, 1.5, 2])])


def test_closed_over_tensors_are_stored_and_jit_is_seen_through():
    w, x = ops.array(RNG.random((3, 3)), requires_grad=True), RNG.random(3)
    model = ops.to_onnx(fusers.jit(lambda x: ops.tanh(w.T @ x)), x)
    assert_same(run(model, x), numpy.tanh(w.to_numpy().T @ x))


@pytest.fixture
def lib():
    with dispatch.Library("exported") as library:
        yield library


def test_a_users_expression_and_composite_need_no_rule(lib):
    leaky = lib.define("leaky(Tensor x, float by) -> Tensor", expression="where(x > 0, x, by * x)")
    double = lib.define("double(Tensor x) -> Tensor")
    lib.impl(double, DispatchKey.CPU, lambda x: x + x)
    lib.impl(double, DispatchKey.Composite, lambda x: 2 * x)
    x = RNG.normal(size=7)
    model = ops.to_onnx(lambda x: double(leaky(x, 0.1)), x)
    assert_same(run(model, x), 2 * numpy.where(x > 0, x, 0.1 * x))


def test_an_opaque_operator_is_refused_by_line_until_it_has_a_rule(lib):
    softplus = lib.define("softplus(Tensor x) -> Tensor")
    lib.impl(softplus, DispatchKey.CPU, lambda x: numpy.logaddexp(0, x))
    x = RNG.normal(size=7).astype("f4")

    def program(x):
        return softplus(x) + 1

    with pytest.raises(NotImplementedError, match=r"(?s)exported::softplus.*test_onnx.py:\d+: ret"):
        ops.to_onnx(program, x)
    for rule in (
        lambda g, x: g.op("Softplus", x),
        lambda g, x: g.trace(lambda x: ops.log(1 + ops.exp(x)), x),
    ):
        ops.register_onnx(softplus, rule)
        assert_same(run(ops.to_onnx(program, x), x), numpy.logaddexp(0, x) + 1, 1e-6)
    ops.register_onnx(softplus, lambda g, x: g.op("ReduceSum", x))
    with pytest.raises(ValueError, match=r"gave float32\[1\], where its kernel gives float32\[7\]"):
        ops.to_onnx(program, x)


def test_a_mutating_operators_rule_gives_the_new_value(lib):
    scale = lib.define("scale_(Tensor(a!) x, float by) -> Tensor(a!)")
    lib.impl(scale, DispatchKey.CPU, lambda x, by: numpy.multiply(x, by, out=x))
    ops.register_onnx(scale)(lambda g, x, by: g.op("Mul", x, by))
    x = numpy.ones(3)
    model = ops.to_onnx(lambda x: scale(x[1:], 3.0).sum(), x)
    assert_same(run(model, x), [numpy.float64(6), numpy.array([1.0, 3, 3])])


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda x: x[x > 0], "ops::index: the shape"),
        (lambda x: x / len(x[x > 0]), "ops::index: the shape"),
        (lambda x: x / len(ops.nonzero(x)[0]), "ops::nonzero: the shape"),
        (lambda x: ops.linalg.inv(x), "ops::inv: it has no ONNX rule"),
        (lambda x: abs(ops.fft.fft(x)), "complex"),
        (lambda x: x.view("i8"), "reinterprets"),
        (lambda x: x + ops.random.rand(2), "random"),
        (lambda x: x if x.sum() > 0 else -x, "reads the value"),
        (lambda x: (x, ops.ones(2) * 1j), "a result: ONNX has no arithmetic on complex"),
        (lambda x: ops.i0(x), "no operator|reads the value"),
    ],
)
def test_what_cannot_be_exported_is_refused_by_line(program, message):
    with pytest.raises(RuntimeError, match=rf"(?s)({message}).*test_onnx.py:\d+: \(lambda x"):
        ops.to_onnx(program, numpy.eye(2))


def test_a_function_with_no_operator_is_refused_by_name():
    with pytest.raises(RuntimeError, match="in i0, which has no operator"):
        ops.to_onnx(lambda x: ops.i0(x) + 1, numpy.eye(2))
