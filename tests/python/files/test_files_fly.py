"""`ranvier demo fly`: its files, its refusals, and its spikes against Brian2's."""

import csv
import json
from pathlib import Path

import jax
import numpy as np
import pyarrow.parquet
import pytest

import ranvier as rv
from ranvier._cli import main
from ranvier._io import tables
from ranvier.models._networks import fly

LARVA = Path(__file__).parents[3].parent / "shared/data/fly_larva/G_edgelist.txt"
A, B, C, D = (720575940624963786 + k for k in range(4))
DEMO = f"demo fly edges.parquet --stimulate {A} --trials 3 --ms 300"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The columns are those of the model's own file."""
    monkeypatch.chdir(tmp_path)
    edges = {
        "Presynaptic_ID": [A, B, A],
        "Postsynaptic_ID": [B, C, D],
        "Presynaptic_Index": [0, 1, 0],
        "Postsynaptic_Index": [1, 2, 3],
        "Connectivity": [200, 200, 200],
        "Excitatory": [1, 1, -1],
        "Excitatory x Connectivity": [200, 200, -200],
    }
    pyarrow.parquet.write_table(pyarrow.table(edges), "edges.parquet")


def test_rates_of_a_chain(capsys):
    assert main(f"{DEMO} --json --output rates.parquet".split()) == 0
    active = {x["name"]: x["rate_hz"] for x in json.loads(capsys.readouterr().out)["active"]}
    table = pyarrow.parquet.read_table("rates.parquet").to_pydict()
    assert table["neuron"] == [str(name) for name in (A, B, C, D)]
    assert table["rate_hz"] == [*(active[str(name)] for name in (A, B, C)), 0]
    assert 110 < active[str(A)] < 190 and table["std_hz"][0] > 0

    assert main(f"{DEMO} --silence {B} --no-fuse --output rates.CSV".split()) == 0
    with Path("rates.CSV").open() as file:
        rows = list(csv.DictReader(file))
    assert rows[0]["neuron"] == f"'{A}"
    assert [float(row["rate_hz"]) for row in rows] == [*table["rate_hz"][:2], 0, 0]


def test_unsigned_counts_are_pointed_out(capsys):
    assert main(f"{DEMO} --weight Connectivity".split()) == 0
    report, warning = capsys.readouterr()
    assert "of which 0 inhibit" in report and "every synapse excites" in warning


def test_names_stay_text_in_a_spreadsheet():
    kept = ["AVAL", "29", "0", "MBON-a1, left", "Marginal 2", 'a"b', "é\n=1"]
    marked = ["=1+1", "-x", "@a", "+", "\t=1", "007", "1e5", "1-2", "SEPT2", "true", "'a", "1" * 16]
    tables.write(Path("names.csv"), {"neuron": kept + marked})
    with Path("names.csv").open(newline="", encoding="utf-8") as file:
        assert [name for (name,) in csv.reader(file)][1:] == kept + [f"'{x}" for x in marked]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{DEMO} --silence 7205", "there is no neuron '7205'"),
        (f"{DEMO} --output edges.parquet", "holds the connectome"),
        (f"{DEMO} --output rates.xlsx", "neither .csv nor .parquet"),
        (f"{DEMO} --output absent/rates.csv", "not a file that can be written"),
        (DEMO.replace("demo", "demo --devices 2"), "--devices does not apply"),
    ],
)
def test_mistakes_are_refused_before_the_run(line, message, capsys):
    assert main(line.split()) == 2
    assert message in capsys.readouterr().err


@pytest.mark.skipif(not LARVA.exists(), reason="needs the larva's connectome")
def test_the_larva_fires_as_in_brian_spike_for_spike():
    brian2 = pytest.importorskip("brian2")
    steps, ms = 2000, brian2.ms
    with jax.enable_x64():
        counts = rv.read_connectivity(LARVA)[0].to_scipy()
        order = np.argsort(-counts.sum(1), stable=True)
        stimulated, silenced = np.sort(order[:40]), order[40:45]
        kicks = np.random.default_rng(0).random((steps, 40)) < 0.015
        brain = fly.build(counts, stimulated, silenced)
        start = fly.at_rest(counts.shape[0])
        _, ours = rv.fused_scan(lambda state, x: fly.step(brain, state, x), start, kicks)

    brian2.prefs.codegen.target, brian2.defaultclock.dt = "numpy", 0.1 * ms
    cells = brian2.NeuronGroup(
        counts.shape[0],
        """dv/dt = (-52 - v + g) / (20 * ms) : 1 (unless refractory)
        dg/dt = -g / (5 * ms) : 1 (unless refractory)
        pause : second""",
        method="exact",
        threshold="v > -45",
        reset="v = -52; g = 0",
        refractory="pause",
    )
    cells.v, cells.pause = -52, 2.2 * ms * ~np.isin(range(len(cells)), stimulated)
    edges = counts.tocoo()
    synapses = brian2.Synapses(cells, cells, "w : 1", on_pre="g += w", delay=1.8 * ms)
    synapses.connect(i=edges.row, j=edges.col)
    synapses.w = 0.275 * edges.data * ~np.isin(edges.row, silenced)
    times, kicked = np.nonzero(kicks)
    source = brian2.SpikeGeneratorGroup(40, kicked, times * 0.1 * ms)
    drive = brian2.Synapses(source, cells, on_pre="v += 68.75")
    drive.connect(i=np.arange(40), j=stimulated)
    monitor = brian2.SpikeMonitor(cells)
    brian2.Network(cells, synapses, source, drive, monitor).run(steps * 0.1 * ms, namespace={})
    assert len(set(monitor.i[:])) > 100
    np.testing.assert_array_equal(np.nonzero(ours), (np.rint(monitor.t_[:] * 1e4), monitor.i[:]))
