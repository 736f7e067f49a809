"""Stencils, and fluid and ocean models."""

import numpy as np


def heat_3d(n=14, steps=5):
    a = np.fromfunction(lambda i, j, k: (i + j * j + (n - k)) * 10 / n, (n, n, n))
    b = np.copy(a)
    inner = np.s_[1:-1, 1:-1, 1:-1]
    for _ in range(steps):
        b[inner] = a[inner] + 0.125 * (
            (a[2:, 1:-1, 1:-1] - 2.0 * a[inner] + a[:-2, 1:-1, 1:-1])
            + (a[1:-1, 2:, 1:-1] - 2.0 * a[inner] + a[1:-1, :-2, 1:-1])
            + (a[1:-1, 1:-1, 2:] - 2.0 * a[inner] + a[1:-1, 1:-1, :-2])
        )
        a, b = b, a
    return a, b


def red_black_poisson(n=33):
    y, x = np.ogrid[0 : 1 : n * 1j, 0 : 1 : n * 1j]
    source = np.sin(np.pi * x) * np.exp(-((y - 0.3) ** 2) / 0.02) / n**2
    u = np.zeros_like(source)
    colour = np.indices(u.shape).sum(axis=0) % 2
    history = []
    while not history or history[-1] > 0.5 * history[0]:
        old = u.copy()
        for turn in (0, 1):
            mask = colour[1:-1, 1:-1] == turn
            mean = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
            u[1:-1, 1:-1][mask] += 1.5 * (mean + source[1:-1, 1:-1] - u[1:-1, 1:-1])[mask]
        history.append(np.linalg.norm(u - old, np.inf))
    return u, np.array(history)


def lid_driven_cavity(n=27, steps=4):
    h, dt, nu = 2 / (n - 1), 0.001, 0.1
    u, v, p = np.zeros((3, n, n))

    def laplacian(f):
        return (np.diff(f, 2, axis=0)[:, 1:-1] + np.diff(f, 2, axis=1)[1:-1]) / h**2

    for _ in range(steps):
        (uy, ux), (vy, vx) = np.gradient(u, h), np.gradient(v, h)
        b = (ux + vy) / dt - ux**2 - 2 * uy * vx - vy**2
        for _ in range(8):
            p[1:-1, 1:-1] += h**2 / 4 * (laplacian(p) - b[1:-1, 1:-1])
            p[:, -1], p[:, 0] = p[:, -2], p[:, 1]
            p[0], p[-1] = p[1], 0
        py, px = np.gradient(p, h)
        du, dv = u * ux + v * uy + px, u * vx + v * vy + py
        u[1:-1, 1:-1] += dt * (nu * laplacian(u) - du[1:-1, 1:-1])
        v[1:-1, 1:-1] += dt * (nu * laplacian(v) - dv[1:-1, 1:-1])
        u[-1] = 1
    return u, v, p


def lattice_boltzmann(ny=16, nx=40, steps=6):
    c = np.array([(x, y) for x in (0, 1, -1) for y in (0, 1, -1)])
    weights = np.choose(np.abs(c).sum(1), [4 / 9, 1 / 9, 1 / 36])
    opposite = [c.tolist().index((-each).tolist()) for each in c]
    x, y = np.meshgrid(range(nx), range(ny))
    solid = np.hypot(x - nx / 4, y - ny / 2) < ny / 5
    np.random.seed(3)
    f = 1 + 0.01 * np.random.randn(ny, nx, 9)
    f[..., 3] += 0.5
    for _ in range(steps):
        for i, (cx, cy) in enumerate(c):
            f[:, :, i] = np.roll(f[:, :, i], (cx, cy), axis=(1, 0))
        bounced = f[solid, :][:, opposite]
        rho = np.sum(f, 2, keepdims=True)
        velocity = f @ c / rho
        cu = np.einsum("yxd,qd->yxq", velocity, c)
        speed = (velocity**2).sum(-1)[..., np.newaxis]
        f += (rho * weights * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * speed) - f) / 0.6
        f[solid] = bounced
    velocity[solid] = np.nan
    return f, velocity, np.nanmax(velocity, axis=(0, 1))


def shallow_water(n=32, steps=8):
    y, x = np.mgrid[:n, :n].astype(np.float32)
    height = np.exp(-((x - n / 2) ** 2 + (y - n / 3) ** 2) / 12)
    u, v = np.zeros((n, n + 1), "f4"), np.zeros((n + 1, n), "f4")
    mass = np.empty(steps, np.float32)
    for step in range(steps):
        u[:, 1:-1] -= 0.2 * np.diff(height, axis=1)
        v[1:-1] -= 0.2 * np.diff(height, axis=0)
        depth = np.pad(height, 1, mode="edge") + 2
        east = u * np.where(u > 0, depth[1:-1, :-1], depth[1:-1, 1:])
        north = v * np.where(v > 0, depth[:-1, 1:-1], depth[1:, 1:-1])
        height -= 0.1 * (np.diff(east) + np.diff(north, axis=0))
        mass[step] = height.sum(dtype=np.float64)
    return height, u, v, mass


def ocean_column_mixing(shape=(9, 8, 12)):
    rng = np.random.default_rng(5)
    bottom = rng.integers(0, shape[2] - 2, size=shape[:2])
    wet = np.arange(shape[2])[np.newaxis, np.newaxis] >= bottom[..., np.newaxis]
    temperature = np.sort(rng.normal(10, 3, shape), axis=-1) * wet
    salt = rng.uniform(34, 36, shape)
    density = np.polyval([-0.005, -0.07, 1000], temperature) + 0.8 * salt
    kappa = np.clip(1e-2 / np.maximum(1e-3, -np.diff(density)), None, 2.0) * wet[..., :-1]
    lower, upper = np.zeros(shape), np.zeros(shape)
    lower[..., 1:] = upper[..., :-1] = -kappa
    diagonal, mixed = 1 - lower - upper, temperature.copy()
    for k in range(1, shape[2]):
        factor = lower[..., k] / diagonal[..., k - 1]
        diagonal[..., k] -= factor * upper[..., k - 1]
        mixed[..., k] -= factor * mixed[..., k - 1]
    mixed[..., -1] /= diagonal[..., -1]
    for k in reversed(range(shape[2] - 1)):
        mixed[..., k] = (mixed[..., k] - upper[..., k] * mixed[..., k + 1]) / diagonal[..., k]
    np.copyto(temperature, mixed, where=wet)
    at_floor = np.take_along_axis(temperature, bottom[..., None], axis=2).squeeze()
    return temperature, diagonal, at_floor, np.nanmean(np.where(wet, temperature, np.nan), -1)


def spectral_vorticity(n=32, steps=4):
    kx, ky = np.meshgrid(np.fft.rfftfreq(n, 1 / n), np.fft.fftfreq(n, 1 / n))
    k2 = kx**2 + ky**2
    inverse = np.divide(1, k2, out=np.zeros_like(k2), where=k2 != 0)
    keep = np.logical_and(abs(kx) < n / 3, abs(ky) < n / 3)
    w = np.fft.rfft2(np.random.RandomState(1).standard_normal((n, n))) * keep
    for _ in range(steps):
        u, v, wx, wy = (np.fft.irfft2(1j * k * w) for k in (ky * inverse, -kx * inverse, kx, ky))
        w = (w - 0.05 * np.fft.rfft2(u * wx + v * wy) * keep) / (1 + 1e-3 * k2)
    shells = np.rint(np.sqrt(k2)).astype(int)
    return w, np.bincount(shells.ravel(), (np.abs(w) ** 2 * inverse).ravel())


def game_of_life(n=30, steps=6):
    board = (np.random.default_rng(2).random((n, n)) < 0.4).view(np.uint8)
    for _ in range(steps):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(board, 1, "wrap"), (3, 3))
        near = windows.sum(axis=(2, 3)) - board
        board[...] = (near == 3) | (board.astype(bool) & (near == 2))
    return board, np.argwhere(board), np.packbits(board, axis=1)
