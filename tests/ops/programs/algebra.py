"""Dense linear algebra as loops."""

import numpy as np


def _positive_definite(n):
    a = np.random.default_rng(n).random((n, n))
    return a @ a.T + n * np.identity(n)


def pivoted_lu(n=24):
    a = np.random.default_rng(1).normal(size=(n, n))
    b, order = a.sum(axis=1), np.arange(n)
    for k in range(n - 1):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        if pivot != k:
            a[[k, pivot]] = a[[pivot, k]]
            order[k], order[pivot] = order[pivot], order[k]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    x = b[order]
    for i in range(n):
        x[i] -= np.dot(a[i, :i], x[:i])
    for i in range(n - 1, -1, -1):
        x[i] = (x[i] - a[i, i + 1 :] @ x[i + 1 :]) / a[i, i]
    return a, order, x, np.prod(np.diag(a))


def cholesky_by_elements(n=12):
    a = _positive_definite(n)
    expected = np.linalg.cholesky(a)
    for i in range(n):
        for j in range(i):
            a[i, j] -= np.dot(a[i, :j], a[j, :j])
            a[i, j] /= a[j, j]
        a[i, i] = np.sqrt(a[i, i] - np.dot(a[i, :i], a[i, :i]))
    assert np.allclose(np.tril(a), expected)
    return a, expected


def householder_qr(m=30, n=20):
    r = np.asfortranarray(np.random.default_rng(4).uniform(-1, 1, (m, n)))
    q = np.eye(m)
    for k in range(n):
        v = r[k:, k, None].copy()
        v[0] += np.copysign(np.linalg.norm(v), v[0, 0])
        v /= np.sqrt(v.T.dot(v))
        r[k:, k:] -= 2 * v @ (v.T @ r[k:, k:])
        q[:, k:] -= 2 * np.linalg.multi_dot([q[:, k:], v, v.T])
    return q, r


def conjugate_gradients_on_sparse_rows(side=6):
    line = 2 * np.eye(side) - np.eye(side, k=1) - np.eye(side, k=-1)
    dense = np.kron(line, np.eye(side)) + np.kron(np.eye(side), line)
    rows, columns = dense.nonzero()
    values, starts = dense[rows, columns], np.searchsorted(rows, np.arange(side**2 + 1))

    def times(x):
        y = np.empty_like(x)
        for i in range(starts.size - 1):
            span = slice(starts[i], starts[i + 1])
            y[i] = values[span] @ x[columns[span]]
        return y

    x, r = np.zeros(side**2), np.cos(np.arange(side**2))
    p, size = r.copy(), np.vdot(r, r)
    for _ in range(8):
        q = times(p)
        alpha = size / np.inner(p, q)
        x += alpha * p
        r -= alpha * q
        size, old = r @ r, size
        p = r + size / old * p
    return x, r, size


def kalman_filter(steps=15):
    f = np.block([[np.eye(2), 0.1 * np.eye(2)], [np.zeros((2, 2)), np.eye(2)]])
    h, x, p = np.eye(2, 4), np.zeros(4), np.diagflat([1.0, 1, 5, 5])
    t = np.linspace(0, 1.5, steps)
    seen = np.c_[np.cos(t), np.sin(t)] + np.random.default_rng(8).normal(0, 0.05, (steps, 2))
    track, likelihood = [], 0.0
    for z in seen:
        x, p = f @ x, f @ p @ f.T + 1e-3 * np.eye(4)
        s = h @ p @ h.T + 0.0025 * np.eye(2)
        gain, surprise = p @ h.T @ np.linalg.inv(s), z - h @ x
        likelihood -= 0.5 * (surprise @ np.linalg.solve(s, surprise) + np.log(np.linalg.det(s)))
        x, p = x + gain @ surprise, (np.eye(4) - gain @ h) @ p
        track.append(x)
    return np.vstack(track), p, likelihood, np.trace(p)


def shortest_paths_and_alignment(n=26):
    rng = np.random.default_rng(6)
    distance = rng.integers(1, 99, (n, n), dtype=np.int32)
    distance.flat[:: n + 1] = 0
    for k in range(n):
        np.minimum(distance, np.add.outer(distance[:, k], distance[k]), out=distance)
    a, b = rng.choice(4, (2, 10))
    table = np.zeros((11, 11), np.int16)
    for i, j in np.ndindex(10, 10):
        table[i + 1, j + 1] = max(table[i, j] + (a[i] == b[j]), table[i, j + 1], table[i + 1, j])
    return distance, table
