"""Loops of statements on rows, slices and whole arrays."""

import numpy as np

from benchmarks.loops import data, program


@program(data.definite, 160, has_gradient=True)
def cholesky_by_rows(a):
    a = a.copy()
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])
    return a


@program(data.definite, 200, has_gradient=True)
def lu_by_outer_products(a):
    a = a.copy()
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a


@program(data.system, 1500, has_gradient=True)
def forward_substitution(L, b):
    x = np.zeros(len(b))
    for i in range(len(b)):
        x[i] = (b[i] - L[i, :i] @ x[:i]) / L[i, i]
    return x


@program(data.squares(1), 120, has_gradient=True)
def gram_schmidt(a):
    q = a.copy()
    for k in range(len(q)):
        q[k] /= np.sqrt(np.dot(q[k], q[k]))
        for j in range(k + 1, len(q)):
            q[j] -= np.dot(q[k], q[j]) * q[k]
    return q


@program(lambda rng, n: (0.5 ** np.arange(1.0, n + 1) + 0.01 * rng.random(n) / n,), 1500)
def levinson(r):
    y = np.zeros(len(r))
    alpha, beta, y[0] = -r[0], 1.0, -r[0]
    for k in range(1, len(r)):
        beta *= 1 - alpha * alpha
        alpha = -(r[k] + np.sum(np.flip(r[:k]) * y[:k])) / beta
        y[:k] += alpha * np.flip(y[:k])
        y[k] = alpha
    return y


@program(data.sparse, 10_000, has_gradient=True)
def sparse_product_by_rows(values, columns, starts, x):
    y = np.zeros(len(starts) - 1)
    for row in range(len(y)):
        p, q = starts[row], starts[row + 1]
        y[row] = values[p:q] @ x[columns[p:q]]
    return y


@program(data.squares(1), 60, has_gradient=True)
def heat_with_edges(u):
    u = u.copy()
    for _ in range(500):
        u[1:-1, 1:-1] += 0.2 * (
            u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        )
        u[0], u[-1] = 1.0, 0.0
        u[:, 0] = u[:, 1]
        u[:, -1] = u[:, -2]
    return u


@program(data.squares(2), 300)
def wave(u, before):
    u, before = u.copy(), before.copy()
    for _ in range(60):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        before[1:-1, 1:-1] = 1.2 * u[1:-1, 1:-1] - before[1:-1, 1:-1] + 0.2 * around
        u, before = before, u
    return u


@program(data.squares(1), 80, has_gradient=True)
def adi(u):
    u, n = u.copy(), len(u)
    p, q = np.zeros((n, n)), np.zeros((n, n))
    for _ in range(20):
        for j in range(1, n - 1):
            pivot = 2.0 - 0.5 * p[j - 1, 1:-1]
            p[j, 1:-1] = 0.5 / pivot
            q[j, 1:-1] = (0.5 * (u[j, :-2] + u[j, 2:]) + 0.5 * q[j - 1, 1:-1]) / pivot
        for j in range(n - 2, 0, -1):
            u[j, 1:-1] = p[j, 1:-1] * u[j + 1, 1:-1] + q[j, 1:-1]
        for i in range(1, n - 1):
            pivot = 2.0 - 0.5 * p[1:-1, i - 1]
            p[1:-1, i] = 0.5 / pivot
            q[1:-1, i] = (0.5 * (u[:-2, i] + u[2:, i]) + 0.5 * q[1:-1, i - 1]) / pivot
        for i in range(n - 2, 0, -1):
            u[1:-1, i] = p[1:-1, i] * u[1:-1, i + 1] + q[1:-1, i]
    return u


@program(lambda rng, n: (0.01 * rng.random((n, n)),), 41, has_gradient=True)
def cavity(spin):
    spin, stream = spin.copy(), np.zeros_like(spin)
    for _ in range(100):
        for _ in range(10):
            old = stream.copy()
            stream[1:-1, 1:-1] = 0.25 * (
                old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2] + spin[1:-1, 1:-1]
            )
        spin[0], spin[-1] = -2 * stream[1], -2 * stream[-2] - 0.2
        spin[:, 0] = -2 * stream[:, 1]
        spin[:, -1] = -2 * stream[:, -2]
        u = (stream[2:, 1:-1] - stream[:-2, 1:-1]) / 2
        v = (stream[1:-1, :-2] - stream[1:-1, 2:]) / 2
        east, west, north, south = spin[1:-1, 2:], spin[1:-1, :-2], spin[2:, 1:-1], spin[:-2, 1:-1]
        carried = u * (east - west) / 2 + v * (north - south) / 2
        spin[1:-1, 1:-1] += 0.1 * (east + west + north + south - 4 * spin[1:-1, 1:-1]) - carried
    return stream


@program(data.vectors(1), 400, has_gradient=True)
def burgers(u):
    for _ in range(2000):
        left, right = np.roll(u, 1), np.roll(u, -1)
        u = u - 0.1 * u * np.where(u > 0.5, u - left, right - u) + 0.2 * (left + right - 2 * u)
    return u


@program(lambda rng, n: (rng.random((n, 12)), rng.random((12, 12)) / 6), 5000, has_gradient=True)
def hidden_markov(likelihoods, moves):
    belief, total = np.ones(len(moves)), 0.0
    for row in likelihoods:
        belief = (belief @ moves) * row
        scale = belief.sum()
        belief /= scale
        total += np.log(scale)
    return total


@program(data.system, 64)
def conjugate_gradients(a, b):
    x = np.zeros_like(b)
    for shift in range(200):
        r = b + shift - a @ x
        p, size = r.copy(), r @ r
        while size > 1e-12:
            q = a @ p
            step = size / (p @ q)
            x += step * p
            r -= step * q
            size, old = r @ r, size
            p = r + size / old * p
    return x


@program(data.points, 3000)
def k_means(x):
    centres, labels = x[:8].copy(), np.zeros(len(x), np.int64)
    for _ in range(4):
        for i in range(len(x)):
            labels[i] = np.argmin(((centres - x[i]) ** 2).sum(axis=1))
        for k in range(len(centres)):
            members = x[labels == k]
            centres[k] = members.sum(axis=0) / max(len(members), 1)
    return centres


@program(lambda rng, n: (rng.random(3) + 1, n), 5000, has_gradient=True)
def pendulums(state, steps):
    speed = np.zeros(3)
    for _ in range(steps):
        speed = speed - 0.001 * np.sin(state)
        state = state + 0.001 * speed
    return state
