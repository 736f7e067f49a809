"""Whole programs with device="cuda" give NumPy's values and strides."""

import os

import numpy
import pytest

import fusers
import ops
from tests.fusers import fuzz
from tests.support import aliasing
from tests.support.programs import run_program
from tests.support.samples import moving_strides

IS_EMULATED = os.getenv("KEYFUSE_TEST_CUDA") == "emulator"


class OnGpu:
    """`ops`, with new tensors on the GPU."""

    def __getattr__(self, name):
        return getattr(ops, name)

    def asarray(self, data, dtype=None):
        return ops.asarray(data, dtype, device="cuda")


def check(seed):
    expected, expected_reads = run_program(numpy, seed)
    live, reads = run_program(OnGpu(), seed)
    fusers.evaluate(live)
    for got, wanted in zip(live + reads, expected + expected_reads, strict=True):
        numpy.testing.assert_array_equal(numpy.asarray(got), wanted, strict=True)
    assert list(map(moving_strides, live)) == list(map(moving_strides, expected))
    assert {each.device for each in live} == {"cuda"}


@pytest.mark.parametrize("seed", range(10 if IS_EMULATED else 100))
def test_random_programs_match_numpy(seed):
    check(seed)


@pytest.mark.filterwarnings("ignore::fusers.JitWarning")
@pytest.mark.parametrize("way", ["plain", "jit", "gradients", "transforms"])
@pytest.mark.parametrize("seed", range(1 if IS_EMULATED else 40))
def test_random_time_loops_match_numpy(seed, way, monkeypatch):
    def uploaded(make):
        return lambda *args: ops.array(make(*args), device="cuda")

    def namespace(xp):
        names = on_host(xp)
        if xp is ops:
            names |= {name: uploaded(names[name]) for name in ("data", "places", "mask")}
            names["score"] = lambda x, seed: (
                ops.sin(x.real + 2 * x.imag) * names["data"](seed, x.shape, "f8")
            ).sum()
        return names

    def descend(seen, jit, function, point, *rest):
        @ops.default_device("cuda")
        def moved(*xs):
            return function(*[x.to_device("cuda") for x in xs])

        with ops.default_device("cpu"):
            on_cpu(seen, jit, moved, [x.to_numpy() for x in point], *rest)

    on_host, on_cpu = aliasing.namespace, fuzz._descend
    monkeypatch.setattr(aliasing, "namespace", namespace)
    monkeypatch.setattr(fuzz, "_descend", descend)
    with ops.default_device("cuda"):
        fuzz.check(fuzz.script_for(seed, way))


def test_a_numpy_argument_is_differentiated_on_the_default_device():
    def loss(x):
        return (ops.linspace(0, 1, 5) * x**2).sum()

    x = numpy.arange(5.0)
    with ops.default_device("cuda"):
        slope, (_, change), curvature = (
            ops.grad(loss)(x),
            ops.jvp(loss, (x,), (x,)),
            ops.hessian(loss)(x),
        )
    assert (slope.device, curvature.device) == ("cuda", "cuda")
    assert slope.tolist() == (x * x / 2).tolist() and float(change) == (x**3).sum() / 2
    assert curvature.tolist() == numpy.diag(x / 2).tolist()


def test_default_device_moves_unedited_code_and_detect_nan_works_there():
    def spread(np):
        u = np.sin(np.linspace(0, 3, 40)) + np.random.default_rng(0).random(40)
        for _ in range(3):
            u[1:-1] += np.array(0.25) * (u[:-2] - 2 * u[1:-1] + u[2:])
        return u

    scale = ops.array(2.0, requires_grad=True)
    with ops.default_device("cuda"), ops.detect_nan():
        u = spread(ops)
        (u * scale).sum().backward()
        u[7] = -1
        with pytest.raises(ops.NaNError) as caught:
            ops.sqrt(u)
    assert (u.device, scale.grad.device, caught.value.index) == ("cuda", "cpu", (7,))
    numpy.testing.assert_allclose(scale.grad.item(), spread(numpy).sum(), rtol=1e-12)
