"""Every operator's record, on "cuda". tests/ops/test_on_gpu.py has every sample of every dtype."""

import numpy
import pytest

import fusers
import ops
from dispatch import Library, opcheck
from dispatch.rules.expression import PRIMITIVES, register_primitive
from tests.ops.records import ALL, Maker, all_records
from tests.support import gpu
from tests.support.gpu import BY_LIBRARIES, DTYPE_CLASSES, check_records, check_refusals
from tests.support.samples import assert_close, on_device

ELEMENTWISE = [record for record in all_records() if record.op.pointwise]
OTHERS = [record for record in all_records() if not record.op.pointwise]
NAMED = {record.name: record for record in all_records()}


def each(records):
    return pytest.mark.parametrize("record", records, ids=lambda record: record.name)


def some_dtypes(record, *wanted):
    return [dtype for dtype in wanted if dtype in record.dtypes] or record.dtypes[:1]


@each(ELEMENTWISE)
def test_elementwise_values_are_numpys(record):
    assert check_records([record], DTYPE_CLASSES, large=True)


@each(OTHERS)
def test_other_values_are_numpys(record):
    check_records([record], some_dtypes(record, "float32"))
    check_records([record], some_dtypes(record, "int16", "complex128"), large=True)


@each([record for record in all_records() if record.bad])
def test_bad_input_is_refused_as_on_the_cpu(record):
    check_refusals(record)


@each([NAMED[name] for name in ("cumsum", "solve", "any")])
def test_opcheck_runs_on_a_gpu(record):
    opcheck(record.op, on_device(record.make("float64", smooth=True)[0], "cuda"))


def test_random_draws_take_parameters_from_a_gpu():
    centres = numpy.arange(5.0)
    drawn = ops.random.default_rng(0).normal(ops.asarray(centres, device="cuda"))
    assert drawn.device == "cuda"
    assert_close(drawn, numpy.random.default_rng(0).normal(centres))


def test_the_comparisons_that_are_meant_for_a_gpu_can_pass(machine, monkeypatch):
    monkeypatch.setattr(gpu, "is_emulated", lambda: False)
    assert check_records(
        [NAMED[name] for name in (*BY_LIBRARIES, *gpu.PRODUCTS)], ["float32", "float64"]
    )


@each([NAMED[name] for name in ("add", "less", "power", "where", "sigmoid", "logical_and")])
def test_python_numbers_and_mixed_dtypes_follow_numpy(record):
    assert check_records([record], ["int8", "float32"])


@each([NAMED[name] for name in ("subtract", "sigmoid", "chain", "erf", "sum", "max", "convert")])
def test_values_are_the_same_with_fusion_off(record):
    with fusers.disabled():
        assert check_records([record], ["uint8", "float16"], large=True)


@pytest.mark.parametrize("source", ALL)
def test_casts_are_those_of_the_cpu(source):
    values = Maker(source).special()
    if values.dtype.kind == "f":
        with numpy.errstate(all="ignore"):
            values = numpy.append(values, numpy.array([-1.5, 300, 7e4, 3e9, -3e9, 1e19], source))
    values = numpy.resize(values, 600)
    targets = [each for each in ALL if values.dtype.kind != "c" or each[0] in "bc"]
    results = [
        [ops.array(values, device=device).astype(target) for target in targets]
        for device in ("cuda", "cpu")
    ]
    fusers.evaluate()
    for got, wanted, target in zip(*results, targets, strict=True):
        assert_close(got, wanted, label=target)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *[(name, dtype) for name in ("fmax", "fmin") for dtype in ("f4", "i2", "c16")],
        *[(name, dtype) for name in ("gcd", "lcm", "bitwise_count") for dtype in ("i1", "u8")],
        *[(name, "f8") for name in ("heaviside", "nextafter", "logaddexp2", "float_power")],
        ("nextafter", "f2"),
        ("spacing", "f4"),
    ],
)
def test_a_users_expression_may_call_any_ufunc(name, dtype):
    ufunc, special = PRIMITIVES[name], Maker(dtype).special()
    if name in ("fmax", "fmin"):
        special = special[special != 0]  # which of two zeros wins is not specified
    arrays = numpy.meshgrid(special, special)[: ufunc.nin]
    names = "xy"[: ufunc.nin]
    with Library("user") as library, numpy.errstate(all="ignore"):
        schema = f"f({', '.join(f'Tensor {each}' for each in names)}) -> Tensor"
        op = library.define(schema, expression=f"{name}({', '.join(names)})")
        result = op(*[ops.asarray(each, device="cuda") for each in arrays])
        assert result.device == "cuda"
        assert_close(result, ufunc(*arrays), ulps=8 * (name in ("logaddexp2", "float_power")))


def test_a_ufunc_with_no_cuda_version_is_computed_on_the_host():
    gammaln = pytest.importorskip("scipy.special").gammaln
    x = numpy.linspace(1, 9, 50)
    with Library("user") as library:
        op = library.define(
            "f(Tensor x) -> Tensor", expression=f"2 * {register_primitive(gammaln)}(x)"
        )
        result = op(ops.asarray(x, device="cuda"))
    assert result.device == "cuda"
    assert_close(result, 2 * gammaln(x))


@pytest.mark.parametrize("name", ["less", "greater_equal", "equal"])
def test_int64_and_uint64_are_compared_exactly(name):
    signed, unsigned = numpy.meshgrid(Maker("i8").special(), Maker("u8").special())
    for pair in ((signed, unsigned), (unsigned, signed)):
        result = getattr(ops, name)(*[ops.asarray(each, device="cuda") for each in pair])
        assert_close(result, getattr(numpy, name)(*pair))


COMPLEX_FUNCTIONS = "sqrt exp log sin cos tan tanh arcsin arccos arctan arcsinh arccosh arctanh"


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_functions_are_accurate_at_every_scale_and_on_branch_cuts(dtype):
    sizes = numpy.array([0, 1e-30, 1e-9, 0.3, 0.999, 1, 1.001, 2, 30, 85, 1e5, 1e12, 1e30])
    parts = numpy.concatenate([sizes, -sizes])
    z = numpy.empty((len(parts), len(parts)), dtype)
    z.real, z.imag = numpy.meshgrid(parts, parts)
    on_gpu = ops.asarray(z, device="cuda")
    results = {name: getattr(ops, name)(on_gpu) for name in COMPLEX_FUNCTIONS.split()}
    fusers.evaluate()
    for name, result in results.items():
        with numpy.errstate(all="ignore"):
            wanted = getattr(numpy, name)(z.astype(numpy.clongdouble)).astype(dtype)
        finite = numpy.isfinite(wanted)
        assert_close(numpy.asarray(result)[finite], wanted[finite], ulps=8, label=name)


def test_results_that_are_scalars_in_numpy_act_as_scalars():
    x = ops.asarray([3.0, 5.0, 4.0], device="cuda")
    with fusers.disabled():
        unfused = [x.sum(), x[0] + 1]
    results = [x.sum(), x.argmax(), x @ x, x[ops.asarray(2, device="cuda")], *unfused]
    results += ops.linalg.slogdet(ops.eye(2, device="cuda"))
    assert [hash(each) for each in results] == [12, 1, 50, 4, 12, 4, 1, 0]
