"""f2py's routines write to a tensor exactly where they write to an array."""

import functools
import importlib.util
import os
import shlex
import subprocess
import sys
import sysconfig

import numpy
import numpy.f2py
import ops.scipy.linalg
import pytest
import scipy.linalg
from numpy.testing import assert_array_equal
from scipy.linalg.blas import daxpy, ddot
from scipy.linalg.lapack import dgesv

import fusers
import ops
from tests.support.versions import NUMPY

CALLS = {
    "solve": lambda linalg, a, x, y: linalg.lapack.dgesv(a, x)[:3],
    "solve by name": lambda linalg, a, x, y: linalg.lapack.dgesv(b=x, a=a)[:3],
    "flags off": lambda linalg, a, x, y: linalg.lapack.dgesv(a, x, 0, overwrite_b=False)[:3],
    "flags on": lambda linalg, a, x, y: linalg.lapack.dgesv(a, x, 1, 1)[:3],
    "one flag on": lambda linalg, a, x, y: linalg.lapack.dgesv(a, b=x, overwrite_b=True)[:3],
    "rank one": lambda linalg, a, x, y: [linalg.blas.dger(2.0, x, y, a=a)],
    "rank one in place": lambda linalg, a, x, y: [linalg.blas.dger(2.0, x, y, a=a, overwrite_a=1)],
    "add": lambda linalg, a, x, y: [linalg.blas.daxpy(x, y, a=a[0, 0])],
    "add to itself": lambda linalg, a, x, y: [linalg.blas.daxpy(y, y)],
    "swap": lambda linalg, a, x, y: linalg.blas.dswap(x, y),
    "scale a column": lambda linalg, a, x, y: [linalg.blas.dscal(2.0, a[:, 1])],
    "scale an element": lambda linalg, a, x, y: [linalg.blas.dscal(2.0, x[1, ...])],
    "scale a number": lambda linalg, a, x, y: [linalg.blas.dscal(2.0, x[1])],
    "another dtype": lambda linalg, a, x, y: [linalg.blas.saxpy(x, y)],
    "looked up": lambda linalg, a, x, y: [linalg.get_blas_funcs("trsv", [a])(a, x)],
    "partial": lambda linalg, a, x, y: functools.partial(linalg.lapack.dgesv, b=x)(a)[:3],
    "mapped": lambda linalg, a, x, y: list(map(linalg.blas.dtrsv, [a, a], [x, y])),
    "by its method": lambda linalg, a, x, y: [linalg.blas.dtrsv.__call__(a, x)],
}
# Each takes three operands from one base.
LAYOUTS = {
    "rows": lambda base: (base[:9].reshape(3, 3), base[9:12], base[12:15]),
    "columns": lambda base: (base[:9].reshape(3, 3).T, base[9:12], base[12:15]),
    "gaps": lambda base: (base[:18:2].reshape(3, 3), base[1:7:2], base[-3:][::-1]),
    "copies": lambda base: (base[:9].reshape(3, 3).copy("F"), base[9:12] * 2, base[12:15] + 1),
}
START = numpy.random.default_rng(0).normal(size=24)
LIBRARIES = pytest.mark.parametrize(
    "linalg", [scipy.linalg, ops.scipy.linalg], ids=["plain", "ops"]
)


def outcome(call, linalg, base, layout):
    operands = layout(base)
    results = call(linalg, *operands)
    return [each.tolist() for each in (*results, *operands, base)]


@LIBRARIES
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_results_and_writes_are_those_of_arrays(call, layout, linalg):
    wanted = outcome(call, scipy.linalg, START.copy(), layout)
    assert outcome(call, linalg, ops.array(START), layout) == wanted


@LIBRARIES
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_leaf_is_written_under_no_grad(call, linalg):
    wanted = outcome(call, scipy.linalg, START.copy(), LAYOUTS["columns"])
    leaf = ops.array(START, requires_grad=True)
    loss = (leaf**2).sum()
    with ops.no_grad():
        assert outcome(call, linalg, leaf, LAYOUTS["columns"]) == wanted
    loss.backward()
    assert_array_equal(leaf.grad, 2 * START)


@LIBRARIES
def test_a_write_reaches_neither_pending_work_nor_a_snapshot(linalg):
    y = ops.arange(6000.0) * 2
    pending, snapshot, copy = y + 1, y.detach(), y.copy()
    linalg.blas.daxpy(ops.ones(6000) * 3, y)
    before = numpy.arange(6000.0) * 2
    for found, wanted in [(y, 3), (pending, 1), (snapshot, 0), (copy, 0)]:
        assert_array_equal(found, before + wanted)


@LIBRARIES
@pytest.mark.parametrize("shape", [(), (1,)])
def test_a_snapshot_is_read_but_not_written(linalg, shape):
    snapshot = ops.full(shape, 4.0).detach()
    assert linalg.blas.dtrsv([[2.0]], snapshot).item() == 2
    with pytest.raises(ValueError, match="read-only"):
        linalg.blas.daxpy([1.0], snapshot)
    assert snapshot.item() == 4


def test_a_read_only_tensor_is_taken_as_a_read_only_array():
    def script(np):
        b = np.array([4.0, 8.0])
        b.setflags(write=False)
        solved = dgesv(2 * np.eye(2), b)[2].tolist(), b.tolist()
        return solved, daxpy(np.ones(2), b).tolist(), b.tolist()

    assert script(ops) == script(numpy)


@LIBRARIES
def test_no_derivative_is_lost_in_a_transform(linalg):
    def total(x):
        return x.sum() + linalg.blas.ddot(x, y=x)

    with pytest.raises(ops.LostGradientError):
        ops.grad(total)(ops.ones(2))
    with pytest.raises(ops.LostGradientError):
        ops.jvp(total, (ops.ones(2),), (ops.ones(2),))


def test_a_batch_is_refused_by_plain_scipy_and_taken_in_turns_by_ours():
    rows = ops.arange(4.0).reshape(2, 2)
    with pytest.raises(ops.BatchError):
        ops.vmap(ddot)(rows, rows)
    halved = ops.vmap(lambda row: ops.scipy.linalg.blas.dtrsv(2 * ops.eye(2), row))(rows)
    assert halved.tolist() == [[0, 0.5], [1, 1.5]] and rows.tolist() == [[0, 1], [2, 3]]


def test_backward_refuses_a_loss_that_a_routine_has_fed():
    leaf = ops.array([1.0, 2.0], requires_grad=True)
    with pytest.raises(ops.LostGradientError):
        (ddot(leaf, leaf) * leaf).sum().backward()

    leaf = ops.array([1.0, 2.0], requires_grad=True)
    doubled = leaf * 2
    daxpy(ops.ones(2), doubled)
    assert doubled.tolist() == [3, 5]
    with pytest.raises(ops.LostGradientError):
        (doubled * leaf).sum().backward()


@pytest.mark.filterwarnings("ignore::fusers.JitWarning")
def test_jit_calls_a_routine_each_time():
    step = fusers.jit(lambda x, y: daxpy(x * 2, y).sum() + dgesv(2 * ops.eye(2), y)[2].sum())
    y = ops.zeros(2)
    assert [step(ops.ones(2), y) for _ in range(3)] == [6, 12, 18]
    assert y.tolist() == [6, 6] and not step.hits


def test_a_call_that_fails_says_what_it_says_of_arrays():
    def message(np):
        with pytest.raises(ValueError) as caught:
            dgesv(np.eye(2), np.ones(3))
        return str(caught.value)

    assert message(ops) == message(numpy)


SOLVED = """
b = ops.array([4.0, 8.0])
assert early(2 * ops.eye(2), b)[2].tolist() == [2, 4] and b.tolist() == [4, 8]
"""


@pytest.mark.parametrize(
    "imports",
    [
        "from scipy.linalg.lapack import dgesv; early = dgesv.__call__; import ops",
        "import ops, sys; assert 'scipy' not in sys.modules\n"
        "from scipy.linalg.lapack import dgesv as early",
    ],
    ids=["before", "after"],
)
def test_scipy_may_be_imported_at_any_time(imports):
    subprocess.run([sys.executable, "-c", imports + SOLVED], check=True)


SIGNATURES = """
python module counting
interface
""" + "".join(
    f"""
    subroutine {intent}(x)
        fortranname
        callstatement x[1] += 10
        double precision, dimension(2, 2), intent({intent}) :: x
    end subroutine
    """
    for intent in ("inout", "inplace")
) + """
end interface
end python module
"""  # fmt: skip


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    """A module with the intents that SciPy has no use for, loaded by its path."""
    folder = tmp_path_factory.mktemp("f2py")
    (folder / "counting.pyf").write_text(SIGNATURES)
    run = functools.partial(subprocess.run, cwd=folder, check=True)
    run([sys.executable, "-m", "numpy.f2py", "counting.pyf"])
    support = numpy.f2py.get_include()
    headers = [f"-I{x}" for x in (support, numpy.get_include(), sysconfig.get_path("include"))]
    linker = shlex.split(sysconfig.get_config_var("LDSHARED"))
    sources = ["countingmodule.c", os.path.join(support, "fortranobject.c")]
    run([*linker, "-fPIC", *headers, *sources, "-o", "counting.so"])
    spec = importlib.util.spec_from_file_location("counting", folder / "counting.so")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize(("name", "order"), [("inout", "F"), ("inplace", "F"), ("inplace", "C")])
def test_a_routine_that_takes_only_arrays_writes_to_a_tensor(counting, name, order):
    x = ops.array([[1.0, 2.0], [3.0, 4.0]], order=order)
    getattr(counting, name)(x)
    assert x.tolist() == [[1, 2], [13, 4]]


def test_a_routine_cannot_change_a_tensors_dtype(counting):
    x = ops.ones((2, 2), "float32")
    # Older releases of f2py give an array the routine's dtype, and newer ones cast the result back.
    if NUMPY < (2, 5):
        with pytest.raises(TypeError, match="from float32 to float64"):
            counting.inplace(x)
    else:
        counting.inplace(x)
    assert x.dtype == "float32" and x.tolist() == [[1, 1], [1 if NUMPY < (2, 5) else 11, 1]]
