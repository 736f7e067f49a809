"""`default_device` places what unedited code makes, and the host's scalars mix with any device."""

import pickle
import threading

import numpy
import pytest

import fusers
import ops
from examples import char_lstm

MAKERS = [
    "zeros((2, 3))", "ones(3)", "empty(3)", "full(3, 2.5)", "arange(4)", "linspace(0, 1, 5)",
    "eye(3)", "identity(3)", "array([1.0, 2])", "asarray(numpy.ones(3))", "tri(3)", "hanning(5)",
    "random.rand(2, 3)", "random.default_rng(0).normal(size=4)", "indices((2, 2))", "array(2.0)",
    "meshgrid([1, 2], [3, 4])[0]", "zeros_like([1, 2])", "concatenate([[1], [2]])", "sin([1, 2])",
    "fft.fftfreq(4)", "logspace(0, 1, 3)", "mgrid[:2, :3]", "ogrid[:2, :3][0]", "r_[1:3, 7]",
    "fromfunction(lambda i, j: i + j, (2, 2))", "random.permutation(4)", "diag([1, 2])",
    "average(ops.ones((2, 3)), 1, [1, 2, 3])", "cov(ops.eye(3), fweights=[1, 2, 3])",
    "choose(ops.arange(2), [[1, 2], [3, 4]])", "nanargmax(ops.eye(3), 0)", "ndarray((2, 3))",
]  # fmt: skip


@pytest.mark.parametrize("text", MAKERS)
def test_whatever_has_no_tensor_to_start_from_is_made_there(text):
    with ops.default_device("meta"):
        made = eval(f"ops.{text}")
    expected = eval(f"ops.{text}", {"ops": numpy, "numpy": numpy})
    assert (made.device, made.shape, made.dtype) == ("meta", expected.shape, expected.dtype)


def test_a_named_device_a_tensor_and_a_number_are_left_alone():
    x = ops.ones(3)
    with ops.default_device("meta"):
        kept = [ops.zeros(3, device="cpu"), ops.zeros_like(x), ops.asarray(x), ops.tril(x), x + 1]
        assert {each.device for each in kept} == {"cpu"}
        assert ops.sqrt(4.0) == 2 and ops.prod((2, 3)) == 6
        with ops.default_device("cpu"):
            assert ops.ones(2).device == "cpu"
    assert ops.ones(2).device == "cpu"


def test_a_whole_program_is_shape_checked_with_no_memory():
    with ops.default_device("meta"):
        p = char_lstm.make_parameters(20, 8, 16)
        tokens = ops.zeros((3, 10**9), int)
        char_lstm.loss_of(p, tokens, tokens).backward()
        with pytest.raises(ValueError, match="broadcast"):
            ops.ones(3) + ops.ones(4)
    assert all(x.grad.shape == x.shape and x.grad.device == "meta" for x in p.values())


def test_it_is_a_guard_of_one_thread_that_decorates_and_pickles():
    @pickle.loads(pickle.dumps(ops.default_device("meta")))
    def devices():
        thread = threading.Thread(target=lambda: seen.append(ops.ones(1).device))
        thread.start()
        thread.join()
        yield ops.ones(1).device

    seen, steps = [], devices()
    assert (next(steps), ops.ones(1).device, seen) == ("meta", "cpu", ["cpu"])
    with pytest.raises(ValueError, match="unknown device 'gpu'"):
        ops.default_device("gpu")


def test_a_numpy_argument_that_is_differentiated_moves_unless_another_must_stay():
    x = numpy.arange(3.0)
    with ops.default_device("meta"):
        assert ops.grad(lambda p: p["x"] @ ops.ones(3))({"x": x}).popitem()[1].device == "meta"
        assert ops.grad(ops.dot)(x, x + 1).tolist() == [1, 2, 3]
        assert ops.grad(ops.dot)(x, x).tolist() == [0, 1, 2]


def test_jit_follows_the_default_of_each_call():
    compiled = fusers.jit(lambda n: ops.ones(n) + 1)
    for name in ("cpu", "cpu", "meta", "meta", "cpu"):
        with ops.default_device(name):
            assert compiled(3).device == name
    assert compiled(3).device == "cpu"


def test_a_scalar_on_the_host_mixes_with_any_device():
    x, weight = ops.ones(3, "float32", device="meta"), ops.array(2.0, requires_grad=True)
    for scalar in (weight, weight * 2, ops.ones(3).sum(), numpy.array(2.0), ops.ones(3)[0, ...]):
        for result in (x * scalar, scalar - x, ops.where(x > 0, scalar, x), ops.maximum(scalar, x)):
            assert (result.device, result.dtype) == ("meta", "float64")
        x[0] = scalar
        x += scalar
    with pytest.raises(ValueError, match="different devices"):
        x + ops.ones(1)
    with pytest.raises(ValueError, match="device"):
        ops.array(1.0).add_(x.sum())


@pytest.mark.parametrize(
    "key", ["a", ":, a", "a, :, b", ":, a, b", "..., b, None", "3, ::2, a", "None, :0, a"]
)
def test_a_large_selection_has_numpys_shape(key):
    def shape(np):
        x, a, b = np.zeros((40, 50, 60)), np.zeros((7, 1), int), np.zeros(3, int)
        with pytest.raises(IndexError):
            x[b, a[:, 0]]
        with pytest.raises(IndexError):
            x[40, b]
        return eval(f"x[{key}]", {"x": x, "a": a, "b": b}).shape

    with ops.default_device("meta"):
        assert shape(ops) == shape(numpy)
