"""The benchmark's programs, at a small size."""

import numpy
import pytest

import fusers
import ops
from benchmarks.loops.loading import programs
from tests.support.loops import runs

PROGRAMS = programs("elements", ops) | programs("statements", ops)
ON_NUMPY = programs("elements", numpy) | programs("statements", numpy)
# These take many steps whatever their size.
SLOW = {"adi", "burgers", "cavity", "conjugate_gradients", "gauss_seidel", "heat_with_edges"}


def arguments(name):
    return PROGRAMS[name].inputs(numpy.random.default_rng(0), 6 if name in SLOW else 12)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_compiles_whole_and_gives_numpys_result(name):
    plain, args = ON_NUMPY[name], arguments(name)
    compiled = fusers.jit(plain, strict=True)
    numpy.testing.assert_allclose(compiled(*args), plain(*args), rtol=1e-9)
    assert runs(plain) in (1, 2) and "Python" not in compiled.report()


@pytest.mark.parametrize("name", [name for name, each in PROGRAMS.items() if each.has_gradient])
def test_a_programs_compiled_gradient_matches_finite_differences(name):
    first, *rest = arguments(name)
    compiled, way = fusers.jit(PROGRAMS[name], strict=True), numpy.cos(numpy.arange(first.size))

    step = 1e-6 * way.reshape(first.shape)
    sides = [
        numpy.sum(numpy.sin(ON_NUMPY[name](first + each, *rest) + 0.5)) for each in (step, -step)
    ]
    slope = ops.grad(lambda x: ops.sum(ops.sin(compiled(x, *rest) + 0.5)))(first)
    assert numpy.sum(slope * step) == pytest.approx((sides[0] - sides[1]) / 2, rel=1e-5, abs=1e-13)
    assert "with its gradient" in compiled.report() and "Python" not in compiled.report()
