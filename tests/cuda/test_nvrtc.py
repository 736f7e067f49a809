"""NVRTC builds the generated source for real GPUs, and the machine code is as it should be."""

import contextlib
import re

import numpy
import pytest

import fusers
import ops
from benchmarks import cuda as benchmark
from dispatch.rules.expression import PRIMITIVES
from dispatch.rules.typed import Body, Instruction
from dispatch.tensor import value_of
from fusers.common.deferring import scheduler
from fusers.common.planning.plan import Launch, Loop, Operand, Phase
from fusers.common.planning.planner import make_plan
from fusers.cuda import compiler, geometry, indexing, routines, scalars
from fusers.cuda.compiler import cached_build
from fusers.cuda.geometry import Geometry
from tests.ops.records import ALL, all_records

each_target = pytest.mark.parametrize("target", ["sm_80", "sm_90"])
# Of an H100.
PROCESSORS = 132


def sources_for(*tensors):
    work = scheduler.describe_work([value_of(each) for each in tensors])
    launches = [launch for _, nodes in work for launch in make_plan(nodes)]
    return [each.source for launch in launches for each in Geometry(launch, {}, PROCESSORS).kernels]


def built(source, target):
    """The report of ptxas. A warning from the compiler fails the test."""
    cubin, log = compiler.build(source, target, "--ptxas-options=-v")
    assert cubin.startswith(b"\x7fELF") and "warning" not in log, log
    return log


def ptx(source):
    return compiler.build(source, "compute_90")[0].decode()


def one_kernel(dtype, bodies):
    """The bodies side by side, each with its own output, on inputs of `dtype` and its casts."""
    dtypes, instructions, outputs = [numpy.dtype(dtype)] * 3, [], []

    def emit(instruction):
        instructions.append(instruction)
        dtypes.append(instruction.dtype)
        return len(dtypes) - 1

    for body in bodies:
        values = [emit(Instruction("cast", each, (k % 3,))) for k, each in enumerate(body.inputs)]
        for name, result, operands in body.instructions:
            values.append(emit(Instruction(name, result, tuple(values[k] for k in operands))))
        outputs.append(values[body.outputs[0]])
    # Unaligned operands keep the step to one element, and so the compile short.
    operands = [Operand(slot, 0, (32,)) for slot in range(3 + len(outputs))]
    body = Body(tuple(dtypes[:3]), tuple(instructions), tuple(outputs))
    launch = Launch(
        (Phase((Loop((9,), body, tuple(operands[:3]), tuple(operands[3:])),)),), (), (), ()
    )
    return Geometry(launch, {}, PROCESSORS).kernels[0].source


@each_target
@pytest.mark.parametrize("dtype", ALL)
def test_every_elementwise_operator_and_cast_compiles(dtype, target):
    x, dtype = ops.empty(1, dtype, device="meta"), numpy.dtype(dtype)
    bodies = [Body((dtype,), (Instruction("cast", numpy.dtype(each), (0,)),), (1,)) for each in ALL]
    for op in [record.op for record in all_records() if record.op.pointwise]:
        with contextlib.suppress(TypeError):
            args = [x if each.type == "Tensor" else 1 for each in op.schema.arguments]
            body = op.pointwise.form(tuple(args)).body
            # A math function of integers is a cast, and then the one that a float has.
            if dtype.kind in "fc" or all(each.kind != "f" for each in body.dtypes):
                bodies.append(body)
            assert scalars.supports(body) or op.schema.name in ("nextafter", "spacing"), op.name
    for name, ufunc in PRIMITIVES.items():
        if dtype.char * ufunc.nin + "->" + dtype.char in ufunc.types:
            step = Instruction(name, dtype, tuple(range(ufunc.nin)))
            bodies.append(Body((dtype,) * ufunc.nin, (step,), (ufunc.nin,)))
    bodies = list(dict.fromkeys(filter(scalars.supports, bodies)))
    assert len(bodies) > 30
    built(one_kernel(dtype, bodies), target)


@each_target
@pytest.mark.parametrize("dtype", ["bool", "i1", "u8", "f2", "f4", "c16"])
def test_every_reduction_compiles(dtype, target):
    x = ops.empty((64, 4096), dtype, device="cuda")
    for axis in (0, 1):
        results = [getattr(x, name)(axis) for name in ("sum", "prod", "max", "min", "any", "all")]
        built(sources_for(*results)[0], target)


@each_target
def test_wide_indices_and_indexing_kernels_compile(target, kernels, monkeypatch):
    monkeypatch.setattr(geometry, "NARROW_LIMIT", 0)
    indexing._writer.cache_clear()
    routines._scanner.cache_clear()
    x, rows = ops.ones((16, 64), "f2", device="cuda"), ops.asarray([1, 1], device="cuda")
    x[rows] = x[rows - 1]
    ops.add.at(x, rows, 2)
    y = ops.asarray(0j, device="cuda")
    for step in range(270):
        y = y + step
    fusers.evaluate(ops.softmax(x), x.T.sum(1), y, x.cumsum(1), (x * 1j).cumprod(0))
    fusers.evaluate(
        ops.convolve(x[0], x[1]), x.argmax(1), ops.nanmax(x), ops.arange(0.5, 9, device="cuda")
    )
    for mark in ("rows<", "fold<", "map<", "starts[order", "running[at]", "const Args* "):
        assert any(mark in source for source in kernels), mark
    for source in set(kernels):
        built(source, target)


@pytest.mark.parametrize("case", benchmark.CASES, ids=lambda case: f"{case.name} {case.axis}")
def test_benchmark_kernels_have_vector_loads_and_no_spills(case, monkeypatch):
    sources = set()
    for columns in benchmark.COLUMNS:
        x = ops.empty((benchmark.ROWS, columns), "f4", device="cuda")
        upstream = ops.empty_like(ops.split(x, 2, case.axis)[0])
        with monkeypatch.context() as patch:
            # Plan at the real sizes, which the emulator would take hours to run.
            patch.setattr(fusers, "evaluate", lambda result: None)
            planned = sources_for(benchmark.with_keyfuse(case, x, upstream)())
        assert len(planned) == 1 or not case.name.startswith("g")
        if planned[0] not in sources:
            assert re.search(r"ld\.global(\.nc)?\.v4\.[a-z]32", ptx(planned[0]))
        sources.update(planned)
    for source in sources:
        for target in ("sm_80", "sm_90"):
            log = built(source, target)
            assert " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in log, log


@pytest.mark.parametrize("dtype", ["i1", "f2", "f4", "f8", "c8", "c16"])
def test_contiguous_operands_are_loaded_and_stored_128_bits_at_a_time(dtype):
    x, y = (ops.empty((5, 64), dtype, device="cuda") for _ in range(2))
    (source,) = sources_for(x * y[0])
    moves = re.findall(r"\b(ld|st)\.global(?:\.nc)?\.(?:v(\d)\.)?[a-z](\d+)", ptx(source))
    assert [(kind, int(lanes or 1) * int(bits)) for kind, lanes, bits in moves] == [
        ("ld", 128),
        ("ld", 128),
        ("st", 128),
    ]


def test_arithmetic_is_not_contracted_approximated_or_flushed():
    x, y = (ops.empty(64, "f4", device="cuda") for _ in range(2))
    code = ptx(*sources_for(ops.sqrt(x * y + x) / y))
    assert all(f"{name}.rn.f32" in code for name in ("mul", "add", "sqrt", "div"))
    assert not re.search(r"fma|ftz|approx", code)


def test_a_second_build_comes_from_the_cache():
    (source,) = sources_for(ops.empty(64, "f4", device="cuda") * 2)
    source += "// only this test builds it"
    fusers.reset_stats()
    assert cached_build(source, "sm_80") == cached_build(source, "sm_80")
    assert fusers.stats().compiles == 1
    assert cached_build(source, "sm_80") != cached_build(source, "sm_90")


def test_a_source_that_was_built_before_still_gets_the_log_of_ptxas():
    (source,) = sources_for(ops.empty(64, "f4", device="cuda") * 3)
    assert all("bytes spill stores" in built(source, "sm_80") for _ in range(2))


def test_each_gpu_gets_a_target_that_nvrtc_knows():
    assert compiler.target_for(90) == "sm_90"
    assert re.fullmatch(r"compute_\d+", compiler.target_for(990))
    with pytest.raises(RuntimeError, match="too old"):
        compiler.target_for(20)


def test_a_compile_error_carries_the_log():
    with pytest.raises(RuntimeError, match="undeclared_name"):
        compiler.build("int x = undeclared_name;", "sm_80")


def test_the_benchmark_runs_and_checks_its_results(capsys):
    benchmark.main(["--columns", "24", "--repeats", "1", "--libraries", *benchmark.LIBRARIES[:3]])
    assert len(capsys.readouterr().out.splitlines()) == 3 + len(benchmark.CASES)
