"""A gradient is carried, or its loss raises. Logging goes on working."""

import array
import collections
import io
import logging
import math
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy
import pandas
import pytest
import scipy.linalg
import scipy.sparse
import scipy.stats

import fusers
import ops
from dispatch.autograd import gradients

START = numpy.array([1.0, 2.0, 3.0])


def stored(x):
    scratch = numpy.zeros(3)
    scratch[:] = x
    return scratch


def stored_element(x):
    scratch = numpy.zeros(3)
    scratch[0] = x[0]
    return scratch


def in_another_thread(x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(numpy.array, x).result()


LOSING = {
    "asarray": numpy.asarray,
    "array": numpy.array,
    "math": lambda x: math.exp(x[0]),
    "a scalar type": lambda x: ops.float32(x[0]),
    "map": lambda x: sum(map(float, x)),
    "an array's method": lambda x: START.dot(x),
    "a list": lambda x: numpy.sum([x[0], x[1]]),
    "a store": stored,
    "a store of one element": stored_element,
    "the buffer": lambda x: numpy.frombuffer(x * 1),
    "array.array": lambda x: array.array("d", x)[0],
    "bytes": lambda x: numpy.frombuffer(x.tobytes()),
    "a ratio": lambda x: x[0].as_integer_ratio()[0],
    "SciPy": lambda x: scipy.linalg.solve_triangular(numpy.eye(3), x),
    "a distribution": scipy.stats.norm.logpdf,
    "sparse on the left": lambda x: scipy.sparse.identity(3, format="csr") @ x,
    "sparse on the right": lambda x: x @ scipy.sparse.identity(3, format="csr"),
    "pandas": lambda x: (x * pandas.Series(START)).sum(),
    "a masked array": lambda x: (x * numpy.ma.array(START, mask=[0, 1, 0])).sum(),
    "objects": lambda x: ops.array(x, object).astype(float),
    "a callback": lambda x: numpy.vectorize(lambda y: y * x[0])([1.0]),
    "a callback that writes": lambda x: ops.pad([1.0], 1, lambda row, *_: row.fill(x.sum())),
    "a draw": lambda x: ops.random.default_rng(0).normal([x[0], x[1]]),
    "a pickle": lambda x: pickle.loads(pickle.dumps(x * 2)),
    "a pickle of the leaf": lambda x: pickle.loads(pickle.dumps(x)),
    "another thread": in_another_thread,
}


def by_backward(loss):
    x = ops.array(START, requires_grad=True)
    loss(x).backward()
    return x.grad


def by_gradients(loss):
    x = ops.array(START, requires_grad=True)
    return gradients(loss(x), [x])[0]


def by_grad(loss):
    return ops.grad(loss)(START)


@pytest.mark.parametrize("differentiate", [by_grad, by_backward, by_gradients])
@pytest.mark.parametrize("name", LOSING)
def test_a_term_that_leaves_is_refused(name, differentiate):
    with pytest.raises(ops.LostGradientError, match=r"\.detach\(\)"):
        differentiate(lambda x: ops.sum(LOSING[name](x)) + ops.sum(x * x))


@pytest.mark.parametrize("differentiate", [by_grad, by_backward])
@pytest.mark.filterwarnings("ignore::fusers.JitWarning")
@pytest.mark.parametrize("wrap", [lambda f: f, fusers.jit])
def test_the_error_names_the_users_line(differentiate, wrap):
    def loss(x):
        scale = math.exp(x[0])
        return scale * x.sum()

    with pytest.raises(ops.LostGradientError, match=r"test_lost_gradients.py:\d+: scale = math"):
        differentiate(wrap(loss))


EXPLICIT = {
    "item": lambda x: x[0].item(),
    "tolist": lambda x: x.tolist(),
    "to_numpy": lambda x: x.to_numpy(),
    "detach": lambda x: numpy.asarray(x.detach()),
    "no_grad": ops.no_grad(numpy.asarray),
    "int": lambda x: (int(x[0]), round(x[0]), math.floor(x[0])),
    "bool": lambda x: bool(x[0] > 1),
    "testing": lambda x: (math.isnan(x[0]), math.isfinite(x[0])),
    "printing": lambda x: (str(x), repr(x)),
    "formatting": lambda x: (f"{x[0]:.2f}", "%.2f" % x[0]),  # noqa: UP031
    "logging": lambda x: logging.makeLogRecord({"msg": "%g", "args": (x[0],)}).getMessage(),
    "comparing": lambda x: (x == START, ops.allclose(x, START), x > pandas.Series(START)),
    "saving": lambda x: (numpy.save(io.BytesIO(), x), ops.savetxt(io.StringIO(), x)),
    "probing": lambda x: (hasattr(x, "__array_interface__"), numpy.shape(x)),
}


@pytest.mark.parametrize("differentiate", [by_grad, by_backward])
@pytest.mark.parametrize("name", EXPLICIT)
def test_an_explicit_read_always_passes(name, differentiate):
    def loss(x):
        EXPLICIT[name](x * 1)
        return ops.sum(x * x)

    assert differentiate(loss).tolist() == [2, 4, 6]


def test_a_direct_float_passes_only_outside_a_transform():
    def loss(x):
        assert float(x[0] + 0) == float(x.min())
        return ops.sum(x * x)

    assert by_backward(loss).tolist() == [2, 4, 6]
    with pytest.raises(ops.LostGradientError):
        by_grad(loss)


@pytest.mark.parametrize("wrap", [lambda f: f, fusers.jit])
def test_a_training_loop_may_log_and_save(wrap):
    @wrap
    def update(w, grad):
        with ops.no_grad():
            w -= 0.25 * grad

    w, history = ops.array(START, requires_grad=True), numpy.zeros(4)
    for step in range(4):
        prediction = w * 1
        loss = (prediction**2).sum()
        assert math.isfinite(loss)
        loss.backward()
        numpy.asarray(w)
        update(w, w.grad)
        w.grad = None
        history[step] = loss
        numpy.asarray(prediction)
        pickle.dumps(w)
    assert history.tolist() == [14 / 4**step for step in range(4)]


def test_a_loss_may_be_logged_after_its_backward_though_no_leaf_is_written():
    w, history = ops.array(START, requires_grad=True), numpy.zeros(3)
    for batch in range(3):
        loss = (w * w).sum()
        loss.backward()
        history[batch] = math.sqrt(loss)
    assert w.grad.tolist() == [6, 12, 18]


def test_a_write_to_the_leaf_does_not_excuse_an_older_loss_or_value():
    w = ops.array(START, requires_grad=True)
    older_loss, older_value = (math.exp(w[0]) * w).sum(), w * 2
    with ops.no_grad():
        w[1] = 5
    for loss in (older_loss, (math.exp(older_value[0]) * older_value).sum()):
        with pytest.raises(ops.LostGradientError):
            loss.backward()


def test_a_direct_float_on_another_thread_is_refused_by_the_transform():
    with ThreadPoolExecutor(1) as pool, pytest.raises(ops.LostGradientError):
        by_grad(lambda x: pool.submit(lambda: float(x[0])).result() * x.sum())


def test_jit_keeps_a_gradient_beside_numpy_arguments():
    w = ops.array(START, requires_grad=True)
    model = fusers.jit(lambda batch: ((batch * w).sum(), batch + 1))
    for _ in range(2):
        loss, plain = model(START)
        loss.backward()
        assert type(plain) is numpy.ndarray
    assert w.grad.tolist() == [2, 4, 6]


def test_a_jit_hit_writes_no_differentiable_value_to_shared_memory():
    w, array = ops.array(START, requires_grad=True), numpy.zeros(3)
    added = fusers.jit(lambda total, x: ops.add(total, x, out=total))
    added(ops.zeros(3), w)
    with pytest.raises(ops.LostGradientError):
        added(ops.asarray(array), w)
    assert not array.any()


@pytest.mark.parametrize(
    "loss",
    [
        lambda pool, x: pool.submit(ops.sum, x).result(),
        lambda pool, x: pool.submit(scipy.linalg.norm, x).result() + x.sum(),
    ],
)
def test_a_process_pool_loses_no_gradient_under_backward(loss):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        total = loss(pool, ops.array(START, requires_grad=True))
    with pytest.raises(ops.LostGradientError):
        total.backward()


def test_a_read_of_one_leaf_does_not_stop_the_loss_of_another():
    first, second = (ops.array(START, requires_grad=True) for _ in range(2))
    (second * numpy.asarray(first)).sum().backward()
    assert second.grad.tolist() == START.tolist()


@pytest.mark.parametrize("has_grad", [False, True])
@pytest.mark.parametrize("name", ["asarray", "math", "a store", "SciPy"])
def test_a_leaf_that_reaches_the_loss_only_by_a_read_has_no_grad_to_give(name, has_grad):
    first, second = (ops.array(START, requires_grad=True) for _ in range(2))
    if has_grad:
        first.sum().backward()
    loss = (second * LOSING[name](first)).sum()
    loss.backward(retain_graph=True)
    with pytest.raises(ops.LostGradientError, match="did not reach this leaf"):
        _ = first.grad
    assert pickle.loads(pickle.dumps(first)).tolist() == START.tolist()
    first.grad = None
    assert first.grad is None
    with pytest.raises(ops.LostGradientError):
        gradients(loss, [first, second])


@pytest.mark.parametrize("reads_leaf", [False, True])
def test_the_grad_of_a_finished_model_outlasts_the_backward_of_the_next(reads_leaf):
    first, second = (ops.array(START, requires_grad=True) for _ in range(2))
    (squares := first * first).sum().backward()
    seen = numpy.asarray(first if reads_leaf else squares)
    (ops.array(seen, requires_grad=True) if reads_leaf else second).sum().backward()
    assert first.grad.tolist() == [2, 4, 6]


def test_a_refused_loss_stays_refused_and_a_mended_one_passes():
    w = ops.array(START, requires_grad=True)
    doubled = w * 2
    refused = (w * numpy.asarray(doubled)).sum()
    for _ in range(2):
        with pytest.raises(ops.LostGradientError):
            refused.backward()
    assert w.grad is None
    (w * doubled.to_numpy()).sum().backward()
    assert w.grad.tolist() == [2, 4, 6]
    with pytest.raises(ops.LostGradientError):
        (w * numpy.asarray(doubled)).sum().backward()


@pytest.mark.parametrize(
    "use",
    [
        lambda np, x: np.mean(collections.deque(x * x)),
        lambda np, x: np.array(collections.deque([x, x * x])).sum(),
        lambda np, x: np.fromiter((each * each if each > 1.5 else 7 for each in x), float).sum(),
        lambda np, x: np.sum((x * x).flat),
        lambda np, x: np.dot(pandas.Series(START), x * x),
        lambda np, x: np.where(pandas.Series(START) > 1, x * x, 0).sum(),
        lambda np, x: (x * START.astype(">f8")).sum(),
        lambda np, x: np.real_if_close(x * x + 0j).sum(),
    ],
)
@pytest.mark.parametrize("differentiate", [by_grad, by_backward])
def test_ops_carries_the_gradient_where_it_reads_the_data_itself(use, differentiate):
    steps = 1e-6 * numpy.eye(3)
    wanted = [(use(numpy, START + step) - use(numpy, START - step)) / 2e-6 for step in steps]
    assert differentiate(lambda x: use(ops, x)).tolist() == pytest.approx(wanted, abs=1e-6)
