"""Loops over single elements."""

import math

import numpy as np

from benchmarks.loops import data, program


@program(data.vectors(2), 400, has_gradient=True)
def time_warp(a, b):
    D = np.full((len(a) + 1, len(b) + 1), np.inf)
    D[0, 0] = 0.0
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            D[i, j] = (a[i - 1] - b[j - 1]) ** 2 + min(D[i - 1, j], D[i, j - 1], D[i - 1, j - 1])
    return D[-1, -1]


@program(data.tridiagonal, 100_000, has_gradient=True)
def tridiagonal(diagonal, lower, upper, right):
    n = len(diagonal)
    pivots, x = diagonal.copy(), np.zeros(n)
    x[:] = right
    for i in range(1, n):
        ratio = lower[i] / pivots[i - 1]
        pivots[i] -= ratio * upper[i - 1]
        x[i] -= ratio * x[i - 1]
    x[-1] /= pivots[-1]
    for i in range(n - 2, -1, -1):
        x[i] = (x[i] - upper[i] * x[i + 1]) / pivots[i]
    return x


@program(data.definite, 200, has_gradient=True)
def cholesky(a):
    n = a.shape[0]
    L = np.zeros((n, n))
    for i in range(n):
        for j in range(i + 1):
            s = a[i, j]
            for k in range(j):
                s -= L[i, k] * L[j, k]
            L[i, j] = np.sqrt(s) if i == j else s / L[j, j]
    return L


@program(data.squares(1), 200)
def lu_with_pivoting(a):
    a, n = a.copy(), len(a)
    for k in range(n):
        best = k
        for i in range(k + 1, n):
            if abs(a[i, k]) > abs(a[best, k]):
                best = i
        for j in range(n):
            a[k, j], a[best, j] = a[best, j], a[k, j]
        for i in range(k + 1, n):
            factor = a[i, k] / a[k, k]
            a[i, k] = factor
            for j in range(k + 1, n):
                a[i, j] -= factor * a[k, j]
    return a


@program(data.squares(2), 140, has_gradient=True)
def matrix_product(a, b):
    c = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            for j in range(b.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
    return c


@program(data.squares(1), 120, has_gradient=True)
def gauss_seidel(u):
    u, n = u.copy(), len(u)
    for _ in range(30):
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
    return u


@program(data.text(2, 4), 900)
def edit_distance(s, t):
    row = np.arange(len(t) + 1)
    for i, letter in enumerate(s):
        corner, row[0] = row[0], i + 1
        for j, other in enumerate(t):
            cost = corner if letter == other else corner + 1
            corner = row[j + 1]
            row[j + 1] = min(cost, corner + 1, row[j] + 1)
    return row[-1]


@program(lambda rng, n: (rng.random(n), rng.integers(1, 60, n), 10 * n), 300)
def knapsack(values, weights, capacity):
    best = np.zeros(capacity + 1)
    for value, weight in zip(values, weights):  # noqa: B905
        for room in range(capacity, weight - 1, -1):
            best[room] = max(best[room], best[room - weight] + value)
    return best[capacity]


@program(data.squares(1), 110)
def shortest_paths(lengths):
    d, n = lengths.copy(), len(lengths)
    for k in range(n):
        for i in range(n):
            for j in range(n):
                if d[i, k] + d[k, j] < d[i, j]:
                    d[i, j] = d[i, k] + d[k, j]
    return d


@program(data.sparse, 30_000, has_gradient=True)
def sparse_product(values, columns, starts, x):
    y = np.zeros(len(starts) - 1)
    for row in range(len(y)):
        total = 0.0
        for p in range(starts[row], starts[row + 1]):
            total += values[p] * x[columns[p]]
        y[row] = total
    return y


@program(data.text(1, 256), 150_000)
def crc32(message):
    crc = 0xFFFFFFFF
    for byte in message:
        crc ^= int(byte)
        for _ in range(8):
            crc = (crc >> 1) ^ 0xEDB88320 if crc & 1 else crc >> 1
    return crc ^ 0xFFFFFFFF


@program(data.text(1, 256), 400_000)
def adler32(message):
    low, high = 1, 0
    for i in range(len(message)):
        low = (low + int(message[i])) % 65521
        high = (high + low) % 65521
    return high << 16 | low


@program(data.vectors(1), 300_000, has_gradient=True)
def biquad(x):
    y, first, second = np.empty_like(x), 0.0, 0.0
    for n in range(len(x)):
        out = 0.2 * x[n] + first
        first, second = 0.4 * x[n] + 0.7 * out + second, 0.2 * x[n] - 0.3 * out
        y[n] = out
    return y


@program(data.vectors(1), 100_000, has_gradient=True)
def garch(returns):
    variance, cost = 1.0, 0.0
    for r in returns:
        cost += np.log(variance) + r * r / variance
        variance = 0.05 + 0.1 * r * r + 0.85 * variance
    return cost


@program(data.points, 600, has_gradient=True)
def n_body(x):
    force = np.zeros_like(x)
    for i in range(len(x)):
        for j in range(i):
            dx, dy, dz = x[j, 0] - x[i, 0], x[j, 1] - x[i, 1], x[j, 2] - x[i, 2]
            square = dx * dx + dy * dy + dz * dz + 0.01
            pull = 1.0 / (square * np.sqrt(square))
            for axis, d in enumerate((dx, dy, dz)):
                force[i, axis] += pull * d
                force[j, axis] -= pull * d
    return force


@program(data.points, 8000)
def cell_list(x):
    side, n = 12, len(x)
    head, link = np.full((side, side, side), -1), np.full(n, -1)
    pairs = 0
    for i in range(n):
        a, b, c = int(x[i, 0] * side), int(x[i, 1] * side), int(x[i, 2] * side)
        for p in range(max(a - 1, 0), min(a + 2, side)):
            for q in range(max(b - 1, 0), min(b + 2, side)):
                for r in range(max(c - 1, 0), min(c + 2, side)):
                    j = head[p, q, r]
                    while j >= 0:
                        square = 0.0
                        for axis in range(3):
                            square += (x[i, axis] - x[j, axis]) ** 2
                        pairs += square * side * side < 1
                        j = link[j]
        link[i], head[a, b, c] = head[a, b, c], i
    return pairs


@program(lambda rng, n: (rng.random((n, n)), rng.random((5, 5))), 250, has_gradient=True)
def convolution(image, weights):
    h, w = weights.shape
    out = np.zeros((image.shape[0] - h + 1, image.shape[1] - w + 1))
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            total = 0.0
            for p in range(h):
                for q in range(w):
                    total += image[i + p, j + q] * weights[p, q]
            out[i, j] = total
    return out


@program(lambda rng, n: (n, 100), 200)
def mandelbrot(n, most):
    counts = np.zeros((n, n), np.int32)
    for i in range(n):
        for j in range(n):
            c, z, count = complex(3 * j / n - 2, 3 * i / n - 1.5), 0j, 0
            while count < most and z.real * z.real + z.imag * z.imag <= 4:
                z = z * z + c
                count += 1
            counts[i, j] = count
    return counts


@program(lambda rng, n: (n,), 1_000_000)
def sieve(n):
    is_prime, count = np.ones(n, np.bool_), 0
    for p in range(2, n):
        if is_prime[p]:
            count += 1
            for multiple in range(p * p, n, p):
                is_prime[multiple] = False
    return count


@program(data.vectors(1), 3000)
def insertion_sort(x):
    x = x.copy()
    for i in range(1, len(x)):
        value, j = x[i], i - 1
        while j >= 0 and x[j] > value:
            x[j + 1] = x[j]
            j -= 1
        x[j + 1] = value
    return x


@program(data.vectors(1), 20_000)
def kepler(mean):
    angles = np.empty_like(mean)
    for i, m in enumerate(mean):
        angle = m
        for _ in range(50):
            step = (angle - 0.6 * math.sin(angle) - m) / (1 - 0.6 * math.cos(angle))
            angle -= step
            if abs(step) < 1e-12:
                break
        angles[i] = angle
    return angles
