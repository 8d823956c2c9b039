"""The reference networks: their rates, their two loops, and COBAHH against float64 NumPy."""

import hashlib
import json
import subprocess
import sys

import jax
import numpy as np
import pytest

import ranvier
from ranvier._cli import demo, main
from ranvier.models._networks import brunel, cobahh, microcircuit

slow, gpu = pytest.mark.slow, pytest.mark.gpu


def report(capsys, words):
    assert main(["demo", *words.split(), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["fused"] == ("--no-fuse" not in words)
    return found


@pytest.mark.parametrize(
    ("words", "hz"),
    [
        ("cuba", 5.65),
        ("brunel --warmup=50 --ms=150", 37.7),
        pytest.param("cuba --no-fuse", 5.65, marks=slow),
        pytest.param("brunel --ms=500 --g=6 --eta=4", 59.3, marks=slow),
        pytest.param("cuba --seed=1", 5.65, marks=gpu),
        pytest.param("brunel --seed=1", 37.7, marks=gpu),
    ],
)
def test_rates(words, hz, capsys):
    assert report(capsys, words)["rate_hz"] == pytest.approx(hz, rel=0.1)


@pytest.mark.parametrize(
    "words",
    [pytest.param("--warmup=200 --ms=500", marks=slow), pytest.param("--ms=2000", marks=gpu)],
)
def test_the_full_microcircuit(words):
    script = "import ranvier._cli as c, resource as r; c.main(); print(r.getrusage(0).ru_maxrss)"
    command = [sys.executable, "-c", script, "demo", "microcircuit", "--json", *words.split()]
    found, kilobytes = map(json.loads, subprocess.check_output(command).splitlines())
    assert found["fused"] and (kilobytes * 1024 < 6e9 or found["device"] != "cpu")
    assert (found["neurons"], round(found["synapses"], -4)) == (77_169, 298_880_000)
    reference = [0.903, 2.965, 4.414, 5.876, 7.569, 8.633, 1.105, 7.829]
    np.testing.assert_allclose(list(found["population_rates_hz"].values()), reference, rtol=0.15)


def test_times_are_rounded_by_the_one_rule(capsys):
    assert report(capsys, "coba --scale=0.01 --ms=0.25 --warmup=0.01 --no-fuse")["steps"] == 3


def build(name, scale):
    return demo.NETWORKS[name].network(scale=scale, seed=0)


def spikes_of(network, steps, scan=ranvier.fused_scan):
    return np.asarray(scan(network.advance, network.start(), length=steps)[1])


@pytest.mark.parametrize(
    ("name", "scale"),
    [
        ("microcircuit", 0.05),
        *(pytest.param(name, 0.2, marks=slow) for name in ("cuba", "cobahh", "brunel")),
    ],
)
def test_both_loops_agree_exactly_at_first_and_then_in_rate(name, scale):
    network = build(name, scale)
    fused, scanned = (spikes_of(network, 2000, scan) for scan in (ranvier.fused_scan, jax.lax.scan))
    assert fused[:300].sum() > 20
    np.testing.assert_array_equal(fused[:300], scanned[:300])
    assert fused[500:].mean() == pytest.approx(scanned[500:].mean(), rel=0.15)


def test_the_microcircuit_is_wired_as_published():
    sizes = np.rint(microcircuit.SIZES * 0.05).astype(int)
    synapses = microcircuit.connect(sizes, 0.05, seed=0)
    arrays = synapses.matrix.indices, synapses.matrix.data, synapses.delays
    digests = [hashlib.sha256(np.asarray(x).tobytes()).hexdigest()[:6] for x in arrays]
    assert digests == ["796aea", "5b712f", "4eaee0"], "the seed's network has changed"
    entries, population = synapses.matrix.tocoo(), np.arange(8).repeat(sizes)
    pair = population[entries.col] * 8 + population[entries.row]
    counts = np.bincount(pair, minlength=64)
    np.testing.assert_allclose(counts, microcircuit.SYNAPSES.ravel() * 0.05**2, rtol=0.01, atol=1)
    picoamperes = np.asarray(entries.data) * 25 * 0.05**0.5
    for index, mean, delay in [(0, 87.81, 15.4), (2, 175.62, 15.4), (1, -351.24, 7.8)]:
        own = picoamperes[pair == index]
        assert (own.mean(), own.std()) == pytest.approx((mean, abs(mean) / 10), rel=0.02)
        assert np.asarray(synapses.delays)[pair == index].mean() == pytest.approx(delay, rel=0.02)


def targets_of(matrices):
    return [
        t for w in matrices for t in np.split(np.asarray(w.indices), np.asarray(w.indptr)[1:-1])
    ]


def hodgkin_huxley(network, steps):
    """Written from the model's definition, as each variable's relaxation to its steady value."""
    v, ge, gi, m, h, n = (np.asarray(x, np.float64) for x in network.state[:6])
    targets = targets_of(network.params)
    last, raster = np.full(len(v), -100), np.zeros((steps, len(v)), bool)

    def relax(x, a, b):
        return a / b + (x - a / b) * np.exp(-0.1 * b)

    def f(x, k):
        return x / np.expm1(x / k)

    for step in range(steps):
        u, na, k = v + 63, 2e4 * m * m * m * h, 6e3 * (n * n) ** 2
        v = relax(v, (-600 - 80 * gi + 50 * na - 90 * k) / 200, (10 + ge + gi + na + k) / 200)
        m = relax(m, a := 0.32 * f(13 - u, 4), a + 0.28 * f(u - 40, 5))
        h = relax(h, a := 0.128 * np.exp((17 - u) / 18), a + 4 / (1 + np.exp((40 - u) / 5)))
        n = relax(n, a := 0.032 * f(15 - u, 5), a + 0.5 * np.exp((10 - u) / 40))
        ge, gi = ge * np.exp(-0.02), gi * np.exp(-0.01)
        for neuron in np.flatnonzero((v > -20) & (step - last >= 30)):
            last[neuron], raster[step, neuron] = step, True
            g, weight = (ge, 6) if neuron < 0.8 * len(v) else (gi, 67)
            g[targets[neuron]] += weight
    return raster


@pytest.mark.parametrize(("scale", "steps"), [(0.2, 100), pytest.param(1, 10_000, marks=slow)])
def test_cobahh_against_numpy(scale, steps):
    network = cobahh.network(scale=scale, seed=0)
    ours, expected = spikes_of(network, steps), hodgkin_huxley(network, steps)
    assert expected[:50].sum() > 20
    np.testing.assert_array_equal(ours[:50], expected[:50])
    assert ours.mean() == pytest.approx(expected.mean(), rel=0.1)


@slow
def test_brunel_s_slow_bursts_against_numpy():
    """Mean-field theory, which gives 6.5 Hz, does not hold here."""
    network = brunel.network(scale=1, seed=2, g=4.5, eta=0.9)
    targets, random = targets_of(network.params[0]), np.random.default_rng(0)
    v, waiting, raster = np.zeros(12_500), np.zeros(12_500, int), [[]] * 15
    for _ in range(15_000):
        jumps = 0.1 * random.poisson(0.9, 12_500)
        for neuron in raster[-15]:
            jumps[targets[neuron]] += 0.1 if neuron < 10_000 else -0.45
        v, waiting = np.where(waiting > 0, v, v * np.exp(-0.005) + jumps), waiting - 1
        raster.append(np.flatnonzero(v >= 20))
        v[raster[-1]], waiting[raster[-1]] = 10, 20
    assert spikes_of(network, 15_000).sum() == pytest.approx(sum(map(len, raster)), rel=0.1)
