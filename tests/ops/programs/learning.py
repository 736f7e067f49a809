"""Small neural networks, and other learning from data."""

import numpy as np


def _softmax(x):
    e = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def perceptron_with_adam(count=96, steps=6):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(count, 8))
    labels = np.digitize(x[:, 0] * x[:, 1], [-0.2, 0.2])
    weights = [rng.normal(0, 0.4, shape) for shape in [(8, 24), (24,), (24, 3)]]
    moments = [np.zeros((2, *each.shape)) for each in weights]
    losses, order = [], np.arange(count)
    for step in range(1, steps + 1):
        rng.shuffle(order)
        batch = order[:48]
        hidden = np.maximum(0, x[batch].dot(weights[0]) + weights[1])
        hidden *= rng.binomial(1, 0.9, hidden.shape) / 0.9
        error = _softmax(hidden @ weights[2])
        losses.append(-np.log(error[range(48), labels[batch]]).mean())
        error[np.arange(48), labels[batch]] -= 1
        back = error @ weights[2].T
        back[hidden <= 0] = 0
        gradients = x[batch].T @ back, back.sum(0), hidden.T @ error
        for weight, (m, v), gradient in zip(weights, moments, gradients, strict=True):
            m += 0.1 * (gradient - m)
            v += 0.001 * (np.square(gradient) - v)
            weight -= 0.01 * m / (1 - 0.9**step) / (np.sqrt(v / (1 - 0.999**step)) + 1e-8)
    return *weights, *moments, order, np.asarray(losses)


def convolutional_network():
    rng = np.random.default_rng(1)
    images = rng.random((3, 10, 10, 2), dtype=np.float32)
    filters = rng.random((3, 3, 2, 4), dtype=np.float32) - 0.5
    padded = np.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)))
    maps = np.empty((3, 10, 10, 4), dtype=np.float32)
    for i in range(10):
        for j in range(10):
            patch = padded[:, i : i + 3, j : j + 3, :, np.newaxis]
            maps[:, i, j] = np.sum(patch * filters[np.newaxis], axis=(1, 2, 3))
    maps = (maps - maps.mean(axis=(0, 1, 2))) / np.sqrt(maps.var(axis=(0, 1, 2)) + 1e-5)
    pooled = maps.clip(0).reshape(3, 5, 2, 5, 2, 4).max(axis=(2, 4))
    scores = np.tensordot(pooled, rng.random((5, 5, 4, 6), dtype=np.float32) / 9, axes=3)
    return maps, _softmax(scores), np.argsort(-scores, axis=1)[:, :2]


def transformer_block(length=12, width=48, heads=4):
    rng = np.random.default_rng(2)
    tokens = rng.integers(20, size=length)
    angles = np.arange(length)[:, None] / np.power(100, np.arange(0, width, 2) / width)
    x = rng.normal(size=(20, width))[tokens]
    x[:, 0::2] += np.sin(angles)
    x[:, 1::2] += np.cos(angles)
    normed = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
    q, k, v = (
        part.reshape(length, heads, -1).swapaxes(0, 1)
        for part in np.split(normed @ rng.normal(0, 0.1, (width, 3 * width)), 3, axis=-1)
    )
    attention = _softmax(np.einsum("hqd,hkd->hqk", q, k) + (1 - np.tri(length)) * -1e10)
    x += np.concatenate(attention @ v, axis=-1)
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))), attention


def clusters_of_principal_components(count=150):
    rng = np.random.default_rng(3)
    data = np.repeat(4 * rng.normal(size=(3, 5)), count // 3, axis=0) + rng.normal(size=(count, 5))
    data = rng.permutation(data - np.average(data, axis=0))
    variances, directions = np.linalg.eigh(np.cov(data, rowvar=False))
    directions *= np.sign(directions[0])
    points = data @ directions[:, np.argsort(variances)[::-1][:2]]
    centres = points[rng.choice(count, 3, replace=False)]
    for _ in range(20):
        nearest = np.linalg.norm(points[:, None] - centres, axis=2).argmin(1)
        moved = np.array([points[nearest == k].mean(axis=0) for k in np.unique(nearest)])
        if np.array_equal(moved, centres):
            break
        centres = moved
    return centres, nearest, np.cumsum(variances) / variances.sum()
