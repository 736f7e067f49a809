"""The GPT-2 example on the real weights, against the transformers library."""

import sys

import numpy
import pytest
import torch
from transformers import GPT2LMHeadModel

import ops
from examples import gpt2

TEXT = "Naïve readers of the café's menu — all 47 pages of it — tend to order the soup. " * 3


@pytest.fixture(scope="module")
def loaded():
    return gpt2.load(gpt2.MODEL)


@pytest.fixture(scope="module")
def tokens(loaded):
    return loaded[2].encode(TEXT).ids


@pytest.fixture(scope="module")
def reference():
    return GPT2LMHeadModel.from_pretrained(gpt2.MODEL).double().requires_grad_(False)


@pytest.mark.parametrize("np", [ops, numpy], ids=["ops", "numpy"])
def test_logits_match_however_the_text_is_fed(np, loaded, tokens, reference):
    expected = reference(torch.tensor([tokens])).logits[0].numpy()
    model = gpt2.GPT2(np, *loaded[:2])
    for stop in (30, 31, 32, 50, 51, len(tokens)):
        logits = numpy.asarray(model(tokens[model.seen : stop]))
        assert logits.dtype == numpy.float32
        numpy.testing.assert_allclose(logits, expected[stop - 1], rtol=1e-5)


def test_the_script_continues_a_text_as_transformers_does(loaded, reference, monkeypatch, capsys):
    tokenizer = loaded[2]
    tokens = tokenizer.encode(gpt2.PROMPT).ids
    for _ in range(8):
        tokens.append(int(reference(torch.tensor([tokens])).logits[0, -1].argmax()))
    monkeypatch.setattr(sys, "argv", ["gpt2.py", "--tokens=8", "--temperature=0", "--no-timing"])
    gpt2.main()
    assert capsys.readouterr().out == tokenizer.decode(tokens) + "\n"


def test_the_report_has_both_rates_of_each_model(loaded, tokens, capsys):
    models = {np.__name__: gpt2.GPT2(np, *loaded[:2]) for np in (numpy, ops)}
    gpt2.compare(models, tokens[:4], count=2, reads=1)
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[2:]]
    assert [(name, float(a) >= 0, float(b) > 0) for name, a, b in rows] == [
        (name, True, True) for name in models
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--tokens=1024"], "lower --tokens"), (["--model=."], "config.json")],
)
def test_bad_options_get_a_message(options, message, monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["gpt2.py", *options])
    with pytest.raises(SystemExit):
        gpt2.main()
    assert message in capsys.readouterr().err
