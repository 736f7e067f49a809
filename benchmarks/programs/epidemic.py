"""An illness among people who wander: masks whose counts change at every step."""

import numpy as np


def main(steps: int = 400) -> float:
    rng, count = np.random.default_rng(0), 20_000
    x, y = rng.random(count), rng.random(count)
    vx, vy = rng.normal(0, 0.004, (2, count))
    state, days = np.zeros(count, int), np.zeros(count)
    state[:20] = 1
    for _ in range(steps):
        for place, speed in ((x, vx), (y, vy)):
            place += speed
            outside = (place < 0) | (place >= 1)
            speed[outside] = -speed[outside]
            place[outside] += speed[outside]
        cell = (x * 60).astype(int) * 60 + (y * 60).astype(int)
        ill = state == 1
        exposure = np.bincount(cell[ill], minlength=3600)[cell]
        at_risk = np.flatnonzero((state == 0) & (exposure > 0))
        caught = rng.random(len(at_risk)) < 1 - 0.98 ** exposure[at_risk]
        state[at_risk[caught]] = 1
        days[ill] += 1
        state[ill & (days > 30)] = 2
    return float(np.count_nonzero(state))


if __name__ == "__main__":
    print(main())
