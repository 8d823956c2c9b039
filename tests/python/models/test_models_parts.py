"""What all the parts of `ranvier.models` promise: any loop, trials, gradients and refusals."""

import dataclasses
import math

import brainunit as u
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ranvier as rv
from ranvier import models

DT, STEPS, TRIALS, N = 0.1, 200, 2, 5
RANDOM = np.random.default_rng(0)
NOISE = RANDOM.random((STEPS, TRIALS, N), np.float32)
SPIKES = NOISE < 0.1, NOISE > 0.85
W = rv.random.fixed_fan_out((N, N), 3, seed=0, weight=0.5)
# Each part, and an input for it.
CASES = {
    "lif": (models.LIF(DT, np.linspace(2, 4, N), refractory=0.5), 5 * NOISE),
    "boolean": (models.LIF(DT, 3, subtract=True, surrogate=None), 5 * NOISE),
    "current": (models.CurrentLIF(DT, 5, 5, refractory=np.arange(N) * DT), 0.2 * NOISE),
    "adaptive": (models.AdaptiveLIF(DT, 3, 20, 0.2, surrogate=models.Arctan()), 5 * NOISE),
    "readout": (models.LeakyReadout(DT, 3), NOISE),
    "izhikevich": (models.Izhikevich(DT), 40 * NOISE),
    "adex": (models.AdEx(DT), 4000 * NOISE),
    "squid": (models.HodgkinHuxley(DT), 30 * NOISE),
    "exponential": (models.Exponential(DT, 2), NOISE),
    "alpha": (models.Alpha(DT, 2), NOISE),
    "release": (models.TsodyksMarkram(DT, 0.2, 5, 3), SPIKES[0]),
    "pair": (models.PairSTDP(DT, W, 0.002, 0.001, w_max=1), SPIKES),
    "triplet": (models.TripletSTDP(DT, rv.Dense(W.todense()), w_max=2), SPIKES),
}
SURROGATES = {
    models.Triangle: lambda x: np.maximum(0, 1 - abs(x)),
    models.Boxcar: lambda x: abs(x) < 1,
    models.FastSigmoid: lambda x: (1 + abs(x)) ** -2.0,
    models.Arctan: lambda x: 1 / (1 + x * x),
}


def start(part, trials=None):
    if isinstance(part, models.PairSTDP | models.TripletSTDP):
        return part.init(trials=trials)
    return part.init(N if trials is None else (trials, N))


def run_all(scan, parts, inputs, trials):
    def step(states, xs):
        results = {name: parts[name].step(states[name], xs[name]) for name in parts}
        return tuple({name: result[k] for name, result in results.items()} for k in (0, 1))

    return scan(step, {name: start(part, trials) for name, part in parts.items()}, inputs)[1]


def test_a_fused_batch_of_traced_parts_is_each_trial_in_scan():
    parts, inputs = ({name: case[k] for name, case in CASES.items()} for k in (0, 1))
    batch = jax.jit(lambda parts: run_all(rv.fused_scan, parts, inputs, TRIALS))(parts)
    last = run_all(jax.lax.scan, parts, jax.tree.map(lambda x: x[:, -1], inputs), None)
    for name in CASES:
        assert np.ptp(1.0 * last[name]) > 0, name
        np.testing.assert_allclose(batch[name][:, -1], last[name], 1e-4, 1e-6, err_msg=name)


def test_closed_forms():
    def answer(part, x):
        return jax.lax.scan(part.step, part.init(()), x)[1]

    t, once, steady = np.arange(STEPS) * DT, jnp.eye(1, STEPS)[0], jnp.ones(STEPS)
    np.testing.assert_allclose(answer(models.Exponential(DT, 4), once), np.exp(-t / 4), 1e-4)
    np.testing.assert_allclose(answer(models.Alpha(DT, 4), once), t / 4 * np.exp(1 - t / 4), 1e-4)
    rise = answer(models.LeakyReadout(DT, 4), steady)
    np.testing.assert_allclose(rise, -np.expm1(-(t + DT) / 4), 1e-4)
    spikes = np.flatnonzero(answer(models.LIF(DT, 4, refractory=1), 2 * steady))
    assert set(np.diff(spikes)) == {math.ceil(4 * math.log(2) / DT) + 10}


def test_a_long_time_constant_is_kept_in_float32():
    part = models.LeakyReadout(0.01, 100)
    last, _ = jax.lax.scan(lambda v, _: part.step(v), part.init(1) + 1, length=10_000)
    np.testing.assert_allclose(last, math.exp(-1), 1e-5)


@pytest.mark.parametrize("part", [models.LeakyReadout(DT, 5), models.Exponential(DT, 5)])
def test_a_numpy_state_without_input_gives_a_jax_array(part):
    state, _ = part.step(np.ones(3))
    assert isinstance(state, jax.Array) and state.dtype == np.float32


def test_an_exact_translation_of_a_reset_that_comes_a_step_later():
    beta, v, fired, expected = 0.9, 0, 0, []
    for x in NOISE.astype(float):
        v = beta * v + x - fired
        expected.append(fired := v > 1)
    part = models.LIF(1, -1 / math.log(beta), reset=1 - 1 / beta, subtract=True)
    _, spikes = jax.lax.scan(lambda s, x: part.step(s, jump=x), part.init((TRIALS, N)), NOISE)
    np.testing.assert_array_equal(spikes, expected)


def test_a_count_is_one_spike():
    part = CASES["release"][0]
    np.testing.assert_allclose(part.step(part.init(3), jnp.array([0, 1, 2]))[1], [0, 0.2, 0.2])


@pytest.mark.parametrize("package", ["brian2", "quantities"])
def test_another_librarys_quantity_is_refused(package):
    dt = 0.1 * pytest.importorskip(package).ms
    recording = rv.simulation.record(SPIKES[0][:, 0])
    for call in (models.AdEx, recording.rates, lambda dt: rv.simulation.to_steps(1, dt)):
        with pytest.raises(TypeError, match=f"{package} would lose its unit"):
            call(dt)


@pytest.mark.parametrize("name", ["readout", "alpha", "release", "squid", "pair"])
def test_gradients_by_parameters_match_differences(name):
    part, xs = CASES[name]
    field = {"release": "tau_fac", "squid": "g_k", "pair": "tau_pre"}.get(name, "tau")

    @jax.jit
    def loss(value):
        own = dataclasses.replace(part, **{field: value})
        first = jax.tree.map(lambda x: x.astype(float), start(own))
        state, _ = jax.lax.scan(own.step, first, jax.tree.map(lambda x: x[:50, 0], xs))
        return jax.tree.leaves(state)[0].sum()

    with jax.enable_x64():
        at = getattr(part, field)
        expected = (loss(at + 1e-5) - loss(at - 1e-5)) / 2e-5
        assert abs(expected) > 1e-6
        np.testing.assert_allclose(jax.grad(loss)(at), expected, 1e-4)


@pytest.mark.parametrize("kind", SURROGATES)
def test_a_surrogate_is_a_step_with_its_bump(kind):
    x = np.linspace(-2, 2, 21, dtype=np.float32)
    value, slope = jax.jvp(kind(width=0.7, height=0.4), (x,), (np.ones_like(x),))
    np.testing.assert_array_equal(value, x > 0)
    np.testing.assert_allclose(slope, 0.4 * SURROGATES[kind](x / 0.7), 1e-5, 1e-7)


def test_an_optimiser_learns_a_neurons_parameters_in_a_fused_loop():
    def error(part):
        spikes = rv.fused_scan(part.step, part.init((TRIALS, N)), 5 * NOISE)[1]
        return (spikes.sum(0).mean() - 20) ** 2

    part, optimiser = models.LIF(DT, 3, refractory=0.2), optax.adam(0.01)
    state, step, errors = optimiser.init(part), jax.jit(jax.value_and_grad(error)), []
    for _ in range(40):
        value, gradient = step(part)
        change, state = optimiser.update(gradient, state)
        part, errors = optax.apply_updates(part, change), [*errors, value]
    assert errors[-1] < errors[0] / 10 and part.tau < 3 and part.refractory == np.float32(0.2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: models.LIF(0, 10), "LIF: dt is 0.0"),
        (lambda: models.Izhikevich(math.nan), "Izhikevich: dt is nan"),
        (lambda: models.LIF(DT, [1, -2]), "LIF: tau is -2"),
        (lambda: models.LIF(DT, 10 * u.ms), "LIF: tau is in ms"),
        (lambda: models.LIF(DT, "ten"), "LIF: tau is 'ten'"),
        (lambda: models.LIF(DT, 10, threshold=-50), "LIF: threshold - reset is -50"),
        (lambda: models.LIF(DT, 10, refractory=0.01), "LIF: refractory is 0.01"),
        (lambda: models.LIF(DT, 10, method="rk4"), "LIF: method is 'rk4'"),
        (lambda: models.LIF(DT, 10, surrogate=models.Boxcar), "LIF: surrogate is"),
        (lambda: models.LIF(DT, 10, surrogate=jax.nn.sigmoid), "LIF: surrogate gives"),
        (lambda: models.LIF(DT, 10, rest=-65), "LIF: threshold is needed"),
        (lambda: models.LIF(DT, 10, reset=math.nan), "LIF: reset is nan"),
        (lambda: models.LIF(DT, [1, 2]).init(3), r"LIF: tau has the shape \(2,\)"),
        (lambda: models.LIF(DT, 10).init(3, dtype=jnp.bfloat16), "LIF: dtype is bfloat16"),
        (lambda: (p := models.AdEx(DT)).step(p.init(1), 2 * u.pA), "AdEx: current is in pA"),
        (lambda: models.CurrentLIF(DT, 10, (1, 0)), "CurrentLIF: tau_syn is 0"),
        (lambda: models.AdaptiveLIF(DT, 10, math.nan, 1), "AdaptiveLIF: tau_adapt is nan"),
        (lambda: models.AdEx(DT, tau_w=0), "AdEx: tau_w is 0"),
        (lambda: models.HodgkinHuxley(DT, kinetics="cat"), "kinetics is 'cat'"),
        (lambda: models.Alpha(DT, 0), "Alpha: tau is 0"),
        (lambda: models.Alpha(DT, 1, 0).current(1.0), "Alpha: a conductance needs"),
        (lambda: models.TsodyksMarkram(DT, 2, 1), "TsodyksMarkram: use is 2"),
        (lambda: models.TripletSTDP(DT, W, tau_post_slow=0), "TripletSTDP: tau_post_slow is 0"),
        (lambda: models.PairSTDP(DT, W, 1, 1, w_max=0.1), "PairSTDP: a weight is 0.5"),
        (lambda: models.PairSTDP(DT, np.eye(2), 1, 1), "PairSTDP: synapses is ndarray"),
        (lambda: models.Triangle(width=0), "Triangle: width is 0"),
    ],
)
def test_a_bad_parameter_is_refused_by_name(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.parametrize("scan", [jax.lax.scan, rv.fused_scan])
def test_a_time_constant_that_learning_made_negative_is_refused(scan):
    part = jax.tree.map(jnp.negative, models.LeakyReadout(DT, 3))
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="LeakyReadout: tau is -3"):
        jax.jit(lambda p: scan(p.step, p.init(N), NOISE[:, 0])[1])(part).block_until_ready()


def test_parts_and_states_are_immutable_and_can_be_saved(tmp_path):
    stored = {name: (part, start(part)) for name, (part, _) in CASES.items()}
    rv.save(tmp_path / "parts.npz", stored)
    loaded = rv.load(tmp_path / "parts.npz")
    assert jax.tree.structure(loaded) == jax.tree.structure(stored)
    assert jax.tree.all(jax.tree.map(np.array_equal, loaded, stored))
    with pytest.raises(dataclasses.FrozenInstanceError):
        CASES["lif"][0].tau = 1


def count(part, xs):
    return rv.fused_scan(part.step, part.init(xs.shape[1:]), xs)[1].sum()


def by_tau():
    return jax.grad(lambda tau: count(models.LIF(DT, tau), 5 * NOISE))(jnp.full(N, 3.0))


@pytest.mark.slow
def test_equinox_learns_the_parameters_that_are_arrays():
    eqx = pytest.importorskip("equinox")

    class Layer(eqx.Module):
        cells: models.LIF

    layer = Layer(models.LIF(DT, jnp.full(N, 3.0)))
    gradient = eqx.filter_jit(eqx.filter_grad(lambda x: count(x.cells, 5 * NOISE)))(layer)
    assert gradient.cells.threshold is None and (gradient.cells.tau < 0).all()
    np.testing.assert_allclose(gradient.cells.tau, by_tau(), 1e-5)


@pytest.mark.slow
def test_flax_learns_a_part_that_is_a_param():
    nnx = pytest.importorskip("flax.nnx")

    class Layer(nnx.Module):
        def __init__(self):
            self.fixed = models.LeakyReadout(DT, 2)
            self.cells = nnx.Param(models.LIF(DT, jnp.full(N, 3.0)))

    gradient = nnx.jit(nnx.grad(lambda x: count(x.cells.get_value(), 5 * NOISE)))(Layer())
    np.testing.assert_allclose(gradient.cells.get_value().tau, by_tau(), 1e-5)
