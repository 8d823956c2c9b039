"""Each neuron and synapse of `ranvier.models` against Brian2, in float64, on fixed input.

Brian2's refractory period includes the step of the spike, so it is given one step more.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ranvier as rv
from ranvier import models

brian2 = pytest.importorskip("brian2")

DT, STEPS, N = 0.1, 600, 4
RANDOM = np.random.default_rng(0)
NOISE, KICKS = RANDOM.random((STEPS, N)), 1.0 * (RANDOM.random((STEPS, N)) < 0.03)
OTHER_KICKS = 1.0 * (RANDOM.random((STEPS, N)) < 0.04)


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64():
        yield


def run_brian(*objects):
    brian2.prefs.codegen.target = "numpy"
    brian2.defaultclock.dt = DT * brian2.ms
    arrays = {"noise": NOISE, "kick": KICKS, "other": OTHER_KICKS}
    namespace = {name: brian2.TimedArray(x, DT * brian2.ms) for name, x in arrays.items()}
    brian2.Network(*objects).run(STEPS * DT * brian2.ms, namespace=namespace)


def in_brian(model, start=None, before=None, after=None, **options):
    """Each variable at the end of each step, and the spikes. `before` and `after` the equations."""
    model += "\nI = noise(t, i) : 1 (constant over dt)"
    cells = brian2.NeuronGroup(N, model, **{"method": "exact"} | options)
    cells.set_states(start or {}, units=False)
    for code, when in [(before, "before_groups"), (after, "after_groups")]:
        if code:
            cells.run_regularly(code, when=when)
    monitors = [brian2.StateMonitor(cells, True, record=True, when="end")]
    monitors += [brian2.SpikeMonitor(cells)] if "threshold" in options else []
    run_brian(cells, *monitors)
    found = monitors[0].get_states(units=False)
    found["spikes"] = np.zeros((STEPS, N))
    for spikes in monitors[1:]:
        found["spikes"][np.rint(spikes.t_[:] * 1000 / DT).astype(int), spikes.i[:]] = 1
        assert found["spikes"].sum(0).min() >= 2
    return found


def states(part, *inputs, **start):
    def step(state, x):
        state, _ = part.step(state, *x)
        return state, state

    return jax.lax.scan(step, part.init(N, **start), inputs)[1]


def assert_agree(ours, theirs, tolerance=1e-9):
    for name, value in ours._asdict().items():
        if name != "refractory":
            np.testing.assert_allclose(value, theirs[name], atol=tolerance, err_msg=name)


@pytest.mark.parametrize("method", ["exact", "euler"])
@pytest.mark.parametrize("subtract", [False, True])
def test_lif(method, subtract):
    values = {"rest": -60, "threshold": -50, "reset": -62, "refractory": 1}
    part = models.LIF(DT, 5, **values, method=method, subtract=subtract)
    theirs = in_brian(
        "dv/dt = (-60 - v + 20 * I) / (5 * ms) : 1 (unless refractory)",
        {"v": -60},
        after="v += 25 * kick(t, i)",
        method=method,
        threshold="v > -50",
        reset="v -= 12" if subtract else "v = -62",
        refractory=1.1 * brian2.ms,
    )
    assert_agree(states(part, 20 * NOISE, 25 * KICKS), theirs)


@pytest.mark.parametrize("tau_syn", [2, 10.001])
def test_current_lif(tau_syn):
    part = models.CurrentLIF(DT, 10, (tau_syn, 4), rest=0.2, threshold=1, reset=-0.1, refractory=2)
    theirs = in_brian(
        f"""dv/dt = (0.2 - v + ge + gi + 3 * I) / (10 * ms) : 1 (unless refractory)
        dge/dt = -ge / ({tau_syn} * ms) : 1
        dgi/dt = -gi / (4 * ms) : 1""",
        {"v": 0.2},
        before="ge += kick(t, i); gi -= 0.2 * other(t, i)",
        threshold="v > 1",
        reset="v = -0.1",
        refractory=2.1 * brian2.ms,
    )
    ours = states(part, (KICKS, -0.2 * OTHER_KICKS), 3 * NOISE)
    assert_agree(ours, theirs | {"g": (theirs["ge"], theirs["gi"])}, 1e-8)


def test_adaptive_lif():
    theirs = in_brian(
        """dv/dt = (-v + 6 * I) / (5 * ms) : 1
        drise/dt = -rise / (30 * ms) : 1""",
        threshold="v > 1 + rise",
        reset="v = 0; rise += 0.3",
    )
    assert_agree(states(models.AdaptiveLIF(DT, 5, 30, 0.3), 6 * NOISE), theirs)


def test_leaky_readout():
    theirs = in_brian("dv/dt = (I - v) / (3 * ms) : 1", after="v += kick(t, i)")
    np.testing.assert_allclose(states(models.LeakyReadout(DT, 3), NOISE, KICKS), theirs["v"])


def test_izhikevich():
    theirs = in_brian(
        """dv/dt = (0.04 * v**2 + 5 * v + 140 - u + 40 * I) / ms : 1
        du/dt = 0.02 * (0.2 * v - u) / ms : 1""",
        {"v": -65, "u": -13},
        after="v += 2 * kick(t, i)",
        method="euler",
        threshold="v > 30",
        reset="v = -65; u += 8",
    )
    assert_agree(states(models.Izhikevich(DT), 40 * NOISE, 2 * KICKS), theirs, 1e-7)


def test_adex():
    theirs = in_brian(
        """dv/dt = (30 * (-70.6 - v + 2 * exp((v + 50.4) / 2)) - w + 3000 * I) / (281 * ms)
            : 1 (unless refractory)
        dw/dt = (4 * (v + 70.6) - w) / (144 * ms) : 1""",
        {"v": -70.6},
        method="euler",
        threshold="v > 0",
        reset="v = -70.6; w += 80.5",
        refractory=2.1 * brian2.ms,
    )
    assert_agree(states(models.AdEx(DT, refractory=2), 3000 * NOISE), theirs, 1e-6)


RATES = {
    "squid": [
        ("0.1 * (v + 40) / (1 - exp(-(v + 40) / 10))", "4 * exp(-(v + 65) / 18)"),
        ("0.07 * exp(-(v + 65) / 20)", "1 / (1 + exp(-(v + 35) / 10))"),
        ("0.01 * (v + 55) / (1 - exp(-(v + 55) / 10))", "0.125 * exp(-(v + 65) / 80)"),
    ],
    "traub": [
        ("0.32 * (v + 50) / (1 - exp(-(v + 50) / 4))", "0.28 * (v + 23) / (exp((v + 23) / 5) - 1)"),
        ("0.128 * exp(-(v + 46) / 18)", "4 / (1 + exp(-(v + 23) / 5))"),
        ("0.032 * (v + 48) / (1 - exp(-(v + 48) / 5))", "0.5 * exp(-(v + 53) / 40)"),
    ],
}


@pytest.mark.parametrize("kinetics", RATES)
def test_hodgkin_huxley(kinetics):
    part = models.HodgkinHuxley(DT, kinetics=kinetics)
    model = """dv/dt = (0.3 * (-54.387 - v) + 120 * m**3 * h * (50 - v) + 36 * n**4 * (-77 - v)
        + 0.4 * I * (0 - v)) / ms : 1"""
    for x, (alpha, beta) in zip("mhn", RATES[kinetics], strict=True):
        model += f"\nd{x}/dt = (({alpha}) * (1 - {x}) - ({beta}) * {x}) / ms : 1"
    start = {name: np.asarray(getattr(part.init(N), name)) for name in "vmhn"}
    options = {"method": "exponential_euler", "threshold": "v > -20", "refractory": "v > -20"}

    def step(state, g):
        state, _ = part.step(state, g * (0 - state.v), conductance=g)
        return state, state

    ours = jax.lax.scan(step, part.init(N), 0.4 * NOISE)[1]
    assert_agree(ours, in_brian(model, start, **options), 1e-6)


@pytest.mark.parametrize("reversal", [None, 0, -80])
def test_exponential_and_alpha(reversal):
    theirs = in_brian(
        """dx/dt = -x / (2 * ms) : 1
        dg/dt = (exp(1) * x - g) / (2 * ms) : 1""",
        after="x += kick(t, i)",
    )
    drive = 1 if reversal is None else reversal - NOISE
    for part, name in [(models.Exponential, "x"), (models.Alpha, "g")]:
        step = part(DT, 2, reversal).step
        _, ours = jax.lax.scan(lambda s, x: step(s, *x), part(DT, 2).init(N), (KICKS, NOISE))  # noqa: B023
        np.testing.assert_allclose(ours, theirs[name] * drive, atol=1e-9)


def synapses_in_brian(model, weights, **pathways):
    """All to all. The weights after the run, and what each neuron got in each step."""
    pre = brian2.NeuronGroup(N, "", threshold="kick(t, i) > 0")
    post = brian2.NeuronGroup(N, "got : 1", threshold="other(t, i) > 0")
    synapses = brian2.Synapses(pre, post, "w : 1\n" + model, **pathways)
    synapses.connect()
    synapses.w = weights.ravel()
    monitor = brian2.StateMonitor(post, "got", record=True, when="end")
    run_brian(pre, post, synapses, monitor)
    return synapses.w[:], np.diff(monitor.got[:].T, axis=0, prepend=0)


def lazy(**taus):
    return "".join(f"d{x}/dt = -{x} / ({tau} * ms) : 1 (event-driven)\n" for x, tau in taus.items())


WEIGHTS = 0.2 + 0.6 * RANDOM.random((N, N))


@pytest.mark.parametrize("tau_fac", [None, 7])
def test_tsodyks_markram(tau_fac):
    part = models.TsodyksMarkram(DT, 0.3, 10, tau_fac)
    released = jax.lax.scan(part.step, part.init(N), KICKS > 0)[1]
    on_pre = f"u = {'u + 0.3 * (1 - u)' if tau_fac else 0.3}; r = u * (1 - y); y += r"
    _, theirs = synapses_in_brian(lazy(u=7, y=10), WEIGHTS, on_pre=on_pre + "; got_post += w * r")
    np.testing.assert_allclose(rv.WeightedArray(released) @ rv.Dense(WEIGHTS), theirs, atol=1e-9)


@pytest.mark.parametrize("triplets", [0, 0.03])
def test_stdp(triplets):
    matrix, values = rv.CSR.fromdense(jnp.asarray(WEIGHTS)), {"w_min": 0.1, "w_max": 0.9}
    values |= {"potentiation": 0.06, "depression": 0.05, "tau_pre": 5, "tau_post": 7}
    part = models.PairSTDP(DT, matrix, **values)
    if triplets:
        values |= {"triplet_potentiation": triplets, "triplet_depression": triplets / 2}
        part = models.TripletSTDP(DT, matrix, **values, tau_pre_slow=11, tau_post_slow=13)
    state, got = jax.lax.scan(part.step, part.init(), (KICKS, OTHER_KICKS))
    weights, theirs = synapses_in_brian(
        lazy(x=5, y=7, x2=11, y2=13),
        WEIGHTS,
        on_pre=f"""got_post += w; w = clip(w - y * (0.05 + {triplets / 2} * x2), 0.1, 0.9)
        x += 1; x2 += 1""",
        on_post=f"w = clip(w + x * (0.06 + {triplets} * y2), 0.1, 0.9); y += 1; y2 += 1",
    )
    np.testing.assert_allclose(state.weights, weights, atol=1e-9)
    np.testing.assert_allclose(got, theirs, atol=1e-9)
