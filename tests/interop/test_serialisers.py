"""Tensors through the picklers that other libraries bring. tests/ops has pickle's own cases."""

import copy
import io
import pickle

import cloudpickle
import joblib
import numpy
import pytest
import sklearn
from distributed.protocol import deserialize, serialize
from sklearn.decomposition import PCA

import fusers
import ops

DATA = numpy.random.default_rng(0).normal(size=(90, 60))


def sent(buffers):
    """As after a network. In one process they would share the tensor's memory, as an array's do."""
    return [bytearray(each) for each in buffers]


def through_distributed(value):
    header, frames = serialize(value)
    return deserialize(header, sent(frames))


def out_of_band(module):
    def trip(value):
        buffers = []
        stream = module.dumps(value, protocol=5, buffer_callback=buffers.append)
        assert len(stream) < DATA.nbytes / 10
        return pickle.loads(stream, buffers=sent(buffers))

    return trip


def through_joblib(value):
    file = io.BytesIO()
    joblib.dump(value, file)
    return joblib.load(io.BytesIO(file.getvalue()))


TRIPS = {
    "pickle": out_of_band(pickle),
    "cloudpickle": out_of_band(cloudpickle),
    "joblib": through_joblib,
    "distributed": through_distributed,
    "deepcopy": copy.deepcopy,
}


@pytest.mark.parametrize("trip", TRIPS.values(), ids=TRIPS)
def test_what_arrives_is_equal_and_apart(trip):
    original = ops.array(DATA) * 2
    arrived = trip(original)
    arrived[0] = 0
    original[1] = 0
    numpy.testing.assert_array_equal(numpy.asarray(original[0]), 2 * DATA[0])
    numpy.testing.assert_array_equal(numpy.asarray(arrived[1:]), 2 * DATA[1:])


@pytest.mark.parametrize("trip", TRIPS.values(), ids=TRIPS)
def test_an_estimator_fitted_on_tensors_can_be_saved(trip):
    with sklearn.config_context(array_api_dispatch=True):
        x = ops.array(DATA)
        fitted = PCA(3, svd_solver="full").fit(x)
        assert ops.array_equal(trip(fitted).transform(x), fitted.transform(x))


@pytest.mark.parametrize("module", [pickle, cloudpickle], ids=lambda module: module.__name__)
def test_a_compiled_gradient_travels(module):
    arrived = pickle.loads(module.dumps(fusers.jit(ops.grad(ops.linalg.norm))))
    gradient = numpy.asarray(arrived(ops.array(DATA)))
    numpy.testing.assert_allclose(gradient, DATA / numpy.linalg.norm(DATA), rtol=1e-13)
