"""N-body steps and other particle methods."""

import numpy as np


def gravity(n=30, steps=4, dt=0.01):
    rng = np.random.default_rng(17)
    mass = 20 * np.ones((n, 1)) / n
    position, velocity = rng.standard_normal((2, n, 3))
    velocity -= np.mean(mass * velocity, 0) / np.mean(mass)
    energy = np.ndarray(steps, dtype=np.float64)
    for step in range(steps):
        gaps = [position[:, k : k + 1].T - position[:, k : k + 1] for k in range(3)]
        squared = sum(gap**2 for gap in gaps)
        pull = squared + 0.01
        pull[pull > 0] = pull[pull > 0] ** (-1.5)
        velocity += dt * np.hstack([(gap * pull) @ mass for gap in gaps])
        position += dt * velocity
        np.fill_diagonal(squared, np.inf)
        potential = np.sum(np.triu(-(mass * mass.T) / np.sqrt(squared), 1))
        energy[step] = 0.5 * np.sum(mass * velocity**2) + potential
    return position, velocity, energy


def lennard_jones(side=4, steps=3):
    box = side * 1.2
    position = np.stack(np.meshgrid(*[np.arange(side) * 1.2] * 3), -1).reshape(-1, 3)
    velocity = np.random.default_rng(0).normal(scale=0.5, size=position.shape)
    i, j = np.triu_indices(len(position), k=1)
    for _ in range(steps):
        gap = position[i] - position[j]
        gap -= box * np.round(gap / box)
        r = np.linalg.norm(gap, axis=1)
        (close,) = np.nonzero(r < 2.2)
        push = (48 * r[close] ** -14 - 24 * r[close] ** -8)[:, None] * gap[close]
        force = np.zeros_like(position)
        np.add.at(force, i[close], push)
        np.subtract.at(force, j[close], push)
        velocity += 0.005 * force
        position = np.mod(position + 0.005 * velocity, box)
    spin = np.cross(position, velocity).sum(axis=0)
    return position, velocity, spin, *np.histogram(r, bins=10, range=(0, box))


def particle_in_cell(count=700, cells=16, steps=4):
    np.random.seed(42)
    x = np.random.rand(count) * cells
    v = np.random.normal(3, 1, count) * np.random.choice([-1, 1], count)
    e = np.ones(cells - 1)
    laplace = np.diag(e, 1) + np.diag(e, -1) - 2.01 * np.eye(cells)
    laplace[0, -1] = laplace[-1, 0] = 1
    for _ in range(steps):
        left = np.floor(x).astype(int)
        share = x - left
        charge = np.bincount(left, weights=1 - share, minlength=cells)
        charge += np.bincount((left + 1) % cells, weights=share, minlength=cells)
        phi = np.linalg.solve(laplace, charge * cells / count - 1)
        field = (np.roll(phi, 1) - np.roll(phi, -1)) / 2
        v -= 0.1 * np.interp(x, np.arange(cells + 1), np.append(field, field[0]))
        x += 0.1 * v
        x %= cells
    return x, v, phi, np.percentile(v, [5, 50, 95])


def option_prices(paths=200, days=12):
    shocks = np.random.default_rng(9).standard_normal((paths, days))
    prices = 100 * np.exp(np.cumsum(0.001 + 0.05 * shocks, axis=1))
    prices = np.insert(prices, 0, 100, axis=1)
    cash = np.maximum(105 - prices[:, -1], 0)
    for day in range(days - 1, 0, -1):
        cash *= 0.999
        paying = np.flatnonzero(prices[:, day] < 105)
        spot = prices[paying, day]
        waiting = np.polyval(np.polyfit(spot / 100, cash[paying], 2), spot / 100)
        cash[paying] = np.where(105 - spot > waiting, 105 - spot, cash[paying])
    drawdown = 1 - prices / np.maximum.accumulate(prices, axis=1)
    return cash, cash.std(ddof=1), np.median(drawdown.max(1)), np.corrcoef(prices[:, 1::4].T)


def mandelbrot(n=28, limit=20):
    c = np.add.outer(np.linspace(-1.2, 1.2, n) * 1j, np.linspace(-2, 0.6, n))
    rows, columns = np.mgrid[0:n, 0:n]
    escape = np.zeros(c.shape, dtype=np.uint32)
    rows.shape = columns.shape = c.shape = n * n
    z = np.zeros(c.shape, np.complex128)
    for step in range(limit):
        np.multiply(z, z, z)
        np.add(z, c, z)
        gone = abs(z) > 2
        escape[rows[gone], columns[gone]] = step + 1
        np.logical_not(gone, gone)
        z, c, rows, columns = z[gone], c[gone], rows[gone], columns[gone]
    return escape.T, c
