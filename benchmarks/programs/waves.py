"""Shallow water on a periodic grid, by finite volumes: rolls and long formulas."""

import numpy as np


def outflow(amount: np.ndarray, flux: np.ndarray, speed: np.ndarray, axis: int) -> np.ndarray:
    jump = np.roll(amount, -1, axis) - amount
    face = 0.5 * (flux + np.roll(flux, -1, axis) - speed * jump)
    net: np.ndarray = face - np.roll(face, 1, axis)
    return net


def main(steps: int = 400) -> float:
    x, y = np.meshgrid(np.linspace(-1, 1, 128), np.linspace(-1, 1, 128))
    depth = 1 + 0.5 * np.exp(-20 * (x**2 + y**2))
    flow = [np.zeros_like(depth), np.zeros_like(depth)]
    for _ in range(steps):
        for axis in (0, 1):
            velocity = flow[axis] / depth
            speed = np.abs(velocity) + np.sqrt(9.8 * depth)
            dt = 0.4 / np.max(speed)
            speed = np.maximum(speed, np.roll(speed, -1, axis))
            fluxes = [each * velocity for each in flow]
            fluxes[axis] += 4.9 * depth**2
            depth = depth - dt * outflow(depth, flow[axis], speed, axis)
            flow = [flow[k] - dt * outflow(flow[k], fluxes[k], speed, axis) for k in (0, 1)]
    return float(np.std(depth))


if __name__ == "__main__":
    print(main())
