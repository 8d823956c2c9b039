"""Delays from edges, real delays and their gradients, and queues of trials and of quantities."""

import functools
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ranvier as rv
from ranvier import simulation as sim

RANDOM = np.random.default_rng(0)
PRE, POST, WEIGHTS = RANDOM.integers(6, size=30), RANDOM.integers(5, size=30), RANDOM.random(30)
REAL, WHOLE = RANDOM.uniform(1, 4, 30), RANDOM.integers(1, 5, 30)
SPIKES, TARGET = RANDOM.random((12, 3, 6)) < 0.4, RANDOM.normal(size=(12, 3, 5))
LOOPS = [jax.lax.scan, rv.fused_scan]


def by_definition(weights, delays):
    """What arrives in each step and trial."""
    arriving = np.zeros((17, 3, 5))
    for i, j, weight, delay in zip(PRE, POST, weights, delays, strict=True):
        for steps, share in ((int(delay), 1 - delay % 1), (int(delay) + 1, delay % 1)):
            arriving[steps : steps + 12, :, j] += share * weight * SPIKES[:, :, i]
    return arriving[:12]


def run(scan, synapses, spikes=SPIKES, **options):
    def step(queue, spikes):
        queue, due = queue.pop()
        return queue.send(rv.BinaryArray(spikes), synapses), due

    return scan(step, sim.Queue.empty(5, 4, trials=3, **options), spikes)[1]


def from_edges(weights, delays):
    return sim.DelayedMatrix.from_edges(PRE, POST, weights, delays, shape=(6, 5), max_delay=4)


@pytest.mark.parametrize("scan", LOOPS)
@pytest.mark.parametrize("delays", [WHOLE, REAL, 1.0 * WHOLE], ids=["whole", "real", "at the ends"])
def test_delays_stay_with_their_edges(scan, delays):
    ours = run(scan, from_edges(WEIGHTS, delays))
    np.testing.assert_allclose(ours, by_definition(WEIGHTS, delays), atol=1e-5)


def test_a_column_names_the_delays_of_any_format():
    matrix = rv.CSC.from_edges(PRE, POST, WEIGHTS, shape=(6, 5), columns={"delay": WHOLE})
    ours = run(jax.lax.scan, sim.DelayedMatrix.build(matrix, "delay"))
    np.testing.assert_allclose(ours, by_definition(WEIGHTS, WHOLE), atol=1e-5)


@pytest.mark.parametrize("scan", LOOPS)
def test_the_gradient_matches_finite_differences(scan):
    def loss(weights, delays):
        return (run(scan, from_edges(weights, delays)) ** 2 * TARGET).sum()

    def exact(x):
        return (by_definition(x[:30], x[30:]) ** 2 * TARGET).sum()

    x = np.r_[WEIGHTS, REAL]
    expected = [(exact(x + dx) - exact(x - dx)) / 2e-6 for dx in 1e-6 * np.eye(60)]
    ours = jax.jit(jax.grad(loss, (0, 1)))(WEIGHTS, REAL)
    np.testing.assert_allclose(np.hstack(ours), expected, atol=1e-4)


def test_the_gradient_by_a_delayed_matrix():
    def loss(synapses):
        return (run(rv.fused_scan, synapses) * TARGET).sum()

    real, order = from_edges(WEIGHTS, REAL), np.argsort(PRE, kind="stable")
    expected = jax.grad(lambda *own: loss(from_edges(*own)), (0, 1))(WEIGHTS, REAL)
    static = sim.DelayedMatrix.build(real.matrix.with_static_structure(), real.delays, max_delay=4)
    for found in (jax.grad(loss)(static), jax.grad(loss, allow_int=True)(real)):
        np.testing.assert_allclose(
            [found.matrix.data, found.delays], np.array(expected)[:, order], atol=1e-5
        )
    found = jax.jit(jax.grad(loss, allow_int=True))(from_edges(WEIGHTS, WHOLE))
    expected = [(by_definition(one, WHOLE) * TARGET).sum() for one in np.eye(30)[order]]
    np.testing.assert_allclose(found.matrix.data, expected, atol=1e-5)


@pytest.mark.parametrize("scan", LOOPS)
@pytest.mark.parametrize("bad", [0.5, 4.5, np.nan])
def test_a_learned_delay_that_leaves_its_range_is_refused(scan, bad):
    delays = np.where(np.arange(30) == 3, bad, REAL)
    for call in (lambda f: f, jax.jit):
        with pytest.raises(Exception, match="expected 1 to 4 steps"):
            call(lambda d: run(scan, from_edges(WEIGHTS, d)))(delays).block_until_ready()


@pytest.mark.parametrize("scan", LOOPS)
def test_quantities(scan):
    u = pytest.importorskip("brainunit")
    ours = run(scan, from_edges(WEIGHTS * u.nS, REAL), unit=u.uS)
    np.testing.assert_allclose(ours / u.nS, by_definition(WEIGHTS, REAL), atol=1e-5)
    queue = sim.Queue.empty(2, 1, trials=3, unit=u.mV)
    due = queue.add(1 * u.volt, 1).add(np.ones((3, 2)) * u.mV, 1).pop()[1]
    np.testing.assert_allclose(due / u.mV, np.full((3, 2), 1001))
    with pytest.raises(u.UnitMismatchError):
        queue.add(1.0, 1)
    with pytest.raises(TypeError, match=r"give Queue\.empty that unit"):
        sim.Queue.empty(2, 1).add(1 * u.mV, 1)


def test_packed_trials_and_traced_whole_delays():
    send = jax.jit(
        lambda x, delays: sim.Queue.empty(5, 9, trials=3).send(x, from_edges(1, delays)).ring
    )
    np.testing.assert_array_equal(
        send(rv.BinaryArray(SPIKES[0]).bitpack(), WHOLE), send(SPIKES[0], WHOLE)
    )
    with pytest.raises(Exception, match="expected 1 to 4 steps"):
        send(SPIKES[0], WHOLE + 2).block_until_ready()


def test_a_stack_of_queues_keeps_each_head():
    ahead = sim.Queue.empty((), 3).pop()[0]
    stack = jax.tree.map(lambda *x: jnp.stack(x), sim.Queue.empty((), 3), ahead)
    assert stack.add(jnp.array([5.0, 7.0]), 1).pop()[1].tolist() == [5, 7]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            functools.partial(sim.DelayedMatrix.from_edges, PRE, POST, 1, REAL),
            "to_steps.*max_delay",
        ),
        (lambda: sim.Queue.empty(3, 2, trials=3).add(np.ones(3), 1), r"expected \(3, 3\)"),
        (lambda: from_edges(1, WHOLE[1:]), "'delays' has shape"),
        (lambda: from_edges(1, WHOLE + 1), "is 5; expected 1 to 4"),
        (lambda: run(jax.lax.scan, from_edges(1, WHOLE), SPIKES[:, :2]), "3 trials got"),
        (lambda: sim.Queue.empty((3, 5), 4).send(SPIKES[0], from_edges(1, 1)), "trials=..."),
    ],
)
def test_refusals(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.slow
def test_the_example_needs_its_delays():
    train = runpy.run_path(Path(__file__).parents[3] / "examples/learned_delays.py")["train"]
    assert train(delay_rate=0.0) < 0.56 and train(delay_rate=10.0) > 0.95
