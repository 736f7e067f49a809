"""What only a real GPU can show: other libraries' capsules and streams, races, and full memory."""

import threading

import numpy
import pytest

import fusers
import ops
from tests.support.samples import assert_close

X = numpy.arange(600.0)


@pytest.fixture(autouse=True)
def needs_hardware(cupy):
    if hasattr(cupy, "machine"):
        pytest.skip("needs a GPU")


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch for CUDA")
    return torch


def test_pytorch_shares_memory_both_ways(torch):
    ours, theirs = ops.asarray(X, device="cuda") * 2, torch.tensor(X, device="cuda")
    torch.from_dlpack(ours)[::2] += 1
    ops.from_dlpack(theirs)[1::2] *= 3
    assert_close(ours, X * 2 + (X % 2 == 0))
    assert_close(theirs.cpu().numpy(), numpy.where(X % 2, X * 3, X))


def test_work_that_is_still_running_on_pytorchs_stream_is_waited_for(torch):
    with torch.cuda.stream(torch.cuda.Stream()):
        theirs = torch.zeros(1 << 26, device="cuda")
        for _ in range(200):
            theirs += 1
        ours = ops.from_dlpack(theirs)
    assert float(ours.min()) == 200


def test_pytorchs_stream_waits_for_work_that_is_still_running(torch):
    ours = ops.zeros(1 << 26, "f4", device="cuda")
    for _ in range(200):
        ours += 1
        fusers.evaluate(ours)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert float(torch.from_dlpack(ours).min()) == 200


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_large_sum_has_the_same_bits_every_time(axis):
    values = numpy.random.default_rng(0).random((3001, 4099), "f4")
    x = ops.asarray(values, device="cuda")
    first, *others = [numpy.asarray((x * x).sum(axis)) for _ in range(20)]
    assert_close(first, (values * values).sum(axis, "f8").astype("f4"), ulps=8)
    assert all(each.tobytes() == first.tobytes() for each in others)


def test_overlapping_writes_do_not_race_between_blocks():
    def program(u):
        for _ in range(5):
            u[1:-1] += u[:-2] - u[2:]
            u[:, 1:] = u[:, :-1]
            u[...] = u.T + u[::-1]
        return u

    values = numpy.random.default_rng(0).integers(-9, 9, (2051, 2051))
    assert_close(program(ops.asarray(values, device="cuda")), program(values))


def test_more_elements_than_32_bits_count():
    size = (1 << 32) + 1001
    x = ops.ones(size, "u1", device="cuda")
    x[-1] = 7
    assert (int((x + 1).sum()), int(x.argmax())) == (2 * size + 6, size - 1)


def test_threads_work_at_once_on_their_own_streams(cupy):
    shared, seen = ops.ones(1 << 22, device="cuda") * 3, {}

    def work(step):
        with cupy.cuda.Stream(non_blocking=True):
            x = shared + 0
            for _ in range(100):
                fusers.evaluate(x := x + step)
            seen[step] = float(x.min()), float(x.max())

    threads = [threading.Thread(target=work, args=[step]) for step in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen == {step: (3 + 100 * step,) * 2 for step in range(4)}


def test_a_full_pool_leaves_pending_work_to_be_run_later(cupy):
    pool, x = cupy.get_default_memory_pool(), ops.ones(1 << 26, device="cuda")
    fusers.evaluate()
    pool.free_all_blocks()
    y = x + 1
    pool.set_limit(size=pool.total_bytes() + (1 << 20))
    try:
        with pytest.raises(MemoryError):
            fusers.evaluate(y)
    finally:
        pool.set_limit(size=0)
    assert (float(x.sum()), float(y.sum())) == (1 << 26, 1 << 27)
