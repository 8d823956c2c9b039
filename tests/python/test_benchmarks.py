"""The benchmarks check their results, and have a ratio, where the peer is missing."""

import json
import sys
import types
from pathlib import Path

import jax
import numpy as np
import pytest

import ranvier

sys.path.append(str(Path(__file__).parents[2]))

from benchmarks import __main__ as command
from benchmarks import floor, harness, matrix
from benchmarks.rows import coba, training

MODULES = "stored", "reverse", "generated", "plasticity", "gradient", "coba"


@pytest.fixture
def bench(monkeypatch, tmp_path):
    """Runs rows on small matrices, with one untimed run of each program."""

    def forget():
        matrix._arrays.cache_clear()
        matrix.reference.cache_clear()

    def run(rows):
        chosen = [("?", name) for name in rows.split()]
        args = types.SimpleNamespace(platform="cpu", small=False, json=tmp_path / "bench.json")
        return command._run(chosen, args, jax.devices()[0]), json.loads(args.json.read_text())

    monkeypatch.setattr(matrix, "sizes", lambda: (500, 20))
    monkeypatch.setattr(coba, "SIZES", [(4000, 100, coba.SIZES[0][2])])
    monkeypatch.setattr(harness, "has_peer", lambda: False)
    monkeypatch.setattr(harness, "seconds", lambda _: 1.0)
    monkeypatch.setattr(harness.plain, "steps_for", lambda *_: 2)
    monkeypatch.setattr(floor.Work, "microseconds", lambda _: 1.0)
    forget()
    yield run
    forget()


@pytest.mark.parametrize(
    "module", [pytest.param(m, marks=() if m == "reverse" else pytest.mark.slow) for m in MODULES]
)
def test_the_ratio_is_to_plain_jax_and_says_so(module, bench, capsys):
    status, report = bench(module)
    assert status == 0 and report["records"]
    for record in report["records"]:
        assert record["peer_configuration"].startswith("plain JAX")
        assert (record["peer"], record["bar"]) == (1e6 / 2, None)
    output = capsys.readouterr().out
    assert "(plain JAX, " in output and "cannot run" not in output


@pytest.mark.slow
def test_the_training_rows_check_their_gradients(bench, monkeypatch):
    monkeypatch.setattr(training, "measure", training.measure_small)
    status, report = bench("training")
    assert (status, len(report["records"])) == (0, 2)
    monkeypatch.setattr(ranvier, "BinaryArray", lambda x, wrap=ranvier.BinaryArray: wrap(1 - x))
    assert bench("training")[0] == 1


@pytest.mark.slow
def test_a_wrong_result_fails_its_row_and_is_not_timed(bench, monkeypatch):
    wrap, make = ranvier.BinaryArray, ranvier.CSR
    monkeypatch.setattr(ranvier, "BinaryArray", lambda x: wrap(jax.numpy.roll(x, 1, -1)))
    monkeypatch.setattr(ranvier, "CSR", lambda a, shape: make((np.flip(a[0]), *a[1:]), shape=shape))
    status, report = bench(" ".join(MODULES))
    assert status == 1 and not report["records"]
    assert [entry["name"] for entry in report["failed"]] == list(MODULES)
    assert all("differs" in e["reason"] or "threshold" in e["reason"] for e in report["failed"])
