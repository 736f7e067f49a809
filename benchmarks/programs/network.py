"""A small neural network, with its backward pass written out and trained by Adam."""

import numpy as np


def main(steps: int = 900) -> float:
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(2048, 32))
    labels = np.argmax(np.sin(inputs @ rng.normal(size=(32, 10)) / 4), axis=1)
    weights = [rng.normal(size=s) / np.sqrt(s[0]) for s in ((32, 128), (128, 64), (64, 10))]
    first, second = [np.zeros_like(w) for w in weights], [np.zeros_like(w) for w in weights]
    losses = []
    for step in range(1, steps + 1):
        batch = rng.integers(0, len(inputs), 64)
        layers = [inputs[batch]]
        for w in weights[:-1]:
            layers.append(np.maximum(layers[-1] @ w, 0))
        scores = layers[-1] @ weights[-1]
        error = np.exp(scores - scores.max(axis=1, keepdims=True))
        error /= error.sum(axis=1, keepdims=True)
        losses.append(-np.log(error[np.arange(64), labels[batch]]).mean())
        error[np.arange(64), labels[batch]] -= 1
        for k in (2, 1, 0):
            slope = layers[k].T @ error / 64
            error = error @ weights[k].T * (layers[k] > 0)
            first[k] = 0.9 * first[k] + 0.1 * slope
            second[k] = 0.999 * second[k] + 0.001 * slope**2
            size = np.sqrt(second[k] / (1 - 0.999**step)) + 1e-8
            weights[k] -= 0.001 * first[k] / (1 - 0.9**step) / size
    return float(np.mean(losses[-50:]))


if __name__ == "__main__":
    print(main())
