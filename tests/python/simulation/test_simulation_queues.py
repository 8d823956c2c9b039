"""Delays, against a table of all future steps."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fused_plans import costs
from simulation_support import both_loops, noisy_network

import ranvier
from ranvier import simulation as sim

RANDOM = np.random.default_rng(0)
SPIKES = RANDOM.random((2, 40, 33)) < 0.2


def eighths(shape):
    return RANDOM.integers(-8, 9, shape).astype(np.float32) / 8


MATRICES = (
    ranvier.random.fixed_total((33, 20), 300, seed=0, weight=eighths, repeats=True),
    ranvier.random.fixed_fan_out((33, 20), 4, seed=0, weight=np.float32(0.5)),
)
DELAYS = RANDOM.integers(1, 8, 300), RANDOM.integers(1, 8, (33, 4))


def arrivals(spikes, matrix, delays):
    entries, future = matrix.tocoo(), np.zeros((len(spikes) + 8, 20))
    for step, active in enumerate(spikes):
        weights = np.asarray(entries.data) * active[entries.row]
        np.add.at(future, (step + np.ravel(delays), np.asarray(entries.col)), weights)
    return future[: len(spikes)]


@pytest.mark.parametrize(
    "x64",
    [
        False,
        pytest.param(True, marks=pytest.mark.slow),
        pytest.param(False, marks=pytest.mark.gpu, id="gpu"),
    ],
)
@both_loops
def test_everything_arrives_on_time(scan, x64):
    synapses = list(map(sim.DelayedMatrix.build, MATRICES, DELAYS))

    def trial(xs, delay):
        def step(queues, spikes):
            (dendrites, due), (axons, arrived) = (queue.pop() for queue in queues)
            dendrites = dendrites.send(spikes, synapses[0]).send(spikes, synapses[1])
            dendrites = dendrites.add(ranvier.BinaryArray(spikes) @ MATRICES[0], 7)
            return (dendrites, axons.add(spikes, 1).add(spikes, delay)), (due, arrived)

        return scan(step, (sim.Queue.empty(20, 7), sim.Queue.empty(33, 3, bool)), xs)

    with jax.enable_x64(x64):
        (_, axons), (due, arrived) = jax.vmap(trial)(SPIKES, np.array([3, 1], np.int8))
    for k, spikes in enumerate(SPIKES):
        parts = map(arrivals, [spikes] * 3, [*MATRICES, MATRICES[0]], [*DELAYS, 7])
        np.testing.assert_array_equal(due[k], sum(parts))
    before = np.pad(SPIKES, [(0, 0), (3, 0), (0, 0)])
    np.testing.assert_array_equal(arrived[0], before[0, 2:-1] | before[0, :-3])
    np.testing.assert_array_equal(arrived[1], before[1, 2:-1])
    assert not axons.overflowed.any()


def test_long_delays_and_gradients():
    def total(data):
        synapses = sim.DelayedMatrix.build(MATRICES[0].with_data(data), DELAYS[0] * 50)

        def step(queue, _):
            return queue.send(SPIKES[0, 0], synapses).pop()

        return jax.lax.scan(step, sim.Queue.empty(20, 350), length=300)[1].sum()

    deliveries = np.maximum(301 - DELAYS[0] * 50, 0) * SPIKES[0, 0][MATRICES[0].tocoo().row]
    np.testing.assert_array_equal(jax.jit(jax.grad(total))(MATRICES[0].data), deliveries)


def test_rings_are_never_copied():
    step, state = noisy_network(300)
    assert costs(step, state)["copies"] == 0
    program = jax.jit(lambda state: jax.lax.scan(step, state, length=9), donate_argnums=0)
    text = program.lower(state).compile().as_text()
    assert "f32[8,300]" in text and not re.findall(r"\[(?:8|15),300\]\S* copy\(", text)


def delayed(delays):
    return sim.DelayedMatrix.build(MATRICES[0], delays)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda q: q.add(1.0, sim.to_steps(0, 0.1)), "delay is 0"),
        (lambda q: q.add(1.0, sim.to_steps(0.55, 0.1)), "delay is 6.*longer max_delay"),
        (lambda q: q.add(1.0, 2**32 + 1), "delay is 4294967297"),
        (lambda q: q.add(1.0, 0.25), "must hold integers"),
        (lambda q: q.add(jnp.ones(19), 1), r"shape \(19,\)"),
        (lambda q: sim.Queue.empty(20, 5, bool).add(0.5, 1), "cannot hold"),
        (lambda q: jax.jit(q.send)(SPIKES[0, 0], delayed(6)), "longest delay is 6"),
        (lambda q: q.send(SPIKES[0, 0, :5], delayed(2)), r"spikes has shape \(5,\)"),
        (lambda q: sim.Queue.empty(10, 10).send(SPIKES[0, 0], delayed(2)), "ring has shape"),
        (lambda q: q.send(SPIKES[0, 0], MATRICES[0]), "DelayedMatrix.build"),
        (lambda q: delayed(np.arange(300)), r"delays\[0\] is 0"),
        (lambda q: delayed(2**32 + 1), "is 4294967297"),
        (lambda q: delayed(np.ones(299, int)), r"shape \(299,\)"),
        (lambda q: jax.jit(delayed)(1), "traced"),
        (lambda q: sim.DelayedMatrix.build(MATRICES[0].tocsc(), 1), "tocsr"),
        (lambda q: sim.Queue.empty(20, 0), "max_delay is 0"),
        (lambda q: sim.Queue.empty(10**6, 10**4), r"limit is 2\*\*31"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(sim.Queue.empty(20, 5))


def test_the_unit_of_graded_events_is_not_dropped():
    u = pytest.importorskip("brainunit")
    events = ranvier.WeightedArray(SPIKES[0, 0].astype(np.float32) * u.mV)
    with pytest.raises(u.UnitMismatchError):
        sim.Queue.empty(20, 5).send(events, delayed(2))
