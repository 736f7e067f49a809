"""The cases of calls.txt that `jit` does not trace, by how they begin. All others must give a hit.

Each has a call that reads a value, that has no operator, that uses `.flags` or sets `.shape`, or
that gives two tensors on one array.
"""

from tests.support.versions import NUMPY

UNTRACED = (
    "np.arange(len(",
    "np.mgrid[0:3,",
    "np.ix_(k, [0,",
    "np.fromiter(",
    "np.frombuffer(",
    "np.roll(a, 1,",
    "np.repeat(a,",
    "np.pad(i, 2,",
    "np.delete(a, 1,",
    "np.delete(a, -1,",
    "np.trim_zeros(",
    "x = a * 2; x.shape = (",
    "p = a.copy()",
    "np.choose(k,",
    "np.piecewise(",
    "np.unravel_index(",
    "np.triu_indices(3, 1), np.diag_indices(",
    "np.isin(i, [1,",
    "a[k[0] : k[0]",
    "np.modf(a)",
    "np.frexp(a)",
    "round(v[0]),",
    "np.allclose(",
    "np.array_equal(",
    "np.unwrap(a * 3)",
    "np.vectorize(",
    "np.average(a,",
    "np.nanargmax(",
    "np.nanargmin(",
    "np.nanquantile(",
    "np.quantile(i,",
    "np.cov(a.T, aweights=w)",
    "np.bitwise_xor.reduce(",
    "np.logaddexp.reduce(",
    "np.maximum.accumulate(",
    "np.gcd.at(i,",
    "np.gradient(v,",
    "np.partition(",
    "v.partition(",
    "np.lexsort((",
    "np.digitize(",
    "np.histogram(",
    "np.histogram2d(",
    "np.unique(i)",
    "np.setdiff1d(",
    # In later releases its dtype no longer depends on values.
    *["np.linalg.eig("] * (NUMPY < (2, 5)),
    "np.linalg.qr(",
    "np.linalg.pinv(",
    "np.linalg.matrix_rank(",
    "np.polyfit(v,",
    "[0] * k.max(",
    "bytes(i), bytes(",
    "a.flags.c_contiguous,",
    "str(a), np.array2string(",
)
ONLY_WITH_GRADIENTS = ("np.add.at(u,",)


def expected_hits(case, differentiable=False):
    """In two calls."""
    return int(not case.startswith(UNTRACED + ONLY_WITH_GRADIENTS * differentiable))
