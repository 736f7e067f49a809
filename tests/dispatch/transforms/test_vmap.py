import dataclasses
import math
import pickle
import threading
from functools import partial

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dispatch
import fusers
import ops
from tests.support.allocations import Allocations

XS = numpy.random.default_rng(0).normal(size=(4, 3, 5))


def looped(fn, *batches):
    return numpy.stack([fn(*sample) for sample in zip(*batches, strict=True)])


@dataclasses.dataclass
class Layer:
    w: object
    b: object
    name: str = "layer"


@pytest.mark.parametrize("in_axis", [0, 1, -1])
@pytest.mark.parametrize("out_axis", [0, 1, -1])
def test_any_axis_in_and_out(in_axis, out_axis):
    got = ops.vmap(lambda x: ops.cumsum(x.T, 0), in_axis, out_axis)(XS)
    wanted = [numpy.cumsum(x.T, 0) for x in numpy.moveaxis(XS, in_axis, 0)]
    assert_allclose(got, numpy.stack(wanted, out_axis))


def test_trees_of_arguments_axes_and_results():
    def fn(layer, inputs, scale, *, shift):
        y = layer.w @ inputs["x"] * scale + layer.b + shift
        return {"y": y, "rest": (y.sum(), inputs["x"], layer.name, None)}

    x, shifts = XS[0, 0], numpy.arange(4.0)
    mapped = ops.vmap(fn, (Layer(0, 1, None), {"x": None}, None), {"y": 1, "rest": (0, None, 0, 0)})
    got = mapped(Layer(XS, XS[:, :, 0].T), {"x": x}, 2.0, shift=shifts)
    wanted = XS @ x * 2 + XS[:, :, 0] + shifts[:, None]
    assert_allclose(got["y"], wanted.T)
    assert_allclose(got["rest"][0], wanted.sum(1))
    assert got["rest"][1] is x and got["rest"][2:] == ("layer", None)


def test_a_result_that_is_the_same_for_all_is_repeated_and_writable():
    constant, number = ops.vmap(lambda x: (ops.arange(3), 2.5))(XS)
    constant[0] = 7
    assert_array_equal(constant, [[7, 7, 7], *[[0, 1, 2]] * 3])
    assert_array_equal(number, [2.5] * 4)


def test_an_empty_batch_has_the_shapes_of_the_results():
    got = ops.vmap(lambda x: (x @ x.T, ops.median(x, 0), ops.linalg.det(x[:, :3])))(XS[:0])
    assert [each.shape for each in got] == [(0, 3, 3), (0, 5), (0,)]


@pytest.mark.parametrize("chunk_size", [1, 3, 4, 9])
def test_chunks_change_nothing(chunk_size):
    def fn(x, w):
        x[0] += 1
        return ops.sin(x @ w).sum()

    xs, w = ops.array(XS), ops.ones(5, requires_grad=True)
    got = ops.vmap(fn, (0, None), chunk_size=chunk_size)(xs, w)
    got.sum().backward()
    after = XS + numpy.eye(3, 1)
    assert_allclose(xs, after)
    assert_allclose(got.detach(), numpy.sin(after.sum(2)).sum(1))
    assert_allclose(w.grad, (numpy.cos(after.sum(2))[..., None] * after).sum((0, 1)))


def test_chunks_bound_memory():
    xs = ops.array(numpy.random.default_rng(0).normal(size=(128, 400)))

    def peak(chunk_size):
        with Allocations() as allocations:
            mapped = ops.vmap(lambda x: ops.outer(x, x) @ x, chunk_size=chunk_size)
            fusers.evaluate(mapped(xs))
        return allocations.peak

    assert 6 * peak(4) < peak(None)


def test_the_function_runs_once_and_its_work_fuses():
    calls, xs = [], ops.array(numpy.ones((300, 40)))
    fusers.evaluate()
    fusers.reset_stats()
    fusers.evaluate(ops.vmap(lambda x: calls.append(x.shape) or ops.tanh(x[1:] * 2 - x[:-1]))(xs))
    assert (calls, fusers.stats().launches) == ([(40,)], 1)


@pytest.mark.parametrize(
    "fn",
    [
        lambda a: a @ a.T,
        lambda a: ops.einsum("ij,kj->ik", a, a),
        lambda a: ops.linalg.svd(a)[1] + ops.linalg.eigvalsh(a),
        lambda a: ops.linalg.solve(a, a[0]),
        lambda a: ops.linalg.inv(a) * ops.linalg.det(a),
        lambda a: ops.linalg.cholesky(a @ a.T),
        lambda a: ops.grad(lambda a: ops.linalg.slogdet(a)[1] + ops.linalg.solve(a, a[0])[0])(a),
        lambda a: ops.grad(lambda a: ops.linalg.cholesky(a @ a.T).sum() + ops.linalg.det(a))(a),
        lambda a: ops.fft.rfft(a)[ops.argsort(a[0])],
    ],
)
def test_the_number_of_calls_does_not_grow_with_the_batch(fn):
    def count(size):
        with dispatch.record(below=dispatch.DispatchKey.Autograd) as calls:
            ops.vmap(fn)(numpy.random.default_rng(0).normal(size=(size, 3, 3)))
        return len(calls)

    assert 0 < count(7) == count(2)


MASKED = """
y[y < 0] = 0
y[x > 1] = x.max()
y[x[:, 0] > 0] = x[0]
y[:, x[0] > 0] *= 2
y[x < 0] = x[x < 0] ** 2
y[x > 0] = np.log(x[x > 0]) - x[0, 0] * np.sqrt(y[x > 0])
y[x[:, 1] > 0, 1:] += x[x[:, 1] > 0, :-1] * x[2, 1:]
y[None][0, :, x[1] > 0] = -y[None][0, :, x[1] > 0]
y.T[x.T < 0] /= np.maximum(x.sum(), y.T[x.T < 0])
y[:2, x[2] < 0] = x[:2, :1]
y[x > 0] = np.where(x[x > 0] > 1, x[0, 0], np.clip(x[x > 0] ** 2, 0.1, None))
y[x > 0] *= 2 ** (x * 3).astype(int)[x > 0] + x[x > 0].astype(int)
"""


@pytest.mark.parametrize("statement", MASKED.strip().splitlines())
def test_masked_writes(statement):
    def fn(np, x):
        y = x * 1
        exec(statement, {"np": np, "x": x, "y": y})
        return y

    for np in (ops, numpy):
        assert_allclose(ops.vmap(partial(fn, np))(XS), looped(partial(fn, numpy), XS))
    assert ops.gradcheck(ops.vmap(partial(fn, ops)), (XS,), order=2)
    for jacobian in (ops.jacfwd(partial(fn, ops)), ops.jacrev(partial(fn, ops))):
        assert_allclose(ops.vmap(jacobian)(XS), looped(jacobian, XS), 1e-12, 1e-14)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x if x[0, 0] > 0 else -x,
        lambda x: float(x.sum()),
        lambda x: math.exp(x[0, 0]),
        lambda x: x[: x[0].argmax()],
        lambda x: x.tolist(),
        lambda x: x[0, 0].item(),
        lambda x: numpy.asarray(x),
        lambda x: [1, 2, 3, 4, 5][x[0].argmax()],
        lambda x: max(x[0]),
        pickle.dumps,
    ],
)
def test_reading_a_sample_says_what_to_do(fn):
    with pytest.raises(ops.BatchError, match=r"ops\.where"):
        ops.vmap(fn)(XS)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x[x > 0],
        lambda x: x[x > 0].sum(),
        lambda x: ops.mean(x[x > 0] + 1),
        lambda x: len(x[x > 0]),
        lambda x: x[x > 0] + x[x < 0],
        lambda x: x[x > 0] + x.ravel(),
        lambda x: x.__setitem__(x > 0, x[::-1][x[::-1] > 0]),
        lambda x: ops.nonzero(x > 0),
        lambda x: ops.unique(ops.round(x)),
    ],
)
def test_shapes_that_differ_by_sample_are_refused(fn):
    with pytest.raises(ops.BatchError, match="shape"):
        ops.vmap(fn)(XS)


def test_a_sample_cannot_escape():
    kept, total, array = [], ops.zeros(5), numpy.zeros(5)
    ops.vmap(lambda x: kept.append(x * 2))(XS)
    for use in (lambda x: x + 1, lambda x: x.sum(), numpy.array, lambda x: x[0].fill(1)):
        with pytest.raises(ops.BatchError, match="after vmap has returned"):
            use(kept[0])
    with pytest.raises(ops.BatchError, match="all samples share"):
        ops.vmap(lambda x: total.add_(x[0]))(XS)
    with pytest.raises(ops.BatchError, match=r"ops\.array"):
        ops.vmap(lambda x: ops.asarray(array).add_(x[0]))(XS)
    assert not total.any() and not array.any()


def test_a_sample_can_be_printed():
    texts = []
    ops.vmap(lambda x: texts.append(f"{x} {x!r} {x.sum()}"))(XS)
    assert "shape=(3, 5)" in texts[0] and f"{XS[3, 2, 4]:.6f}"[:-1] in texts[0]


def test_a_function_that_fails_writes_nothing_and_leaves_no_trace():
    def fn(x):
        x += 1
        raise KeyError

    xs = ops.array(XS)
    with pytest.raises(KeyError):
        ops.vmap(fn)(xs)
    assert_array_equal(xs, XS)
    assert type(xs.sum()).__mro__[1] is numpy.float64


@pytest.mark.parametrize(
    ("arguments", "settings", "error", "text"),
    [
        ((XS, XS[0]), {}, ValueError, r"4 for args\[0\] and 3 for args\[1\]"),
        (({"a": XS[0, 0]},), {"in_axes": 1}, ValueError, r"args\[0\]\['a'\] has 1 dim"),
        ((XS,), {"in_axes": None}, ValueError, "no argument"),
        ((XS,), {"in_axes": (0, 0)}, ValueError, "in_axes must be"),
        ((XS, 2.0), {}, TypeError, r"args\[1\], a float"),
        ((XS, [1.0, 2, 3, 4]), {}, TypeError, r"args\[1\], a list"),
        ((XS,), {"out_axes": None}, ops.BatchError, "out_axes"),
        ((XS,), {"out_axes": 3}, ValueError, "no axis 3"),
        ((XS,), {"chunk_size": 0}, ValueError, "chunk_size"),
    ],
)
def test_bad_arguments_are_named(arguments, settings, error, text):
    with pytest.raises(error, match=text):
        ops.vmap(lambda x, *_: x, **settings)(*arguments)


def test_a_function_that_runs_in_numpy_is_called_for_each_sample():
    def fn(xp):
        return lambda x: xp.histogram(x, 4)[0] + xp.partition(x[0], 2)[:4] + numpy.ptp(x)

    assert_allclose(ops.vmap(fn(ops))(XS), looped(fn(numpy), XS))


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.normal(size=5),
        lambda rng: rng.random(),
        lambda rng: rng.integers(1 << 40),
        lambda rng: rng.permutation(20),
        lambda rng: ops.random.randn(5),
        lambda rng: ops.random.rand(),
    ],
)
def test_each_sample_draws_its_own_numbers(draw):
    rng = ops.random.default_rng(0)
    got = ops.vmap(lambda x: draw(rng))(XS)
    assert len({str(each) for each in got.tolist()}) == 4


@pytest.mark.parametrize("source", ["np.random.default_rng(3)", "np.random.RandomState(3)"])
def test_a_seeded_generator_starts_afresh_for_each_samples_parameters(source):
    def noisy(np, x):
        rng = eval(source)
        return rng.normal(x, 1 + x**2) + rng.random()

    xs = numpy.arange(12.0).reshape(2, 3, 2)
    expected = [[noisy(numpy, x) for x in row] for row in xs]
    assert numpy.allclose(ops.vmap(ops.vmap(lambda x: noisy(ops, x)))(xs), expected)


def test_a_write_to_an_argument_that_comes_back_from_a_loop_over_samples_is_kept():
    def total(x, same):
        same(x)[...] *= x
        return x.sum()

    xs = numpy.arange(1.0, 7).reshape(2, 3)
    slopes = ops.vmap(ops.grad(total), (0, None))
    assert slopes(xs, ops.asarray_chkfinite).tolist() == (2 * xs).tolist()
    assert slopes(xs, ops.real_if_close).tolist() == (2 * xs).tolist()
    with pytest.raises(ValueError, match="read-only"):
        slopes(xs, ops.trim_zeros)


def test_a_generator_that_is_seeded_inside_draws_as_in_a_loop():
    def fn(xp):
        return lambda x: x + xp.random.default_rng(3).normal(size=5)

    assert_allclose(ops.vmap(fn(ops))(XS), looped(fn(numpy), XS))


def test_threads_map_apart():
    barrier, found = threading.Barrier(2), {}

    def run(size):
        def fn(x):
            barrier.wait()
            y = ops.grad(lambda x: (x**2).sum())(x)
            barrier.wait()
            return y

        found[size] = ops.vmap(fn)(XS[:size])

    threads = [threading.Thread(target=run, args=(size,)) for size in (2, 3)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    for size in (2, 3):
        assert_allclose(found[size], 2 * XS[:size])


def test_users_operators_batch_by_their_kind_a_signature_a_rule_or_a_loop():
    shapes = []

    def kernel(xp, x):
        shapes.append(x.shape)
        return x[..., ::-1] * 2

    with dispatch.Library("mapped") as library:
        square = library.define("square(Tensor x) -> Tensor", expression="x * x")
        plain = library.define("plain(Tensor x) -> Tensor", kernel=kernel)
        signed = library.define("signed(Tensor x) -> Tensor", kernel=kernel, signature="(n)->(n)")
        ruled = library.define("ruled(Tensor x) -> Tensor", kernel=kernel)
        library.add_rules(ruled, batching=lambda batched, x: ruled(x))
        for op, wanted in {plain: [(3, 5)] * 4, signed: [XS.shape], ruled: [XS.shape]}.items():
            shapes.clear()
            assert_allclose(ops.vmap(lambda x, op=op: op(square(x)))(XS), XS[..., ::-1] ** 2 * 2)
            assert shapes == wanted


def test_jit_traces_a_function_beneath_several_transforms():
    def loss(weights, x):
        return ops.sin(weights[0] @ x + weights[1]).sum()

    slopes = fusers.jit(ops.vmap(ops.grad(loss), (None, 0)))
    for shift in range(3):
        w, b = XS[0] + shift, XS[1, :, 0]
        got = slopes([ops.array(w), ops.array(b)], ops.array(XS[2]))
        assert_allclose(got[1], numpy.cos(XS[2] @ w.T + b))
    assert slopes.hits == 2


def test_what_a_mask_leaves_out_raises_no_floating_point_error():
    def fn(x):
        y = x.copy()
        y[x > 0] = numpy.log(x[x > 0])
        return y

    with numpy.errstate(all="raise"):
        assert_allclose(ops.vmap(fn)(XS), looped(fn, XS))


INDEXED = """
y[[0, i]] = x[[i, 0]]
y.T.flat[i] = x.flat[-i]
y[i][1:] = x[0, 1:]
np.maximum.at(y[0], x.argmax(1), x[:, 0])
"""


@pytest.mark.parametrize("statement", INDEXED.strip().splitlines())
def test_each_sample_writes_to_new_zeros_at_its_own_index(statement):
    exec(f"def write(np, x, y, i): {statement}", found := {"__name__": __name__})
    write = found["write"]

    def fn(np, x):
        y = np.zeros((3, 5))
        write(np, x, y, x[:, 0].argmax())
        return y

    mapped = ops.vmap(partial(fn, ops))
    compiled = fusers.jit(mapped)
    for xs in (XS, -XS, XS[::-1].copy()):
        for each in (mapped, compiled):
            assert_array_equal(each(ops.array(xs)), looped(partial(fn, numpy), xs))
    assert compiled.hits == 2


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "x[:, [0, 2]]", "x[:, :, [[0, 1], [2, 1]]]", "x[[0, 2]]", "x[0][:, [0, 2]]", "x[:, own]",
        "np.take(x, [0, 2], 1)", "np.take(x, own, 2)", "np.delete(x[0], [1, 2], 1)",
    ],
)  # fmt: skip
def test_a_gathered_sample_has_numpys_memory_order(text, turned):
    def f(np, x, own):
        gathered = eval(text, {"np": np, "x": x.T if turned else x, "own": own})
        # Whether this writes to a view depends on the order too.
        gathered.ravel()[0] = -1
        return gathered.ravel("K")

    xs, owns = numpy.arange(120.0).reshape(2, 3, 4, 5), numpy.array([[0, 2], [1, 0]])
    wanted = [f(numpy, *each).tolist() for each in zip(xs, owns, strict=True)]
    assert ops.vmap(lambda *each: f(ops, *each))(xs, owns).tolist() == wanted


class Flock:
    def __init__(self, np):
        self.places, self.rate = np.arange(6.0).reshape(3, 2), 1
        self.kinds = np.array(["gull", "tern"])

    def spread(self, place):
        place *= self.rate * len(self.kinds)

    def gather(self, place):
        place -= self.places.mean(0)


@pytest.mark.parametrize("np", [numpy, ops])
def test_a_write_to_a_batch_that_the_function_also_names_is_refused(np):
    flock = Flock(np)
    places, first = flock.places, flock.places[0]
    for f in (flock.gather, lambda place: place.__iadd__(1) * first):
        with pytest.raises(ops.BatchError, match="an array that it names"):
            ops.vmap(f)(places)
    ops.vmap(flock.spread)(places)
    assert places.tolist() == [[0, 2], [4, 6], [8, 10]]


def test_a_function_that_writes_may_name_a_subclass_of_numpys_array():
    batch, limits = numpy.ones((2, 2)), numpy.ma.array([5.0, 9.0], mask=[0, 1])
    ops.vmap(lambda row: row.__iadd__(limits.max()))(batch)
    assert batch.tolist() == [[6, 6]] * 2
    limits = numpy.ma.array(batch)
    with pytest.raises(ops.BatchError, match="an array that it names"):
        ops.vmap(lambda row: row.__iadd__(limits.max()))(batch)
