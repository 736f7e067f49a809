"""The demo: its gradients, its training, and the text files that people give it."""

import gzip
import io
import re

import numpy
import pytest

import ops
from examples import char_lstm, versus_numpy

TEXT = "Naïve café — the quick brown fox\njumps over the lazy dog.\n" * 20


def numpy_loss(p, inputs, targets):
    """The same model, written separately."""
    h = c = numpy.zeros((inputs.shape[1], len(p["w_h"])))
    total = 0.0
    for letters, wanted in zip(inputs, targets, strict=True):
        f, i, g, o = numpy.split(p["embed"][letters] @ p["w_x"] + h @ p["w_h"] + p["bias"], 4, 1)
        c = c / (1 + numpy.exp(-f)) + numpy.tanh(g) / (1 + numpy.exp(-i))
        h = numpy.tanh(c) / (1 + numpy.exp(-o))
        odds = numpy.exp(h @ p["w_out"] + p["b_out"])
        total -= numpy.log(odds[numpy.arange(len(h)), wanted] / odds.sum(1)).sum()
    return total / inputs.size


@pytest.mark.parametrize(("hidden", "batch"), [(3, 2), (48, 16)], ids=["at once", "deferred"])
def test_gradients_match_finite_differences(hidden, batch):
    rng = numpy.random.default_rng(0)
    codes = rng.integers(0, 11, (7, batch))
    parameters = char_lstm.make_parameters(11, 5, hidden, "float64")
    values = {name: each.to_numpy() for name, each in parameters.items()}
    loss = char_lstm.loss_of(parameters, ops.array(codes[:-1]), ops.array(codes[1:]))
    loss.backward()
    assert float(loss) == pytest.approx(numpy_loss(values, codes[:-1], codes[1:]), rel=1e-12)
    for name, value in values.items():
        for _ in range(3):
            step = 1e-6 * rng.normal(size=value.shape)
            up, down = (
                numpy_loss(values | {name: value + each}, codes[:-1], codes[1:])
                for each in (step, -step)
            )
            predicted = numpy.sum(numpy.asarray(parameters[name].grad) * step)
            assert predicted == pytest.approx((up - down) / 2, rel=1e-5, abs=1e-14), name


def run(monkeypatch, *arguments):
    monkeypatch.setattr("sys.argv", ["char_lstm.py", *map(str, arguments)])
    char_lstm.main()


def test_loss_falls_and_operators_outnumber_loops(tmp_path, monkeypatch, capsys):
    (tmp_path / "text").write_text(TEXT, "utf-8")
    run(monkeypatch, tmp_path / "text", "--steps", 16)
    output = capsys.readouterr().out
    losses = [float(each) for each in re.findall(r"loss ([\d.]+)", output)]
    counts = re.search(r"([\d,]+) fusable operators ran as ([\d,]+) loops", output).groups()
    operators, loops = (int(each.replace(",", "")) for each in counts)
    assert losses[-1] < 0.9 * losses[0]
    assert operators > 5 * loops > 0


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (TEXT.encode("utf-8-sig"), []),
        (TEXT.replace("\n", "\r\n").encode(), []),
        (TEXT.encode("utf-16"), ["--encoding", "utf-16"]),
        (TEXT.encode("cp1252"), ["--encoding", "cp1252"]),
    ],
    ids=["bom", "crlf", "utf-16", "cp1252"],
)
def test_same_text_however_it_was_saved(data, options, tmp_path, monkeypatch):
    (tmp_path / "text").write_bytes(data)
    texts = []
    monkeypatch.setattr(char_lstm, "train", lambda text, *limits: texts.append(text))
    run(monkeypatch, tmp_path / "text", *options)
    assert texts == [TEXT]


def test_sample_is_printed_on_a_terminal_that_lacks_its_letters(tmp_path, monkeypatch):
    (tmp_path / "text").write_text("éé", "utf-8")
    terminal = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr("sys.stdout", terminal)
    run(monkeypatch, tmp_path / "text", "--steps", 1)
    assert b"?" * 300 in terminal.buffer.getvalue()


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (TEXT.encode("cp1252"), [], "can't decode.*--encoding"),
        (TEXT.encode("utf-16"), [], "can't decode.*--encoding"),
        (gzip.compress(TEXT.encode(), mtime=0), [], "can't decode.*--encoding"),
        (b"", [], "is empty; name another file"),
        (b"text", ["--encoding", "nonesuch"], "--encoding: unknown encoding"),
        (None, [], "No such file"),
    ],
    ids=["cp1252", "utf-16", "gzip", "empty", "unknown encoding", "missing"],
)
def test_bad_file_names_the_cause(data, options, message, tmp_path, monkeypatch, capsys):
    if data is not None:
        (tmp_path / "text").write_bytes(data)
    with pytest.raises(SystemExit) as stop:
        run(monkeypatch, tmp_path / "text", *options)
    assert stop.value.code == 2
    assert re.search(message, capsys.readouterr().err)


@pytest.mark.parametrize("program", [each[1] for each in versus_numpy.PROGRAMS])
def test_timed_programs_match_numpy(program):
    data = numpy.random.default_rng(0).standard_normal((60, 70))
    result = numpy.asarray(program(ops, ops.array(data)))
    numpy.testing.assert_allclose(result, program(numpy, data), rtol=1e-10, atol=1e-10)
