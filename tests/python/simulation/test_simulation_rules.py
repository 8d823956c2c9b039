"""Rules for one synapse in time: with delays, and with traces that decay lazily."""

import brainunit as u
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ranvier as rv
from ranvier import simulation as sim

RANDOM = np.random.default_rng(0)
PRE, POST, WEIGHTS = RANDOM.integers(6, size=30), RANDOM.integers(5, size=30), RANDOM.random(30)
SPIKES = RANDOM.random((12, 6)) < 0.4
LOOPS = [jax.lax.scan, rv.fused_scan]


@pytest.mark.parametrize("scan", LOOPS)
def test_the_rule_sees_a_spike_when_it_is_fired_and_the_amount_arrives_after_the_delay(scan):
    synapses = sim.DelayedMatrix.from_edges([0, 0], [0, 1], 1.0, [1, 4], shape=(1, 2))

    def step(carry, t):
        seen, queue = carry
        queue, due = queue.pop()
        seen, queue = queue.deliver_on_pre(
            lambda *_: (t, 10 * t), jnp.array([t == 2]), synapses, edge_state=seen
        )
        return (seen, queue), due

    (seen, _), due = scan(step, (jnp.zeros(2, np.int32), sim.Queue.empty(2, 4)), jnp.arange(8))
    assert seen.tolist() == [2, 2]
    assert due.T.tolist() == [[0, 0, 0, 20, 0, 0, 0, 0], [0, 0, 0, 0, 0, 0, 20, 0]]


@pytest.mark.parametrize("scan", LOOPS)
def test_real_delays_and_their_gradient_are_those_of_a_weight_that_halves(scan):
    def arrivals(by_rule, delays, weights):
        synapses = sim.DelayedMatrix.from_edges(
            PRE, POST, weights, delays, shape=(6, 5), max_delay=4
        )
        rows = np.sort(PRE)

        def step(carry, spikes):
            w, (queue, due) = carry[0], carry[1].pop()
            if by_rule:
                return queue.deliver_on_pre(
                    lambda w, *_: (w / 2, w), spikes, synapses, edge_state=w
                ), due
            now = sim.DelayedMatrix(synapses.matrix.with_data(w), synapses.delays, 4)
            return (jnp.where(spikes[rows], w / 2, w), queue.send(spikes, now)), due

        due = scan(step, (synapses.matrix.data, sim.Queue.empty(5, 4)), SPIKES)[1]
        return (due**2).sum(), due

    args = np.random.default_rng(1).uniform(1, 4, 30), WEIGHTS
    ours, theirs = (jax.grad(arrivals, (1, 2), has_aux=True)(x, *args) for x in (True, False))
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-4, atol=1e-5), ours, theirs)


def test_a_queue_takes_amounts_in_its_unit_and_refuses_others():
    synapses = sim.DelayedMatrix.from_edges([0], [0], jnp.ones(1) * u.uS, [2])
    _, queue = sim.Queue.empty(1, 2, unit=u.nS).deliver_on_pre(lambda w, *_: (w, w), [1], synapses)
    assert_allclose(queue.pop()[0].pop()[1].to_decimal(u.nS), [1000], rtol=1e-6)
    with pytest.raises(TypeError, match="empty that unit"):
        sim.Queue.empty(1, 2).deliver_on_pre(lambda w, *_: (w, w), [1], synapses)
    with pytest.raises(ValueError, match="the longest delay is 2"):
        sim.Queue.empty(1, 1).deliver_on_pre(lambda w, *_: (w, 1.0), [1], synapses)
    with pytest.raises(TypeError, match="delivers 2 arrays"):
        sim.Queue.empty(1, 2).deliver_on_pre(lambda w, *_: (w, (1.0, 2.0)), [1], synapses)
    with pytest.raises(ValueError, match=r"expected \(1,\)"):
        sim.Queue.empty(3, 2).deliver_on_pre(lambda w, *_: (w, 1.0), [1], synapses)


@pytest.mark.parametrize("start", [0, 2**32 - 5, 2**50])
def test_a_lazy_trace_equals_one_that_decays_in_every_step_however_late(start):
    matrix = rv.CSR.from_edges(PRE, POST, WEIGHTS, shape=(6, 5))

    def step(carry, spikes):
        trace, clock = carry
        trace = matrix.apply_on_pre(lambda x, *_: x.add(clock, 7.0, 1), spikes, edge_state=trace)
        return (trace, clock.tick()), trace.at(clock, 7.0)

    init = sim.LazyTrace.of(matrix.data, start), sim.Clock.at(start)
    expected = np.float64(matrix.data) * np.exp(1 / 7)
    for values, spikes in zip(rv.fused_scan(step, init, SPIKES)[1], SPIKES, strict=True):
        expected = expected * np.exp(-1 / 7) + spikes[np.sort(PRE)]
        assert_allclose(values, expected, rtol=1e-6)


def test_a_lazy_trace_takes_integers_and_quantities_and_refuses_a_bad_time_constant():
    trace = sim.LazyTrace.of(jnp.ones(2) * u.mV, 3)
    assert_allclose(jax.jit(trace.at)(5, 2.0).to_decimal(u.mV), np.exp([-1, -1]), rtol=1e-6)
    assert_array_equal(trace.add(3, 2.0, 1 * u.mV).value.to_decimal(u.mV), [2, 2])
    with pytest.raises(ValueError, match="tau is 0"):
        trace.at(5, 0)
    with pytest.raises(TypeError, match="expected steps"):
        trace.at(5, 2 * u.ms)
    with pytest.raises(TypeError, match="must hold integers"):
        trace.at(0.5, 2.0)
