"""Trains a small network on data in shards, by summing gradients across a Dask cluster.

    pip install ".[examples]"
    python examples/dask_gradients.py [--workers N]

The shards are tensors that stay on the workers. The `jit` function is sent to them, and each
traces it for itself. Given the `Client` of a larger cluster, `train` works unchanged.
"""

import argparse
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import call
from typing import Any

import numpy
from distributed import Client, LocalCluster

import fusers
import ops as np

FEATURES, HIDDEN, RATE = 8, 32, 0.5

Weights = list[np.Tensor]


def make_shard(seed: int, rows: int) -> tuple[np.Tensor, np.Tensor]:
    """Points, and whether each lies outside a sphere. A real program would read a file here."""
    points = np.asarray(numpy.random.default_rng(seed).normal(size=(rows, FEATURES)))
    return points, (points * points).sum(axis=1) > FEATURES - 0.66


def make_weights() -> Weights:
    rng = numpy.random.default_rng(1234)
    shapes = [(FEATURES, HIDDEN), (HIDDEN,), (HIDDEN,)]
    return [np.asarray(rng.normal(0, 0.4, shape)) for shape in shapes]


def summed_loss(weights: Weights, shard: tuple[np.Tensor, np.Tensor]) -> np.Tensor:
    (first, bias, second), (points, outside) = weights, shard
    logits = np.tanh(points @ first + bias) @ second
    return np.sum(np.logaddexp(0, np.where(outside, -logits, logits)))


loss_and_gradient = fusers.jit(np.value_and_grad(summed_loss))


def add_up(parts: list[tuple[np.Tensor, Weights]]) -> tuple[np.Tensor, Weights]:
    losses, gradients = zip(*parts, strict=True)
    return sum(losses), [sum(each) for each in zip(*gradients, strict=True)]


def descend(
    total: Callable[[Weights], tuple[np.Tensor, Weights]], rows: int, steps: int
) -> tuple[Weights, list[float]]:
    """Gradient descent with momentum, where `total` gives the loss and gradient of all the rows."""
    weights, losses = make_weights(), []
    speeds = [np.zeros_like(weight) for weight in weights]
    for _ in range(steps):
        loss, gradients = total(weights)
        losses.append(float(loss) / rows)
        for weight, speed, gradient in zip(weights, speeds, gradients, strict=True):
            speed[...] = 0.9 * speed - RATE / rows * gradient
            weight += speed
    return weights, losses


def train(client: Client, sizes: list[int], steps: int) -> tuple[Weights, list[float]]:
    shards = client.map(make_shard, range(len(sizes)), sizes)
    # Each worker keeps one copy, and so keeps its trace from step to step.
    function = client.scatter(loss_and_gradient, broadcast=True, hash=False)

    def total(weights: Weights) -> Any:
        parts = [client.submit(call, function, weights, shard, pure=False) for shard in shards]
        return client.submit(add_up, parts).result()

    return descend(total, sum(sizes), steps)


def train_alone(sizes: list[int], steps: int) -> tuple[Weights, list[float]]:
    """The same in this process, on all the data at once, without `jit`."""
    shards = [make_shard(seed, rows) for seed, rows in enumerate(sizes)]
    data = tuple(np.concatenate(column) for column in zip(*shards, strict=True))
    return descend(lambda weights: np.value_and_grad(summed_loss)(weights, data), sum(sizes), steps)


@contextmanager
def local_cluster(workers: int) -> Iterator[Client]:
    """Processes on this machine, with one thread each, that no other machine can reach."""
    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            # The scheduler serves its health page even so, by default on a fixed port.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            env={"KEYFUSE_NUM_THREADS": "1"},
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--workers", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=60, help="default: %(default)s")
    options = parser.parse_args()
    if options.workers < 1 or options.steps < 1:
        parser.error("--workers and --steps must be at least 1")

    sizes = [10_000] * (2 * options.workers)
    with local_cluster(options.workers) as client:
        weights, losses = train(client, sizes, options.steps)
    print(f"over {len(sizes)} shards, the loss went from {losses[0]:.4f} to {losses[-1]:.4f}")
    expected, _ = train_alone(sizes, options.steps)
    gap = max(float(abs(a - b).max()) for a, b in zip(weights, expected, strict=True))
    print(f"the weights differ from those of one process by at most {gap:.1e}")


if __name__ == "__main__":
    main()
