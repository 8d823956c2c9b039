"""The demo and the examples, as users run them."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import manual
import numpy as np
import pytest

from ranvier import simulation
from ranvier._cli import main
from ranvier.models._networks import coba

ROOT = Path(__file__).parents[2]
FLY_LARVA = ROOT.parent / "shared/data/fly_larva/G_edgelist.txt"
DIGITS = FLY_LARVA.parents[1] / "spoken_digits"


def demo(capsys, *flags):
    assert main(["demo", "coba", "--json", *flags]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    "flags",
    [
        (),
        pytest.param(("--scale", "100"), marks=pytest.mark.slow),
        pytest.param(("--scale", "100", "--seed", "1"), marks=pytest.mark.gpu),
    ],
)
def test_coba_fires_at_about_22_hz(flags, capsys):
    assert 19 <= demo(capsys, *flags)["rate_hz"] <= 24


def test_the_demo_counts_every_spike_and_draws_them(capsys, tmp_path):
    flags = "--scale=0.1", "--ms=32.7", "--seed=3", "--no-fuse", f"--plot={tmp_path}/raster.png"
    report = demo(capsys, *flags)
    matrices, state = coba.build(400, 3)

    def step(state, _):
        state = coba.step(matrices, state)
        return state, state.spikes

    assert report["spikes"] == jax.lax.scan(step, state, length=327)[1].sum() > 0
    assert (tmp_path / "raster.png").read_bytes().startswith(b"\x89PNG")


def test_without_a_compiler_the_demo_says_so_once_and_runs(tmp_path):
    command = [sys.executable, "-m", "ranvier", "demo", "--ms=10", "--json", "coba", "--scale=0.1"]
    environment = {**os.environ, "CXX": str(tmp_path / "absent"), "PATH": str(tmp_path)}
    run = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    report = json.loads(run.stdout)
    assert run.stderr.count("running lax.scan") == 1 and "fallback" not in run.stderr
    assert (report["neurons"], report["steps"], report["fused"]) == (400, 100, False)
    assert report.keys() >= {"network", "device", "synapses", "seed", "spikes", "us_per_step"}


def test_after_ctrl_c_the_demo_reports_the_run_so_far(capsys, monkeypatch):
    def interrupt(steps, _):
        if steps > 0:
            raise KeyboardInterrupt

    run = simulation.run
    monkeypatch.setattr(
        simulation,
        "run",
        lambda *a, watch, **k: run(*a, **k, watch=lambda *w: (watch(*w), interrupt(*w))),
    )
    assert main(["demo", "coba", "--json", "--ms=1e6"]) == 130
    report = json.loads(capsys.readouterr().out)
    assert report["steps"] == 10_000 and 19 <= report["rate_hz"] <= 24


def test_a_coba_step_is_the_one_defined():
    matrices, state = coba.build(400, 0)
    random = np.random.default_rng(0)
    state = state._replace(
        v=random.uniform(-51, -50, 400),
        ge=random.random(400),
        refractory=random.integers(3, size=400),
        spikes=random.random(400) < 0.02,
    )
    ge = state.ge * np.exp(-0.02) + state.spikes[:320] @ np.asarray(matrices[0].todense())
    gi = state.spikes[320:] @ np.asarray(matrices[1].todense())
    change = 0.005 * (-40 - state.v - ge * state.v + gi * (-80 - state.v))
    v = state.v + change * (state.refractory == 0)
    after = coba.step(matrices, state)
    np.testing.assert_allclose(after.v, np.where(v >= -50, -60, v), rtol=1e-6)
    assert after.spikes.any() and (after.refractory[after.spikes] == 50).all()


@pytest.mark.parametrize(
    "flag", ["--scale=0", "--scale=1e9", "--ms=nan", "--seed=-1", "--plot=a.b"]
)
def test_the_demo_refuses_bad_flags_by_name(flag, capsys):
    with pytest.raises(SystemExit, match="2"):
        sys.exit(main(["demo", "coba", flag]))
    assert flag.partition("=")[0] in capsys.readouterr().err


def test_doctor_and_help(capsys):
    assert main(["doctor"]) == 0 and jax.__version__ in capsys.readouterr().out
    assert main([]) == 0 and "benchmark-performance" in capsys.readouterr().out


def test_the_readme_example():
    names = manual.run("README.md")
    assert (names["current"].tolist(), names["gradient"].tolist()) == ([0, 2.5, 1], [1, 1, 1])


def example(name):
    return runpy.run_path(str(ROOT / "examples" / name))["main"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["stdp.py", "surrogate_classifier.py"])
def test_the_learning_examples_learn(name):
    assert example(name)() == 0


@pytest.mark.slow
def test_inhibitory_plasticity_ends_as_in_brian():
    names = runpy.run_path(str(ROOT / "examples/inhibitory_plasticity.py"), run_name="__main__")
    found = names["rate"], names["last"].weights.mean(), names["last"].weights.std()
    assert found == pytest.approx((11.05, 1.44, 1.40), rel=0.05)


@pytest.mark.slow
@pytest.mark.skipif(not DIGITS.exists(), reason="the spoken digits are not here")
def test_the_network_recognises_spoken_digits(tmp_path):
    assert example("spoken_digits.py")([str(DIGITS), "--plot", str(tmp_path / "curve.png")]) >= 0.94
    assert (tmp_path / "curve.png").stat().st_size > 0


def test_the_spoken_digits_example_refuses_another_file(tmp_path, capsys):
    (tmp_path / "spikes.npz").write_text("pre,post")
    with pytest.raises(SystemExit):
        example("spoken_digits.py")([str(tmp_path)])
    assert "no .npz file with spikes" in capsys.readouterr().err


def connectome(monkeypatch, capsys, *args):
    monkeypatch.setattr(sys, "argv", ["connectome.py", *map(str, args)])
    example("connectome.py")()
    return capsys.readouterr().out


@pytest.mark.parametrize(
    "text",
    [
        "a b 2\nb c 1.5\n\n# note\nb  c 1\n",
        '\ufeffSource;Target;Weight;Type\r\na ; b;2;x\r\n"b";c;1.5;x\r\nb;c ;1;x\r\n;;;\r\n',
    ],
)
def test_activity_spreads_along_an_edge_list(text, tmp_path, monkeypatch, capsys):
    (tmp_path / "edges").write_text(text)
    output = connectome(monkeypatch, capsys, tmp_path / "edges", "--stimulate", "a")
    assert "3 neurons, 2 edges, total weight 4.5" in output
    assert [line.split()[2] for line in output.splitlines()[1:5]] == ["1", "1", "1", "0"]


@pytest.mark.parametrize("text", ["", "a b 1\nb c\n", "a;b;1,500\n"])
def test_an_unclear_edge_list_is_refused(text, tmp_path, monkeypatch, capsys):
    (tmp_path / "edges").write_text(text)
    with pytest.raises(SystemExit, match="Cannot read"):
        connectome(monkeypatch, capsys, tmp_path / "edges")


@pytest.mark.skipif(not FLY_LARVA.exists(), reason="the fly larva's connectome is not here")
def test_the_fly_larva_brain(monkeypatch, capsys):
    output = connectome(monkeypatch, capsys, FLY_LARVA)
    assert "3,554 neurons, 119,010 edges, total weight 376,091" in output
    assert "agree with SciPy" in output
