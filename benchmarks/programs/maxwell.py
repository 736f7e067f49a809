"""Light in a box, on a staggered grid: three components on the last axis, written one by one."""

import numpy as np


def curl(field: np.ndarray, place: slice) -> np.ndarray:
    result = np.zeros(field.shape)
    result[:, place, :, 0] += field[:, 1:, :, 2] - field[:, :-1, :, 2]
    result[:, :, place, 0] -= field[:, :, 1:, 1] - field[:, :, :-1, 1]
    result[:, :, place, 1] += field[:, :, 1:, 0] - field[:, :, :-1, 0]
    result[place, :, :, 1] -= field[1:, :, :, 2] - field[:-1, :, :, 2]
    result[place, :, :, 2] += field[1:, :, :, 1] - field[:-1, :, :, 1]
    result[:, place, :, 2] -= field[:, 1:, :, 0] - field[:, :-1, :, 0]
    return result


def main(steps: int = 500) -> float:
    electric, magnetic = np.zeros((36, 24, 12, 3)), np.zeros((36, 24, 12, 3))
    speed = np.full((36, 24, 12, 1), 0.5)
    speed[20:28, 8:16] = 0.25
    damping = np.linspace(0.9, 1, 6).reshape(-1, 1, 1, 1)
    for step in range(steps):
        electric += speed * curl(magnetic, slice(1, None))
        electric[8, 12, :, 2] += np.sin(0.3 * step)
        electric[:6] *= damping
        electric[-6:] *= damping[::-1]
        magnetic -= 0.5 * curl(electric, slice(None, -1))
    return float(np.sum(electric**2 + magnetic**2))


if __name__ == "__main__":
    print(main())
