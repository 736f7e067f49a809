"""A small net of springs that falls on a floor: gathers, add.at and masks on tiny arrays."""

import numpy as np


def main(steps: int = 6000) -> float:
    number = np.arange(49).reshape(7, 7)
    first = np.concatenate([number[:, :-1].ravel(), number[:-1].ravel()])
    second = np.concatenate([number[:, 1:].ravel(), number[1:].ravel()])
    position = np.column_stack([number.ravel() % 7, 1 + number.ravel() // 7]).astype(float)
    velocity = np.zeros_like(position)
    for _ in range(steps):
        apart = position[second] - position[first]
        length = np.linalg.norm(apart, axis=1, keepdims=True)
        tension = 200 * (length - 1) * apart / length
        force = -0.5 * velocity
        np.add.at(force, first, tension)
        np.subtract.at(force, second, tension)
        force[:, 1] -= 1
        velocity += 0.01 * force
        position += 0.01 * velocity
        below = position[:, 1] < 0
        position[below, 1] *= -1
        velocity[below, 1] *= -0.5
    return float(position[:, 1].mean())


if __name__ == "__main__":
    print(main())
