"""keyfuse's own names are clean too. Each line that is marked must be caught."""

import dispatch
import fusers
import ops as np


def loss(w: np.Tensor) -> np.Tensor:
    return np.softmax(np.tanh(w @ np.ones((3, 3))) * 2 + np.sigmoid(w[1:]).sum())[:1]


w = np.asarray([1.0, 2, 3], requires_grad=True)
loss(w).sum().backward()
(np.exp(w) - 1).sum().backward()
with np.no_grad():
    w -= 0.1 * w.grad
    w.add_(w.grad, alpha=-0.1).reshape(3, 1).detach().to_numpy()
w.grad = None
value, slope = np.value_and_grad(lambda x: loss(x).sum())(np.zeros(3, device="cpu"))
value.item()
fusers.evaluate(w, slope)
plain: dispatch.Tensor = w


def faults() -> None:
    np.zeros(3).resahpe(3)  # caught
    np.exp(w).backwards()  # caught
    (w * 2).shap  # caught  # noqa: B018
    np.zeroes(3)  # caught
    np.linalg.sovle(w, w)  # caught
    np.ones(3, dtpye=int)  # caught
    np.random.default_rng().normal(size=3).meen()  # caught
