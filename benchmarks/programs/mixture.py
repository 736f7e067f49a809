"""A mixture of Gaussians, by expectation and maximisation: tall, thin arrays."""

import numpy as np


def main(steps: int = 250) -> float:
    rng = np.random.default_rng(0)
    points = np.vstack([rng.normal(centre, 1, (1000, 3)) for centre in (-3, 0, 2, 5)])
    means, weights = points[::1000].copy(), np.full(4, 0.25)
    covariances = np.array([np.cov(points.T)] * 4)
    logs = np.empty((len(points), 4))
    for _ in range(steps):
        for k in range(4):
            apart = points - means[k]
            distance = np.sum(apart @ np.linalg.inv(covariances[k]) * apart, axis=1)
            scale = np.log(weights[k]) - 0.5 * np.linalg.slogdet(covariances[k])[1]
            logs[:, k] = scale - 0.5 * distance
        shares = np.exp(logs - logs.max(axis=1, keepdims=True))
        shares /= shares.sum(axis=1, keepdims=True)
        totals = shares.sum(axis=0)
        weights, means = totals / len(points), shares.T @ points / totals[:, None]
        for k in range(4):
            apart = points - means[k]
            covariances[k] = (shares[:, k, None] * apart).T @ apart / totals[k]
    return float(np.sum(np.bincount(logs.argmax(axis=1)) * means[:, 0]))


if __name__ == "__main__":
    print(main())
