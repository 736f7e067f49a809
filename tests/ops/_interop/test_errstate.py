"""`errstate` and `seterr` raise, call and log as they do in NumPy."""

import io

import numpy
import pytest
import scipy.special

import fusers
import ops
from tests.support.fusion import launches_of

STATEMENTS = """
    y = 1 / x
    y = x / x
    y = np.sqrt(x - 1)
    y = numpy.log(x)
    y = np.exp(x + 1000)
    y = np.exp(x - 1000)
    y = (x + 1e200) ** 2
    y = (x - 1) ** 0.5
    y = x.astype(int) // 0
    y = (x + 1e300).astype("f4")
    y = np.sum(x + 1e308)
    y = (x + 1e308).cumsum()
    y = np.multiply.reduce(x + 1e200)
    y = (x + 1e200) @ (x + 1e200)
    y = np.var(x + np.inf)
    y = np.linalg.norm(x + 1e200)
    y = 1 / x[0]
    y = np.log(x[0])
    y = (x[0] + 1e200) * 1e200
    y = (x[0] + 1e-200) * 1e-200
    y = (x[0] - 1) ** 0.5
    y = x.astype("i1")[0] + 127 + 1
    y = x.astype("i8")[0] + 2**62 + 2**62
    x /= 0
    x[1:] /= x[1:]
    np.log(x, out=x)
    np.divide.at(x, [0], 0)
    x.astype("f4")[0] = 1e300
    y = np.divide(1, x, out=np.zeros_like(x), where=x != 0)
    y = np.piecewise(x, [x == 0], [np.log])
    y = np.sinc(x)
    y = np.isclose(x + np.inf, np.inf)
    y = np.logspace(400, 401, 2)
    y = np.reshape(x, -1).copy() + np.ones(1)
"""


def run(np, statement, size, **state):
    names = {"np": np, "numpy": numpy, "x": np.zeros(size)}
    error = None
    try:
        with np.errstate(**state):
            exec(statement, names)
    except FloatingPointError as raised:
        error = str(raised).partition(" encountered")[0]
    return error, str(names["x"].tolist())


@pytest.mark.parametrize("size", [3, 5000])
@pytest.mark.parametrize("statement", [line.strip() for line in STATEMENTS.strip().splitlines()])
def test_errors_and_writes_are_numpys(statement, size):
    for state in ({"all": "raise"}, {"all": "ignore", "over": "raise"}):
        assert run(ops, statement, size, **state) == run(numpy, statement, size, **state)
    logs = [io.StringIO(), io.StringIO()]
    for np, log in zip((ops, numpy), logs, strict=True):
        run(np, statement, size, all="log", call=log)
    kinds = [[line.partition(" enc")[0] for line in log.getvalue().splitlines()] for log in logs]
    assert kinds[0] == kinds[1]


def test_seterr_holds_until_it_is_set_back():
    calls = []
    with numpy.errstate():
        ops.seterr(divide="call")
        ops.seterrcall(lambda *args: calls.append(args))
        ops.log(ops.zeros(3))
    ops.log(ops.zeros(3))
    assert calls == [("divide by zero", 1)]


def test_work_from_before_the_block_reports_nothing():
    pending = 1 / ops.zeros(5000)
    with ops.errstate(all="raise"):
        assert (pending + 1)[0] == numpy.inf


def test_backward_is_quiet_and_forward_is_not():
    x = ops.zeros(3, requires_grad=True)
    with ops.errstate(all="raise"):
        ops.sqrt(x).sum().backward()
        with pytest.raises(FloatingPointError):
            ops.log(x)
    assert x.grad.tolist() == [numpy.inf] * 3


def test_jit_raises_for_a_state_set_outside_or_inside():
    def guarded(x):
        with ops.errstate(divide="raise"):
            return 1 / x

    plain, inside = fusers.jit(lambda x: 1 / x), fusers.jit(guarded)
    plain(ops.ones(3))
    with pytest.warns(fusers.JitWarning, match="floating-point"):
        inside(ops.ones(3))
    with pytest.raises(FloatingPointError):
        inside(ops.zeros(3))
    with pytest.raises(FloatingPointError), ops.errstate(divide="raise"):
        plain(ops.zeros(3))


@pytest.mark.parametrize("size", [3, 5000, 100_000])
def test_scipys_errstate_raises_at_the_call(size):
    compiled = fusers.jit(lambda x: scipy.special.gammaln(x) + 1)
    compiled(ops.ones(size))
    pending = scipy.special.gammaln(ops.zeros(size))
    with scipy.special.errstate(singular="raise"):
        for function in (scipy.special.gammaln, compiled):
            with pytest.raises(scipy.special.SpecialFunctionError):
                function(ops.zeros(size))
        assert pending[0] == numpy.inf


def test_ignoring_errors_keeps_work_fused():
    x = ops.zeros(5000)
    with ops.errstate(divide="ignore"):
        assert launches_of(lambda: 1 / x * 2 + 1)[0] == 1
