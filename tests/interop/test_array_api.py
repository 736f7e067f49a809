"""Libraries written for the array API compute on tensors, and give what they give for NumPy."""

import einops.array_api as einops
import numpy
import pytest
import scipy.cluster.vq
import scipy.fft
import scipy.integrate
import scipy.signal
import scipy.special
import scipy.stats
import sklearn
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, r2_score, roc_auc_score
from sklearn.metrics.pairwise import cosine_similarity, rbf_kernel
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

import fusers
import ops

DATA = numpy.random.default_rng(0).normal(size=(120, 12))

DIFFERENTIABLE = {
    "special.softmax": lambda x: scipy.special.softmax(x, axis=1),
    "special.logsumexp": lambda x: scipy.special.logsumexp(x, axis=0),
    "special.erf": scipy.special.erf,
    "special.gammaln": lambda x: scipy.special.gammaln(x * x + 1),
    "special.xlogy": lambda x: scipy.special.xlogy(x, x * x + 1),
    "special.rel_entr": lambda x: scipy.special.rel_entr(x * x + 1, abs(x) + 2),
    "stats.zscore": scipy.stats.zscore,
    "stats.skew": scipy.stats.skew,
    "stats.gmean": lambda x: scipy.stats.gmean(x * x + 1),
    "integrate.trapezoid": scipy.integrate.trapezoid,
    "einops.rearrange": lambda x: einops.rearrange(x, "(a b) (c d) -> c (b a) d", a=4, c=3),
    "einops.reduce": lambda x: einops.reduce(x, "(a 2) (b 3) -> b a", "max"),
    "einops.repeat": lambda x: einops.repeat(x, "a b -> a (2 b) 3"),
    "einops.pack": lambda x: einops.pack([x, x[:, 0] * 2], "a *")[0],
    "einops.unpack": lambda x: einops.unpack(x, [(2, 2), (8,)], "a *")[0],
}
SCIPY = {
    "fft.rfft": scipy.fft.rfft,
    "fft.dct": scipy.fft.dct,
    "special.jv": lambda x: scipy.special.jv(2, x),
    "stats.ttest_ind": lambda x: scipy.stats.ttest_ind(x[:60], x[60:]).pvalue,
    "stats.pearsonr": lambda x: scipy.stats.pearsonr(x[:60], x[60:]).statistic,
    "signal.fftconvolve": lambda x: scipy.signal.fftconvolve(x, x[:3, :3]),
    "cluster.whiten": scipy.cluster.vq.whiten,
}


def labels(x):
    return (x[:, 0] + x[:, 1] > 0).astype("int64")


SCIKIT_LEARN = {
    "PCA": lambda x: PCA(3, svd_solver="full").fit_transform(x),
    "Ridge": lambda x: Ridge(solver="svd").fit(x[:, 1:], x[:, 0]).predict(x[:, 1:]),
    "LDA": lambda x: LinearDiscriminantAnalysis().fit(x, labels(x)).predict_proba(x),
    "MinMaxScaler": lambda x: MinMaxScaler().fit_transform(x),
    "StandardScaler": lambda x: StandardScaler().fit_transform(x),
    "rbf_kernel": rbf_kernel,
    "cosine_similarity": cosine_similarity,
    "train_test_split": lambda x: train_test_split(x, random_state=0)[0],
}
FUNCTIONS = DIFFERENTIABLE | SCIPY | SCIKIT_LEARN


@pytest.fixture(autouse=True)
def dispatching():
    with sklearn.config_context(array_api_dispatch=True):
        yield


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_the_result_is_a_tensor_with_numpys_values(function):
    x = ops.array(DATA)
    result = function(x)
    assert isinstance(result, ops.Tensor)
    numpy.testing.assert_allclose(numpy.asarray(result), function(DATA), 1e-9, 1e-12, strict=True)
    numpy.testing.assert_array_equal(numpy.asarray(x), DATA)


@pytest.mark.parametrize("function", DIFFERENTIABLE.values(), ids=DIFFERENTIABLE)
def test_gradients_pass_through_the_library(function):
    rng = numpy.random.default_rng(1)
    weights, step = rng.normal(size=function(DATA).shape), 1e-6 * rng.normal(size=DATA.shape)
    gradient = ops.grad(lambda x: (function(x) * weights).sum())(ops.array(DATA))
    change = ((function(DATA + step) - function(DATA - step)) * weights).sum() / 2
    assert float((gradient * step).sum()) == pytest.approx(change, rel=1e-6)


def test_a_special_function_with_no_derivative_raises_in_backward():
    with pytest.raises(NotImplementedError, match="scipy_spence"):
        ops.grad(lambda x: scipy.special.spence(x).sum())(ops.array(DATA))


def test_metrics_take_tensors():
    def scores(x):
        return r2_score(x[:, 0], x[:, 0] + x[:, 1]), accuracy_score(labels(x), labels(x[:, 1:]))

    assert scores(ops.array(DATA)) == pytest.approx(scores(DATA), rel=1e-12)


def test_without_the_switch_scikit_learn_reads_snapshots():
    with sklearn.config_context(array_api_dispatch=False):
        for function in SCIKIT_LEARN.values():
            result = numpy.asarray(function(ops.array(DATA)))
            numpy.testing.assert_allclose(result, function(DATA), 1e-9, 1e-12)


CLASSES = {
    "LogisticRegression": lambda x: LogisticRegression().fit(x, labels(x)).predict_proba(x),
    "GaussianNB": lambda x: GaussianNB().fit(x, labels(x)).predict_proba(x),
    "OneHotEncoder": lambda x: OneHotEncoder().fit_transform(labels(x)[:, None]).toarray(),
    "roc_auc_score": lambda x: roc_auc_score(labels(x), x[:, 1]),
}


@pytest.mark.parametrize("function", CLASSES.values(), ids=CLASSES)
@pytest.mark.parametrize("sign", [1, -1])
def test_classes_keep_their_order_whichever_comes_first(function, sign):
    result = numpy.asarray(function(ops.array(sign * DATA)))
    numpy.testing.assert_allclose(result, function(sign * DATA), 1e-9, 1e-12)


def test_an_estimator_that_writes_to_its_data_copies_a_snapshot_first():
    x = ops.array(DATA) + 0
    with sklearn.config_context(array_api_dispatch=False):
        ours, theirs = (KMeans(3, random_state=0).fit_predict(each) for each in (x, DATA))
    numpy.testing.assert_array_equal(ours, theirs)
    numpy.testing.assert_array_equal(numpy.asarray(x), DATA)


def test_a_librarys_code_fuses():
    x = ops.array(DATA)
    fusers.evaluate()
    fusers.reset_stats()
    fusers.evaluate(scipy.special.softmax(einops.rearrange(x, "(a c) b -> a (c b)", c=2), axis=1))
    assert fusers.stats().launches == 1
