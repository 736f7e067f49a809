import re
import sys

import matplotlib.image
import numpy
import pytest

import ops
from examples import topology, waveform_inversion


def printed_by(example, tmp_path, monkeypatch, capsys, *options):
    picture = tmp_path / "result.png"
    monkeypatch.setattr(sys, "argv", ["example", *options, f"--plot={picture}"])
    example.main()
    assert matplotlib.image.imread(picture).std() > 0.05
    return [float(x) for x in re.findall(r"\d+\.\d", capsys.readouterr().out.partition("\n")[0])]


def test_a_solid_beam_bends_as_in_timoshenkos_theory():
    slenderness, shear = 10, 5 / 6 / (2 * (1 + topology.POISSON))
    expected = 4 * slenderness**3 + slenderness / shear
    assert topology.compliance(ops.ones((8, 80))) == pytest.approx(expected, rel=0.02)


def test_the_gradients_match_finite_differences():
    rng = numpy.random.default_rng(0)
    assert ops.gradcheck(topology.compliance, [ops.array(rng.uniform(0.3, 1, (3, 6)))])
    assert ops.gradcheck(waveform_inversion.survey, [ops.array(rng.uniform(0.4, 0.6, (16, 16)))])


def test_the_design_grows_stiffer(tmp_path, monkeypatch, capsys):
    before, after = printed_by(topology, tmp_path, monkeypatch, capsys, "--height=16", "--steps=20")
    assert after < before / 3


def test_the_anomaly_is_recovered(tmp_path, monkeypatch, capsys):
    options = "--size=32", "--steps=8"
    assert printed_by(waveform_inversion, tmp_path, monkeypatch, capsys, *options)[0] < 40


@pytest.mark.parametrize("example", [topology, waveform_inversion])
def test_a_bad_path_is_reported_before_the_work(example, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["example", f"--plot={tmp_path / 'absent/result.png'}"])
    with pytest.raises(SystemExit):
        example.main()
    assert "a folder that exists" in capsys.readouterr().err
