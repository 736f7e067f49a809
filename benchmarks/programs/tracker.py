"""An extended Kalman filter: matrices of two to four rows, made anew at each step."""

import numpy as np


def main(steps: int = 8000) -> float:
    rng = np.random.default_rng(0)
    motion = np.eye(4) + 0.1 * np.eye(4, k=2)
    state, spread = np.array([10.0, 0, 0, 1]), np.eye(4)
    errors = np.empty(steps)
    for step in range(steps):
        truth = 10 * np.array([np.cos(0.01 * step), np.sin(0.01 * step)])
        seen = np.array([np.hypot(*truth), np.arctan2(truth[1], truth[0])])
        seen += rng.normal(0, 0.01, 2)
        state = motion @ state
        spread = motion @ spread @ motion.T + np.diag([1e-4, 1e-4, 1e-2, 1e-2])
        x, y = state[:2]
        reach = np.sqrt(x**2 + y**2)
        slopes = np.array([[x / reach, y / reach, 0, 0], [-y / reach**2, x / reach**2, 0, 0]])
        surprise = seen - np.array([reach, np.arctan2(y, x)])
        surprise[1] = (surprise[1] + np.pi) % (2 * np.pi) - np.pi
        gain = spread @ slopes.T @ np.linalg.inv(slopes @ spread @ slopes.T + 1e-4 * np.eye(2))
        state = state + gain.dot(surprise)
        spread = (np.identity(4) - gain @ slopes) @ spread
        errors[step] = np.linalg.norm(state[:2] - truth)
    return float(errors.mean())


if __name__ == "__main__":
    print(main())
