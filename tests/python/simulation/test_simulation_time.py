"""Clocks, the rounding rule, propagators and recordings."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import expm
from simulation_support import assert_equal, both_loops

from ranvier import simulation as sim

STARTS = [0, 23_000_000, 2**31 - 7, 2**32 - 7, 2**53 + 1, 2**63 - 50]


def stacked(clocks):
    return jax.tree.map(lambda *halves: np.stack(halves), *clocks)


@both_loops
@pytest.mark.parametrize("x64", [False, True])
def test_a_refractory_period_is_ten_steps_at_any_time(scan, x64):
    def step(state, _):
        clock, last = state
        fires = clock.since(last) >= sim.to_steps(1.0, 0.1)
        last = jax.tree.map(lambda now, then: jnp.where(fires, now, then), clock, last)
        return (clock.tick(), last), (fires, clock.phase(2**31 - 1))

    with jax.enable_x64(x64):
        clocks = stacked(map(sim.Clock.at, STARTS))
        (ends, _), (fires, phases) = jax.vmap(lambda c: scan(step, (c, c), length=35))(clocks)
    for k, start in enumerate(STARTS):
        assert np.flatnonzero(fires[k]).tolist() == [10, 20, 30]
        assert phases[k].tolist() == [(start + n) % (2**31 - 1) for n in range(35)]
        assert int(sim.Clock(ends.low[k], ends.high[k])) == start + 35


def test_differences_of_clocks_saturate():
    steps = [*STARTS, 2**31 - 1, 2**31, 2**31 + 1, 2**32]
    clocks = stacked(map(sim.Clock.at, steps))
    differences = jax.jit(jax.vmap(lambda clock: clock.since(clocks)))(clocks)
    expected = [[min(max(a - b, -(2**31)), 2**31 - 1) for b in steps] for a in steps]
    assert differences.tolist() == expected
    assert sim.Clock.at(2**40).since(2**40 + 5) == -5


def test_times_round_to_the_nearest_step_and_halves_up():
    times = [0, 0.05, 0.1, 0.14, 0.15, 0.25, 0.35, 1, 2_300_000]
    for kind in (float, np.float32):
        steps = sim.to_steps(np.array(times, kind), kind(0.1))
        assert steps.tolist() == [0, 1, 1, 1, 2, 3, 4, 10, 23_000_000]
    assert sim.to_steps(1e9, np.float32(0.1)) == 10**10
    assert type(sim.to_steps(0.25, 0.1)) is int


def test_times_may_have_units():
    u = pytest.importorskip("brainunit")
    assert sim.to_steps(0.002 * u.second, 0.1 * u.ms) == 20
    assert sim.propagators(0.1 * u.ms, 0.01 * u.second, 5 * u.ms) == sim.propagators(0.1, 10, 5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sim.to_steps([1, 0.04], 0.1), r"time\[1\] is 0.04.*Shorten dt"),
        (lambda: sim.to_steps(-0.1, 0.1), "time is -0.1"),
        (lambda: sim.to_steps(np.nan, 0.1), "time is nan"),
        (lambda: sim.to_steps(1e30, 0.1), r"time is 1e\+30"),
        (lambda: sim.to_steps(1, 0), "dt is 0"),
        (lambda: jax.jit(sim.to_steps)(1, 0.1), "traced"),
        (lambda: sim.Clock.at(-1), "step is -1"),
        (lambda: sim.Clock.at(1.5), "step is 1.5"),
        (lambda: sim.Clock.at().phase(0), "period is 0"),
        (lambda: sim.propagators(0.1, 10, [5, 0]), "tau_syn is"),
        (lambda: sim.record(np.zeros(5, bool), [0, 5]), r"neurons\[1\] is 5"),
        (lambda: sim.record(np.zeros(5, bool), [0.5]), "must hold integers"),
        (lambda: jax.jit(sim.record)(np.zeros(5, bool), np.arange(2)), "traced"),
        (lambda: sim.record(np.zeros((2, 3, 5), bool)).events(), r"recording\[trial\]"),
        (lambda: sim.record(np.zeros((2, 3, 5), bool)).counts(), "axis of the steps"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


TAUS = np.array([1e-4, 0.5, 9, 10 - 1e-3, 10 - 1e-6, 10, 10 + 1e-12, 10 + 1e-5, 11, 1e4])


def by_matrix_exponential(tau_syn):
    step = expm(0.1 * np.array([[-0.1, 0.1, 0.1], [0, -1 / tau_syn, 0], [0, 0, 0]]))
    return [*step[0], step[1, 1]]


def test_propagators_are_the_matrix_exponential():
    for tau in TAUS:
        np.testing.assert_allclose(sim.propagators(0.1, 10, tau), by_matrix_exponential(tau), 1e-12)


def test_propagators_have_smooth_derivatives():
    slopes = jax.jit(jax.vmap(jax.grad(lambda tau: sim.propagators(0.1, 10, tau).g_to_v)))(TAUS)
    ends = [[by_matrix_exponential(tau * (1 + h))[1] for tau in TAUS] for h in (-1e-3, 1e-3)]
    np.testing.assert_allclose(slopes, np.diff(ends, axis=0)[0] / (2e-3 * TAUS), rtol=1e-4)


def test_exprel():
    x = np.array([-100, -0.26, -0.24, -1e-9, 1e-20, 0.24, 0.26, 30], np.float32)
    np.testing.assert_allclose(jax.jit(sim.exprel)(x), np.expm1(x.astype(float)) / x, rtol=1e-6)
    assert jax.jit(jax.value_and_grad(sim.exprel))(0.0) == (1, 0.5)


@both_loops
def test_the_response_is_smooth_at_equal_time_constants(scan):
    def response(tau_syn):
        def step(state, _):
            f, (v, g) = sim.propagators(0.1, 10, tau_syn), state
            return (f.v_to_v * v + f.g_to_v * g, f.g_to_g * g), v

        return scan(step, (0.0, 1.0), length=300)[1]

    t = np.arange(300) * 0.1
    for v in jax.vmap(response)(TAUS[4:8]):
        np.testing.assert_allclose(v, t / 10 * np.exp(-t / 10), rtol=5e-5)


@both_loops
def test_recordings_hold_the_chosen_neurons(scan):
    spikes = np.random.default_rng(0).random((2, 50, 70)) < 0.2
    choices = [
        None,
        slice(3, None, 2),
        [69, 0, 5, 5],
        np.arange(70) % 9 < 2,
        slice(None, 50, -1),
        [],
    ]

    def step(_, x):
        return None, [sim.record(x, neurons) for neurons in choices]

    recordings = jax.vmap(lambda xs: scan(step, None, xs)[1])(spikes)
    assert recordings[0].words.shape == (2, 50, 3)
    for recording, neurons in zip(recordings, choices, strict=True):
        ids = np.arange(70)[slice(None) if neurons is None else neurons]
        assert list(recording.neurons) == ids.tolist() and len(recording[1]) == 50
        np.testing.assert_array_equal(recording.to_dense(), spikes[..., ids])
        np.testing.assert_array_equal(recording.counts(axis=1), spikes[..., ids].sum(1))
        steps, places = np.nonzero(spikes[1, 10:][:, ids])
        assert_equal(recording[1, 10:].events(start=2**40), (steps + 2**40, ids[places]))
        assert_equal(pickle.loads(pickle.dumps(recording)), recording)


def test_a_long_recording_is_read_in_blocks():
    words = np.zeros((3000, 200), np.uint32)
    words[[0, 1400, 2999], [199, 7, 0]] = 2**31, 3, 1
    recording = sim.Recording(words, range(6400))
    assert np.transpose(recording.events()).tolist() == [
        [0, 6399],
        [1400, 224],
        [1400, 225],
        [2999, 0],
    ]
    assert np.flatnonzero(recording.counts()).tolist() == [0, 224, 225, 6399]
