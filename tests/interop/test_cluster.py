"""Tensors and functions travel to the processes of a real Dask cluster, and back."""

import os

import dask.array
import numpy
import psutil
import pytest

import fusers
import ops
from examples import dask_gradients

DATA = numpy.random.default_rng(0).normal(size=(90, 60))


@pytest.fixture(scope="module")
def client():
    with dask_gradients.local_cluster(2) as connected:
        yield connected


def test_the_workers_are_other_processes_that_listen_only_on_this_machine(client):
    processes = {os.getpid(), *client.run(os.getpid).values()}
    assert len(processes) == 3
    sockets = [each for pid in processes for each in psutil.Process(pid).net_connections()]
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
    assert set(client.run(fusers.get_num_threads).values()) == {1}


def test_gradients_summed_over_shards_train_as_one_process_does(client):
    sizes = [700, 1100, 1, 700]
    weights, losses = dask_gradients.train(client, sizes, 12)
    expected, expected_losses = dask_gradients.train_alone(sizes, 12)
    assert losses == pytest.approx(expected_losses, rel=1e-12)
    assert losses[-1] < 0.8 * losses[0]
    for ours, wanted in zip(weights, expected, strict=True):
        numpy.testing.assert_allclose(numpy.asarray(ours), numpy.asarray(wanted), atol=1e-12)


def test_a_compiled_closure_takes_its_tensors_along(client):
    scale = ops.array(DATA[0]) * 2

    @fusers.jit
    def scaled(x):
        return ops.tanh(x * scale).sum(axis=1)

    here = scaled(ops.array(DATA))
    there = client.submit(scaled, ops.array(DATA)).result()
    assert isinstance(there, ops.Tensor)
    numpy.testing.assert_array_equal(numpy.asarray(there), numpy.asarray(here))


def test_a_worker_traces_a_scattered_function_once(client):
    worker = min(client.nthreads())
    function = client.scatter(fusers.jit(lambda x: x * x + 1), workers=[worker], hash=False)

    def call(compiled, offset):
        return float(compiled(ops.array(DATA) + offset).sum()), compiled.hits, compiled.misses

    for offset in range(3):
        total, hits, misses = client.submit(call, function, offset, workers=[worker]).result()
        assert total == pytest.approx(((DATA + offset) ** 2 + 1).sum())
        assert (hits, misses) == (offset, 1)


def test_a_guard_travels_with_the_function_it_decorates(client):
    @ops.no_grad()
    def records(x):
        return (x * 2).requires_grad

    assert client.submit(records, ops.asarray(DATA, requires_grad=True)).result() is False


def test_a_tensor_that_arrives_can_be_written(client):
    def doubled(x):
        x *= 2
        return x

    large = ops.asarray(numpy.tile(DATA, (40, 1)))
    result = client.submit(doubled, client.scatter(large[::2].T + 1)).result()
    result += 1
    expected = (numpy.tile(DATA, (40, 1))[::2].T + 1) * 2 + 1
    numpy.testing.assert_array_equal(numpy.asarray(result), expected)


def test_chunks_move_between_workers(client):
    x = dask.array.from_array(DATA, chunks=30).map_blocks(ops.array)
    y = x.map_blocks(fusers.jit(lambda chunk: ops.tanh(chunk) + 1))
    result = client.compute(y.T @ x).result()
    assert isinstance(result, ops.Tensor)
    numpy.testing.assert_allclose(numpy.asarray(result), (numpy.tanh(DATA) + 1).T @ DATA, 0, 1e-12)
