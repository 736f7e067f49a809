"""Transfers, several GPUs, streams, shared memory and running out of it."""

import pickle
import threading

import numpy
import pytest

import fusers
import ops
from dispatch import DispatchKey, Library
from dispatch.storage import get_device
from dispatch.tensor import value_of
from tests.ops.records import ALL
from tests.support.samples import assert_close, moving_strides

X = numpy.arange(600.0)


def on_gpu(array=X, **options):
    return ops.asarray(array, device="cuda", **options)


@pytest.mark.parametrize("dtype", ALL)
def test_a_round_trip_keeps_values_and_order(dtype):
    x = (X % 100).reshape(20, 30).astype(dtype)
    swapped = x.astype(x.dtype.newbyteorder())
    for array in (x, x.T, x[::2, ::-3], x[:0], x[3, 4:5], swapped):
        moved = ops.array(array, dtype).to_device("cuda")
        back = moved.to_device("cpu")
        assert (moved.device, back.device) == ("cuda", "cpu")
        assert_close(back, array.astype(dtype))
        assert moving_strides(back) == moving_strides(ops.array(array, dtype))
        assert_close(on_gpu(array), array.astype(dtype))


def test_an_array_is_copied_before_the_call_returns():
    for array in (X.copy(), numpy.array(5.0)):
        x, wanted = on_gpu(array), array + 1
        y = x + 1
        array[...] = -1
        assert_close(y, wanted)


def test_gradients_come_back_across_transfers():
    x = ops.asarray(X, requires_grad=True)
    ((x * 2).to_device("cuda") ** 2).to_device("cpu").sum().backward()
    assert x.grad.device == "cpu"
    assert_close(x.grad, 8 * X)


def test_pending_work_on_two_devices_is_run_apart():
    results = [ops.array(X, device=device) * 2 + 1 for device in ("cpu", "cuda", "cpu")]
    fusers.evaluate()
    assert [each.device for each in results] == ["cpu", "cuda", "cpu"]
    for each in results:
        assert_close(each, X * 2 + 1)


def test_numbers_fit_any_device_but_arrays_do_not():
    x = on_gpu()
    assert_close(x * numpy.float32(2) + [1], X * 2 + 1)
    for other in (ops.array(X), X):
        with pytest.raises(ValueError, match="different devices"):
            x + other


def test_tensors_print_and_pickle():
    x = on_gpu([1.0, 2.0])
    assert repr(x) == "Tensor([1., 2.], device='cuda')"
    restored = pickle.loads(pickle.dumps(x + 1))
    assert (restored.device, restored.tolist()) == ("cuda", [2, 3])


@pytest.mark.parametrize("name", ["cuda:", "cuda:-1", "cuda:x", "cuda:01", "cuda:999"])
def test_a_bad_name_is_refused(name):
    with pytest.raises(ValueError, match="unknown device"):
        ops.zeros(3, device=name)


def test_work_runs_on_the_tensors_gpu_not_the_current_one(machine, cupy):
    first, second = ops.asarray(X, device="cuda:0"), ops.asarray(X, device="cuda:1")
    assert (first.device, second.device) == ("cuda", "cuda:1")
    for x, index in ((first, 0), (second, 1)):
        y = x * 2 + 1
        fusers.evaluate(y)
        assert machine.launches[-1][0] == (index, 0)
        assert float(y @ x) == (X * 2 + 1) @ X
        assert cupy.cuda.runtime.getDevice() == 0
    assert_close(second.to_device("cuda") + first, 2 * X)
    with pytest.raises(ValueError, match="different devices"):
        first + second


def test_a_launch_uses_the_current_stream(machine, cupy):
    y = on_gpu() + 1
    with cupy.cuda.Stream(non_blocking=True) as stream:
        fusers.evaluate(y)
    assert machine.launches[-1][0] == (0, stream.ptr)


def test_a_value_made_on_one_stream_can_be_read_on_another(cupy):
    x = on_gpu()
    for _ in range(2):
        fusers.evaluate(x := x + 1)
        for _ in range(2):
            with cupy.cuda.Stream(non_blocking=True):
                fusers.evaluate(x := x + 1)
    assert_close(x, X + 6)


def test_memory_is_not_reused_while_another_stream_reads_it(cupy):
    x = on_gpu()
    with cupy.cuda.Stream(non_blocking=True):
        total = x.sum()
        fusers.evaluate(total)
    del x
    assert_close(cupy.asnumpy(cupy.asarray(X)), X)
    assert float(total) == X.sum()


def test_threads_with_their_own_streams_share_a_pending_tensor(cupy):
    y, seen = on_gpu() * 3, []

    def read():
        with cupy.cuda.Stream(non_blocking=True):
            seen.append(y.tolist())

    for _ in range(2):
        thread = threading.Thread(target=read)
        thread.start()
        thread.join()
    assert seen == [list(X * 3)] * 2


def test_the_array_interface_names_a_stream_that_has_the_values(cupy):
    with cupy.cuda.Stream(non_blocking=True):
        y = on_gpu() + 1
        fusers.evaluate(y)
    array = cupy.asarray(y)
    assert_close(cupy.asnumpy(array), X + 1)
    y[::2] = 0
    assert cupy.asnumpy(array)[:4].tolist() == [0, 2, 0, 4]
    assert not hasattr(ops.array(X), "__cuda_array_interface__")


def test_an_array_with_the_interface_is_copied_or_shared(cupy):
    array = cupy.asarray(X)
    copied, shared = ops.array(array), ops.asarray(array[::-2], copy=False)
    assert (copied.device, shared.device) == ("cuda", "cuda")
    before = shared + 0
    shared += 1
    assert cupy.asnumpy(array)[:4].tolist() == [0, 2, 2, 4]
    assert_close(copied, X)
    assert_close(before, X[::-2])


def test_dlpack_orders_the_consumers_stream_after_ours(cupy):
    consumer = cupy.cuda.Stream(non_blocking=True)
    y = on_gpu() * 2

    class Producer:
        __dlpack_device__ = y.__dlpack_device__

        def __dlpack__(self, **options):
            with cupy.cuda.Stream(non_blocking=True):
                return y.__dlpack__(**options)

    assert y.__dlpack_device__() == (2, 0)
    with consumer:
        assert_close(cupy.asnumpy(cupy.from_dlpack(Producer())), X * 2)


def test_from_dlpack_shares_the_memory(cupy):
    array = cupy.asarray(X)
    x = ops.from_dlpack(array)
    x *= 2
    assert x.device == "cuda"
    assert_close(cupy.asnumpy(array), X * 2)


def test_a_users_kernel_gets_cupy_arrays_and_may_keep_them(cupy):
    kept = []

    def kernel(x):
        kept.extend([x, cupy.cumsum(x)])
        return kept[-1]

    with Library("user") as library:
        op = library.define("running(Tensor x) -> Tensor")
        library.impl(op, DispatchKey.CUDA, kernel)
        x = on_gpu()
        y = op(x)
    x += 1
    y += 1
    fusers.evaluate()
    assert_close(cupy.asnumpy(kept[0]), X)
    assert_close(cupy.asnumpy(kept[1]), X.cumsum())
    assert_close(y, X.cumsum() + 1)


@pytest.mark.parametrize("schema", ["(Tensor y, Tensor x) -> ()", "(Tensor(a!) y, Tensor x) -> ()"])
def test_a_users_kernel_cannot_change_what_it_may_only_read(schema, cupy):
    def kernel(y, x):
        x[...] = 0

    with Library("user") as library:
        op = library.define("careless" + schema)
        library.impl(op, DispatchKey.CUDA, kernel)
        x = on_gpu()
        snapshot = x.detach()
        op(on_gpu(), x)
    assert_close(x, X)
    assert_close(snapshot, X)


def test_a_trusted_kernel_reads_the_tensors_own_memory():
    addresses = []
    with Library("user", trusted=True) as library:
        op = library.define("look(Tensor x) -> ()")
        library.impl(op, DispatchKey.CUDA, lambda x: addresses.append(x.data.ptr))
        op(x := on_gpu())
    assert addresses == [value_of(x).address]


def test_a_fresh_result_of_cupy_is_taken_without_a_copy(cupy):
    addresses = []

    def kernel(x):
        result = cupy.cumsum(x)
        addresses.append(result.data.ptr)
        return result

    with Library("user") as library:
        op = library.define("running(Tensor x) -> Tensor")
        library.impl(op, DispatchKey.CUDA, kernel)
        assert [value_of(op(on_gpu())).address] == addresses


def test_a_result_on_another_librarys_memory_is_copied(cupy):
    foreign = cupy.asarray(X)
    with Library("user") as library:
        op = library.define("foreign(Tensor x) -> Tensor")
        library.impl(op, DispatchKey.CUDA, lambda x: cupy.from_dlpack(foreign))
        y = op(on_gpu())
    foreign[...] = 0
    assert_close(y, X)


def test_a_result_whose_base_is_kept_is_copied(cupy):
    kept = []

    def kernel(x):
        result = cupy.cumsum(x)
        kept.append(result.base)
        return result

    with Library("user") as library:
        op = library.define("running(Tensor x) -> Tensor")
        library.impl(op, DispatchKey.CUDA, kernel)
        y = op(on_gpu())
    kept[0][...] = 0
    assert_close(y, X.cumsum())


def test_shared_memory_is_not_reused_while_another_stream_reads_it(cupy):
    x = ops.asarray(cupy.asarray(X), copy=False)
    with cupy.cuda.Stream(non_blocking=True):
        total = x.sum()
    del x
    assert_close(cupy.asnumpy(cupy.asarray(X)), X)
    assert float(total) == X.sum()


def test_empty_arrays_pass_both_ways(cupy):
    x = on_gpu(numpy.empty((0, 5)))[:, ::-2]
    for shared in (ops.asarray(cupy.asarray(x), copy=False), ops.from_dlpack(cupy.from_dlpack(x))):
        assert_close(shared[:, [2, 0]] + 1, numpy.empty((0, 2)))


def test_cupy_gets_complex_numbers_aligned_or_not_at_all(cupy):
    x = X.reshape(-1, 3)
    for part in (slice(2), slice(1, 3)):
        z, wanted = on_gpu(x)[:, part].view("c16"), x[:, part].view("c16")
        assert_close(z.T @ z, wanted.T @ wanted)
        for share in (cupy.from_dlpack, cupy.asarray):
            with pytest.raises(BufferError, match="not aligned"):
                share(z)


def test_a_kernel_is_loaded_though_cupys_pool_holds_all_free_memory(machine, kernels, monkeypatch):
    x = on_gpu()
    get_device("cuda").gpu.function.cache_clear()
    monkeypatch.setattr(machine, "pool_holds_all", True)
    assert_close(x + 1, X + 1)


@pytest.mark.parametrize("status", ["CUBLAS_STATUS_ALLOC_FAILED", "CUFFT_ALLOC_FAILED"])
def test_a_library_that_runs_out_of_memory_raises_memory_error(status):
    def kernel(x):
        raise RuntimeError(status)

    with Library("user") as library, pytest.raises(MemoryError, match="out of memory"):
        op = library.define("hungry(Tensor x) -> Tensor")
        library.impl(op, DispatchKey.CUDA, kernel)
        op(on_gpu())


def test_an_allocation_too_large_for_any_gpu_is_a_memory_error():
    x = on_gpu() + 1
    with pytest.raises(MemoryError):
        ops.empty(1 << 45, "u1", device="cuda")
    assert_close(x, X + 1)


def test_running_out_of_memory_anywhere_leaves_tensors_right(machine, monkeypatch):
    values, failures = numpy.arange(80_000.0), 0
    for room in (0, 8, 700_000, 10_000_000):
        x = on_gpu(values)
        snapshot = x.detach()
        total = (on_gpu(values) * 2).sum()
        fusers.evaluate(on_gpu(1.0) + 1)
        with monkeypatch.context() as patch:
            patch.setattr(machine, "limit", machine.in_use + room)
            x[1:] += x[:-1]
            try:
                fusers.evaluate(total, x)
            except MemoryError:
                failures += 1
        assert float(total) == values.sum() * 2
        assert_close(x, numpy.append(0, values[1:] + values[:-1]))
        assert_close(snapshot, values)
    assert 2 <= failures < 4


def test_a_training_loop_matches_the_cpu_and_holds_no_more_memory(machine):
    def train(device):
        random = numpy.random.default_rng(1)
        data = ops.array(random.normal(size=(32, 8)), device=device)
        weights = ops.asarray(random.normal(size=(8, 4)), device=device, requires_grad=True)
        rows, labels, held = ops.arange(32, device=device), [k % 4 for k in range(32)], []
        for _ in range(4):
            (-ops.log_softmax(ops.tanh(data) @ weights)[rows, labels].mean()).backward()
            with ops.no_grad():
                weights -= 0.5 * weights.grad
            weights.grad = None
            fusers.evaluate()
            held.append(machine.in_use)
        assert held[-1] <= held[1]
        return weights.detach()

    numpy.testing.assert_allclose(train("cuda"), train("cpu"), rtol=1e-12)


def test_jit_gives_the_untraced_values():
    def step(x, y):
        x[1:] += y[:-1]
        return (x * y).sum()

    compiled, wanted = fusers.jit(step), X.copy()
    x, y = on_gpu(), on_gpu()
    assert [float(compiled(x, y)) for _ in range(2)] == [step(wanted, X) for _ in range(2)]
    assert compiled.hits == 1


def test_a_profile_waits_for_each_launch(machine, monkeypatch):
    y, steps = on_gpu() * 2 + 1, []
    for name in ("synchronize", "launch"):
        step = getattr(machine, name)
        monkeypatch.setattr(
            machine, name, lambda *args, f=step: steps.append(f.__name__) or f(*args)
        )
    with fusers.profile(quiet=True) as profile:
        fusers.evaluate(y)
    assert [event.kind for event in profile.events].count("fused") == 1
    assert steps == ["synchronize", "launch", "synchronize"]


def test_cuda_rule_replaces_the_portable_kernel_on_the_gpu_alone():
    with Library("user") as library:
        op = library.define(
            "marked(Tensor x) -> Tensor",
            kernel=lambda xp, x: x.copy(),
            cuda=lambda xp, x: xp.asarray(-x.get()),
        )
        assert_close(op(ops.array(X)), X)
        assert_close(op(on_gpu()), -X)
