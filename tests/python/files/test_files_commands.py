"""`ranvier inspect`, `ranvier demo connectome`, the manual's code, and matrices in print."""

import json
from pathlib import Path

import brainunit as u
import jax
import manual
import matplotlib
import numpy as np
import pytest

import ranvier as rv
from ranvier._cli import main

EDGES = """Source;Target;Synapses
AVAL;relay;20
AVAL;relay;10
relay;motor;30
relay;vetoed;1,5
AVAL;vetoed;-9
AVAR;AVAR;2
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("edges.csv").write_text(EDGES)


def command(capsys, line, status=0):
    assert main(line.split()) == status
    return capsys.readouterr()[status != 0]


def test_inspect(capsys):
    report = json.loads(command(capsys, "inspect edges.csv --json"))
    counts = ("neurons", "edges", "synapses", "repeated_pairs", "self_connections")
    assert [report[key] for key in counts] == [5, 6, 5, 1, 1]
    assert report["weights"] == dict(min=-9, median=2, mean=10.9, max=30, sum=54.5, negative=1)
    assert report["in_degree"] == dict(min=0, median=1, mean=1, max=2, zero=1, highest="vetoed")
    text = command(capsys, "inspect edges.csv --pre 1 --post Source --plot a.png")
    assert "semicolons, header on line 1, decimal commas" in text and "pre is 'Target'" in text
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")
    Path("none.mtx").write_text("%%MatrixMarket matrix coordinate real general\n2 3 0\n")
    assert "3 (2 x 3)" in command(capsys, "inspect none.mtx")


def test_mistakes_get_a_message(capsys):
    Path("odd.csv").write_text("pre,post,x\na,b,1\n")
    assert "Pass --weight=" in command(capsys, "inspect odd.csv", 2)
    assert "each row counts 1" in command(capsys, "inspect odd.csv --no-weight")
    Path("pivot.csv").write_text("post,a,b,All\na,,1,1\nb,5,,5\nAll,5,1,3\n", "utf-16")
    line = "inspect pivot.csv"
    for option in ["--encoding=", "--rows=", "--totals"]:
        assert f"Pass {option}" in command(capsys, line, 2)
        line += " " + option + {"--encoding=": "utf-16", "--rows=": "post"}.get(option, "")
    assert json.loads(command(capsys, f"{line} --json"))["neurons"] == 2
    assert "absent.csv" in command(capsys, "inspect absent.csv", 2)
    assert "--plot" in command(capsys, "inspect edges.csv --plot a.b", 2)
    for name, nearest in [("ava", "'AVAL', 'AVAR'."), ("rleay", "'relay',")]:
        error = command(capsys, f"demo connectome edges.csv --stimulate {name}", 2)
        assert f"no neuron {name!r}. The nearest are {nearest}" in error


def test_the_demo_lists_the_neurons_that_respond(capsys):
    line = "demo connectome edges.csv --stimulate AVAL --rate 100 --ms 2000 --json --plot a.png"
    report = json.loads(command(capsys, line))
    (source,) = report["stimulated"]
    motor, relay = sorted(report["responders"], key=lambda each: each["name"])
    assert report["fused"] and (relay["name"], motor["name"]) == ("relay", "motor")
    # Each has one source, so it repeats every spike but those still on their way.
    assert (
        150 < source["spikes"] - 2 <= motor["spikes"] <= relay["spikes"] <= source["spikes"] < 250
    )
    assert Path("a.png").stat().st_size > 10_000


def test_the_manual():
    matplotlib.use("agg")
    (tutorial,) = manual.blocks("files.md")
    assert tutorial.lstrip().count("\n") < 20
    names = manual.run("files.md")
    matplotlib.pyplot.close("all")
    assert np.asarray(names["spikes"]).any(0).tolist() == [True, False, True, True, False]
    assert rv.load("run.npz")["names"] == ["AVAL", "AVAR", "motor", "relay", "vetoed"]
    assert Path("raster.png").exists()


def test_a_repr_tells_what_is_out_of_the_ordinary():
    fixed = rv.FixedNumPerPre((0.6 * u.nS, [[0, 1]]), shape=(1, 9), buffers={"trace": None})
    assert repr(fixed.build_weight_indices()) == (
        "FixedNumPerPre(float32[1, 9], nse=2, unit=nS, weight=0.6, indexed, buffers=['trace'])"
    )
    assert "one weight" in repr(jax.eval_shape(lambda matrix: matrix, fixed))
    dense = rv.Dense(np.eye(2), backend="jax_raw")
    assert repr(dense) == "Dense(float32[2, 2], nse=4, backend='jax_raw')"
