"""Rules for one synapse agree with Brian2, synapse by synapse, on fixed spike trains.

Within a step, Brian2 runs `on_pre` and then `on_post`. Times are in steps, of a millisecond there.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ranvier as rv
from ranvier import simulation as sim

brian2 = pytest.importorskip("brian2")

STEPS, M, N = 400, 12, 9
RANDOM = np.random.default_rng(0)
PRE, POST = np.nonzero(RANDOM.random((M, N)) < 0.6)
WEIGHTS, DELAYS = RANDOM.random(PRE.size), RANDOM.integers(1, 6, PRE.size)
SPIKES = RANDOM.random((STEPS, M)) < 0.05, RANDOM.random((STEPS, N)) < 0.05
REWARDS = RANDOM.normal(size=STEPS) * (RANDOM.random(STEPS) < 0.1)
W = rv.CSR.from_edges(PRE, POST, WEIGHTS, shape=(M, N))
ZEROS = sim.LazyTrace.of(jnp.zeros(PRE.size))


def in_brian(model, delays=None, **pathways):
    """The synapses after the run, and what each neuron's `got` gained in each step."""
    brian2.prefs.codegen.target = "numpy"
    brian2.defaultclock.dt = ms = brian2.ms
    arrays = {"pre_fires": SPIKES[0], "post_fires": SPIKES[1], "reward": REWARDS}
    namespace = {name: brian2.TimedArray(1.0 * x, ms) for name, x in arrays.items()}
    pre = brian2.NeuronGroup(
        M, "", threshold="pre_fires(t, i) > 0", events={"rewarded": "reward(t) != 0"}
    )
    post = brian2.NeuronGroup(N, "got : 1", threshold="post_fires(t, i) > 0")
    synapses = brian2.Synapses(pre, post, "w : 1\n" + model, **pathways)
    synapses.connect(i=PRE, j=POST)
    synapses.w = WEIGHTS
    if delays is not None:
        synapses.delay = delays * ms
    monitor = brian2.StateMonitor(post, "got", record=True, when="end")
    brian2.Network(pre, post, synapses, monitor).run(STEPS * ms, namespace=namespace)
    return synapses, np.diff(monitor.got[:].T, axis=0, prepend=0)


def lazy(**taus):
    return "".join(f"d{x}/dt = -{x} / ({tau} * ms) : 1 (event-driven)\n" for x, tau in taus.items())


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=2e-6)


@pytest.mark.parametrize("scan", [jax.lax.scan, rv.fused_scan])
def test_tsodyks_markram_with_delays(scan):
    def release(edge, _, __, t):
        w, use, spent = edge
        use = use.add(t, 50.0, 0.2 * (1 - use.at(t, 50.0)))
        released = use.value * (1 - spent.at(t, 30.0))
        return (w, use, spent.add(t, 30.0, released)), w * released

    def step(carry, x):
        queue, due = carry[1].pop()
        return queue.deliver_on_pre(release, x[0], synapses, edge_state=carry[0], params=x[1]), due

    synapses = sim.DelayedMatrix.build(W, DELAYS)
    init = (W.data, ZEROS, ZEROS), sim.Queue.empty(N, 5)
    ((_, use, spent), _), due = scan(step, init, (SPIKES[0], jnp.arange(STEPS)))
    on_pre = "u += 0.2 * (1 - u); r = u * (1 - y); y += r; got_post += w * r"
    assert_close(due, in_brian(lazy(u=50, y=30), DELAYS, on_pre=on_pre)[1])
    theirs, _ = in_brian(lazy(u=50, y=30), on_pre=on_pre)
    assert_close([use.value, spent.value], [theirs.u[:], theirs.y[:]])


@pytest.mark.parametrize("scan", [jax.lax.scan, rv.fused_scan])
def test_bounded_triplet_stdp(scan):
    def on_pre(edge, _, __, t):
        w, r1, r2, o1, o2 = edge
        w = jnp.clip(w - o1.at(t, 34.0) * (0.05 + 0.02 * r2.at(t, 101.0)), 0, 1)
        return w, r1.add(t, 17.0, 1), r2.add(t, 101.0, 1), o1, o2

    def on_post(edge, _, __, t):
        w, r1, r2, o1, o2 = edge
        w = jnp.clip(w + r1.at(t, 17.0) * (0.05 + 0.04 * o2.at(t, 125.0)), 0, 1)
        return w, r1, r2, o1.add(t, 34.0, 1), o2.add(t, 125.0, 1)

    def step(state, x):
        state = W.apply_on_pre(on_pre, x[0], edge_state=state, params=x[2])
        return W.apply_on_post(on_post, x[1], edge_state=state, params=x[2]), None

    (weights, *_), _ = scan(step, (W.data, *[ZEROS] * 4), (*SPIKES, jnp.arange(STEPS)))
    theirs, _ = in_brian(
        lazy(r1=17, r2=101, o1=34, o2=125),
        on_pre="w = clip(w - o1 * (0.05 + 0.02 * r2), 0, 1); r1 += 1; r2 += 1",
        on_post="w = clip(w + r1 * (0.05 + 0.04 * o2), 0, 1); o1 += 1; o2 += 1",
    )
    assert_close(weights, theirs.w[:])
    assert {0, 1} < set(theirs.w[:])


@pytest.mark.parametrize("scan", [jax.lax.scan, rv.fused_scan])
def test_reward_modulated_stdp(scan):
    """A reward is an event of every presynaptic neuron, so other steps do not pay for it."""

    def on_pre(edge, _, __, t):
        w, c, x, y = edge
        return w, c.add(t, 80.0, -1.5 * y.at(t, 20.0)), x.add(t, 20.0, 0.1), y

    def on_post(edge, _, __, t):
        w, c, x, y = edge
        return w, c.add(t, 80.0, x.at(t, 20.0)), x, y.add(t, 20.0, 0.1)

    def step(state, x):
        pre, post, reward, t = x

        def on_reward(edge, *_):
            return jnp.clip(edge[0] + reward * edge[1].at(t, 80.0), 0, 2), *edge[1:]

        state = W.apply_on_pre(on_reward, jnp.full(M, reward), edge_state=state)
        state = W.apply_on_pre(on_pre, pre, edge_state=state, params=t)
        return W.apply_on_post(on_post, post, edge_state=state, params=t), None

    (weights, *_), _ = scan(step, (W.data, *[ZEROS] * 3), (*SPIKES, REWARDS, jnp.arange(STEPS)))
    theirs, _ = in_brian(
        lazy(c=80, x=20, y=20),
        on_pre={"learn": "w = clip(w + reward(t) * c, 0, 2)", "pre": "c -= 1.5 * y; x += 0.1"},
        on_post="c += x; y += 0.1",
        on_event={"learn": "rewarded", "pre": "spike", "post": "spike"},
    )
    assert_close(weights, theirs.w[:])
