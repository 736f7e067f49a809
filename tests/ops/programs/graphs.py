"""Graphs and dynamic programming, where elements of one array index another."""

import numpy as np


def shortest_paths():
    weights = np.random.default_rng(0).random((25, 25)) ** 3
    distance, parent = np.full(25, np.inf), np.full(25, -1)
    distance[0], done = 0, np.zeros(25, bool)
    while not done.all():
        nearest = np.argmin(np.where(done, np.inf, distance))
        done[nearest] = True
        through = distance[nearest] + weights[nearest]
        better = (through < distance) & ~done
        distance[better], parent[better] = through[better], nearest
    return distance, parent


def connected_components():
    edges = np.random.default_rng(1).integers(0, 60, (45, 2), dtype=np.int32)
    root, sizes = np.arange(60), np.ones(60, np.uint8)
    for a, b in edges:
        while root[a] != a:
            root[a] = root[root[a]]
            a = root[a]
        while root[b] != b:
            b = root[b]
        if a != b:
            root[b] = a
            sizes[a] += sizes[b]
    return root, sizes, np.count_nonzero(root == np.arange(60), axis=0)


def hidden_markov_model():
    rng = np.random.default_rng(2)
    moves, emissions = np.log(rng.dirichlet(np.ones(24), 24)), np.log(rng.random((12, 24)))
    best, total, came_from = emissions[0], emissions[0], []
    for emitted in emissions[1:]:
        scores = best[:, None] + moves
        came_from.append(scores.argmax(axis=0))
        best = scores.max(axis=0) + emitted
        total = np.logaddexp.reduce(total[:, None] + moves, axis=0) + emitted
    path = [best.argmax()]
    for step in reversed(came_from):
        path.append(step[path[-1]])
    return best, total, np.array(path[::-1])


def knapsack():
    rng = np.random.default_rng(3)
    best = np.zeros(700)
    for value, weight in zip(rng.random(30), rng.integers(1, 90, 30), strict=True):
        best[weight:] = np.maximum(best[weight:], best[:-weight] + value)
    return (best,)
