"""Schemas and expressions are text from users: any of it is parsed or refused, and none is run.

KEYFUSE_FUZZ_ROUNDS makes the fuzzing longer.
"""

import os
import random
import re

import numpy
import pytest

import dispatch
import fusers
import ops
from dispatch import ExpressionError, SchemaError, parse_schema
from dispatch.rules.expression import Expression
from fusers.cpu.compiling import compiler
from tests.support.samples import REFUSALS, assert_close

ROUNDS = int(os.environ.get("KEYFUSE_FUZZ_ROUNDS", 3000))
JUNK = [*"()[],=?!*.'\"\\\n\t\0 -+@#{}é\ud800٣", "->", "::", "1e999j", "007", "9" * 400, "None"]
SCHEMAS = [
    "ns::f.g(Tensor(a!) x, Tensor?[] y, *, int[2]? n=[1, -2], str s='a') -> (Tensor(a!), int)",
    'f(Tensor(a -> *) x, Scalar s=1.5j, float f=-inf, bool b=True, Any a="\'") -> Tensor(a)[]',
    "f(Tensor x, dtype? d=None, complex c=-1e3, Any[] a=[nan, 'b']) -> Tensor out",
]
EXPRESSIONS = [
    "where(x > 0, x, k * expm1(x)) ** -2",
    "np.clip(x, 0x1f, 2 ** 9 << 3) if 0 < k <= pi and not x else -~7 // 0",
    "astype(inexact(x) % 1e3j, k) / max(1, True)",
]


def mutations(seeds):
    rng = random.Random(0)
    split = [re.findall(r"\w+|->|::|\*\*|.", seed) for seed in seeds]
    pool = [token for tokens in split for token in tokens] + JUNK
    for _ in range(ROUNDS):
        tokens = list(rng.choice(split))
        for _ in range(rng.randint(1, 3)):
            place = rng.randrange(len(tokens))
            tokens[place : place + rng.randrange(3)] = rng.sample(pool, rng.randrange(3))
        yield "".join(tokens)


def test_any_schema_is_parsed_and_printed_faithfully_or_refused():
    parsed = 0
    for text in mutations(SCHEMAS):
        try:
            schema = parse_schema(text)
        except SchemaError:
            continue
        parsed += 1
        again = parse_schema(str(schema))
        assert (again.arguments, again.returns) == (schema.arguments, schema.returns), text
        with dispatch.Library(schema.namespace or "demo") as lib:
            assert lib.define(text).schema.name == schema.name
    assert ROUNDS / 50 < parsed < ROUNDS / 2


def test_any_expression_is_parsed_or_refused():
    parsed = 0
    for text in mutations(EXPRESSIONS):
        try:
            parsed += bool(Expression(text, ["x", "k"]).terms)
        except ExpressionError as error:
            assert str(error).startswith("bad expression")
    assert ROUNDS / 50 < parsed < ROUNDS / 2


@pytest.mark.parametrize("text", ["where(~(k > 0), x, -x)", "x * ~(k > 0)", "x * ~k", "x * ~True"])
@pytest.mark.parametrize("k", [False, True, -2, 3])
def test_inverting_a_number_gives_what_inverting_a_numpy_scalar_does(text, k):
    data = numpy.arange(1.0, 700)
    names = {"where": numpy.where, "x": data, "k": numpy.asarray(k), "yes": numpy.True_}
    with dispatch.Library("demo") as lib:
        op = lib.define("f(Tensor x, Scalar k) -> Tensor", expression=text)
        assert_close(op(ops.array(data), k), eval(text.replace("True", "yes"), names))


def random_expression(rng, depth):
    if not depth or rng.random() < 0.15:
        return rng.choice(["x", "x", "y", "y", "k", "0", "2", "-3", "0.5", "True", "300"])
    forms = [f"({{}} {sign} {{}})" for sign in (*"+-*/%<&|", "//", "==", ">>", "and")]
    forms += ["-{}", "~{}", "abs({})", "floor({})", "({}) ** 2", "max({}, {})", "inexact({})"]
    forms += ["where({}, {}, {})", "astype({}, y * 1.0)"]
    return rng.choice(forms).format(*[random_expression(rng, depth - 1) for _ in range(3)])


def test_random_expressions_give_the_same_fused_and_on_numpy(compile_mode):
    compile_mode("never")
    rng, compared = random.Random(0), 0
    for _ in range(ROUNDS // 10):
        text = random_expression(rng, 3)
        size, k = rng.choice([7, 700]), rng.choice([0, -2, 1.5, True, 1000])
        x, y = (
            ops.asarray(numpy.resize(values, size).astype(rng.choice("?bBhqQefd")))
            for values in ([0, 1, 2, 3, 100], [1, 0, -7])
        )
        with dispatch.Library("demo") as lib:
            try:
                op = lib.define("f(Tensor x, Tensor y, Scalar k) -> Tensor", expression=text)
                with fusers.disabled():
                    want = op(x, y, k)
            except ExpressionError:
                continue
            except REFUSALS:
                with pytest.raises(REFUSALS):
                    op(x, y, k)
                    pytest.fail(f"{text} for {x.dtype}, {y.dtype}, {k}")
                continue
            got = op(x, y, k)
            assert_close(got + 0, want + 0, label=f"{text} for {x.dtype}, {y.dtype}, {k}")
            assert got.dtype == want.dtype
            compared += 1
    assert compared > ROUNDS / 40


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("f(" + "Tensor x, " * 10**6, "over 4096 characters"),
        (f"f({', '.join(f'int a{k}' for k in range(65))}) -> ()", "more than 64"),
        (f"f() -> ({', '.join(['int'] * 65)})", "more than 64"),
        (f"f(int[{'9' * 4000}] a) -> ()", "length must be from 1 to 64"),
        ("f(int[] a=" + "[" * 4000, "expected a default"),
    ],
    ids=range(5),
)
def test_a_schema_beyond_a_limit_gets_a_short_refusal(text, cause):
    with pytest.raises(SchemaError, match=cause) as error:
        parse_schema(text)
    assert len(str(error.value)) < 500


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x + " * 10**6 + "x", "over 4096 characters"),
        ("x" + "+x" * 2000, "nested"),
        ("-" * 4000 + "x", "nested"),
        ("(" * 2000 + "x" + ")" * 2000, "nested"),
        ("x * 9 ** 9 ** 9 ** 9", "more than 1024 bits"),
        ("x * (1 << 10 ** 12)", "more than 1024 bits"),
        ("x * 0x" + "f" * 4000, "more than 1024 bits"),
        ("x * (2 ** 1000 * 2 ** 1000)", "more than 1024 bits"),
    ],
    ids=range(8),
)
def test_an_expression_beyond_a_limit_gets_a_short_refusal(lib, text, cause):
    with pytest.raises(ExpressionError, match=cause) as error:
        lib.define("f(Tensor x) -> Tensor", expression=text)
    assert len(str(error.value)) < 500


@pytest.mark.parametrize("rule", ["expression", "derivative"])
def test_an_expression_is_never_run_as_python(lib, tmp_path, rule):
    path = tmp_path / "made"
    with pytest.raises(ExpressionError):
        lib.define("f(Tensor x) -> Tensor", **{rule: f"open({str(path)!r}, 'w').close() or x"})
    assert not path.exists()


def test_no_name_or_text_of_a_users_reaches_generated_source(compile_mode, monkeypatch):
    sources, load = [], compiler.load
    monkeypatch.setattr(compiler, "load", lambda text: sources.append(text) or load(text))
    compile_mode("wait")
    with dispatch.Library("marker_library") as lib:
        op = lib.define(
            "marker_name.marker_overload(Tensor marker_x, float int) -> Tensor",
            expression="marker_x * int + 0.987654321  # marker_comment */ #include <marker>",
        )
        x = numpy.arange(3000.0)
        assert_close(op(ops.array(x), 2.0), x * 2 + 0.987654321)
    assert sources
    assert not any("marker" in source or "987654321" in source for source in sources)
