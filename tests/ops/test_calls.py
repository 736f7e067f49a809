"""Each call in tests/support/calls.txt, against NumPy and against finite differences."""

import re
import warnings

import numpy
import pytest

import fusers
import ops
from tests.support import calls
from tests.support.calls import assert_same
from tests.support.samples import assert_close, leaves
from tests.support.untraced import expected_hits

each_case = pytest.mark.parametrize("case", calls.CASES, ids=lambda case: case[:40])


def in_numpy(run, given):
    with numpy.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return leaves(run(numpy, given))


@each_case
def test_results_and_writes_are_numpys(case, compile_mode):
    compile_mode("never")
    run, used = calls.compiled(case)
    for n in (4, 600):
        given = calls.arrays(n)
        tensors = calls.as_tensors(given)
        assert_same(leaves(run(ops, tensors)), in_numpy(run, given))
        assert_same([tensors[name] for name in used], [given[name] for name in used])


@each_case
def test_numpys_own_functions_take_tensors(case):
    run, _ = calls.compiled(case)
    if case.startswith(calls.NEEDS_OPS):
        return
    want = in_numpy(run, calls.arrays(4))
    got = in_numpy(run, calls.as_tensors(calls.arrays(4)))
    for ours, theirs in zip(got, want, strict=True):
        if isinstance(theirs, numpy.ndarray | numpy.generic):
            assert_close(ours, theirs, ulps=64, cancels=True)
        else:
            assert ours == theirs


@each_case
def test_a_gradient_is_right(case):
    """The derivative along one random direction, of one random combination of the results."""
    run, used = calls.compiled(case)
    start, rng = calls.arrays(4), numpy.random.default_rng(1)
    used = [name for name in used if start[name].dtype.char in "dD"]
    steps = {name: rng.uniform(-1, 1, start[name].shape) for name in used}
    if "z" in steps:
        steps["z"] = steps["z"] + 1j * steps["z"][::-1]
    inputs, results = calls.differentiable_results(run, used)

    def moved(by):
        return in_numpy(
            run, {k: x + by * steps[k] if k in steps else x.copy() for k, x in start.items()}
        )

    for result, up, down in zip(results, moved(1e-6), moved(-1e-6), strict=True):
        if not (isinstance(result, ops.Tensor) and result.dtype.char in "dD"):
            continue
        weights = rng.uniform(0.5, 1, result.shape) * (1 + 0.5j if result.dtype.kind == "c" else 1)
        finite = numpy.isfinite(up) & (abs(up) < 1e300)
        with numpy.errstate(all="ignore"):
            want = numpy.where(finite, ((up - down) * weights).real, 0).sum() / 2e-6
        for leaf in inputs.values():
            leaf.grad = None
        if result.requires_grad:
            ops.where(finite, (result * weights).real, 0).sum().backward(retain_graph=True)
        got = sum(
            numpy.vdot(numpy.asarray(leaf.grad), steps[name]).real
            for name, leaf in inputs.items()
            if leaf.grad is not None
        )
        assert got == pytest.approx(want, rel=1e-5, abs=1e-6)


@each_case
def test_a_compiled_call_gives_the_same_results_for_new_values(case):
    run, _ = calls.compiled(case)
    compiled = fusers.jit(lambda given: run(ops, given))
    for seed in (7, 8):
        given = calls.arrays(4, seed)
        tensors = calls.as_tensors(given)
        with warnings.catch_warnings(action="ignore", category=fusers.JitWarning):
            assert_same(leaves(compiled(tensors)), in_numpy(run, given))
        assert_same(tensors.values(), given.values())
    assert compiled.hits == expected_hits(case), compiled.debug_info()


@each_case
def test_meta_gives_the_right_shapes_or_says_it_needs_values(case):
    run, used = calls.compiled(case)
    given = calls.arrays(4)
    try:
        results = run(ops, {k: ops.asarray(x, device="meta") for k, x in given.items()})
    except (RuntimeError, ValueError) as error:
        assert used
        assert "meta" in str(error).lower()
        # Only a tensor that the case itself makes on the CPU may be on the wrong device.
        assert "different devices" not in str(error) or re.search("fromfunction|arange", case)
        return
    for got, want in zip(leaves(results), in_numpy(run, given), strict=True):
        if isinstance(got, ops.Tensor):
            assert (got.shape, got.dtype) == (want.shape, want.dtype)


BAD_CALLS = """
    np.hstack([a, v]); np.vstack([]); np.block([[a], a]); np.block((a, b)); np.hsplit(v[0], 1)
    np.fliplr(v); np.rot90(a, 1, (0, 0)); np.roll(a, 1, 2); np.tile(a, -1); np.repeat(a, -1)
    np.repeat(v, [1, 2]); np.pad(a, -1); np.pad(a, 1.5); np.pad(a, 1, 'odd'); np.pad(a, [1, 2, 3])
    np.pad(a, 1, 'edge', constant_values=1); np.delete(v, 9); np.insert(v, 9, 0); np.diag(t)
    np.insert(v, [0, 1], u); np.take(v, 9); np.take(v, w); np.take_along_axis(a, k, 1)
    np.put(v, [0, 9], 1); np.putmask(a, c[0], 1); np.copyto(i, a); np.copyto(v, a)
    np.copyto(a, 1, where=i); np.fill_diagonal(v, 1); np.select([i], [a]); np.choose(i, [a, b])
    np.meshgrid(v, indexing='x'); np.indices((-1,)); np.zeros(-1); np.zeros(2.0); a.reshape(5, 5)
    np.cumsum(a, 2); np.cumulative_sum(a); np.diff(a, -1); np.gradient(a, 1, 2, 3)
    np.gradient(v, u); np.interp(v, u, w); np.convolve(a, u); np.sort(a, 2); np.sort(v[0])
    np.sort(a, kind='x'); np.searchsorted(a, 1); np.bincount(i[0] - 9); np.bincount(v)
    np.quantile(a, 2); np.percentile(a, -1); np.median(a, 2); np.nanargmax(h, 1); np.cov(t)
    np.average(a, weights=u); np.average(v, weights=v * 0); np.tensordot(a, a, 1); np.vdot(v, u)
    np.cross(v, w); np.vecdot(v, u); np.einsum('ij,j', a, v); np.einsum('ii', a); np.einsum('i', a)
    np.einsum('ij->ik', a); np.einsum('ij->ii', m); np.einsum('i,i', v); np.einsum('i1', a)
    np.einsum('...i->i', a); np.einsum('i,i', v, w, dtype='f4'); np.linalg.solve(m * 0, u)
    np.linalg.solve(m, v); np.linalg.inv(a); np.linalg.cholesky(-m); np.linalg.det(v)
    np.linalg.norm(v, 'fro'); np.linalg.norm(t, 1); np.linalg.norm(a, 3); np.fft.fft(a, 0)
    np.linalg.matrix_power(a, 2); np.fft.fft(a, norm='x'); np.fft.rfft(z); np.fft.fft2(v)
    np.add.reduce(a, 2); np.sin.reduce(a); np.random.normal(0, -1); np.random.choice(a)
    setattr(a.T, 'shape', -1); setattr(a, 'shape', 5); a.flat[99]; round(a); np.ptp(a[:0])
    np.linalg.svd(v); np.linalg.qr(a, 'x'); np.linalg.lstsq(a, u); np.linalg.eig(a); np.ix_(i)
    np.linalg.svd(h); np.pad(i, 1, constant_values=np.inf); np.resize(v, -1); np.linspace(0, 1, -1)
    np.concatenate([v[1:], v], out=v); np.concatenate([a], out=i); np.cov(a.T, aweights=-w)
    np.cov(a.T, fweights=w); np.cov(a.T, aweights=u); np.nanmax(a[:0])
"""


@pytest.mark.parametrize("case", re.split(r"; |\n +", BAD_CALLS.strip()))
def test_a_bad_call_raises_what_numpy_raises_and_writes_nothing(case):
    run, _ = calls.compiled(case)
    with pytest.raises(Exception) as expected:
        in_numpy(run, calls.arrays(4))
    tensors = calls.as_tensors(calls.arrays(4))
    with pytest.raises(expected.type):
        run(ops, tensors)
    assert_same(tensors.values(), calls.arrays(4).values(), ulps=0)
